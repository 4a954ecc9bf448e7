//! The site's tests on several nodes, as real commands under real agents.

use std::fs;
use std::time::Duration;

use gpufarm_testkit::{eventually, is_alive};
use rustix::process::Signal;

use super::*;

const COMMON: &str = "timeout = '1m'\noutcome = { from = 'exit-code', fail = [1] }";

/// A farm whose nodes declare `site/together` so. All commands run in the farm's folder.
fn farm_of(nodes: usize, declaration: &str) -> Farm {
    let mut farm = farm(0, 0);
    farm.write("tests/together.toml", &format!("{COMMON}\n{declaration}"));
    for node in 1..=nodes {
        farm.add(&format!("@{node}"), Runtimes::pocl(1), "--include-cpu --site-tests tests");
    }
    farm
}

fn shell(key: &str, script: &str) -> String {
    format!("{key} = ['sh', '-c', '''{script}''']\n")
}

fn read(farm: &Farm, file: &str) -> Option<String> {
    fs::read_to_string(farm.folder().join(file)).ok().filter(|text| text.ends_with('\n'))
}

fn named(farm: &Farm, rows: &[&str]) -> BTreeSet<String> {
    rows.iter().map(|row| farm.named(row)).collect()
}

#[test]
fn a_server_and_its_client_meet_and_an_odd_node_borrows_a_partner() {
    let server = shell(
        "leader_command",
        "mkfifo {partner}.pipe && cat {partner}.pipe >> heard; rm {partner}.pipe",
    );
    // It fails unless the server is there already.
    let client = shell(
        "command",
        "me=$(echo {nodes} | cut -d, -f2); test -p $me.pipe && echo {rank} {leader} $me > $me.pipe",
    );
    let farm = farm_of(3, &format!("scope = 'pair'\n{server}{client}"));
    let run = submit(&farm, "--suite site", 0);
    assert_eq!(counts(&run), "pass 3");
    assert_eq!(read(&farm, "heard").unwrap(), farm.named("1 @1 @2\n1 @1 @3\n"));
    let mut results = results(&farm, &run);
    results.retain(|result| result["purpose"] != "partner");
    let rows = ["@1 @[1-2]", "@2 @[1-2]", "@3 @[1,3]"];
    assert_eq!(distinct(&results, &["node", "group"]), named(&farm, &rows));
}

#[test]
fn a_launcher_runs_once_while_every_member_holds_its_devices_and_all_share_its_outcome() {
    let launcher = shell(
        "leader_command",
        "echo {node_count} {nodes} >> launched; echo rate 42; ! test -e broken",
    );
    let metric = "[[metrics]]\nname = 'rate'\nbetter = 'higher'\npattern = 'rate (\\d+)'";
    let farm = farm_of(3, &format!("scope = 'group'\n{launcher}{metric}"));
    let run = submit(&farm, "--suite site", 0);
    assert_eq!(read(&farm, "launched").unwrap(), farm.named("3 @1,@2,@3\n"));
    assert!(
        assert_counted_once(&farm, &run).iter().all(|result| result["metrics"]["rate"] == 42.0)
    );

    farm.write("broken", "");
    let run = submit(&farm, "--suite site", 1);
    assert_eq!(counts(&run), "fail 3");
    farm.ctl("health @3").says("site/together").says(&farm.named("on @1"));
    let health = farm.json("health");
    assert_eq!(distinct(items(&health["nodes"]), &["state"]), ["unknown".to_owned()].into());

    fs::remove_file(farm.folder().join("broken")).unwrap();
    let replayed =
        farm.ctl(&format!("replay {} --format json", text(&results(&farm, &run)[0]["id"])));
    assert_eq!(counts(&replayed.exits(0).json()), "pass 3");
    assert!(!farm.json("health").to_string().contains("site_group_test"));
}

#[test]
fn when_an_agent_is_killed_its_partner_stops_blameless_and_the_pair_runs_again() {
    // As a real client would, rank 0 fails as soon as its partner is gone.
    let script = "test -e again && exit 0; echo $$ > pid{rank}; test {rank} = 1 && exec sleep 600; \
                  until test -s pid1; do sleep 0.1; done; while kill -0 $(cat pid1); do sleep 0.1; done; exit 1";
    let mut farm = farm_of(2, &format!("scope = 'pair'\n{}", shell("command", script)));
    let run = detach(&farm, "--suite site");
    let pids = ["pid0", "pid1"]
        .map(|file| eventually("a command", || read(&farm, file)?.trim().parse().ok()));
    farm.kill_agent("@2");
    eventually("both commands to end", || (!pids.into_iter().any(is_alive)).then_some(()));
    farm.ctl(&format!("status {run}")).says(&farm.named("Waiting: @2, for the agent to connect"));

    farm.write("again", "");
    farm.start_agent("@2");
    let run = farm.ctl(&format!("watch {run} --format json")).exits(0).json();
    assert_eq!(
        distinct(&results(&farm, &run), &["node", "attempt"]),
        named(&farm, &["@1 1", "@2 2"])
    );
}

#[test]
fn a_launcher_that_fails_because_a_member_has_gone_silent_blames_nobody() {
    let script = "test -e again && exit 0; echo > began; until test -e cut; do sleep 0.1; done; echo > failed; exit 1";
    let mut farm = farm_of(2, &format!("scope = 'group'\n{}", shell("leader_command", script)));
    let run = detach(&farm, "--suite site");
    eventually("the launcher", || read(&farm, "began"));
    std::thread::sleep(Duration::from_secs(1));
    farm.agent("@2").signal(Signal::STOP);
    farm.write("cut", "");
    eventually("the launcher to fail", || read(&farm, "failed"));
    std::thread::sleep(Duration::from_secs(1));
    farm.write("again", "");
    farm.kill_agent("@2");
    farm.start_agent("@2");
    assert_eq!(counts(&farm.ctl(&format!("watch {run} --format json")).exits(0).json()), "pass 2");
}

#[test]
fn no_command_starts_if_one_member_cannot_take_part() {
    let mut farm = farm_of(1, &format!("scope = 'pair'\n{}", shell("command", "echo > started")));
    farm.write("other/together.toml", &format!("scope = 'node'\ncommand = ['true']\n{COMMON}"));
    farm.add("@2", Runtimes::pocl(1), "--include-cpu --site-tests other");
    let run = submit(&farm, "--suite site", 3);
    assert_eq!((counts(&run).as_str(), read(&farm, "started")), ("error 2", None));
    assert!(run["troubles"].to_string().contains("different scopes"), "{run}");
}

#[test]
fn no_member_starts_until_another_process_lets_go_of_a_device_and_status_says_so() {
    let farm =
        farm_of(2, &format!("scope = 'pair'\n{}", shell("command", "echo {rank} >> started")));
    let hold = shell("command", "echo > holding; until test -e go; do sleep 0.1; done");
    farm.write("local/hold.toml", &format!("scope = 'node'\n{hold}{COMMON}"));
    let words = "run --name @2 --include-cpu --site-tests local --suite site --data local-data";
    let local = gpufarm_testkit::Process::spawn(&mut farm.command(&Runtimes::pocl(1), words));
    eventually("the local run to hold the device", || read(&farm, "holding"));

    let run = detach(&farm, "--suite site");
    let waits = || {
        distinct(items(&farm.json(&format!("status {run}"))["waits"]), &["for", "nodes", "awaited"])
    };
    let expected = named(&farm, &[r#"lock ["@2"] []"#, r#"partner ["@1"] ["@2"]"#]);
    eventually("the lock to be reported", || (waits() == expected).then_some(()));
    farm.ctl(&format!("status {run}")).says("another farmctl is testing it");
    assert_eq!(read(&farm, "started"), None);

    farm.write("go", "");
    local.wait().exits(0);
    farm.ctl(&format!("watch {run}")).exits(0);
}

#[test]
fn a_declaration_that_could_not_work_or_be_trusted_is_refused() {
    use std::os::unix::fs::PermissionsExt;
    let farm = Farm::idle(FARMCTL);
    farm.write("open.sh", "");
    let open = farm.folder().join("open.sh");
    fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
    let open =
        format!("scope = 'pair'\nleader_command = ['true']\ncommand = ['{}']", open.display());
    for (declaration, told) in [
        ("scope = 'node'\ncommand = ['echo', '{rank}']", "need several nodes"),
        ("scope = 'node'\nleader_command = ['true']", "need several nodes"),
        ("scope = 'group'\ncommand = ['echo', '{partner}']", "no one {partner}"),
        ("scope = 'group'\ncommand = ['true']\nmax_nodes = 1", "from 2 to 1024"),
        ("scope = 'pair'\ncommand = ['true']\nhead_start = '1s'", "needs a `leader_command`"),
        ("scope = 'pair'", "`command` is empty"),
        (&open, "open.sh"),
    ] {
        farm.write("tests/bad.toml", &format!("{COMMON}\n{declaration}"));
        farm.ctl("run --site-tests tests --suite site").exits(2).says(told);
    }
}
