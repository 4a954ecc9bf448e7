//! JUnit XML. A cell that reached no judgement is an error, since readers take a skip for a pass.

use gpufarm_model::{CaseResult, Outcome};
use maud::html;

use super::{RunTotals, facts, or_empty};
use crate::text::safe;

pub const TAIL: &str = "</testsuite>\n</testsuites>\n";

/// XML cannot hold these two characters, even escaped.
fn xml(text: &str) -> String {
    safe(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn head(totals: &RunTotals) -> String {
    let (run, caveat) = (&totals.run, totals.caveat());
    let extra = u64::from(caveat.is_some());
    let count_attributes = format!(
        r#"name="gpufarm run {}" tests="{}" failures="{}" errors="{}" skipped="{}""#,
        run.id,
        totals.counts.total() + extra,
        totals.count(Outcome::is_failure),
        totals.count(|outcome| !outcome.is_judgement()) + extra,
        totals.counts[Outcome::Unsupported],
    );
    let about = html! {
        properties {
            property name="verdict" value=(totals.standing()) {}
            property name="selection" value=(xml(&run.title)) {}
            property name="seed" value=(run.seed) {}
            property name="cpu_devices" value=(run.cpu_devices) {}
            @if run.pruned() > 0 { property name="pruned" value=(run.pruned()) {} }
        }
        @if let Some(caveat) = caveat {
            testcase classname="run" name="verdict" {
                error type=(totals.standing()) message=(xml(&caveat)) {}
            }
        }
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {count_attributes}>\n\
         <testsuite {count_attributes} timestamp=\"{}\">\n{}\n",
        run.created, about.0
    )
}

pub fn row(totals: &RunTotals, result: &CaseResult) -> String {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let node = result.node.as_ref().map_or("fleet", |node| node.as_str());
    let class = format!("{node}{}", or_empty(attempt.device().map(|id| format!(".{id}"))));
    let backend = or_empty(attempt.backend.map(|backend| format!(" on {backend}")));
    let round = or_empty((attempt.round > 1).then(|| format!(", round {}", attempt.round)));
    let evidence = || {
        let found = totals.diagnosis(result);
        let triage = found.map(|found| format!("triage: {}: {}", found.triage, found.message));
        let lines: Vec<_> = facts(result).iter().chain(&triage).map(|line| xml(line)).collect();
        lines.join("\n")
    };
    let (time, message) = (attempt.duration.as_secs_f64(), xml(&seen.message));
    let case = html! {
        testcase classname=(class) name={ (attempt.case) (backend) (round) } time=(format!("{time:.3}")) {
            @match seen.outcome {
                Outcome::Pass => {},
                Outcome::Unsupported => { skipped message=(message) {} },
                Outcome::Fail | Outcome::Timeout | Outcome::Crash => {
                    failure type=(seen.outcome) message=(message) { (evidence()) }
                },
                Outcome::Error | Outcome::NotRun => {
                    error type=(seen.outcome) message=(message) {}
                },
            }
        }
    };
    case.0 + "\n"
}
