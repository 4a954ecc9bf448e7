//! `run --via ssh`, against a real sshd with its default limits. Every node's name leads to it.

use std::fs;
use std::process::Command;
use std::time::Instant;

use gpufarm_testkit::{Farm, Process, Runtimes, Signal, eventually, is_alive};

use super::*;

const STAY: &str = "scope = 'node'\ntimeout = '1h'\noutcome = { from = 'exit-code', fail = [1] }\n\
                    command = ['sh', '-c', 'echo $$ >>$TMPDIR/../../began; exec sleep 900']";

fn start_sshd(farm: &Farm, runtimes: &Runtimes) -> Process {
    assert_own_namespaces();
    let root = farm.folder().display();
    let tool = |program: &str, words: &[&str]| {
        Process::spawn(Command::new(program).args(words).current_dir(farm.folder()))
    };
    for key in ["host", "user"] {
        tool("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", key]).wait().exits(0);
    }
    ["/run/sshd", &format!("{root}/tmp")].iter().for_each(|it| fs::create_dir_all(it).unwrap());
    let command = farm.command(runtimes, "");
    let variables = command
        .get_envs()
        .filter_map(|(name, it)| Some(format!("\"{}={}\" ", name.display(), it?.display())));
    let server = format!(
        "ListenAddress 127.0.0.1:2222\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nStrictModes no
        PidFile none\nPasswordAuthentication no\nSetEnv {} TMPDIR={root}/tmp",
        String::from_iter(variables)
    );
    farm.write("sshd.conf", &server);
    let client = format!(
        "Host *closed\nPort 2223\nHost *\nHostName 127.0.0.1\nPort 2222\nIdentityFile {root}/user
        UserKnownHostsFile {root}/known\nStrictHostKeyChecking accept-new\nLogLevel ERROR"
    );
    farm.write("ssh.conf", &client);
    farm.write("tests/stay.toml", STAY);
    let mut sshd = tool("/usr/sbin/sshd", &["-D", "-e", "-f", "sshd.conf"]);
    sshd.await_log("Server listening");
    sshd
}

const RUN: &str = "run --via ssh --via-arg=-Fssh.conf --include-cpu --site-tests tests --data kept";

#[test]
fn nodes_are_tested_as_peers_and_one_that_is_closed_has_the_words_of_ssh() {
    let farm = Farm::idle(FARMCTL);
    let _sshd = start_sshd(&farm, &Runtimes::pocl(1));
    let ended = farm.ctl(&format!("{RUN} --nodes @[1-3],@closed --suite rng/raw")).exits(3);
    ended
        .says("3 pass, 1 not_run")
        .says("ssh: connect to host 127.0.0.1 port 2223: Connection refused");
    assert_eq!(fs::read_dir(farm.folder().join("tmp")).unwrap().count(), 0);
}

#[test]
fn thirty_two_nodes_all_begin_and_all_clean_up_when_the_host_is_killed() {
    let farm = Farm::idle(FARMCTL);
    let _sshd = start_sshd(&farm, &Runtimes::pocl(1));
    let (began, run) =
        (Instant::now(), farm.spawn(&format!("{RUN} --nodes @[1-32] --suite site/stay")));
    let tests = eventually("every node's test", || {
        let ids = fs::read_to_string(farm.folder().join("began")).ok()?;
        Some(Vec::<u32>::from_iter(ids.lines().flat_map(str::parse))).filter(|ids| ids.len() == 32)
    });
    println!("32 nodes were all testing after {:.1?}", began.elapsed());
    run.signal(Signal::KILL);
    let is_clean = || fs::read_dir(farm.folder().join("tmp")).unwrap().count() == 0;
    eventually("the nodes to clean up", || {
        (is_clean() && !tests.iter().any(|&id| is_alive(id))).then_some(())
    });
}
