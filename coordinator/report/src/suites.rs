//! The catalogue.

use gpufarm_model::{CaseSpec, Scope};
use serde_json::{Value, json};

use crate::text::{Table, bold, safe, say};

/// `profiles` are the built-in ones, each with a line on what it is for.
pub fn json(cases: &[&CaseSpec], profiles: &[(&str, String)]) -> Value {
    let case = |case: &&CaseSpec| {
        json!({
            "name": case.name,
            "suite": case.name.suite(),
            "about": case.about,
            "version": case.version,
            "scope": case.scope,
            "family": case.family,
            "params": case.params,
            "metrics": case.metrics,
        })
    };
    let profile = |(name, about): &(&str, String)| json!({"name": name, "about": about});
    json!({
        "cases": cases.iter().map(case).collect::<Value>(),
        "profiles": profiles.iter().map(profile).collect::<Value>(),
    })
}

pub fn text(cases: &[&CaseSpec], profiles: &[(&str, String)]) -> String {
    let mut text = String::new();
    let mut suites: Vec<&str> = Vec::new();
    for suite in cases.iter().map(|case| case.name.suite()) {
        if !suites.contains(&suite) {
            suites.push(suite);
        }
    }
    for suite in suites {
        say!(text, "{}", bold(suite));
        let (mut table, mut params) = (Table::default(), Vec::new());
        for case in cases.iter().filter(|case| case.name.suite() == suite) {
            let scope = match case.scope {
                Scope::Device => "",
                Scope::Node => " (node-wide)",
                Scope::Pair => " (on pairs of nodes)",
                Scope::Group => " (on groups of nodes)",
            };
            table.row([case.name.to_string(), format!("{}{scope}", safe(&case.about))]);
            params.extend(
                case.params.iter().map(|param| (&param.name, &param.default, &param.about)),
            );
        }
        params.sort();
        params.dedup();
        for (name, default, about) in params {
            table.row([format!("--param {name}={default}"), safe(about)]);
        }
        say!(text, "{}", table.indented(2));
    }
    say!(text, "{}", bold("Profiles"));
    let mut table = Table::default();
    profiles.iter().for_each(|(name, about)| table.row([(*name).into(), about.clone()]));
    text + &table.indented(2)
}
