//! One result: its evidence, its triage, and the commands that make it again.

use gpufarm_model::{CaseResult, Observation, RunSummary, Trace, format_duration, format_number};
use maud::{Markup, html};

use super::{Page, Section, card, many};
pub use crate::html::run::diagnosis_of;
use crate::html::run::triage;
use crate::html::{Medium, badge, header, prose};
use crate::results::{replay, replay_on_node};
use crate::text::{model, or_dash, safe};

/// `attempts` are those of the result's diagnosis.
pub fn page(run: &RunSummary, result: &CaseResult, attempts: &[CaseResult]) -> Page {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let content = html! {
        section.card.verdict.(seen.outcome) {
            div.title { h1 { (attempt.case) " " (badge(seen.outcome)) } span.faint { (result.id) } }
            p { (prose(&seen.message)) }
            @for alarm in result.alarms.iter().filter(|alarm| alarm.message != seen.message) {
                p { "Telemetry: " (safe(&alarm.message)) }
            }
            p.faint {
                @if let Some(node) = &result.node { "On " (Medium::Dashboard.node(node)) ", in " } @else { "In " }
                a href={ "/runs/" (run.id) } { "run " (run.id) } ", at " (result.at)
                @if result.late { ", after the run had ended" }
            }
        }
        @if !seen.mismatches.is_empty() {
            (card("Evidence", &many(seen.mismatches.count as usize, "wrong value"), &mismatches(result)))
        }
        @match diagnosis_of(run, result) {
            Some(found) => (card("Triage", "", &triage(Medium::Dashboard, std::slice::from_ref(found), |id| {
                attempts.iter().find(|attempt| attempt.id == id)
            }))),
            None => @if seen.outcome.is_failure() {
                (card("Triage", "", &html! { p.nothing { "The run lists no diagnosis of this case on this device. Its node's history has any that was made." } }))
            },
        }
        @if replay(result).is_some() {
            (card("Replay", "", &html! {
                p { "Through the coordinator:" } pre.command { "farmctl replay " (result.id) }
                @if let Some(command) = replay_on_node(result) {
                    p { "On the node, with no coordinator:" } pre.command { (command) }
                }
            }))
        }
        div.halves {
            (card("Set-up", "", &setup(result)))
            @if let Some(trace) = &attempt.telemetry {
                (card("Telemetry during the case", &many(trace.samples as usize, "sample"), &telemetry(trace)))
            }
        }
    };
    let title = format!("{}: {} {}", result.id, attempt.case, seen.outcome);
    Page { refresh: 60, ..Page::new(Section::Runs, title, content) }
}

fn mismatches(result: &CaseResult) -> Markup {
    html! {
        table.values {
            (header(&["At", "Expected", "Actual", "XOR"]))
            @for wrong in &result.attempt.observation.mismatches.first {
                tr {
                    @for text in [&wrong.at, &wrong.expected, &wrong.actual] { td { (safe(text)) } }
                    td { (or_dash(wrong.xor.as_ref())) }
                }
            }
        }
    }
}

fn setup(result: &CaseResult) -> Markup {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let row = |name: &str, value: String| html! { dt { (safe(name)) } dd { (safe(&value)) } };
    html! {
        dl {
            @if let Some(setup) = &attempt.setup {
                (row("Device", setup.device.to_string()))
                (row("Model", model(setup.kind, &setup.model)))
                (row("Serial", or_dash(setup.serial.as_ref())))
                (row("PCI", or_dash(setup.pci)))
                (row("VBIOS", or_dash(setup.vbios.as_ref())))
                (row("Driver", setup.driver.clone()))
                (row("Runtime", format!("{} ({})", setup.runtime, or_dash(attempt.backend))))
                (row("Agent", setup.agent_version.clone()))
            }
            (row("Attempt", format!("{} in round {}, {}", attempt.number, attempt.round, attempt.purpose)))
            (row("Took", format_duration(attempt.duration)))
            (row("Seed", attempt.seed.to_string()))
            @for (name, value) in attempt.params.iter() { (row(name, value.into())) }
            @for (name, &value) in &seen.metrics { (row(name, format_number(value))) }
            @for (name, value) in seen.details.iter().filter(|(name, _)| *name != Observation::OUTPUT) {
                (row(name, value.clone()))
            }
        }
        @if let Some(output) = seen.output() {
            pre { @for line in output.lines() { (safe(line)) "\n" } }
        }
    }
}

fn telemetry(trace: &Trace) -> Markup {
    html! {
        table {
            (header(&["Gauge", "Least", "Mean", "Most"]))
            @for (gauge, level) in trace.levels.iter() {
                tr { td { (gauge) } @for value in [level.min, level.mean, level.max] { td { (format_number(value)) } } }
            }
            @for (gauge, rise) in trace.counters.iter() { tr { td { (gauge) } td colspan="3" { "rose by " (rise) } } }
            @for (gauge, &time) in trace.flags.iter() { tr { td { (gauge) } td colspan="3" { "on for " (format_duration(time)) } } }
        }
    }
}
