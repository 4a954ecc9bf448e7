//! Workers that are stopped, killed or crashed by what is no fault of their GPU.

use std::fs;

use gpufarm_testkit::{Fault, Signal, eventually, is_alive, kill, signal};

use super::verdicts::declare;
use super::*;

/// Starts a site's test, whose process leaves its session and its environment. Returns the farm, the
/// run, and the ids of the worker and of that process.
fn running_site_test(timeout: &str) -> (Farm, String, [u32; 2]) {
    let mut farm = farm(0, 0);
    declare(
        &farm,
        "long",
        "env -i setsid sh -c 'echo $0 $$ > ids; exec sleep 900' $PPID & wait",
        "",
    );
    let file = fs::read_to_string(farm.folder().join("tests/long.toml")).unwrap();
    farm.write("tests/long.toml", &file.replace("5m", timeout));
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests");
    let run = detach(&farm, "--suite site --no-triage");
    let read = || {
        let ids = fs::read_to_string(farm.folder().join("ids")).ok()?;
        let (worker, process) = ids.strip_suffix('\n')?.split_once(' ')?;
        Some([worker.parse().ok()?, process.parse().ok()?])
    };
    let ids = eventually("the test to start", read);
    (farm, run, ids)
}

#[test]
fn a_stopped_worker_is_killed_with_its_command_and_blames_no_device() {
    let (farm, run, ids @ [worker, _]) = running_site_test("10s");
    signal(worker, Signal::STOP);
    farm.ctl(&format!("watch {run}")).exits(3).says("stopped from outside");
    assert_eq!(ids.map(is_alive), [false; 2]);
    assert_eq!(states(&farm), ["unknown untested"]);
    submit(&farm, "--suite rng/raw", 0);
}

#[test]
fn the_agent_ends_what_a_killed_worker_has_left() {
    let (farm, run, [worker, process]) = running_site_test("5m");
    kill(worker);
    farm.ctl(&format!("watch {run}")).exits(3).says("killed from outside");
    assert!(!is_alive(process));
}

#[test]
fn vacate_ends_a_stopped_worker_and_what_a_killed_one_has_left_with_no_help_from_the_agent() {
    for sent in [Signal::STOP, Signal::KILL] {
        let (farm, _, ids @ [worker, _]) = running_site_test("5m");
        let device = devices(&farm, "@1").remove(0);
        farm.agent("@1").signal(Signal::STOP);
        signal(worker, sent);
        eventually("the signal to strike", || {
            (is_alive(worker) == (sent == Signal::STOP)).then_some(())
        });
        farm.ctl(&format!("vacate --device {device}")).exits(0);
        assert_eq!(ids.map(is_alive), [false; 2]);
    }
}

#[test]
fn a_driver_that_crashes_every_worker_with_another_address_condemns_no_device() {
    let farm = farm(1, 4);
    (0..4).for_each(|device| farm.faults("@1").plant(device, Fault::Crash));
    let run = submit(&farm, "--suite rng/raw", 1);
    assert_eq!(distinct(&results(&farm, &run), &["message"]).len(), 4);
    assert_eq!(states(&farm), ["unknown software_fault"; 4]);
}

#[test]
fn a_damaged_spool_is_logged() {
    let mut farm = farm(1, 1);
    farm.stop_agent("@1");
    let file = farm.folder().join(farm.named("@1/data/spool/records"));
    fs::write(&file, [fs::read(&file).unwrap(), b"damage".into()].concat()).unwrap();
    farm.start_agent("@1");
    farm.await_agent_log("@1", "6 bytes are unreadable");
}
