//! Backups, restores and retention, as an operator meets them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpufarm_testkit::{Fault, Postgres, eventually};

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
        farm.ctl(&format!("audit --coordinator {address}")).exits(0).says("spare").says("restore");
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
fn retention_removes_old_passes_and_changes_no_verdict() {
    let farm = farm_with("--retention 1s", 2, 1);
    farm.faults("@2").plant(0, Fault::Crash);
    let first = submit(&farm, "--suite rng/init", 1);
    let second = submit(&farm, "--suite rng/init --nodes @1", 0);
    let standing = states(&farm);
    eventually("a sweep", || {
        (farm.ctl("status 1 --format json").json()["pruned"] == 1).then_some(())
    });

    assert_eq!(distinct(&results(&farm, &first), &["outcome"]), ["crash".into()].into());
    assert_eq!(counts(&farm.ctl("status 1 --format json").json()), "pass 1, crash 1");
    farm.ctl("results 1").exits(0).says("Retention has removed 1 result of run 1").says("(triage)");
    farm.ctl("submit --rerun 1").exits(2).says("retention has removed");
    farm.ctl(&format!("evidence {}", devices(&farm, "@2")[0])).exits(0);

    // Once a later run has been swept, so has the one that the sound device's standing rests on.
    submit(&farm, "--suite rng/raw --nodes @1", 0);
    submit(&farm, "--suite rng/raw --nodes @1", 0);
    eventually("another sweep", || (farm.json("status 3")["pruned"] == 1).then_some(()));
    assert_eq!(results(&farm, &second).len(), 1);
    assert_eq!(states(&farm), standing);
}
