//! The commands that need no coordinator.

use gpufarm_testkit::{Fault, Faults, Process, Signal, eventually};

use super::*;

const RUN: &str = "run --name @1 --data coordinator";

#[test]
fn run_reports_health_and_a_coordinator_opens_what_it_kept() {
    let mut farm = Farm::idle(FARMCTL);
    let ended = farm.ctl_with(&Runtimes::pocl(1), &format!("{RUN} --include-cpu")).exits(0);
    ended.says("1 CPU device").says(&farm.named("@1: healthy")).says("[CPU]");

    farm.start_coordinator();
    assert_eq!(farm.json("status 1")["verdict"], "pass");
    assert_eq!(states(&farm), ["healthy"]);
    farm.add("@2", Runtimes::pocl(1), "--include-cpu");
    assert_eq!(
        counts(&submit(&farm, "--suite rng/raw", 0)),
        "pass 1",
        "nobody waits for the local node"
    );
}

#[test]
fn non_uniform_cases_pass_on_intel_and_are_unsupported_on_pocl() {
    let farm = Farm::idle(FARMCTL);
    let words = format!("{RUN} --include-cpu --suite nonuniform/1d/*/w-plus-53 --format json");
    assert_eq!(counts(&farm.ctl_with(&Runtimes::intel(), &words).exits(0).json()), "pass 3");
    let on_pocl =
        farm.ctl_with(&Runtimes::pocl(1), &words).exits(3).says("supports none of the selected");
    assert_eq!(counts(&on_pocl.json()), "unsupported 3");
}

#[test]
fn hip_devices_run_and_the_cpu_beside_them_is_left_out() {
    let farm = Farm::idle(FARMCTL);
    let runtimes = Runtimes::hip_stand_in(2).and(Runtimes::pocl(1));
    let found = farm.ctl_with(&runtimes, "devices --format json").exits(0).json();
    assert_eq!(
        distinct(items(&found["devices"]), &["kind", "backends"]),
        [r#"gpu ["hip"]"#.into()].into()
    );
    assert_eq!(items(&found["left_out"]).len(), 1);
    let run = farm.ctl_with(&runtimes, &format!("{RUN} {RNG} --format json")).exits(0).json();
    assert_eq!((counts(&run).as_str(), &run["cpu_device_count"]), ("pass 6", &0.into()));
}

#[test]
fn two_commands_never_test_one_device_at_once_and_ctrl_c_cancels() {
    let (farm, faults) = (Farm::idle(FARMCTL), Faults::new());
    faults.plant(0, Fault::Hang);
    let mut command = farm.command(&Runtimes::pocl(1), &format!("{RUN} --include-cpu {RNG}"));
    let holder = Process::spawn(faults.apply(&mut command));
    eventually("the hang", || faults.has_struck(0).then_some(()));

    farm.write("brief.toml", "limits.busy_wait = '300ms'\n[[cases]]\nmatch = 'rng/raw'");
    let second = "run --name @1 --data other --include-cpu --profile brief.toml --force";
    farm.ctl_with(&Runtimes::pocl(1), second).exits(3).says("another farmctl is testing it");
    holder.signal(Signal::INT);
    holder.wait().exits(3).says("the run was cancelled");
    farm.ctl_with(&Runtimes::pocl(1), second).exits(0);
}

#[test]
fn suites_lists_every_case_with_what_it_checks() {
    let farm = Farm::idle(FARMCTL);
    let listed = farm.json("suites");
    let suites = distinct(items(&listed["cases"]), &["suite"]);
    let expected = "compute fabric host hostcall memory nonuniform power printf rng sort transfer";
    assert_eq!(Vec::from_iter(suites).join(" "), expected);
    let shown = farm.ctl("suites").exits(0).stdout;
    for case in items(&listed["cases"]) {
        let has_line =
            |line: &str| line.contains(text(&case["name"])) && line.contains(text(&case["about"]));
        assert!(case["about"] != "" && shown.lines().any(has_line), "{case}");
    }
}

#[test]
fn man_pages_and_completions_reach_the_nested_commands() {
    let farm = Farm::idle(FARMCTL);
    farm.ctl("man-pages share/man1").exits(0);
    let page = std::fs::read_to_string(farm.folder().join("share/man1/farmctl-pki-token.1"));
    assert!(page.unwrap().contains("expires"));
    farm.ctl("man-pages share/man1/farmctl.1").exits(2).says("cannot write");
    farm.ctl("completions fish").exits(0).says("-l expires");
}
