//! The commands round a run, and the API beneath them.

use std::process::Command;

use gpufarm_testkit::{Fault, Process, Signal, tools};

use super::*;

#[test]
fn ctrl_c_detaches_a_run_queues_behind_it_and_cancel_frees_the_device() {
    let farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    let mut first = farm.spawn(&format!("submit {RNG}"));
    first.await_log("seed");
    farm.await_fault("@1", 0);
    first.signal(Signal::INT);
    first.wait().exits(3).says("farmctl watch 1").says("farmctl cancel 1");
    assert_eq!(farm.json("status 1")["state"], "running");

    let second = detach(&farm, RNG);
    assert_eq!(farm.json(&format!("status {second}"))["state"], "queued");
    assert_eq!(counts(&farm.json("cancel 1")), "not_run 3");
    farm.faults("@1").clear(0);
    farm.ctl(&format!("watch {second}")).exits(0);
    farm.ctl("watch 1").exits(3).says("the run was cancelled");
    let runs = distinct(items(&farm.json("runs")["runs"]), &["run", "state", "verdict"]);
    assert_eq!(runs, ["1 cancelled incomplete".into(), "2 finished pass".into()].into());
}

#[test]
fn json_has_the_promised_keys_with_ids_and_seeds_as_strings() {
    let farm = farm(1, 1);
    let run = submit(&farm, "--suite rng/raw --seed 18446744073709551615", 0);
    let result = results(&farm, &run).remove(0);
    let (nodes, health) = (farm.json("nodes"), farm.json("health"));
    let (node, judged) = (&nodes["nodes"][0], &health["nodes"][0]);
    for (object, strings, others) in [
        (&run, "run state verdict", "counts"),
        (
            &result,
            "id run node device backend suite case purpose seed outcome message",
            "round attempt duration_ms metrics",
        ),
        (node, "name", "connected labels"),
        (&node["devices"][0], "id model", "backends"),
        (judged, "name state", "reasons"),
        (&judged["reasons"][0], "code message action", ""),
        (&judged["devices"][0], "id state", "reasons"),
    ] {
        assert!(
            strings.split_whitespace().all(|key| object[key].is_string()),
            "{strings} in {object}"
        );
        assert!(
            others.split_whitespace().all(|key| !object[key].is_null()),
            "{others} in {object}"
        );
    }
    assert_eq!(result["seed"], "18446744073709551615");
    assert_eq!(farm.ctl("results 1 --format jsonl").json(), result);
    assert_eq!(farm.json("results 1 --outcome fail"), Value::Array(vec![]));
    farm.ctl("results 1 --outcome fail").exits(0).says("no such result");
    farm.ctl("health --state degraded").exits(0).says("No node is in that state");
}

#[test]
fn a_token_expires_after_a_duration_or_at_a_time() {
    let farm = access::secure_farm();
    farm.ctl("pki token --expires 2h").exits(0).says("For 2h");
    farm.ctl("pki token --expires 2020-01-01").exits(2);
}

#[test]
fn a_pipe_gets_no_escape_codes_even_from_a_label() {
    let mut farm = farm(0, 0);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --label note=\u{1b}[2J");
    for command in ["submit --suite rng/raw", "nodes", "health", "runs", "results 1"] {
        let ended = farm.ctl(command).exits(0);
        assert!(![ended.stdout, ended.stderr].concat().contains(['\u{1b}', '\r']), "{command}");
    }
    farm.ctl("nodes").says(r"note=\u{1b}[2J");
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_config_file() {
    let farm = farm(0, 0);
    let (live, dead) = (farm.address(), closed_port(&farm));
    let exit_with = |config: &str, environment: Option<&str>, flags: &str| {
        farm.write("config.toml", &format!("\u{feff}coordinator = \"{config}\"\r\n"));
        let mut command =
            farm.command(&Runtimes::none(), &format!("nodes --config config.toml {flags}"));
        command
            .env_remove("FARM_COORDINATOR")
            .envs(environment.map(|url| ("FARM_COORDINATOR", url)));
        Process::spawn(&mut command).wait().code.unwrap()
    };
    assert_eq!(exit_with(live, None, ""), 0);
    assert_eq!(exit_with(live, Some(&dead), ""), 4);
    assert_eq!(exit_with(&dead, Some(&dead), &format!("--coordinator {live}")), 0);
}

#[test]
#[ignore = "needs grpcurl from conda-forge"]
fn grpcurl_finds_the_services_by_reflection_and_runs_a_case() {
    let farm = farm(1, 1);
    let call = |request: &str, method: &str| {
        let mut command = Command::new(tools::grpcurl());
        Process::spawn(command.args(["-plaintext", "-d", request, farm.address(), method]))
            .wait()
            .exits(0)
    };
    call("", "list").says("gpufarm.v1.Operator").says("gpufarm.v1.Agent");
    assert_eq!(call("{}", "grpc.health.v1.Health/Check").json()["status"], "SERVING");
    let request = r#"{"key": "k", "selection": {"suites": ["rng/raw"]}}"#;
    assert_eq!(call(request, "gpufarm.v1.Operator/Submit").json()["id"], "1");
    call(r#"{"run": "1"}"#, "gpufarm.v1.Operator/WatchRun").says("VERDICT_PASS");
    assert_eq!(
        call(request, "gpufarm.v1.Operator/Submit").json()["id"],
        "1",
        "the key names one run"
    );
}

#[test]
fn a_run_that_is_followed_says_so_when_nothing_happens() {
    let farm = farm(1, 1);
    farm.faults("@1").plant(0, Fault::Hang);
    farm.spawn("submit --suite rng/raw").await_log("run 1 is running, with no news for 10s");
}
