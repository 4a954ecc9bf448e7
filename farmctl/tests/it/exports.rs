//! What leaves the farm: comparisons, reports, and the evidence for a return.

use std::process::Command;

use gpufarm_testkit::{AmdSystem, Fault, eventually};

use super::*;

/// One file of a device's evidence, as the system's tar reads it.
fn evidence(farm: &Farm, device: &str, file: &str) -> String {
    let archive = farm.folder().join(text(&farm.json(&format!("evidence {device}"))["file"]));
    let mut tar = Command::new("tar");
    let read = tar.arg("-xzOf").arg(archive).args(["--wildcards", &format!("*/{file}")]);
    String::from_utf8(read.output().unwrap().stdout).unwrap()
}

#[test]
fn a_failure_shows_in_the_diff_in_every_report_and_in_the_evidence_of_a_gpu_that_is_gone() {
    let mut farm = farm(1, 2);
    let bad = devices(&farm, "@1").remove(1);
    submit(&farm, "--suite rng/raw", 0);
    farm.faults("@1").plant(1, Fault::WrongBit);
    submit(&farm, "--suite rng/raw --seed 4242", 1);
    submit(&farm, "--suite rng/raw --seed 4343 --no-triage", 1);

    farm.ctl("diff 1 2")
        .exits(0)
        .says("2 results compared: 1 new failure, 0 still failing, 0 fixed");
    farm.ctl("diff 2 1").exits(0).says("0 still failing, 1 fixed").says("is named first");
    farm.ctl("diff 2 3").exits(0).says("0 new failures, 1 still failing");
    farm.ctl("cancel 2").exits(0).says("had ended already");
    for news in ["submit run 2", &format!("triage of {bad}"), "run 2 has ended: fail"] {
        farm.coordinator().await_log(news);
    }
    farm.ctl("diff 1 9").exits(2);

    let report = |format| farm.ctl(&format!("report 2 --format {format}")).exits(0);
    report("junit").says(r#"tests="2" failures="1" errors="0""#).says("triage: hardware");
    assert_eq!(report("csv").says(",wrong_answer,").stdout.lines().count(), 3);
    report("ocp").says(r#"{"testRunEnd":{"status":"COMPLETE","result":"FAIL"}}"#);
    farm.ctl("report 2 --output 2.html").exits(0);
    let page = std::fs::read_to_string(farm.folder().join("2.html")).unwrap();
    assert!(["run 2: fail", &bad, "--seed 4242", "hardware"].iter().all(|s| page.contains(s)));
    farm.ctl("report 2 --format csv --output no/folder").exits(2).says("cannot write");

    farm.kill_agent("@1");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    let summary = evidence(&farm, &bad, "summary.txt");
    for fact in ["FAILURES: 2", "--seed 4242", "--seed 4343", "expected", "TRIAGE", "vanished"] {
        assert!(summary.contains(fact) && !summary.contains('\u{1b}'), "{fact} in {summary}");
    }
    assert!(summary.contains(concat!("by gpufarm ", env!("CARGO_PKG_VERSION"))));
    farm.ctl("retire @1 --reason returned").exits(0);
    let triage: Value = serde_json::from_str(&evidence(&farm, &bad, "triage.json")).unwrap();
    assert_eq!(
        Vec::from_iter(distinct(items(&triage[0]["attempts"]), &["outcome"])),
        ["fail", "pass"]
    );
}

#[test]
fn evidence_holds_the_boards_own_log_lines_and_telemetry() {
    let mut farm = farm(0, 0);
    let system = AmdSystem::new(&farm, "@1", 2);
    farm.add("@1", Runtimes::hip_stand_in(2), "");
    system.log(&format!("amdgpu {}: amdgpu: GPU reset begin!", AmdSystem::slot(1)));
    let has_line = |serial| evidence(&farm, serial, "kernel.log").contains("GPU reset begin");
    eventually("the line", || has_line("SN-@1-1").then_some(()));
    assert!(!has_line("SN-@1-0"));
    eventually("telemetry", || {
        evidence(&farm, "SN-@1-1", "summary.txt").contains("temperature_c 45").then_some(())
    });
}
