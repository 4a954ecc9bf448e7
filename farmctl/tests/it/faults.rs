//! Faults planted beneath one device, from outside the product.

use gpufarm_testkit::{Fault, eventually, is_alive};

use super::*;

const SIX: &str = "--suite printf/multi-device rng/init rng/raw rng/uniform";

/// Plants a fault on the second device of the second node of three, and returns that device's
/// outcomes in the order in which they came.
fn outcomes_under(fault: Fault, flags: &str, reason: &str) -> (Farm, Vec<String>) {
    let farm = farm(3, 2);
    // Compiles the kernels, which a short case timeout leaves no time for.
    submit(&farm, &format!("{SIX} --nodes @2"), 0);
    farm.faults("@2").plant(1, fault);
    let run = submit(&farm, &format!("{SIX} {flags}"), 1);
    farm.faults("@2").assert_struck(1);

    let sick = devices(&farm, "@2").remove(1);
    let (own, others): (Vec<_>, Vec<_>) =
        results(&farm, &run).into_iter().partition(|r| r["device"] == *sick);
    assert_eq!((others.len(), distinct(&others, &["outcome"])), (20, ["pass".into()].into()));
    let mut expected = vec!["unknown untested"; 6];
    expected[3] = reason;
    assert_eq!(states(&farm), expected);
    assert_eq!(farm.json("health @2")["nodes"][0]["state"], "unhealthy");
    assert_eq!(connected(&farm), [true; 3]);
    (farm, own.iter().map(|result| text(&result["outcome"]).to_owned()).collect())
}

#[test]
fn a_wrong_bit_fails_its_device_alone_and_no_later_pass_lifts_that() {
    let (farm, outcomes) = outcomes_under(Fault::WrongBit, "", "unhealthy wrong_answer");
    assert_eq!(outcomes[..3], ["fail"; 3]);
    let sick = devices(&farm, "@2").remove(1);
    let status = farm.ctl("status 2").says(&farm.named(&format!("node @2, device {sick}")));
    status.says("fail rng/raw on opencl").says("expected 0x").says("xor 0x");

    farm.faults("@2").clear(1);
    submit(&farm, &format!("{SIX} --nodes @2"), 0);
    assert_eq!(states(&farm)[3], "unhealthy wrong_answer");
}

#[test]
fn a_launch_that_does_nothing_fails_its_device_alone() {
    let (_, outcomes) = outcomes_under(Fault::IdleLaunch, "", "unhealthy wrong_answer");
    assert_eq!(outcomes, ["fail"; 4]);
}

#[test]
fn a_hang_times_out_twice_and_the_rest_is_not_run() {
    let (_, outcomes) =
        outcomes_under(Fault::Hang, "--case-timeout 8s --no-triage", "unhealthy hang");
    assert_eq!(outcomes, ["timeout", "timeout", "not_run", "not_run"]);
}

#[test]
fn a_crash_is_its_devices_alone_and_a_later_pass_lifts_it() {
    let (farm, outcomes) = outcomes_under(Fault::Crash, "", "unhealthy crash");
    assert_eq!(outcomes, ["crash", "crash", "not_run", "not_run"]);
    farm.faults("@2").clear(1);
    submit(&farm, &format!("{SIX} --nodes @2"), 0);
    assert_eq!(states(&farm)[3], "unknown untested");
}

#[test]
fn a_crash_in_a_node_wide_case_goes_to_the_active_device_and_the_others_run_again() {
    let farm = farm(1, 3);
    farm.faults("@1").plant(1, Fault::Crash);
    let results = results(&farm, &submit(&farm, "--suite printf/multi-device", 1));
    let outcome_of = |id: &String| {
        text(&results.iter().find(|result| result["device"] == **id).unwrap()["outcome"])
    };
    assert_eq!(
        devices(&farm, "@1").iter().map(outcome_of).collect::<Vec<_>>(),
        ["pass", "crash", "pass"]
    );
}

#[test]
fn identical_failures_are_shown_once() {
    let farm = farm(3, 2);
    for node in ["@1", "@2", "@3"] {
        (0..2).for_each(|device| farm.faults(node).plant(device, Fault::IdleLaunch));
    }
    let ended =
        farm.ctl("submit --suite rng/raw").exits(1).says(&farm.named("6 devices on @[1-3]"));
    assert_eq!(ended.stdout.matches("fail rng/raw").count(), 1, "{}", ended.stdout);
}

#[test]
fn a_worker_that_is_killed_from_outside_blames_no_device() {
    let farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, RNG);
    farm.await_fault("@1", 0);
    let workers = farm.agent("@1").children();
    workers.iter().for_each(|&worker| gpufarm_testkit::kill(worker));
    eventually("the worker to die", || {
        (!workers.iter().any(|&worker| is_alive(worker))).then_some(())
    });
    farm.faults("@1").clear(0);
    farm.ctl(&format!("watch {run}")).exits(3).says("killed from outside").says("2 pass, 1 error");
    assert_eq!(states(&farm), ["unknown untested"]);
}

#[test]
fn a_failure_replays_here_elsewhere_and_with_no_coordinator() {
    let farm = farm(2, 1);
    farm.faults("@1").plant(0, Fault::WrongBit);
    let run = submit(&farm, "--suite sort/keys/i32-i32 --nodes @1 --param seeds=2", 1);
    let failure = results(&farm, &run).remove(0);
    let same = ["case", "seed", "params", "backend", "device", "outcome", "mismatches"];
    let id = text(&failure["id"]);

    let again = results(&farm, &farm.ctl(&format!("replay {id} --format json")).exits(1).json());
    assert_eq!(distinct(&again, &same), distinct([&failure], &same));
    assert_eq!(again[0]["purpose"], "replay");

    let peer = devices(&farm, "@2").remove(0);
    let elsewhere = results(&farm, &farm.json(&format!("replay {id} --device {peer}")));
    assert_eq!(distinct(&elsewhere, &same[..4]), distinct([&failure], &same[..4]));
    assert_eq!(elsewhere[0]["device"], *peer);

    let line = text(&failure["reproduce"]);
    farm.ctl(&format!("status {}", text(&run["run"]))).says(line);
    let mut command = farm.command(
        &Runtimes::pocl(1),
        &format!("{} --format json", line["farmctl ".len()..].replace('\'', "")),
    );
    let local = gpufarm_testkit::Process::spawn(farm.faults("@1").apply(&mut command))
        .wait()
        .exits(1)
        .json();
    assert_eq!(distinct([&local["troubles"][0]["first"]], &same), distinct([&failure], &same));
}
