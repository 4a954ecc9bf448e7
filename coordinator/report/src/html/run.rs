//! A run's verdict, its troubles and its triage.

use std::collections::BTreeSet;

use gpufarm_model::text::counted;
use gpufarm_model::{
    CaseResult, DeviceId, Diagnosis, NodeName, ResultId, RunSummary, Setup, format_duration,
    hostlist,
};
use maud::{Markup, html};

use super::{Medium, badge, header, prose};
use crate::export::facts;
use crate::problems::Group;
use crate::runs::{pruned, scope};
use crate::text::{or_dash, safe, short};

const PLACES_SHOWN: usize = 16;

/// What the run is, and when it ran.
pub fn outline(run: &RunSummary) -> Markup {
    html! {
        p { (scope(run)) }
        p.faint {
            "Began " (run.created)
            @if let Some(ended) = run.ended {
                ", " (run.state) " after " (format_duration(ended.since(run.created)))
            }
        }
    }
}

/// What a reader must know before trusting the counts. `doubt` takes the place of the run's notes.
pub fn caveats(run: &RunSummary, doubt: Option<String>) -> Markup {
    html! {
        @if let Some(doubt) = doubt {
            p.caveat { b { "This is not a pass: " } (prose(&doubt)) "." }
        } @else {
            @for line in crate::runs::of_fabric(run) { p.caveat { (line) } }
            @for note in &run.notes { p.caveat { "Incomplete: " (prose(note)) "." } }
        }
        @if let Some(pruned) = pruned(run) { p.caveat { (pruned) } }
        @if run.cpu_devices > 0 {
            p.caveat {
                "This run selected " (counted(run.cpu_devices, "CPU device"))
                ", whose results say nothing of any GPU."
            }
        }
    }
}

/// What triage made of a result, or of the same case on its device.
pub fn diagnosis_of<'a>(run: &'a RunSummary, result: &CaseResult) -> Option<&'a Diagnosis> {
    let attempt = &result.attempt;
    let is_alike =
        |found: &&Diagnosis| Some(&found.device) == attempt.device() && found.case == attempt.case;
    let own =
        |found: &&Diagnosis| found.result == Some(result.id) || found.attempts.contains(&result.id);
    run.diagnoses.iter().find(own).or_else(|| run.diagnoses.iter().find(is_alike))
}

/// Results that are alike, which open to the first one's evidence, triage and replay command.
pub fn problem<'a>(
    medium: Medium,
    run: &RunSummary,
    group: &Group,
    setup_of: impl Fn(&NodeName, &DeviceId) -> Option<&'a Setup>,
) -> Markup {
    let (first, attempt) = (&group.first, &group.first.attempt);
    let seen = &attempt.observation;
    let nodes: BTreeSet<_> = group.places.iter().map(|(node, _)| node).collect();
    html! {
        details.problem id=(first.id) open[medium == Medium::Report] {
            summary {
                (badge(seen.outcome)) " "
                b {
                    (attempt.case)
                    @if group.cases.len() > 1 { " and " (counted(group.cases.len() - 1, "more case")) }
                    @else if let Some(backend) = attempt.backend { " on " (backend) }
                }
                " "
                span.where {
                    @if nodes.len() > 3 { (counted(nodes.len(), "node")) }
                    @else { (hostlist::fold(nodes.iter().copied())) }
                }
                span.message { (prose(&seen.message)) }
            }
            @for (node, device) in group.places.iter().take(PLACES_SHOWN) {
                small {
                    "node " (medium.node(node))
                    @if let Some(device) = device {
                        ", device " (device)
                        @if let Some(setup) = setup_of(node, device) {
                            ", serial " (or_dash(setup.serial.as_ref()))
                        }
                    }
                }
            }
            @if group.results > 1 {
                p { (counted(group.results, "result")) " alike, on " (hostlist::fold(nodes)) }
            }
            @if let Some(found) = diagnosis_of(run, first) {
                p { "Triage: " b { (found.triage) } " on " (found.node) " (" (prose(&found.message)) ")" }
            }
            @if seen.outcome.is_failure() { pre { (facts(first).join("\n")) } }
            @if medium == Medium::Dashboard { p { "All of " (medium.result(first.id)) } }
        }
    }
}

pub fn triage<'a>(
    medium: Medium,
    diagnoses: &[Diagnosis],
    attempt: impl Fn(ResultId) -> Option<&'a CaseResult>,
) -> Markup {
    html! {
        table {
            (header(&["Class", "Device", "Case", "Detail", "Attempts"]))
            @for found in diagnoses {
                tr {
                    td { b { (found.triage) } }
                    td {
                        (medium.node(&found.node))
                        small { @if medium == Medium::Report { (found.device) } @else { (short(&found.device)) } }
                    }
                    td { (found.case) }
                    td { (safe(&found.message)) }
                    td {
                        @for &id in &found.attempts {
                            @if let Some(result) = attempt(id) {
                                small {
                                    (badge(result.attempt.outcome())) " on "
                                    (or_dash(result.attempt.device())) " (" (medium.result(id)) ")"
                                }
                            } @else {
                                (medium.result(id)) " "
                            }
                        }
                    }
                }
            }
        }
    }
}
