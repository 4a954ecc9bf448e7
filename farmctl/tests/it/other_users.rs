//! A host that other people use too. These tests need root, to play those people.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpufarm_testkit::{Ended, Process, eventually, is_alive};

use super::verdicts::declare;
use super::*;

const OTHER: u32 = 4242;

fn as_other(farm: &Farm, words: &str) -> Ended {
    Process::spawn(&mut farm.command_of(OTHER, &Runtimes::none(), words)).wait()
}

#[test]
#[ignore = "needs root"]
fn without_tls_a_coordinator_admits_its_own_user_and_root_alone() {
    let mut farm = Farm::start(FARMCTL, "--http 127.0.0.1:0");
    for words in ["nodes", "hold x", "backup home/stolen"] {
        as_other(&farm, words).exits(4).says("only its own user and root");
    }
    let dashboard = farm.coordinator().await_log("the dashboard is at ");
    let status = |user, path| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            &format!("{dashboard}{path}"),
        ]);
        Process::spawn(curl.uid(user)).wait().stdout
    };
    assert_eq!(
        [status(0, "/"), status(OTHER, "/"), status(OTHER, "/metrics")],
        ["200", "403", "200"]
    );
    let mut read = Command::new("cat");
    read.arg(farm.folder().join("coordinator/store/journal.1")).uid(OTHER).gid(OTHER);
    Process::spawn(&mut read).wait().exits(1);

    let address = closed_port(&farm);
    let words = format!("coordinator --listen {address}");
    let mut theirs = Process::spawn(&mut farm.command_of(OTHER, &Runtimes::none(), &words));
    theirs.await_log("listening on");
    as_other(&farm, &format!("nodes --coordinator {address}")).exits(0);
    farm.ctl(&format!("nodes --coordinator {address}")).exits(0);
}

#[test]
#[ignore = "needs root"]
fn roots_vacate_spares_a_persons_own_test_which_listens_on_no_port() {
    let farm = Farm::idle(FARMCTL);
    declare(&farm, "own", "echo $$ > home/id; until test -e done; do sleep 0.1; done", "");
    let words = "run --name @1 --suite site --include-cpu --site-tests tests";
    let run = Process::spawn(&mut farm.command_of(OTHER, &Runtimes::pocl(1), words));
    let read = || fs::read_to_string(farm.folder().join("home/id")).ok()?.trim().parse().ok();
    let script: u32 = eventually("the test to start", read);

    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    let inodes = tables.iter().flatten().flat_map(|table| table.lines());
    let sockets: BTreeSet<_> = inodes
        .filter_map(|line| Some(format!("socket:[{}]", line.split_whitespace().nth(9)?)))
        .collect();
    for file in fs::read_dir(format!("/proc/{}/fd", run.id())).unwrap().flatten() {
        assert!(!fs::read_link(file.path()).is_ok_and(|to| sockets.contains(to.to_str().unwrap())));
    }

    let listed =
        farm.ctl_with(&Runtimes::pocl(1), "devices --name @1 --include-cpu --format json").json();
    let device = text(&listed["devices"][0]["id"]);
    farm.ctl(&format!("vacate --device {device}")).exits(0).says("Left 1 test of other users");
    assert!(is_alive(script));
    farm.write("done", "");
    run.wait().exits(0);
}

#[test]
#[ignore = "needs root"]
fn root_runs_no_command_that_another_user_could_change() {
    let farm = Farm::idle(FARMCTL);
    let rest = "scope = 'node'\ntimeout = '1m'\noutcome = { from = 'exit-code', fail = [1] }";
    farm.write("site/tests/t.toml", &format!("command = ['sh', 'scripts/test.sh']\n{rest}"));
    farm.write("etc/node.toml", "agent.idle_command = ['sh', 'idle/idle.sh']");
    ["scripts/test.sh", "idle/idle.sh"].into_iter().for_each(|script| farm.write(script, "true"));
    let run = || {
        let words = "run --name @1 --suite site --include-cpu --site-tests site/tests --config etc/node.toml";
        farm.ctl_with(&Runtimes::pocl(1), words)
    };
    for name in ["site", "site/tests/t.toml", "scripts", "scripts/test.sh", "idle/idle.sh", "etc"] {
        let path = farm.folder().join(name);
        let mode = path.metadata().unwrap().permissions();
        chown(&path, Some(OTHER), Some(OTHER)).unwrap();
        run().exits(2).says("chown root").says(name);
        chown(&path, Some(0), None).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(mode.mode() | 0o020)).unwrap();
        run().exits(2).says("chmod g-w").says(name);
        fs::set_permissions(&path, mode).unwrap();
    }
    run().exits(0);
}
