//! What earlier versions stored. Each archive in `tests/fixtures` holds a sled store, a dump of
//! PostgreSQL, a backup and an agent's spool, with what that version answered from them.
//!
//! An archive is never changed. When a format does, `KEEP_FIXTURE=FILE` keeps today's beside it.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpufarm_testkit::{Fault, Postgres, Process, eventually};
use serde_json::json;

use super::*;

fn tar(farm: &Farm, flags: &str, archive: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    Process::spawn(tar.arg(flags).arg(archive).args(members).current_dir(farm.folder()))
        .wait()
        .exits(0);
}

/// A farm with a diagnosed failure, figures, decisions, and a run whose results are in the spool.
fn make(archive: &Path) {
    let mut farm = farm(2, 1);
    farm.write("fleet.csv", "node,gpus,rack\n@[1-2],1,r1\n");
    farm.ctl("inventory import fleet.csv").exits(0);
    farm.faults("@2").plant(0, Fault::Crash);
    submit(&farm, "--suite rng/init", 1);
    submit(&farm, "--suite rng/throughput --param values=2^20 --nodes @1", 0);
    farm.ctl("hold @2 --reason broken").exits(0);
    farm.ctl("waive @1 --suite transfer --owner ops --reason none --expires 9y").exits(0);
    farm.faults("@1").plant(0, Fault::Hang);
    detach(&farm, &format!("{RNG} --nodes @1 --deadline 9y"));
    farm.await_fault("@1", 0);

    let history = format!("history {}", devices(&farm, "@2")[0]);
    let questions = ["status 1", "results 1", "status 2", "results 2", "waivers", &history];
    let mut answers: serde_json::Map<_, _> =
        questions.map(|words| (words.into(), farm.json(words))).into_iter().collect();
    let failed =
        json!({"state": "unhealthy", "reasons": [{"code": "crash"}], "labels": {"rack": "r1"}});
    answers.insert(farm.named("health @2"), json!({"nodes": [failed]}));
    // Not by `Farm::write`, since the name of a CPU may hold an `@`.
    let answers = json!({"agent": farm.named("@1"), "answers": answers});
    fs::write(farm.folder().join("answers.json"), answers.to_string()).unwrap();
    farm.ctl("backup farm.backup").exits(0);

    farm.kill_coordinator();
    farm.faults("@1").clear(0);
    eventually("the shard to end", || farm.agent("@1").children().is_empty().then_some(()));
    farm.stop_agent("@1");
    fs::rename(farm.folder().join(farm.named("@1/data")), farm.folder().join("agent")).unwrap();
    let postgres = Postgres::start();
    farm.ctl(&format!("restore farm.backup {}", store_flag(&postgres))).exits(0);
    fs::write(farm.folder().join("postgres.sql"), postgres.dump("postgres")).unwrap();
    tar(
        &farm,
        "-cSzf",
        archive,
        &["answers.json", "coordinator", "agent/spool", "farm.backup", "postgres.sql"],
    );
}

/// Later versions may say more.
fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(key, field)| includes(&actual[key], field))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(a, e)| includes(a, e))
        }
        _ => actual == expected,
    }
}

fn assert_opens_whole(archive: &Path) {
    let postgres = Postgres::start();
    let database = store_flag(&postgres);
    for place in ["--data coordinator", "--data restored", &database] {
        let farm = Farm::idle(FARMCTL);
        tar(&farm, "-xzf", archive, &[]);
        let read = |file| fs::read_to_string(farm.folder().join(file)).unwrap();
        if place == database {
            postgres.load("postgres", &read("postgres.sql"));
        }
        farm.ctl("restore farm.backup --data restored").exits(0);
        let there = format!("--coordinator {}", closed_port(&farm));
        let mut coordinator =
            farm.spawn(&format!("coordinator {} {place}", there.replace("coordinator", "listen")));
        coordinator.await_log("listening on");

        let stored: Value = serde_json::from_str(&read("answers.json")).unwrap();
        for (question, expected) in stored["answers"].as_object().unwrap() {
            let actual = farm.json(&format!("{question} {there}"));
            assert!(
                includes(&actual, expected),
                "{question} with {place}:\n{actual:#}\nlacks\n{expected:#}"
            );
        }
        // This agent has no device, so only its spool can end the run.
        let _agent =
            farm.spawn(&format!("agent --name {} --data agent {there}", text(&stored["agent"])));
        assert_eq!(counts(&farm.json(&format!("watch 3 {there}"))), "pass 3");
    }
}

#[test]
fn what_every_earlier_version_stored_opens_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let archives: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    archives.iter().for_each(|archive| assert_opens_whole(archive));
}

#[test]
fn what_this_version_stores_opens_whole() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    let archive = std::env::var_os("KEEP_FIXTURE")
        .map_or_else(|| scratch.path().into(), |file| std::path::absolute(file).unwrap());
    make(&archive);
    assert_opens_whole(&archive);
}
