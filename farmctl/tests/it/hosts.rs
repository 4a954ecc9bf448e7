//! Nodes that misbehave above their GPUs: stuck and flooding workers, wrong clocks, old versions.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use gpufarm_model::{Timestamp, parse_time};
use gpufarm_testkit::{Fault, Unkillable, clock_set_off, eventually};

use super::*;

/// The agent's one worker, once the other devices are done and the first is held by its fault.
fn held_worker(farm: &Farm, run: &str, passes: u64) -> u32 {
    farm.await_fault("@1", 0);
    eventually("the other devices", || {
        (farm.json(&format!("status {run}"))["counts"]["pass"] == passes).then_some(())
    });
    let is_testing = |worker: &u32| printf_capture(*worker).is_some();
    eventually("one worker to be left", || {
        let workers: Vec<_> = farm.agent("@1").children().into_iter().filter(is_testing).collect();
        (workers.len() == 1).then(|| workers[0])
    })
}

/// The size of the file in which a worker catches what its devices print.
fn printf_capture(worker: u32) -> Option<u64> {
    let output = format!("/proc/{worker}/fd/1");
    let is_caught = fs::read_link(&output).ok()?.to_string_lossy().contains("device-printf");
    Some(fs::metadata(output).ok().filter(|_| is_caught)?.len())
}

/// It takes a minute, for which the agent waits on a worker that it has killed.
#[test]
fn a_worker_that_cannot_be_killed_keeps_its_device_and_holds_up_no_other() {
    let farm = farm(1, 2);
    let stuck = devices(&farm, "@1").remove(0);
    farm.faults("@1").plant(0, Fault::Hang);
    let first = detach(&farm, RNG);
    let worker = Unkillable::hold(held_worker(&farm, &first, 3));
    let cancelled = farm.json(&format!("cancel {first}"));
    farm.faults("@1").clear(0);

    // A second worker on the device would pass, and the node-wide case would be one.
    let run = submit(&farm, "--suite rng/raw printf/multi-device", 3);
    assert_eq!(counts(&run), "pass 2, not_run 2");
    for result in assert_counted_once(&farm, &run) {
        let says_why = text(&result["message"]).contains("stuck in the driver; reboot the node");
        assert_eq!(says_why, result["device"] == *stuck, "{result}");
    }
    assert_counted_once(&farm, &cancelled);

    drop(worker);
    assert_eq!(counts(&submit(&farm, RNG, 0)), "pass 6");
}

#[test]
fn a_worker_that_floods_its_output_fills_nobodys_memory() {
    let farm = farm(1, 2);
    farm.faults("@1").plant(0, Fault::Flood);
    let run = detach(&farm, "--suite rng/raw");
    let worker = held_worker(&farm, &run, 1);
    eventually("the flood to be dropped", || printf_capture(worker).filter(|&n| n <= 64 << 20));
    let status = fs::read_to_string(format!("/proc/{}/status", farm.agent("@1").id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() < 128 << 10, "the agent took {peak} KiB");

    farm.faults("@1").clear(0);
    let run = farm.json(&format!("watch {run}"));
    assert_eq!(assert_counted_once(&farm, &run).len(), 2);
}

#[test]
fn clocks_that_are_hours_apart_change_no_deadline_and_no_time_of_a_result() {
    let mut farm = farm(0, 0);
    let now = || Timestamp::from(SystemTime::now());
    for (node, offset) in [("@1", "+9h"), ("@2", "-9h")] {
        let date = Command::new("date").arg("+%s").envs(clock_set_off(offset)).output().unwrap();
        let there =
            Timestamp(str::from_utf8(&date.stdout).unwrap().trim().parse::<u64>().unwrap() * 1000);
        assert!(there.0.abs_diff(now().0) > 8 * 3_600_000, "the clock was not set off");
        farm.set_environment(clock_set_off(offset));
        farm.add(node, Runtimes::pocl(1), "--include-cpu");
    }
    // The operator's clock is as far behind as the second node's.
    let run = submit(&farm, &format!("{RNG} --deadline 1h"), 0);
    assert_eq!(counts(&run), "pass 6");
    for result in assert_counted_once(&farm, &run) {
        let at = parse_time(text(&result["at"]), |_| unreachable!()).unwrap();
        assert!(at <= now() && now().since(at) < Duration::from_secs(3600), "{result}");
    }
    farm.ctl(&format!("qualify {RNG}")).exits(0);
}

#[test]
fn a_case_that_an_older_agent_lacks_is_not_run_there_and_keeps_it_from_qualifying() {
    const CASES: &str = "--suite rng/raw printf/multi-device";
    let mut farm = farm(1, 1);
    // Another process writes it, since a file that this one has open for writing cannot be run.
    let script = r#"sed s,printf/multi-device,printf/multi-gadget,g "$0" >older && chmod +x older"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, FARMCTL]).env("LC_ALL", "C").current_dir(farm.folder());
    assert!(shell.status().unwrap().success());
    farm.install(farm.folder().join("older"));
    farm.add("@2", Runtimes::pocl(1), "--include-cpu");
    farm.install(FARMCTL);

    let run = submit(&farm, CASES, 3);
    assert_eq!(counts(&run), "pass 3, not_run 1");
    let results = assert_counted_once(&farm, &run);
    let lacking = results.iter().find(|result| result["outcome"] == "not_run").unwrap();
    assert_eq!(lacking["node"], farm.named("@2"));
    assert!(text(&lacking["message"]).starts_with("the agent lacks this case: install"));
    farm.ctl(&format!("qualify {CASES} --nodes @1")).exits(0);
    farm.ctl(&format!("qualify {CASES} --nodes @2")).exits(3);
}
