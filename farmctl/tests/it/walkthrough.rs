//! Types the sessions of `docs/guides/accept-a-delivery.md` into a shell, and expects what the page shows.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use gpufarm_testkit::{Cell, Fault, Faults, Process};
use regex_lite::{Captures, Regex};

use super::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guides/accept-a-delivery.md");
const DEVICE: &str = "cpu-[0-9a-f]{12}";
/// What differs from run to run: times, durations, seeds, results' ids, data and digests.
const VOLATILE: &str =
    r"\d{4}-[\dT:-]+Z|\b\d[\d.]*(?:ms|s|m)\b(?: \d+s\b)?|seed \d+|res-\d+|0x[0-9a-f]+|hash \w+";

enum Step<'a> {
    Type { host: &'a str, line: &'a str, shown: Vec<&'a str> },
    Break(&'a str),
    Mend(&'a str),
}

fn steps(page: &str) -> Vec<Step<'_>> {
    let (mut steps, mut is_session) = (Vec::new(), false);
    for line in page.lines() {
        let direction = |words| line.strip_prefix(words)?.strip_suffix(" -->");
        steps.extend(direction("<!-- A bit sticks on ").map(Step::Break));
        steps.extend(direction("<!-- It is mended on ").map(Step::Mend));
        if line.starts_with("```") {
            is_session = line == "```console";
        } else if is_session {
            match (line.split_once("$ "), steps.last_mut()) {
                (Some((host, line)), _) => steps.push(Step::Type { host, line, shown: Vec::new() }),
                (None, Some(Step::Type { shown, .. })) => shown.push(line),
                (None, _) => panic!("no command comes before {line:?}"),
            }
        }
    }
    steps
}

/// The hosts of the page, which here are folders that share one loopback address.
struct Stage {
    services: Vec<Process>,
    faults: BTreeMap<String, Faults>,
    /// The real id of each device that the page has shown.
    devices: BTreeMap<String, String>,
    address: String,
    farm: Farm,
}

impl Stage {
    fn shell(&mut self, host: &str, line: &str) -> Process {
        let (ip, _) = self.address.split_once(':').unwrap();
        let line = line
            .replace("0.0.0.0:7420", &self.address)
            .replace("--coordinator head", &format!("--coordinator {}", self.address))
            .replace("--host head", &format!("--host {ip}"));
        let line = self.devices.iter().fold(line, |line, (shown, real)| line.replace(shown, real));

        let (mut shell, home) = (Command::new("sh"), self.farm.folder().join(host));
        for (name, value) in self.farm.command(&Runtimes::pocl(1), "").get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let path = format!("{}:/usr/bin:/bin", Path::new(FARMCTL).parent().unwrap().display());
        shell.envs([("PATH", &*path), ("FARM_NAME", host), ("FARM_COORDINATOR", &self.address)]);
        shell.envs([("XDG_CONFIG_HOME", &home), ("XDG_DATA_HOME", &home)]).env("USER", "ops");
        // On loopback a coordinator serves TLS only when it is asked to.
        shell.env("FARM_PKI", home.join("gpufarm/pki"));
        shell.args(["-c", &line]).current_dir(self.farm.folder());
        Process::spawn(self.faults.entry(host.into()).or_default().apply(&mut shell))
    }

    fn enter(&mut self, host: &str, line: &str, shown: &[&str]) {
        if let Some(service) = line.strip_suffix(" &") {
            let mut service = self.shell(host, &format!("exec {service}"));
            service.await_log(if host == "head" { "listening on" } else { "connected to" });
            return self.services.push(service);
        }
        let exit = line.split_once("# exits ").map_or(0, |(_, code)| code.parse().unwrap());
        let output = self.shell(host, &format!("exec 2>&1; {line}")).wait().exits(exit).stdout;
        println!("{host}$ {line}\n{output}");
        let output: Vec<_> = output.lines().map(steady).collect();
        let mut rest = output.iter();
        for line in shown.iter().map(|line| steady(line)).filter(|line| line != "…") {
            self.find(&line, &mut rest);
        }
    }

    /// Reads on to a line like the one shown, in which `…` stands for anything.
    fn find<'a>(&mut self, shown: &str, output: &mut impl Iterator<Item = &'a String>) {
        let device = Regex::new(DEVICE).unwrap();
        let ids = |line| device.find_iter(line).map(|id| id.as_str().to_owned());
        let pattern = shown.split('…').map(regex_lite::escape).collect::<Vec<_>>().join(".*");
        let pattern =
            Regex::new(r"cpu\\?-[0-9a-f]{12}").unwrap().replace_all(&pattern, |id: &Captures| {
                self.devices.get(&id[0].replace('\\', "")).map_or(DEVICE, String::as_str).to_owned()
            });
        let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
        let found = output.find(|line| pattern.is_match(line));
        let found = found.unwrap_or_else(|| panic!("the page shows what was not said: {shown}"));
        self.devices.extend(ids(shown).zip(ids(found)));
    }
}

fn steady(line: &str) -> String {
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    Regex::new(VOLATILE).unwrap().replace_all(&line, "#").into()
}

#[test]
fn the_walkthrough_goes_as_its_page_says() {
    let (farm, page) = (Farm::idle(FARMCTL), std::fs::read_to_string(PAGE).unwrap());
    let inventory = page.split_once("```csv\n").unwrap().1.split_once("```").unwrap().0;
    farm.write("delivery.csv", inventory);
    let (services, faults, devices) = Default::default();
    let mut stage = Stage { services, faults, devices, address: closed_port(&farm), farm };
    let stuck =
        Fault::StuckBit { cell: Cell { allocation: 0, offset: 0x12_3454 }, bit: 9, value: true };
    for step in steps(&page) {
        match step {
            Step::Type { host, line, shown } => stage.enter(host, line, &shown),
            Step::Break(host) => stage.faults[host].plant(0, stuck.clone()),
            Step::Mend(host) => stage.faults[host].clear(0),
        }
    }
    stage.faults["gpu02"].assert_struck(0);
}
