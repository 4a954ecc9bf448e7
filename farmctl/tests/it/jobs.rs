//! Tests make way for users' jobs.

use std::fs;

use gpufarm_testkit::{Fault, Signal, Unkillable, eventually, is_alive};

use super::*;

/// Its node `@1` has a job for as long as the file `job` exists.
fn farm_that_asks() -> Farm {
    let mut farm = farm(0, 0);
    let config = "[agent]\nidle_command = ['test', '!', '-e', 'job']\nidle_interval = '1s'";
    farm.write("node.toml", config);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --config node.toml");
    farm
}

fn await_occupied(farm: &Farm, occupied: bool) {
    let is_so = || farm.json("nodes")["nodes"][0]["occupied"] == occupied;
    eventually("the coordinator to hear", || is_so().then_some(()));
}

/// Starts a run whose first case stays on the device.
fn hold(farm: &Farm, flags: &str) -> String {
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(farm, &format!("{RNG} {flags}"));
    farm.await_fault("@1", 0);
    run
}

fn assert_passes_at_first_attempt(farm: &Farm, run: &str) {
    let results = results(farm, &farm.json(&format!("watch {run}")));
    let kinds = distinct(&results, &["outcome", "attempt"]);
    assert_eq!((results.len(), kinds), (3, ["pass 1".into()].into()));
}

#[test]
fn a_run_waits_for_an_idle_node_unless_it_is_forced() {
    let farm = farm_that_asks();
    farm.write("job", "");
    let run = detach(&farm, RNG);
    await_occupied(&farm, true);
    farm.ctl("nodes").says("not idle");
    farm.ctl(&format!("submit {RNG} --deadline 1s")).exits(3).says("was not idle");
    submit(&farm, &format!("{RNG} --force"), 0);
    assert_eq!(counts(&farm.json(&format!("status {run}"))), "");
    fs::remove_file(farm.folder().join("job")).unwrap();
    assert_passes_at_first_attempt(&farm, &run);
}

#[test]
fn a_job_that_comes_with_no_prolog_still_stops_a_running_test() {
    let farm = farm_that_asks();
    let run = hold(&farm, "");
    farm.write("job", "");
    await_occupied(&farm, true);
    eventually("the worker to go", || farm.agent("@1").children().is_empty().then_some(()));
    farm.faults("@1").clear(0);
    fs::remove_file(farm.folder().join("job")).unwrap();
    assert_passes_at_first_attempt(&farm, &run);
}

#[test]
fn vacate_needs_no_agent_nor_config_to_stop_even_a_forced_test_which_is_then_requeued() {
    let farm = farm_that_asks();
    let (device, run) = (devices(&farm, "@1").remove(0), hold(&farm, "--force"));
    farm.ctl("vacate --device 0000:3b:00.0").exits(2).says("give an id");
    farm.ctl("vacate --device GPU-another").exits(0).says("Stopped 0 tests");
    farm.agent("@1").signal(Signal::STOP);
    farm.write("broken.toml", "[agent");
    farm.ctl(&format!("vacate --device {} --config broken.toml", device.to_uppercase()))
        .exits(0)
        .says("Stopped 1 test");
    farm.faults("@1").clear(0);
    farm.agent("@1").signal(Signal::CONT);
    assert_passes_at_first_attempt(&farm, &run);
    assert_eq!(states(&farm), ["unknown untested"]);
}

#[test]
fn vacate_waits_for_all_that_a_sites_test_started_and_fails_if_that_stays() {
    let mut farm = farm(0, 0);
    let script = "setsid sh -c 'echo $$ > rank; exec sleep 900' & wait";
    let rest = "timeout = '1h'\noutcome = { from = 'exit-code', fail = [1] }";
    farm.write(
        "tests/mpi.toml",
        &format!("scope = 'node'\ncommand = ['sh', '-c', {script:?}]\n{rest}"),
    );
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests");
    let run = detach(&farm, "--suite site");
    let read = || fs::read_to_string(farm.folder().join("rank")).ok()?.trim().parse().ok();
    let rank: u32 = eventually("the rank to start", read);

    let (held, device) = (Unkillable::hold(rank), devices(&farm, "@1").remove(0));
    farm.ctl(&format!("vacate --device {device} --deadline 1s")).exits(1).says("will not leave");
    drop(held);
    farm.ctl(&format!("vacate --device {device}")).exits(0);
    assert!(!is_alive(rank));
    await_occupied(&farm, true);
    assert_eq!(counts(&farm.json(&format!("status {run}"))), "");
}

#[test]
fn an_idle_command_that_is_broken_keeps_tests_off() {
    let farm = Farm::idle(FARMCTL);
    farm.write("node.toml", "agent.idle_command = ['/nowhere']");
    let words = "run --suite rng/raw --include-cpu --name @1 --config node.toml";
    farm.ctl_with(&Runtimes::pocl(1), words).exits(3).says("/nowhere failed");
}
