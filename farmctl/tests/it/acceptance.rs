//! An operator's acceptance of a fleet, and the judgements that it rests on.

use std::time::Duration;

use gpufarm_testkit::{AmdSystem, Fault};

use super::*;

const PROFILE: &str = "[[cases]]\nmatch = ['rng/raw', 'rng/uniform']";

/// The passed, failed and untested nodes, once `qualify` has exited with this code.
#[track_caller]
fn qualify(farm: &Farm, flags: &str, exit: i32) -> [String; 3] {
    let report = farm
        .ctl(&format!("qualify --profile accept.toml {flags} --format json"))
        .exits(exit)
        .json();
    let numbers = |list| {
        items(&report[list]).iter().map(|name| text(name).replace(&farm.named("@"), "")).collect()
    };
    ["passed", "failed", "untested"].map(numbers)
}

fn diagnoses(run: &Value) -> Vec<String> {
    distinct(items(&run["diagnoses"]), &["device", "triage"]).into_iter().collect()
}

#[test]
fn a_fleet_is_accepted_from_the_roll_call_to_the_last_retest() {
    let mut farm = farm(2, 2);
    farm.add("@3", Runtimes::pocl(1), "--include-cpu");
    farm.write("accept.toml", PROFILE);
    farm.write(
        "fleet.csv",
        "\u{feff}Delivery 7\r\nNode;GPUs;Rack\r\n@[1-2];2;r1\r\n@[3-4];2;r2\r\n",
    );
    farm.ctl("inventory import fleet.csv").exits(0);
    assert_eq!(qualify(&farm, "", 1), ["", "3", "124"]);
    farm.ctl("health @3").says("the node has 1 GPU, and should have 2");

    // One GPU of the second node is bad. The third node is short of one, and the fourth is down.
    farm.faults("@2").plant(1, Fault::WrongBit);
    let first = submit(&farm, "--profile accept.toml --max-parallel rack=1 --canary 1", 1);
    let bad = devices(&farm, "@2").remove(1);
    assert_eq!(counts(&first), "pass 8, fail 3, not_run 1");
    assert_eq!(diagnoses(&first), [format!("{bad} hardware")]);
    assert_eq!(qualify(&farm, "", 1), ["1", "23", "4"]);
    farm.ctl("health")
        .says("[wrong_answer, hardware]")
        .says("return the GPU")
        .says("[never_connected]");
    assert_eq!(
        farm.ctl("health --state unhealthy --where rack=r1 --hostlist").stdout,
        farm.named("@2\n")
    );
    farm.ctl(&format!("evidence {bad} --output return.tar.gz")).exits(0);

    // The repairs, during which the held node is left alone.
    farm.ctl("hold @2 --reason riser").exits(0);
    farm.ctl("submit --profile accept.toml --nodes @2").exits(3).says("on hold");
    farm.faults("@2").clear(1);
    farm.ctl("release @[1-2]").exits(0).says(&farm.named("Released @2."));
    farm.ctl("release @2").exits(0).says("nothing has changed");
    farm.ctl("reinstate @2").exits(0).says("nothing has changed");
    farm.kill_agent("@3");
    farm.add("@3", Runtimes::pocl(2), "--include-cpu");
    farm.add("@4", Runtimes::pocl(2), "--include-cpu");
    let rerun = submit(&farm, &format!("--rerun {}", text(&first["run"])), 0);
    assert_eq!(counts(&rerun), "pass 10");
    assert_eq!(qualify(&farm, "", 1), ["134", "2", ""], "no retry erases a wrong answer");

    farm.ctl(&format!("waive {bad} --code wrong_answer --owner ops --reason riser --expires 1d"))
        .exits(0);
    farm.ctl("qualify --profile accept.toml")
        .exits(0)
        .says("wrong_answer")
        .says("ops")
        .says("hash");
    farm.ctl("waive --revoke 1").exits(0);
    farm.ctl(&format!("clear {bad} --reason reseated")).exits(0);
    assert_eq!(qualify(&farm, "", 3), ["134", "", "2"]);
    submit(&farm, &format!("--profile accept.toml --device {bad}"), 0);

    farm.kill_coordinator();
    farm.start_coordinator();
    assert_eq!(qualify(&farm, "", 0), ["1234", "", ""]);
    assert_eq!(qualify(&farm, "--since 2100-01-01 --nodes @[4-5]", 3), ["", "", "45"]);
    let story = distinct(items(&farm.json(&format!("history {bad}"))["events"]), &["kind"]);
    assert_eq!(Vec::from_iter(story), ["arrived", "decided", "diagnosed", "failed", "tested"]);
}

#[test]
fn a_failure_of_every_device_fails_the_run_and_is_one_finding() {
    let farm = farm(3, 2);
    for node in ["@1", "@2", "@3"] {
        (0..2).for_each(|device| farm.faults(node).plant(device, Fault::IdleLaunch));
    }
    let run = submit(&farm, "--suite rng/raw", 1);
    assert_eq!(distinct(items(&run["diagnoses"]), &["triage"]), ["software".into()].into());
    assert_eq!(states(&farm), ["unknown software_fault"; 6]);
    assert_eq!(farm.ctl("health").stdout.matches("[software_fault]").count(), 1);
    let attempts = farm.json("results 1");
    assert_eq!(
        distinct(items(&attempts), &["purpose"]),
        ["planned".into(), "triage".into()].into()
    );
}

#[test]
fn canaries_that_fail_alike_spare_the_rest() {
    let farm = farm(3, 1);
    ["@1", "@2"].iter().for_each(|node| farm.faults(node).plant(0, Fault::IdleLaunch));
    farm.ctl("submit --suite rng/raw --canary 2 --no-triage")
        .exits(1)
        .says("2 of 2 canary nodes failed alike")
        .says("2 fail, 1 not_run");
}

#[test]
fn a_slow_device_is_confirmed_and_caught_among_eight() {
    let farm = farm(4, 2);
    // CPU devices that share two cores scatter too widely for the default gap.
    let profile =
        "limits.peer_gap = 0.8\n[[cases]]\nmatch = 'memory/own-address'\nparams.cpu-bytes = '2MiB'";
    farm.write("accept.toml", profile);
    // PoCL finishes compiling a kernel in its first launch.
    submit(&farm, "--profile accept.toml --nodes @3", 0);
    farm.faults("@3").plant(0, Fault::Slow(Duration::from_millis(1500)));
    let slow = devices(&farm, "@3").remove(0);
    let run = submit(&farm, "--profile accept.toml", 0);
    assert!(diagnoses(&run).contains(&format!("{slow} slow")), "{run}");
    assert_eq!(states(&farm)[4], "degraded slow");
    farm.ctl("health @3").says("of the median speed of 8 peers");
    assert!(qualify(&farm, "", 1)[1].contains('3'));
}

#[test]
fn a_replaced_board_starts_unknown_and_the_old_one_keeps_its_history() {
    let mut farm = farm(0, 0);
    let (system, old) = (AmdSystem::new(&farm, "@1", 1), Runtimes::hip_stand_in(1));
    farm.add("@1", old.clone(), "");
    farm.write(
        "hot.toml",
        "limits.temperature = 1\n[[cases]]\nmatch = 'compute/f32'\nparams.time = '1h'",
    );
    submit(&farm, "--profile hot.toml", 1);

    farm.kill_agent("@1");
    system.set(0, "serial_number", "spare");
    farm.add("@1", Runtimes::hip_stand_in(1), "");
    AmdSystem::new(&farm, "@2", 1).set(0, "serial_number", &farm.named("SN-@1-0"));
    farm.add("@2", old, "");
    assert_eq!(states(&farm), ["unknown untested", "unhealthy overheated"]);
    let history = farm.json("history SN-@1-0");
    let story: Vec<_> = items(&history["events"])
        .iter()
        .map(|e| format!("{} {}", text(&e["node"]), text(&e["kind"])))
        .collect();
    assert_eq!(
        story.join(", "),
        farm.named("@1 arrived, @1 failed, @1 tested, @1 vanished, @2 arrived")
    );
}
