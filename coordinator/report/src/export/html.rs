//! A run as one page that needs no other file and runs no script.

use gpufarm_model::text::counted;
use gpufarm_model::{Better, Outcome, format_number};
use maud::{Markup, PreEscaped, html};

use super::{RunTotals, median};
use crate::html::run::{caveats, outline, problem, triage};
use crate::html::{self, Medium, counts, header};
use crate::text::{fabric, model, or_dash, safe};

pub fn document(totals: &RunTotals) -> String {
    let run = &totals.run;
    let body = html! {
        main.report {
            h1 { "GPU test run " (run.id) ": " (html::badge(totals.standing())) }
            (outline(run))
            p {
                "Results for " (totals.counts.total()) " of " (counted(run.cells, "test")) ": "
                (counts(&totals.counts))
            }
            (caveats(run, totals.caveat()))
            @if totals.run.fabric_nodes.is_none() { p { (fabric(0, 0)) } }
            (problems(totals))
            @if !run.diagnoses.is_empty() {
                h2 { "Triage" }
                (triage(Medium::Report, &run.diagnoses, |id| totals.attempts.get(&id)))
            }
            (devices(totals))
            (figures(totals))
        }
    };
    let title = format!("gpufarm run {}: {}", run.id, totals.standing());
    html::document(&title, &html! { style { (PreEscaped(html::STYLE)) } }, &body)
}

fn problems(totals: &RunTotals) -> Markup {
    let problems = &totals.problems;
    html! {
        @if totals.count(Outcome::is_problem) > 0 { h2 { "Failures and gaps" } }
        @for group in problems.groups.values() {
            (problem(Medium::Report, &totals.run, group, |node, device| {
                Some(&totals.devices.get(&(node.clone(), device.clone()))?.setup)
            }))
        }
        @if problems.ungrouped > 0 {
            p { "The CSV report has " (counted(problems.ungrouped, "more result")) "." }
        }
    }
}

fn devices(totals: &RunTotals) -> Markup {
    let mut devices: Vec<_> = totals.devices.iter().collect();
    devices.sort_by_key(|(_, tested)| !tested.counts.iter().any(|(kind, _)| kind.is_problem()));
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

fn figures(totals: &RunTotals) -> Markup {
    let rows = totals.figures.iter().filter_map(|((model, case, backend, name), devices)| {
        let metric = totals.metric(case, name).filter(|metric| metric.better != Better::Neither)?;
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
                    td { (format_number(*value)) small { (id) } }
                }
                td { (format_number(middle)) }
            }
        })
    });
    let rows: Vec<_> = rows.collect();
    html! {
        @if !rows.is_empty() {
            h2 { "Metrics" }
            table {
                (header(&["Case", "Metric", "Model", "Worst", "Best", "Median"]))
                @for row in rows { (row) }
            }
        }
    }
}
