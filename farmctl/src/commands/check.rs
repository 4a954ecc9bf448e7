use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use gpufarm_core::verdict::check::{self, Wanted};
use gpufarm_daemon::{Agent, TELEMETRY_DEADLINE};
use gpufarm_model::{
    CaseResult, Declared, Family, FindingCode, Gauge, Health, LogLine, NodeHealth, PciAddress,
    PortName, ProfileSource, ResultFilter, ResultId, RunRequest, RunSummary, Selection,
    TelemetrySnapshot, Verdict, parse_duration,
};
use gpufarm_report::check::Check as Report;
use gpufarm_report::wording::ENGLISH;
use gpufarm_wire::Client;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::follow::Follower;
use crate::local::{Local, Setting};
use crate::output::{Output, note};
use crate::ports::PortNames;
use crate::select;

/// The wait for telemetry once the kernel's log has failed the node, whose driver may well hang.
const AFTER_A_FAULT: Duration = Duration::from_secs(5);

/// Check this node's GPUs, ports and host for faults, without running a test
///
/// It needs no coordinator, and is safe beside a job. It exits with 1 for a hardware fault, so a
/// scheduler can drain the node on that code. With --active, a failure that three GPUs share and
/// none passes is blamed on the software, and exits with 3.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl check --gpus 8 --ports 8\n  farmctl check --active --boards 2,3"
)]
pub struct Check {
    /// How many GPUs the node should have
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// How many network ports should be up
    #[arg(long, value_name = "N")]
    ports: Option<u32>,
    #[command(flatten)]
    port_names: PortNames,
    /// Fails on a warning too, such as a pending remap or ECC that is off
    #[arg(long)]
    strict: bool,
    /// Keeps its place in the kernel's log in this file, so that each line counts only once
    /// [default: every line since boot counts]
    #[arg(long, value_name = "FILE")]
    log_cursor: Option<PathBuf>,
    /// Runs tests as well, unless the telemetry has failed already
    #[arg(long)]
    active: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    tests: Tests,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "With --active")]
struct Tests {
    /// What to run
    #[arg(long, value_name = "NAME|FILE", default_value = "quick", requires = "active")]
    profile: String,
    /// Tests only these GPUs, counted from 0 in the order of their PCI addresses. If that leaves
    /// any out, a failure is not tried on other GPUs
    #[arg(long, value_name = "N", value_delimiter = ',', requires = "active")]
    boards: Vec<usize>,
    /// Tests only the GPUs with these device files, such as /dev/nvidia3. A number N means the Nth
    /// file, from 0. An AMD
    /// partition has its own render node
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "active")]
    device_files: Vec<String>,
    /// Does not ask the site's idle command, as in an epilog. A GPU in use is still left alone
    #[arg(long, requires = "active")]
    assume_idle: bool,
    /// Gives up on the tests after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration, requires = "active")]
    deadline: Duration,
    #[command(flatten)]
    local: Local,
}

impl Check {
    pub async fn run(self, context: &Context) -> Result {
        let (site, mut log) = (&context.severities, gpufarm_daemon::kernel_log());
        self.log_cursor.iter().for_each(|file| drop_old_lines(&mut log, file));
        let logged = check::logged(&log, &TelemetrySnapshot::default(), site, &ENGLISH);
        let has_failed = logged
            .iter()
            .any(|it| it.state == Health::Unhealthy && it.code != FindingCode::InitFailed);
        let deadline = if has_failed { AFTER_A_FAULT } else { TELEMETRY_DEADLINE };
        let port_names = self.port_names.or_configured(context);
        let snapshot = gpufarm_daemon::sample(port_names.clone(), deadline).await;
        let declared = Declared::of(&context.agent.labels).map_err(Failure::input)?;
        let wanted = Wanted {
            gpus: self.gpus.or(context.agent.gpus),
            ports: self.ports.or(context.agent.ports),
            declared,
        };
        let mut findings = check::findings(&snapshot, &log, wanted, site, &ENGLISH);
        let mut run = None;
        if self.active && check::verdict(&findings, self.strict) != Verdict::Fail {
            let tested = self.tests.run(context, &snapshot, port_names).await?;
            check::add_tests(
                &mut findings,
                &tested.run,
                tested.health,
                &tested.conformance,
                &ENGLISH,
            );
            run = Some(tested.run);
        }
        let verdict = check::verdict(&findings, self.strict);
        let ports = snapshot.ports.iter().filter(|port| port.is_active()).count();
        let report = Report { verdict, gpus: snapshot.boards.len(), ports, findings, run };
        self.output.show(|| report.json(), || report.text())?;
        // Only now, so that a check that is killed while it waits loses no line.
        self.log_cursor.iter().zip(log.last()).for_each(|(file, line)| save_cursor(file, line));
        Ok(Some(verdict).into())
    }
}

struct Tested {
    run: RunSummary,
    health: Vec<NodeHealth>,
    /// The results in which a conformance case failed by itself, and not by its telemetry.
    conformance: Vec<ResultId>,
}

impl Tests {
    async fn run(
        self,
        context: &Context,
        snapshot: &TelemetrySnapshot,
        ports: Vec<PortName>,
    ) -> Result<Tested> {
        let mut places = slots(&self.boards, snapshot)?;
        for file in &self.device_files {
            places.push(place_of(file, snapshot)?);
        }
        let profile = if self.profile == "quick" {
            impatient_quick()?
        } else {
            select::profile(&self.profile)?
        };
        // Triage tries a failed case on the other GPUs, which may be another job's.
        let is_named = |pci: &PciAddress| places.iter().any(|place| place.holds(*pci));
        let mut all =
            snapshot.boards.iter().flat_map(|it| it.device_files.values().chain([&it.pci]));
        let leaves_some_out = !places.is_empty() && !all.all(is_named);
        let selection = Selection {
            profile: Some(profile),
            no_triage: leaves_some_out,
            ..Selection::default()
        };
        let mut idle = context.idle_check()?;
        idle.command.retain(|_| !self.assume_idle);
        // Its own, since the epilogs of several jobs may run at once.
        let data =
            tempfile::tempdir().map_err(|e| Failure::unwritable(&std::env::temp_dir(), e))?;
        let operate = async |client: &Client, agent: &Agent, mut request: RunRequest| {
            for place in &places {
                let listed = agent.discovery().inventory.devices.clone().into_iter();
                let own = listed.filter(|device| device.pci.is_some_and(|pci| place.holds(pci)));
                let own: Vec<_> = own.map(|device| device.id.to_string()).collect();
                if own.is_empty() {
                    let (Slot::Board(slot) | Slot::Partition(slot)) = place;
                    return Err(Failure::new(Exit::Incomplete, format!("no runtime lists {slot}")));
                }
                request.selection.devices.extend(own);
            }
            request.deadline = Some(self.deadline);
            let nodes = request.nodes.clone();
            let mut follower = Follower::new(client.submit(request).await?);
            follower.until_end(client).await?;
            if follower.run.verdict != Some(Verdict::Pass) {
                note(follower.problems.text(follower.run.id));
            }
            let problems = client.results(follower.run.id, ResultFilter::problems()).await?;
            let conformance = conformance_failures(problems.collect().await?);
            let health = client.health(nodes, true).await?.collect().await?;
            Ok(Tested { run: follower.run, health, conformance })
        };
        self.local
            .serve(context, Setting { data: data.path().into(), idle, ports }, selection, operate)
            .await
    }
}

/// A scheduler is waiting, so a GPU that is in use is hardly waited for.
fn impatient_quick() -> Result<ProfileSource> {
    let quick = ProfileSource::BuiltIn("quick".into());
    let mut profile: toml::Table =
        quick.text(gpufarm_suites::PROFILES)?.parse().map_err(Failure::input)?;
    if let toml::Value::Table(limits) = profile.entry("limits").or_insert(toml::Table::new().into())
    {
        limits.insert("busy_wait".into(), "5s".into());
    }
    Ok(ProfileSource::File { name: "quick".into(), text: profile.to_string() })
}

fn conformance_failures(mut results: Vec<CaseResult>) -> Vec<ResultId> {
    let catalogue = gpufarm_suites::catalogue();
    results.retain(|result| {
        let family = catalogue.get(&result.attempt.case).map(|case| case.family);
        family == Some(Family::Conformance) && result.alarms.is_empty()
    });
    results.iter().map(|result| result.id).collect()
}

/// What is to be tested.
enum Slot {
    Board(PciAddress),
    Partition(PciAddress),
}

impl Slot {
    fn holds(&self, device: PciAddress) -> bool {
        match *self {
            Self::Board(slot) => slot.same_board(device),
            Self::Partition(address) => address == device,
        }
    }
}

fn slots(boards: &[usize], snapshot: &TelemetrySnapshot) -> Result<Vec<Slot>> {
    let mut all: Vec<_> = snapshot.boards.iter().map(|board| board.pci).collect();
    all.sort();
    let slot = |&board: &usize| {
        all.get(board).copied().filter(|_| snapshot.is_complete()).map(Slot::Board).ok_or_else(
            || Failure::input(format!("telemetry has no board {board}: see `farmctl devices`")),
        )
    };
    boards.iter().map(slot).collect()
}

/// `name` is a device file, or else its place among them in the order of their numbers.
fn place_of(name: &str, snapshot: &TelemetrySnapshot) -> Result<Slot> {
    let files = snapshot.boards.iter().flat_map(|board| {
        board.device_files.iter().map(move |(file, &address)| (file.as_str(), board, address))
    });
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|&(file, ..)| (file.len(), file));
    let found = match name.parse::<usize>() {
        Ok(_) if snapshot.boards.iter().any(|board| board.shows(Gauge::MigOn)) => {
            let why = "a GPU is in MIG mode, so a number may mean an instance: name device files";
            return Err(Failure::new(Exit::Incomplete, why));
        }
        // An AMD board has a card as well as its render node.
        Ok(place) => {
            let mut one_each = files.iter().filter(|(file, ..)| !file.starts_with("/dev/dri/card"));
            one_each.nth(place).filter(|_| snapshot.is_complete())
        }
        Err(_) => files.iter().find(|(file, ..)| *file == name),
    };
    let Some(&(file, board, address)) = found else {
        let known = Vec::from_iter(files.iter().map(|&(file, ..)| file)).join(", ");
        return Err(Failure::input(format!(
            "no GPU has the device file {name:?}; telemetry lists: {known}"
        )));
    };
    if board.shows(Gauge::MigOn) {
        let why = format!("{file} is in MIG mode, and may hold other jobs: leave it out");
        return Err(Failure::new(Exit::Incomplete, why));
    }
    Ok(Slot::Partition(address))
}

/// Drops the lines up to the one that `file` names.
fn drop_old_lines(log: &mut Vec<LogLine>, file: &Path) {
    let cursor = std::fs::read_to_string(file).unwrap_or_default();
    let (boot, last) = cursor.trim().split_once(' ').unwrap_or_default();
    log.retain(|line| line.boot != boot || last.parse().ok() < Some(line.sequence));
}

fn save_cursor(file: &Path, line: &LogLine) {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        writeln!(draft, "{} {}", line.boot, line.sequence)?;
        draft.persist(file).map(drop).map_err(std::io::Error::from)
    };
    write().unwrap_or_else(|error| note(format!("cannot write {}: {error}", file.display())));
}
