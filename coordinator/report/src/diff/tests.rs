use gpufarm_model::Outcome::*;
use gpufarm_model::{CaseResult, CaseSpec, Family, MetricSpec, Params, Purpose, Scope};

use serde_json::{Value, json};

use gpufarm_model::Better;

use super::*;
use crate::export::tests::result;

fn compare(runs: [Vec<CaseResult>; 2]) -> Value {
    let case = CaseSpec {
        max_nodes: None,
        name: "a".parse().unwrap(),
        about: String::new(),
        version: 1,
        scope: Scope::Device,
        family: Family::Hardware,
        estimate: Default::default(),
        params: vec![],
        metrics: [("rate", Better::Higher), ("time", Better::Lower), ("n", Better::Neither)]
            .map(|(name, better)| MetricSpec::new(name, "u", better))
            .into(),
    };
    let sides = runs.map(|results| {
        let mut side = Side::default();
        results.into_iter().for_each(|result| side.add(result));
        side
    });
    json!(Diff::new(&sides, &Catalogue { cases: vec![case] }, 0.05).devices[0].json())
}

fn kinds(device: &Value) -> String {
    let changes = device["changes"].as_array().unwrap().iter();
    Vec::from_iter(changes.map(|change| change["change"].as_str().unwrap())).join(" ")
}

#[test]
fn only_a_pass_is_a_fix() {
    for (before, after, kind) in [
        (Pass, &[Pass][..], ""),
        (Pass, &[Pass, Crash, Pass], "new_failure"),
        (Fail, &[Pass], "fixed"),
        (Fail, &[Timeout], "still_fails"),
        (Fail, &[NotRun], "not_retested"),
        (Fail, &[Unsupported], "now_unsupported"),
        (Error, &[Fail], "fails_uncompared"),
    ] {
        let after = after.iter().map(|&outcome| result(2, "a", outcome)).collect();
        assert_eq!(kinds(&compare([vec![result(1, "a", before)], after])), kind);
    }
}

#[test]
fn figures_are_compared_in_their_direction_and_only_between_like_cells() {
    let with = |value: f64| {
        let mut result = result(1, "a", Pass);
        result.attempt.observation.metrics =
            ["rate", "time", "n"].map(|n| (n.into(), value)).into();
        result
    };
    let mut doubled = with(200.0);
    doubled.attempt.setup.as_mut().unwrap().driver = "560".into();
    let device = compare([vec![with(100.0)], vec![doubled.clone()]]);
    assert_eq!(kinds(&device), "faster slower");
    assert_eq!(device["versions"], json!([{"name": "driver", "before": "550", "after": "560"}]));

    let mut probe = doubled.clone();
    probe.attempt.purpose = Purpose::Confirm;
    assert_eq!(kinds(&compare([vec![with(100.0)], vec![with(102.0), probe]])), "");
    doubled.attempt.params = Params::from_iter([("size", "2")]);
    let device = compare([vec![with(100.0)], vec![doubled]]);
    assert_eq!((kinds(&device), &device["only_after"]), (String::new(), &json!(["a"])));
}
