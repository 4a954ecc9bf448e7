//! The document to sign, and the questions that are asked of a fleet afterwards.

use gpufarm_testkit::{AmdSystem, Fault};

use super::*;

const PROFILE: &str = "[[cases]]\nmatch = 'memory/own-address'\nparams.cpu-bytes = '2MiB'\n[[floors]]\n\
                       model = '*'\nmatch = 'memory'\nmetric = 'bytes_per_second'\nleast = 1";

#[test]
fn the_sign_off_has_every_part_and_its_text_stays_text() {
    let mut farm = farm(2, 1);
    let _system = AmdSystem::new(&farm, "@3", 1);
    farm.add("@3", Runtimes::hip_stand_in(1), "--label rack==<b>");
    let model = farm.json("nodes")["nodes"][0]["devices"][0]["model"].clone();
    farm.write("accept.toml", &PROFILE.replace('*', &text(&model).replace('@', "@@")));
    farm.faults("@2").plant(0, Fault::WrongBit);
    submit(&farm, "--profile accept.toml --nodes @[1-2] --no-triage", 1);
    farm.ctl("waive @1 --code slow --owner ops --reason <script> --expires 1d").exits(0);
    farm.kill_agent("@3");
    gpufarm_testkit::eventually("its absence", || (!connected(&farm)[2]).then_some(()));

    let page = farm.ctl("qualify --profile accept.toml --format html").exits(1).stdout;
    for part in [
        "1 passed",
        "1 failed",
        "1 untested",
        "Floor for",
        "wrong_answer",
        "&lt;script&gt;",
        "SN-@3-0",
        "B/s</td>",
        "The agent is away on @3",
        "was not checked",
        "For the supplier",
    ] {
        assert!(page.contains(&farm.named(part)), "{part}");
    }
    assert!(["<script", "<link", " src=", " href="].iter().all(|it| !page.contains(it)));

    let sheet = farm.ctl("qualify --profile accept.toml --format csv").exits(1).stdout;
    let parts =
        sheet.lines().skip(1).map(|line| Vec::from_iter(line.split(',').skip(1).take(2)).join(" "));
    let all = [
        "pass server",
        "pass cpu",
        "fail server",
        "fail cpu",
        "incomplete server",
        "incomplete gpu",
    ];
    assert_eq!(Vec::from_iter(parts), all);
    assert!(sheet.lines().next().unwrap().ends_with("memory/own-address bytes_per_second (B/s)"));

    farm.ctl("evidence @3 -o node.tar.gz").exits(0);
    let mut tar = std::process::Command::new("tar");
    let files =
        gpufarm_testkit::Process::spawn(tar.arg("-xzOf").arg(farm.folder().join("node.tar.gz")));
    files
        .wait()
        .exits(0)
        .says("rack==<b>")
        .says(&farm.named("serial SN-@3-0"))
        .says("Evidence of GPU-");
}

#[test]
fn speeds_are_ranked_and_followed_from_run_to_run_and_changes_are_listed() {
    let farm = farm(2, 1);
    for _ in 0..2 {
        submit(&farm, "--suite memory/own-address --param cpu-bytes=2MiB", 0);
    }
    let ranking = &farm.json("rank memory/own-address")["rankings"][0];
    let values =
        Vec::from_iter(items(&ranking["devices"]).iter().map(|it| it["value"].as_f64().unwrap()));
    assert!(values.len() == 2 && values.is_sorted(), "{ranking}");
    farm.ctl("rank memory/own-address --limit 1").exits(0).says("B/s").says("2 devices");
    farm.ctl("rank memroy").exits(2).says("nearest is \"memory\"");
    assert_eq!(items(&farm.json("trend @1 memory")["trends"][0]["points"]).len(), 2);
    assert_eq!(farm.json("diff 1 2")["shifts"][0]["device_count"], 2);
    assert_eq!(farm.json("status")["run"], "2");

    farm.ctl("hold @[1-2] --reason cabling").exits(0);
    farm.ctl("history").exits(0).says(&farm.named("@[1-2]  2 devices")).says("hold: cabling");
    let kinds =
        |flags| distinct(items(&farm.json(&format!("history {flags}"))["events"]), &["kind"]);
    assert_eq!(Vec::from_iter(kinds("@[1-2] --since 7d")), ["arrived", "decided"]);
    assert_eq!(Vec::from_iter(kinds("@1 --kind tested")), ["tested"]);
    assert!(kinds("--since 2100-01-01").is_empty());
}

#[test]
fn the_suites_that_a_report_folds_are_the_conformance_suites() {
    let cases = gpufarm_suites::catalogue().cases;
    let conformance = cases.iter().filter(|it| it.family == gpufarm_model::Family::Conformance);
    let suites = BTreeSet::from_iter(conformance.map(|it| it.name.suite()));
    assert_eq!(suites, gpufarm_report::health::CONFORMANCE_SUITES.into());
}
