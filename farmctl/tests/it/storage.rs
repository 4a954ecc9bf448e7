//! Backups, restores and retention, as an operator meets them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpufarm_testkit::{Fault, Postgres, Signal, clock_set_off, eventually};

use super::*;

/// Two nodes of which one has failed, a hold and a waiver. No agent is left running.
fn eventful_farm() -> Farm {
    let mut farm = farm(2, 1);
    submit(&farm, RNG, 0);
    farm.faults("@2").plant(0, Fault::Crash);
    submit(&farm, RNG, 1);
    farm.ctl("hold @1 --reason spare").exits(0);
    ["@1", "@2"].into_iter().for_each(|node| farm.kill_agent(node));
    eventually("the agents to be missed", || (connected(&farm) == [false; 2]).then_some(()));
    farm
}

/// What the farm says, with the ages in its messages blanked out.
fn reports(farm: &Farm, flags: &str) -> Vec<String> {
    let history = format!("history {} --format json", devices(farm, &format!("@2 {flags}"))[0]);
    let commands = [
        "runs --format json",
        "status 2 --format json",
        "results 1 --format json",
        "results 2 --format json",
        "nodes --format json",
        "health --full --format json",
        "diff 1 2",
        "report 2 --format html",
        "report 2 --format ocp",
        &history,
    ];
    let ageless = |text: &str| {
        let is_age = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['s', 'm'])
        };
        text.split(' ').filter(|word| !is_age(word)).collect::<Vec<_>>().join(" ")
    };
    let report = |words| ageless(&farm.ctl(&format!("{words} {flags}")).stdout);
    commands.map(report).into_iter().inspect(|text| assert!(text.len() > 100, "{text}")).collect()
}

#[test]
fn a_live_backup_restores_into_either_store_and_gives_the_same_reports() {
    let (farm, postgres) = (eventful_farm(), Postgres::start());
    let expected = reports(&farm, "");
    farm.ctl("backup farm.backup").exits(0).says("2 nodes, 2 runs");
    let mode = farm.folder().join("farm.backup").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    for place in ["--data copy".into(), store_flag(&postgres)] {
        let restored =
            farm.ctl(&format!("restore farm.backup {place}")).exits(0).says("2 nodes, 2 runs");
        assert!(!restored.stderr.contains(Postgres::PASSWORD));
        farm.ctl(&format!("restore farm.backup {place}")).exits(2).says("holds a farm already");
        let address = closed_port(&farm);
        let mut copy = farm.spawn(&format!("coordinator --listen {address} {place}"));
        assert!(!copy.await_log("listening on").contains(Postgres::PASSWORD));
        assert_eq!(reports(&farm, &format!("--coordinator {address}")), expected);
        farm.ctl(&format!("audit --act hold,restore --coordinator {address}"))
            .exits(0)
            .says("spare")
            .says("restore");
    }
}

#[test]
fn a_backup_that_fails_keeps_the_last_and_a_damaged_one_restores_nothing() {
    let mut farm = farm(1, 1);
    submit(&farm, "--suite rng/init", 0);
    farm.ctl("backup farm.backup --data coordinator").exits(2).says("in use");
    farm.kill_coordinator();
    farm.ctl("backup farm.backup --data coordinator").exits(0).says("1 node, 1 run and 1 result");
    farm.ctl("backup farm.backup").exits(4);
    farm.ctl("backup farm.backup --data typo").exits(2).says("there is no store in typo");
    farm.ctl("backup coordinator").exits(2).says("is no file");
    farm.ctl("restore farm.backup --dry-run").exits(0).says("1 result");

    let whole = fs::read(farm.folder().join("farm.backup")).unwrap();
    fs::write(farm.folder().join("cut.backup"), &whole[..whole.len() - 1]).unwrap();
    farm.ctl("restore cut.backup --data copy").exits(2).says("cut short");
    farm.ctl("restore /dev/null --data copy").exits(2).says("is no backup");
    farm.ctl("restore farm.backup --data copy").exits(0);
}

#[test]
fn retention_removes_old_passes_past_a_damaged_page_and_changes_no_verdict() {
    Farm::idle(FARMCTL)
        .ctl("coordinator --listen 127.0.0.1:0 --retention 6m")
        .exits(2)
        .says("180d");
    let mut farm = farm_with("--retention 1d", 2, 1);
    farm.coordinator().await_log("runs that ended over 1d ago");
    farm.faults("@2").plant(0, Fault::Crash);
    let first = submit(&farm, "--suite rng/init", 1);
    let second = submit(&farm, "--suite rng/init --nodes @1", 0);
    submit(&farm, "--suite rng/raw --nodes @1", 0);
    let standing = states(&farm);

    farm.kill_coordinator();
    damage_last_page(&farm);
    farm.set_environment(clock_set_off("+2d"));
    farm.start_coordinator();
    farm.coordinator().await_log("retention passed over run 3");
    farm.coordinator().await_log("retention removed 1 result of run 1");

    assert_eq!(distinct(&results(&farm, &first), &["outcome"]), ["crash".into()].into());
    assert_eq!(counts(&farm.ctl("status 1 --format json").json()), "pass 1, crash 1");
    farm.ctl("results 1").exits(0).says("Retention has removed 1 result of run 1").says("(triage)");
    farm.ctl("submit --rerun 1").exits(2).says("retention has removed");
    farm.ctl(&format!("evidence {}", devices(&farm, "@2")[0])).exits(0);
    assert_eq!(results(&farm, &second).len(), 1, "the sound device's standing rests on it");
    assert_eq!(states(&farm), standing);
}

fn damage_last_page(farm: &Farm) {
    let file = farm.folder().join("coordinator/store/results");
    let mut bytes = fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_damaged_store_is_refused_and_its_salvage_keeps_the_failures_and_the_holds() {
    let mut farm = eventful_farm();
    let standing = states(&farm);
    farm.ctl("backup good.backup").exits(0);
    farm.kill_coordinator();
    damage_last_page(&farm);
    farm.ctl("backup good.backup --data coordinator").exits(2).says("--salvage");
    farm.ctl("backup good.backup --data coordinator --salvage").exits(2).says("give another name");
    farm.ctl("backup page.backup --data coordinator --salvage").exits(0).says("Lost: 0 runs, ");

    fs::remove_dir_all(farm.folder().join("coordinator/store/sled")).unwrap();
    for words in ["coordinator --listen 127.0.0.1:0", "backup good.backup"] {
        farm.ctl(&format!("{words} --data coordinator"))
            .exits(2)
            .says("is damaged")
            .says("--salvage");
    }
    farm.ctl("backup rest.backup --data coordinator --salvage")
        .exits(0)
        .says("Lost: 2 runs")
        .says("Revocations");
    fs::rename(farm.folder().join("coordinator/store"), farm.folder().join("damaged")).unwrap();
    farm.ctl("restore rest.backup --data coordinator").exits(0);
    farm.start_coordinator();
    assert_eq!(states(&farm), standing);
    farm.ctl("health @1").says("spare");
    farm.start_agent("@2");
    assert_eq!(submit(&farm, "--suite rng/init --nodes @2", 1)["run"], "3");
}

#[test]
fn an_interrupted_backup_leaves_no_draft() {
    let mut farm = farm(0, 0);
    // Only a file with no name goes with a killed process, and a container's /tmp may have none.
    let backups = tempfile::tempdir_in("/dev/shm").unwrap();
    farm.coordinator().signal(Signal::STOP);
    for signal in [Signal::INT, Signal::KILL] {
        let backup = farm.spawn(&format!("backup {}/farm.backup", backups.path().display()));
        let files = || fs::read_dir(format!("/proc/{}/fd", backup.id())).unwrap().flatten();
        let is_draft = |file: fs::DirEntry| {
            fs::read_link(file.path()).is_ok_and(|to| to.starts_with(&backups))
        };
        eventually("the draft", || files().any(is_draft).then_some(()));
        backup.signal(signal);
        assert_ne!(backup.wait().code, Some(0));
        assert_eq!(fs::read_dir(&backups).unwrap().count(), 0);
    }
}

#[test]
fn a_data_folder_and_a_database_together_are_refused_unless_the_folder_is_only_a_default() {
    let (mut farm, postgres) = (Farm::idle(FARMCTL), Postgres::start());
    farm.write(
        "farm.toml",
        &format!("server.store = '{}'", postgres.url("postgres").replace('@', "@@")),
    );
    let words = "coordinator --listen 127.0.0.1:0 --config farm.toml";
    let refused = farm.ctl(&format!("{words} --data scratch")).exits(2).says("the folder scratch");
    assert!(!refused.says("the database postgres").stderr.contains(Postgres::PASSWORD));

    farm.set_environment(vec![("FARM_DEFAULT_DATA", "packaged".into())]);
    assert!(farm.spawn(words).await_log("listening on").contains("the database"));
    assert!(
        farm.spawn(&format!("{words} --store=")).await_log("listening on").ends_with("/packaged")
    );
}
