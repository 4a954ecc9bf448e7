//! `farmctl check`, with no coordinator.

use gpufarm_testkit::{AmdSystem, Fault, Faults, Process};

use super::*;

#[test]
fn telemetry_fails_a_node_only_for_its_hardware() {
    let farm = Farm::idle(FARMCTL);
    farm.ctl("check --gpus 2").exits(3).says("no source of telemetry");
    let system = AmdSystem::new(&farm, ".", 2);
    farm.ctl("check --gpus 2").exits(0).says("check: pass (2 GPUs)");
    farm.ctl("check --gpus 3").exits(1).says("has 2 GPUs, and should have 3");
    farm.ctl("check --gpus 1").exits(0).says("inventory_mismatch");
    farm.ctl("check --gpus 1 --strict").exits(1);
    farm.ctl("check --active --boards 2").exits(2).says("no board 2");

    system.log(&format!("NVRM: Xid (PCI:{}): 13, an application's own", AmdSystem::slot(0)));
    farm.ctl("check --log-cursor cursor").exits(0);
    system.log(&format!("NVRM: Xid (PCI:{}): 119, GSP timeout", AmdSystem::slot(0)));
    farm.ctl("check --log-cursor cursor").exits(1).says("needs_reset");
    farm.ctl("check --log-cursor cursor").exits(0);
    farm.ctl("check").exits(1);

    system.set(1, "ras/umc_err_count", "ue: 2\nce: 0");
    let report = farm.ctl("check --log-cursor cursor --format json").exits(1).json();
    assert!(text(&report["reasons"][0]["message"]).starts_with(&AmdSystem::slot(1)), "{report}");
}

#[test]
fn an_active_check_fails_a_wrong_answer_but_not_one_that_every_device_gives() {
    let farm = Farm::idle(FARMCTL);
    farm.write("one.toml", "[[cases]]\nmatch = 'rng/raw'");
    let faults = Faults::new();
    let check = || {
        let words = "check --active --profile one.toml --include-cpu --name @1";
        Process::spawn(faults.apply(&mut farm.command(&Runtimes::pocl(3), words))).wait()
    };
    faults.plant(1, Fault::WrongBit);
    check().exits(1).says("[wrong_answer]").says("2 pass, 1 fail");
    [0, 2].into_iter().for_each(|device| faults.plant(device, Fault::WrongBit));
    check().exits(3).says("[software_fault]");
}

#[test]
fn an_active_check_keeps_to_its_boards_and_off_a_node_or_a_gpu_that_is_in_use() {
    let farm = Farm::idle(FARMCTL);
    let (system, runtimes) = (AmdSystem::new(&farm, ".", 2), Runtimes::hip_stand_in(2));
    farm.write("one.toml", "limits.busy_wait = '1s'\n[[cases]]\nmatch = 'rng/raw'");
    farm.write("busy.toml", "agent.idle_command = ['false', '{id}']");
    let check = |flags: &str| {
        farm.ctl_with(
            &runtimes,
            &format!("check --active --profile one.toml --config busy.toml {flags}"),
        )
    };
    check("").exits(3).says("not idle");
    system.set(0, "gpu_busy_percent", "100");
    check("--assume-idle --boards 1").exits(0).says("(2 GPUs; 1 pass)");
    check("--assume-idle --boards 0").exits(3).says("still busy");
}

#[test]
fn boards_that_cover_the_node_keep_triage_on() {
    let farm = Farm::idle(FARMCTL);
    let (_system, runtimes) = (AmdSystem::new(&farm, ".", 3), Runtimes::hip_stand_in(3));
    farm.write("tests/t.toml", "scope = 'device'\ncommand = ['false', '{id}']\ntimeout = '1m'\noutcome = { from = 'exit-code', fail = [1] }");
    farm.write("one.toml", "[[cases]]\nmatch = 'site/t'");
    farm.write("node.toml", "agent.site_tests = 'tests'");
    let check = |boards: &str| {
        farm.ctl_with(
            &runtimes,
            &format!("check --active --profile one.toml --config node.toml --boards {boards}"),
        )
    };
    check("2,0,1").exits(3).says("[software_fault]");
    check("0,1,1").exits(1).says("[site_test]");
}

#[test]
fn an_active_check_runs_quick_unless_told_otherwise() {
    let farm = Farm::idle(FARMCTL);
    farm.ctl("check --active").exits(3).says("run 1: quick").says("did not all pass");
}
