//! The catalogue.

use gpufarm_model::{CaseName, CaseSpec, Family, MetricSpec, ParamSpec, Scope};
use serde::Serialize;

use crate::text::{Table, bold, safe, say};

#[derive(Serialize)]
struct SuitesJson<'a> {
    cases: Vec<CaseJson<'a>>,
    profiles: Vec<ProfileJson<'a>>,
}

#[derive(Serialize)]
struct CaseJson<'a> {
    name: &'a CaseName,
    suite: &'a str,
    about: &'a str,
    version: u32,
    scope: Scope,
    family: Family,
    params: &'a [ParamSpec],
    metrics: &'a [MetricSpec],
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    name: &'a str,
    about: &'a str,
}

/// `profiles` are the built-in ones, each with a line on what it is for.
pub fn json<'a>(cases: &'a [&CaseSpec], profiles: &'a [(&str, String)]) -> impl Serialize {
    let cases = cases.iter().map(|it| CaseJson {
        name: &it.name,
        suite: it.name.suite(),
        about: &it.about,
        version: it.version,
        scope: it.scope,
        family: it.family,
        params: &it.params,
        metrics: &it.metrics,
    });
    let profiles = profiles.iter().map(|(name, about)| ProfileJson { name, about });
    SuitesJson { cases: cases.collect(), profiles: profiles.collect() }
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
