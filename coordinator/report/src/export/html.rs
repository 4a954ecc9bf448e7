//! A run as one page that needs no other file and runs no script.

use std::collections::BTreeSet;

use gpufarm_model::text::counted;
use gpufarm_model::{Better, Counts, Outcome, format_duration, format_figure, hostlist};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Digest, facts, median};
use crate::runs::{heading, pruned};
use crate::text::{model, or_dash, safe};
use crate::troubles::Group;

const PLACES_SHOWN: usize = 16;

pub fn page(title: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (safe(title)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (content)
                footer { "gpufarm " (env!("CARGO_PKG_VERSION")) ". Times are UTC." }
            }
        }
    }
}

pub fn document(digest: &Digest) -> String {
    page(&format!("gpufarm run {}: {}", digest.run.id, digest.standing()), &run(digest)).0 + "\n"
}

pub fn run(digest: &Digest) -> Markup {
    html! { (verdict(digest)) (troubles(digest)) (triage(digest)) (devices(digest)) (figures(digest)) }
}

fn outcome(outcome: Outcome) -> Markup {
    html! { b class=(outcome) { (outcome) } }
}

fn counts(counts: &Counts) -> Markup {
    html! {
        @for (place, (kind, count)) in counts.iter().enumerate() {
            @if place > 0 { ", " }
            (count) "\u{a0}" (outcome(kind))
        }
    }
}

fn header(names: &[&str]) -> Markup {
    html! { thead { tr { @for name in names { th { (name) } } } } }
}

fn verdict(digest: &Digest) -> Markup {
    let run = &digest.run;
    html! {
        h1 { "GPU test run " (run.id) ": " span class=(digest.standing()) { (digest.standing()) } }
        p { (heading(run)) }
        p {
            "Began " (run.created)
            @if let Some(ended) = run.ended {
                ", " (run.state) " after " (format_duration(ended.since(run.created)))
            }
            ". Results for " (digest.counts.total()) " of " (counted(run.cells, "test")) ": "
            (counts(&digest.counts))
        }
        @if let Some(caveat) = digest.caveat() {
            p.caveat { b { "This is not a pass: " } (safe(&caveat)) "." }
        } @else {
            @for note in &run.notes { p.caveat { "Incomplete: " (safe(note)) "." } }
        }
        @if let Some(pruned) = pruned(run) { p.caveat { (pruned) } }
        @if run.cpu_devices > 0 {
            p.caveat {
                "This run is on " (counted(run.cpu_devices, "CPU device"))
                ", whose results say nothing of any GPU."
            }
        }
    }
}

fn troubles(digest: &Digest) -> Markup {
    let troubles = &digest.troubles;
    html! {
        @if digest.count(Outcome::is_trouble) > 0 { h2 { "Failures and gaps" } }
        @for group in troubles.groups.values() { (trouble(digest, group)) }
        @if troubles.ungrouped > 0 {
            p { "The CSV report has " (counted(troubles.ungrouped, "more result")) "." }
        }
    }
}

fn trouble(digest: &Digest, group: &Group) -> Markup {
    let (attempt, seen) = (&group.first.attempt, &group.first.attempt.observation);
    let nodes: BTreeSet<_> = group.places.iter().map(|(node, _)| node).collect();
    html! {
        article {
            h3 {
                (outcome(seen.outcome)) " " (attempt.case)
                @if group.cases.len() > 1 { " and " (counted(group.cases.len() - 1, "more case")) }
                @else if let Some(backend) = attempt.backend { " on " (backend) }
            }
            p { (safe(&seen.message)) }
            @for (node, device) in group.places.iter().take(PLACES_SHOWN) {
                @let tested = device.clone().and_then(|id| digest.devices.get(&(node.clone(), id)));
                small {
                    "node " (node)
                    @if let Some(setup) = tested.map(|tested| &tested.setup) {
                        ", device " (setup.device) ", serial " (or_dash(setup.serial.as_ref()))
                    }
                }
            }
            @if group.results > 1 {
                p { (counted(group.results, "result")) " alike, on " (hostlist::fold(nodes)) }
            }
            @if seen.outcome.is_failure() { pre { (facts(&group.first).join("\n")) } }
        }
    }
}

fn triage(digest: &Digest) -> Markup {
    html! {
        @if !digest.run.diagnoses.is_empty() {
            h2 { "Triage" }
            table {
                (header(&["Found to be", "Device", "Case", "Because", "Attempts"]))
                @for found in &digest.run.diagnoses {
                    tr {
                        td { b { (found.class) } }
                        td { (found.node) small { (found.device) } }
                        td { (found.case) }
                        td { (safe(&found.message)) }
                        td {
                            @for result in found.attempts.iter().filter_map(|id| digest.attempts.get(id)) {
                                small {
                                    (outcome(result.attempt.outcome())) " on "
                                    (or_dash(result.attempt.device())) " (" (result.id) ")"
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn devices(digest: &Digest) -> Markup {
    let mut devices: Vec<_> = digest.devices.iter().collect();
    devices.sort_by_key(|(_, tested)| !tested.counts.iter().any(|(kind, _)| kind.is_trouble()));
    html! {
        h2 { "Devices" }
        table {
            (header(&["Node and slot", "Device", "Serial", "VBIOS", "Driver and runtime", "Results"]))
            @for ((node, id), tested) in devices {
                @let setup = &tested.setup;
                tr {
                    td { (node) small { (or_dash(setup.pci)) } }
                    td { (model(setup.kind, &setup.model)) small { (id) } }
                    td { (or_dash(setup.serial.as_ref())) }
                    td { (or_dash(setup.vbios.as_ref())) }
                    td {
                        (safe(&setup.driver))
                        @for runtime in &tested.runtimes { small { (safe(runtime)) } }
                        small { "agent " (safe(&setup.agent_version)) }
                    }
                    td { (counts(&tested.counts)) }
                }
            }
        }
    }
}

fn figures(digest: &Digest) -> Markup {
    let rows = digest.figures.iter().filter_map(|((model, case, backend, name), devices)| {
        let metric = digest.metric(case, name).filter(|metric| metric.better != Better::Neither)?;
        let mut ranked: Vec<_> =
            devices.iter().filter_map(|(id, rounds)| Some((median(rounds)?, id))).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        if metric.better == Better::Lower {
            ranked.reverse();
        }
        let middle = median(&Vec::from_iter(ranked.iter().map(|&(value, _)| value)))?;
        Some(html! {
            tr {
                td { (case) small { (or_dash(*backend)) } }
                td { (safe(name)) small { (metric.unit) } }
                td { (safe(model)) small { (counted(ranked.len(), "device")) } }
                @for (value, id) in [ranked.first()?, ranked.last()?] {
                    td { (format_figure(*value)) small { (id) } }
                }
                td { (format_figure(middle)) }
            }
        })
    });
    let rows: Vec<_> = rows.collect();
    html! {
        @if !rows.is_empty() {
            h2 { "Figures" }
            table {
                (header(&["Case", "Figure", "Model", "Worst", "Best", "Median"]))
                @for row in rows { (row) }
            }
        }
    }
}
