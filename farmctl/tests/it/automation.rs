//! What a coordinator does by itself.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use gpufarm_testkit::{AmdSystem, eventually};

use super::*;

/// Writes each call as a line, with its arguments and their number between bars.
const RECORDER: &str = r#"[server.on_change]
command = ['sh', '-c', 'echo "$1|$2|$3|$4|$#" >> calls; test ! -e refuse', 'sh']
"#;

fn farm_with_config(config: &str) -> Farm {
    configure(Farm::idle(FARMCTL), config)
}

fn configure(mut farm: Farm, config: &str) -> Farm {
    farm.write("farm.toml", config);
    farm.set_environment(vec![("FARM_CONFIG", "farm.toml".into())]);
    farm.start_coordinator();
    farm
}

fn add_sick_node(farm: &mut Farm, name: &str) {
    let line =
        format!("NVRM: Xid (PCI:{}): 48, $(touch injected); \\x0a\u{1b}", AmdSystem::slot(0));
    AmdSystem::new(farm, name, 1).log(&line);
    farm.add(name, Runtimes::hip_stand_in(1), "");
}

fn calls(farm: &Farm) -> Vec<String> {
    let text = fs::read_to_string(farm.folder().join("calls")).unwrap_or_default();
    text.lines().map(Into::into).collect()
}

#[track_caller]
fn await_call(farm: &Farm, start: &str) -> String {
    eventually(start, || calls(farm).into_iter().find(|call| call.starts_with(&farm.named(start))))
}

fn drains(farm: &Farm) -> usize {
    calls(farm).iter().filter(|call| call.starts_with("drain")).count()
}

#[test]
fn draining_stops_at_its_share_and_is_not_repeated_after_a_restart() {
    let mut farm = farm_with_config(RECORDER);
    add_sick_node(&mut farm, "@1");
    let call = await_call(&farm, "drain|@1|unhealthy|[uncorrectable_error]");
    assert!(call.contains("$(touch injected)") && call.ends_with("|4"), "{call}");
    assert!(call.contains(&farm.named("serial SN-@1-0")), "{call}");
    assert!(!farm.folder().join("injected").exists());
    farm.coordinator().await_log("told the site to drain");
    eventually("its entry", || farm.ctl("audit --act drain").stdout.find("the coordinator"));

    farm.kill_coordinator();
    farm.start_coordinator();
    add_sick_node(&mut farm, "@2");
    await_call(&farm, "note|@2|unhealthy|");
    farm.coordinator().await_log("max_drained_share allows only 1");
    assert_eq!(drains(&farm), 1);
    let why = "still in service, since max_drained_share lets no more nodes be drained: @2";
    farm.ctl("health").says(&farm.named(why));

    farm.ctl("retire @1").exits(0);
    await_call(&farm, "drain|@2|");
}

#[test]
fn a_repaired_node_is_resumed_once_it_has_passed_what_it_failed_or_what_the_site_names() {
    for (config, wanted, flags) in [
        ("", "site", "--suite site"),
        ("return_profile = 'own.toml'", "own.toml", "--profile own.toml"),
    ] {
        let farm = Farm::idle(FARMCTL);
        farm.write("own.toml", "[[cases]]\nmatch = 'site/other'");
        let mut farm = configure(farm, &format!("{RECORDER}{config}"));
        let by_code =
            "scope = 'node'\ntimeout = '1m'\noutcome = { from = 'exit-code', fail = [1] }";
        farm.write("tests/t.toml", &format!("command = ['test', '-e', 'mended']\n{by_code}"));
        farm.write("tests/other.toml", &format!("command = ['true']\n{by_code}"));
        farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests");
        submit(&farm, "--suite site", 1);
        await_call(&farm, "drain|@1|unhealthy|[site_node_test]");
        farm.write("mended", "");
        farm.ctl("clear @1 --reason mended").exits(0);
        await_call(&farm, "note|@1|unknown|");
        submit(&farm, "--profile quick", 0);
        await_call(&farm, "note|@1|healthy|");
        farm.ctl("health @1").says(&format!("drained until it passes {wanted}"));
        submit(&farm, flags, 0);
        assert_eq!(await_call(&farm, "resume"), farm.named("resume|@1|healthy||4"));
    }
}

/// Takes one request, answers it with this status, and returns its body.
fn receive(server: &TcpListener, status: u16) -> Value {
    let (stream, _) = eventually("a message", || server.accept().ok());
    let mut reader = BufReader::new(&stream);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let length =
        head.filter_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let length = length.last().unwrap();
    let body = serde_json::from_reader(reader.take(length)).unwrap();
    write!(&stream, "HTTP/1.1 {status} So\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        .unwrap();
    body
}

#[test]
fn a_webhook_hears_of_a_bad_gpu_and_of_a_dead_agent_until_it_takes_each_message() {
    let farm = Farm::idle(FARMCTL);
    let server = TcpListener::bind(farm.address()).unwrap();
    server.set_nonblocking(true).unwrap();
    farm.write(
        "url",
        &format!("\u{feff}http://{}/services/hunter2\r\n", server.local_addr().unwrap()),
    );
    let mut farm = configure(farm, "[server]\nlease = '1s'\nwebhook_file = 'url'");
    AmdSystem::new(&farm, "@1", 1)
        .log(&format!("NVRM: Xid (PCI:{}): 48, <!channel>", AmdSystem::slot(0)));
    farm.add("@1", Runtimes::hip_stand_in(1), "");

    receive(&server, 503);
    assert!(!farm.coordinator().await_log("the webhook failed").contains("hunter2"));
    let message = receive(&server, 200);
    let said = text(&message["text"]);
    assert!(said.starts_with(&farm.named("@1 is unhealthy: [uncorrectable_error] GPU-")), "{said}");
    assert!(said.contains("&lt;!channel&gt;"), "{said}");
    assert_eq!(message["alerts"][0]["reasons"][0]["serial"], farm.named("SN-@1-0"));

    farm.kill_agent("@1");
    assert_eq!(receive(&server, 200)["alerts"][0]["kind"], "agent_away");
    farm.start_agent("@1");
    assert_eq!(receive(&server, 200)["alerts"][0]["kind"], "agent_back");
    farm.ctl("clear @1 --reason replaced").exits(0);
    assert_eq!(receive(&server, 200)["alerts"][0]["kind"], "recovered");
    farm.ctl("offenders").says("uncorrectable_error");
}

#[test]
fn neither_a_dry_run_nor_a_call_that_failed_counts_as_done() {
    let mut farm = farm_with_config(&format!("{RECORDER}dry_run = true"));
    add_sick_node(&mut farm, "@1");
    farm.coordinator().await_log("dry run: would drain");
    assert_eq!(calls(&farm), [""; 0]);

    farm.write("farm.toml", RECORDER);
    farm.write("refuse", "");
    farm.kill_coordinator();
    farm.start_coordinator();
    farm.coordinator().await_log("trying again in a minute");
    fs::remove_file(farm.folder().join("refuse")).unwrap();
    farm.kill_coordinator();
    farm.start_coordinator();
    farm.coordinator().await_log("told the site to drain");
    assert_eq!(drains(&farm), 2);
}

#[test]
fn a_drain_that_failed_takes_a_place_in_the_share_unless_it_changed_nothing() {
    for (code, tried) in [(1, 1), (75, 2)] {
        let mut farm =
            farm_with_config(&RECORDER.replace("test ! -e refuse", &format!("exit {code}")));
        add_sick_node(&mut farm, "@1");
        farm.coordinator().await_log("trying again in a minute");
        add_sick_node(&mut farm, "@2");
        await_call(&farm, if tried == 1 { "note|@2|unhealthy|" } else { "drain|@2|" });
        assert_eq!(drains(&farm), tried);
    }
}

#[test]
fn a_sweep_comes_back_to_the_nodes_that_it_is_for() {
    let mut farm = Farm::idle(FARMCTL);
    farm.write("one.toml", "[[cases]]\nmatch = 'rng/raw'");
    let sweep = "profile = 'one.toml'\nevery = '2s'\nwhere = { rack = 1 }";
    farm.write("farm.toml", &format!("server.lease = '1s'\n[[server.sweeps]]\n{sweep}"));
    farm.set_environment(vec![("FARM_CONFIG", "farm.toml".into())]);
    farm.start_coordinator();
    farm.add("@2", Runtimes::pocl(1), "--include-cpu --label rack=2");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --label rack=1");
    farm.coordinator().await_log("goes on in run 2");
    let results = results(&farm, &farm.json("watch 2"));
    assert_eq!(distinct(&results, &["node", "outcome"]), [farm.named("@1 pass")].into());
    farm.ctl("runs").says("sweep of one.toml rack=1");
}

#[test]
fn a_slip_in_either_table_keeps_the_coordinator_from_starting() {
    let farm = Farm::idle(FARMCTL);
    for (config, hint) in [
        ("[server.on_change]\ncommand = ['x']\nmax_drained_share = 5", "write 5% as 0.05"),
        ("[server.on_change]", "dry_run = true"),
        ("[[server.sweeps]]\nprofile = 'standrad'\nevery = '7d'", "nearest is \"standard\""),
        ("[[server.sweeps]]\nprofile = 'quick'", "every"),
        ("[[server.sweeps]]\nprofile = 'quick'\nevery = '1d'\nmax_parallel = 0", "above zero"),
    ] {
        farm.write("farm.toml", config);
        farm.ctl("coordinator --listen 127.0.0.1:0 --config farm.toml").exits(2).says(hint);
    }
}

#[test]
fn a_drain_that_a_crash_cut_off_is_repeated_and_its_command_sees_no_secret() {
    let script = r#"test $1 = note && exit; echo "$1|$PGPASSWORD$FARM_JOIN|" >> calls; while test -e slow; do sleep 0.1; done"#;
    let mut farm = Farm::idle(FARMCTL);
    farm.write("farm.toml", &format!("server.on_change.command = ['sh', '-c', '{script}', 'sh']"));
    let variables = [("FARM_CONFIG", "farm.toml"), ("PGPASSWORD", "hunter2")];
    farm.set_environment(variables.map(|(name, value)| (name, value.into())).into());
    farm.write("slow", "");
    farm.start_coordinator();
    add_sick_node(&mut farm, "@1");
    await_call(&farm, "drain");
    farm.kill_coordinator();
    fs::remove_file(farm.folder().join("slow")).unwrap();
    farm.start_coordinator();
    farm.coordinator().await_log("told the site to drain");
    assert_eq!(calls(&farm), ["drain||"; 2]);
}
