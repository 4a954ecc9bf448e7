//! A run as one page that needs no other file and runs no script.

use gpufarm_model::text::counted;
use gpufarm_model::{Better, Outcome, format_figure};
use maud::{Markup, PreEscaped, html};

use super::{Digest, median};
use crate::html::run::{caveats, outline, triage, trouble};
use crate::html::{self, Medium, counts, header};
use crate::text::{fabric, model, or_dash, safe};

pub fn document(digest: &Digest) -> String {
    let run = &digest.run;
    let body = html! {
        main.report {
            h1 { "GPU test run " (run.id) ": " (html::badge(digest.standing())) }
            (outline(run))
            p {
                "Results for " (digest.counts.total()) " of " (counted(run.cells, "test")) ": "
                (counts(&digest.counts))
            }
            (caveats(run, digest.caveat()))
            p { (fabric(&digest.fabric)) }
            (troubles(digest))
            @if !run.diagnoses.is_empty() {
                h2 { "Triage" }
                (triage(Medium::Report, &run.diagnoses, |id| digest.attempts.get(&id)))
            }
            (devices(digest))
            (figures(digest))
        }
    };
    let title = format!("gpufarm run {}: {}", run.id, digest.standing());
    html::document(&title, &html! { style { (PreEscaped(html::STYLE)) } }, &body)
}

fn troubles(digest: &Digest) -> Markup {
    let troubles = &digest.troubles;
    html! {
        @if digest.count(Outcome::is_trouble) > 0 { h2 { "Failures and gaps" } }
        @for group in troubles.groups.values() {
            (trouble(Medium::Report, &digest.run, group, |node, device| {
                Some(&digest.devices.get(&(node.clone(), device.clone()))?.setup)
            }))
        }
        @if troubles.ungrouped > 0 {
            p { "The CSV report has " (counted(troubles.ungrouped, "more result")) "." }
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
