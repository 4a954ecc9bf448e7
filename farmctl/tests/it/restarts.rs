//! Processes that die, freeze and return. A planted hang holds a run in mid-case meanwhile.

use gpufarm_testkit::{Fault, Process, Signal, eventually, is_alive};

use super::*;

/// Starts a run on three nodes of two devices, and returns once one device is held in its first
/// case and another has reported.
fn held_run(farm: &Farm) -> String {
    farm.faults("@2").plant(0, Fault::Hang);
    let run = detach(farm, RNG);
    farm.await_fault("@2", 0);
    eventually("a result", || {
        (farm.json(&format!("status {run}"))["counts"]["pass"] != 0).then_some(())
    });
    run
}

#[track_caller]
fn assert_each_cell_once(farm: &Farm, run: &str) -> Vec<Value> {
    let run = farm.json(&format!("watch {run}"));
    let results = results(farm, &run);
    assert_eq!((counts(&run).as_str(), results.len()), ("pass 18", 18));
    assert_eq!(distinct(&results, &["device", "case"]).len(), 18);
    assert_eq!(states(farm), ["unknown untested"; 6], "no device is blamed");
    results
}

#[test]
fn a_run_outlasts_kill_9_of_the_coordinator_and_so_does_its_watcher() {
    let mut farm = farm(3, 2);
    let run = held_run(&farm);
    let mut watcher = farm.spawn(&format!("watch {run}"));
    watcher.await_log("seed");
    farm.kill_coordinator();

    // The held shard ends while there is nobody to tell.
    farm.faults("@2").clear(0);
    eventually("the workers to end", || farm.agent("@2").children().is_empty().then_some(()));
    farm.start_coordinator();
    let results = assert_each_cell_once(&farm, &run);
    assert_eq!(distinct(&results, &["purpose"]), ["planned".into()].into());
    watcher.wait().exits(0).says("18 pass");
}

#[test]
fn a_run_outlasts_kill_9_of_an_agent_which_leaves_no_worker_behind() {
    let mut farm = farm(3, 2);
    let run = held_run(&farm);
    let workers = farm.agent("@2").children();
    assert!(!workers.is_empty());
    farm.kill_agent("@2");
    eventually("the workers to die", || {
        (!workers.iter().any(|&worker| is_alive(worker))).then_some(())
    });

    farm.faults("@2").clear(0);
    farm.start_agent("@2");
    let results = assert_each_cell_once(&farm, &run);
    let held = devices(&farm, "@2").remove(0);
    let retried =
        results.iter().filter(|result| result["device"] == *held && result["purpose"] == "retry");
    assert_eq!(distinct(retried, &["case", "attempt"]), ["rng/init 2".into()].into());
}

#[test]
fn results_spooled_by_an_agent_that_then_dies_are_delivered_by_the_next() {
    let mut farm = farm(3, 2);
    let run = held_run(&farm);
    farm.kill_coordinator();
    farm.faults("@2").clear(0);
    eventually("the workers to end", || farm.agent("@2").children().is_empty().then_some(()));
    farm.kill_agent("@2");
    farm.start_coordinator();
    farm.start_agent("@2");
    assert_each_cell_once(&farm, &run);
}

#[test]
fn a_run_whose_node_never_returns_ends_by_its_deadline_as_incomplete() {
    let mut farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, &format!("{RNG} --deadline 3s"));
    farm.kill_agent("@1");
    let run = farm.ctl(&format!("watch {run} --format json")).exits(3).json();
    assert_eq!((text(&run["state"]), counts(&run).as_str()), ("expired", "not_run 3"));
    assert_eq!(states(&farm), ["unknown untested"]);
}

#[test]
fn an_agent_that_is_cut_off_keeps_the_deadline_itself() {
    let mut farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    detach(&farm, &format!("{RNG} --deadline 8s --case-timeout 1h"));
    let workers =
        eventually("a worker", || Some(farm.agent("@1").children()).filter(|all| !all.is_empty()));
    farm.kill_coordinator();
    eventually("the worker to be ended", || {
        (!workers.iter().any(|&worker| is_alive(worker))).then_some(())
    });
}

#[test]
fn a_frozen_agents_once_work_goes_to_another_and_its_late_results_change_nothing() {
    let farm = farm_with("--lease 1s", 2, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, &format!("{RNG} --coverage once"));
    farm.await_fault("@1", 0);
    farm.agent("@1").signal(Signal::STOP);
    farm.faults("@1").clear(0);
    let ended = farm.json(&format!("watch {run}"));
    assert_eq!(distinct(&results(&farm, &ended), &["node"]), [farm.named("@2")].into());

    farm.agent("@1").signal(Signal::CONT);
    assert_eq!(counts(&submit(&farm, RNG, 0)), "pass 6");
    assert_counted_once(&farm, &ended);
    assert_eq!(farm.json(&format!("status {run}")), ended);
}

#[test]
fn a_reboot_in_mid_case_is_a_finding_against_the_node_and_blames_no_device() {
    const BOOT_ID: &str = "@2/system/proc/sys/kernel/random/boot_id";
    let mut farm = farm(3, 2);
    let run = held_run(&farm);
    farm.kill_agent("@2");
    farm.faults("@2").clear(0);
    farm.write(BOOT_ID, "another boot");
    farm.start_agent("@2");
    assert_each_cell_once(&farm, &run);
    farm.ctl("health @2").says("degraded").says("[rebooted]").says("while running rng/init");
    farm.ctl(&format!("qualify {RNG}")).exits(1).says(&farm.named("failed (1): @2"));
}

#[test]
fn a_burn_in_goes_on_after_a_reboot_and_the_node_does_not_qualify() {
    let mut farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    let burn = "--suite compute/f32 --param time=200ms --duration 1s";
    let run = detach(&farm, burn);
    farm.await_fault("@1", 0);
    farm.kill_agent("@1");
    farm.faults("@1").clear(0);
    farm.write("@1/system/proc/sys/kernel/random/boot_id", "another boot");
    farm.start_agent("@1");
    let results = assert_counted_once(&farm, &farm.json(&format!("watch {run}")));
    assert_eq!(results[0]["purpose"], "retry");
    assert!(farm.json("health")["nodes"][0]["devices"][0]["load_ms"].as_u64() >= Some(1000));
    farm.ctl(&format!("qualify {burn}")).exits(1).says("[rebooted]");
}

#[test]
fn a_reimaged_node_with_an_empty_spool_loses_and_doubles_nothing() {
    let mut farm = farm(3, 2);
    let run = held_run(&farm);
    farm.kill_agent("@2");
    farm.faults("@2").clear(0);
    std::fs::remove_dir_all(farm.folder().join(farm.named("@2/data"))).unwrap();
    farm.start_agent("@2");
    assert_each_cell_once(&farm, &run);
}

#[test]
fn a_second_agent_of_the_same_name_is_refused() {
    let farm = farm(1, 1);
    let second =
        Process::spawn(&mut farm.command(&Runtimes::none(), "agent --name @1 --data other"));
    second.wait().exits(4).says("another agent named").says("--name");
    submit(&farm, "--suite rng/raw", 0);
}

#[test]
fn a_running_agent_introduces_itself_again_to_a_coordinator_with_a_new_store() {
    let mut farm = farm(1, 1);
    farm.await_agent_log("@1", "connected to");
    farm.kill_coordinator();
    std::fs::remove_dir_all(farm.folder().join("coordinator")).unwrap();
    farm.start_coordinator();
    eventually("the agent", || (connected(&farm) == [true]).then_some(()));
    assert_eq!(counts(&submit(&farm, RNG, 0)), "pass 3");
}
