//! `run --via`, through a stand-in for ssh. `make test-clusters` has a real sshd, and real Slurm.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gpufarm_testkit::{Process, Signal, eventually, is_alive, kill};

use super::*;

/// Runs its command here. Each node has a folder for its temporary files, and notes its shell's id.
const SSH: &str = r#"#!/bin/sh
while test "$1" != --; do shift; done
case $2 in *down) echo "ssh: connect to host $2 port 22: No route to host" >&2; exit 255;; esac
if mkdir "$2.was-busy" 2>/dev/null && test -e busy; then
    echo "kex_exchange_identification: Connection closed by remote host" >&2; exit 255
fi
echo "Welcome to $2"
rm -f only-here
mkdir -p "$2.tmp" && echo $$ >"$2.id"
TMPDIR=$PWD/$2.tmp exec "$3"
"#;
const STAY: &str = "scope = 'node'\ncommand = ['sh', '-c', 'echo $$ >${TMPDIR%/*}.test; exec sleep 900']\n\
                    timeout = '1h'\noutcome = { from = 'exit-code', fail = [1] }";

fn cluster() -> Farm {
    let mut farm = Farm::idle(FARMCTL);
    // Another process writes it, since a file that this one has open for writing cannot be run.
    farm.write("draft.sh", SSH);
    fs::set_permissions(farm.folder().join("draft.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    Process::spawn(Command::new("cp").args(["draft.sh", "ssh"]).current_dir(farm.folder()))
        .wait()
        .exits(0);
    farm.write("tests/stay.toml", STAY);
    // All nodes share it, as they would in a home folder.
    farm.write("shared.toml", "[agent]\nname = 'same'\ndata = 'same'\ninclude_cpu = true");
    let path = format!("{}:{}", farm.folder().display(), std::env::var("PATH").unwrap());
    farm.set_environment(vec![("PATH", path.into()), ("FARM_CONFIG", "shared.toml".into())]);
    farm
}

fn start(farm: &Farm, flags: &str) -> Process {
    let words =
        format!("run --via ssh --listen {} --data kept --site-tests tests {flags}", farm.address());
    Process::spawn(&mut farm.command(&Runtimes::pocl(1), &words))
}

fn id_in(farm: &Farm, file: &str) -> u32 {
    eventually(file, || {
        fs::read_to_string(farm.folder().join(farm.named(file))).ok()?.trim().parse().ok()
    })
}

fn is_clean(farm: &Farm, node: &str) -> bool {
    let left = fs::read_dir(farm.folder().join(farm.named(&format!("{node}.tmp")))).unwrap();
    left.count() == 0 && !is_alive(id_in(farm, &format!("{node}.id")))
}

#[test]
fn a_cluster_is_tested_and_judged_with_nothing_installed_and_nothing_left() {
    let mut farm = cluster();
    farm.write("list.csv", "Hostname,GPU Qty\n@1,1\n@2,1\nTotal,2");
    for command in ["inventory export", "health"] {
        farm.ctl(&format!("{command} --data kept")).exits(2).says("there is no store");
    }
    farm.ctl("inventory import list.csv --data kept").exits(0);
    start(&farm, "--nodes @[1-2],@down --suite rng/raw")
        .wait()
        .exits(3)
        .says("2 pass, 1 not_run")
        .says(&farm.named("ssh: connect to host @down port 22: No route to host"));
    assert!(is_clean(&farm, "@1") && is_clean(&farm, "@2"));
    let report = farm.ctl("qualify --suite rng/raw --data kept --format json").exits(3).json();
    assert_eq!([items(&report["passed"]).len(), items(&report["untested"]).len()], [2, 1]);

    // The node lacks the binary this time, and has another key.
    let copy = farm.folder().join("only-here");
    Process::spawn(Command::new("cp").arg(FARMCTL).arg(&copy)).wait().exits(0);
    farm.install(copy);
    start(&farm, "--nodes @1 --suite rng/raw").wait().exits(0);
    assert!(is_clean(&farm, "@1"));
    farm.install(FARMCTL);
    assert_eq!(farm.json("status --data kept")["run"], "2");
    for command in
        ["runs", "nodes", "health", "history", "results", "diff 1 2", "rank memory", "audit"]
    {
        farm.ctl(&format!("{command} --data kept")).exits(0);
    }
}

#[test]
fn no_process_outlives_an_interrupt_or_the_death_of_the_host() {
    for (signal, exit) in [(Signal::INT, Some(3)), (Signal::KILL, None)] {
        let farm = cluster();
        let run = start(&farm, "--nodes @[1-2] --suite site/stay");
        let tests = ["@1.tmp.test", "@2.tmp.test"].map(|file| id_in(&farm, file));
        run.signal(signal);
        assert_eq!(run.wait().code, exit);
        let are_clean = || is_clean(&farm, "@1") && is_clean(&farm, "@2");
        assert!(exit.is_none() || are_clean());
        eventually("the nodes to clean up", || are_clean().then_some(()));
        eventually("the tests to die", || (!tests.into_iter().any(is_alive)).then_some(()));
        farm.ctl("watch --data kept").exits(3).says("cancelled");
    }
}

#[test]
fn a_node_that_is_lost_does_not_hold_up_the_run() {
    let farm = cluster();
    farm.write("shared.toml", "server.lease = '1s'\nagent.include_cpu = true");
    let run = start(&farm, "--nodes @1 --suite site/stay");
    id_in(&farm, "@1.tmp.test");
    let shell = id_in(&farm, "@1.id");
    let guest = fs::read_to_string(format!("/proc/{shell}/task/{shell}/children")).unwrap();
    kill(guest.trim().parse().unwrap());
    run.wait().exits(3).says("agent was lost during the run");
    assert!(is_clean(&farm, "@1"));
}

#[test]
fn a_login_that_a_busy_sshd_turns_away_is_tried_again() {
    let farm = cluster();
    farm.write("busy", "");
    start(&farm, "--nodes @1 --suite rng/raw").wait().exits(0);
}
