use gpufarm_model::*;

use super::*;

pub(crate) fn result(id: u64, case: &str, outcome: Outcome) -> CaseResult {
    let setup = Setup {
        device: "GPU-a".parse().unwrap(),
        kind: DeviceKind::Gpu,
        model: "H100".into(),
        pci: None,
        serial: None,
        vbios: None,
        driver: "550".into(),
        runtime: "12".into(),
        agent_version: "1".into(),
    };
    let attempt = Attempt {
        run: RunId(1),
        setup: Some(setup),
        backend: Some(Backend::Hip),
        case: case.parse().unwrap(),
        scope: Scope::Device,
        group: None,
        case_version: 1,
        round: 1,
        number: 1,
        purpose: Purpose::Planned,
        seed: Seed(7),
        params: Params::default(),
        duration: Default::default(),
        observation: Observation::new(outcome, ""),
        telemetry: None,
        port_errors: [].into(),
    };
    let node = "n1".parse().ok();
    CaseResult { id: ResultId(id), at: Timestamp(0), node, late: false, attempt, alarms: vec![] }
}

/// JUnit, CSV, OCP and HTML.
fn exports(verdict: Option<Verdict>, result: &CaseResult) -> [String; 4] {
    let run = serde_json::json!({
        "id": "1", "state": if verdict.is_some() { "finished" } else { "running" },
        "verdict": verdict, "counts": Counts::default(), "cells": 1, "title": "t",
        "coverage": "every", "seed": "7", "nodes": 1, "devices": 1, "cpu_devices": 0,
        "created": 0, "deadline": 0, "notes": [], "inquiries": 0, "diagnoses": [],
    });
    let (run, results) = (serde_json::from_value::<RunSummary>(run).unwrap(), [result.clone()]);
    [Format::Junit, Format::Csv, Format::Ocp, Format::Html].map(|format| {
        let mut export = Export::new(format, run.clone(), Catalogue::default());
        if export.needs_tally() {
            export.tally(&results);
        }
        export.head() + &export.rows(&results) + &export.tail()
    })
}

#[test]
fn passing_cells_do_not_make_a_run_pass() {
    let doubts = ["<error ", ",verdict,", "NOT_APPLICABLE", "This is not a pass"];
    for verdict in [None, Some(Verdict::Incomplete), Some(Verdict::Pass)] {
        for (text, doubt) in exports(verdict, &result(1, "a", Outcome::Pass)).iter().zip(doubts) {
            assert_eq!(text.contains(doubt), verdict != Some(Verdict::Pass), "{text}");
        }
    }
}

#[test]
fn a_nodes_text_stays_text() {
    let mut failure = result(1, "a", Outcome::Fail);
    let text = "=<script>\u{1b}\0\u{ffff}";
    failure.attempt.observation.message = text.into();
    failure.attempt.observation.details.insert(text.into(), text.into());
    failure.attempt.setup.as_mut().unwrap().serial = Some(text.into());
    let all = exports(Some(Verdict::Fail), &failure);
    assert!(all.iter().all(|text| text.contains("script") && !text.contains(['\u{1b}', '\0'])));
    let [junit, csv, _, html] = all;
    assert!(!junit.contains("<script") && !junit.contains('\u{ffff}'));
    assert!(!html.contains("<script") && !csv.contains(",="));
}
