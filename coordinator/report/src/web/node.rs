//! One node's health report. The state, why, and what to do come first.

use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::{
    BoardEvent, Burn, DeviceHealth, DeviceId, Distribution, Gauge, GpuCounts, Health, HistoryKey,
    Host, NodeHealth, Peak, PortHealth, Rank, Timestamp, Trend, format_bit_rate, format_duration,
};
use maud::{Markup, html};

use super::charts::Curve;
use super::{FleetQuery, Page, Section, card, figures, many};
use crate::health::{SuiteColumns, gauges, link, merged_reasons, service};
use crate::html::{Medium, badge, header, prose};
use crate::parts::{PORT_COLUMNS, host_facts, port_cells};
use crate::text::{ago, model, or_dash, safe, short};

const EVENTS_SHOWN: usize = 30;

#[derive(Debug)]
pub struct NodePage {
    pub health: NodeHealth,
    pub gpu_counts: GpuCounts,
    pub is_retired: bool,
    /// With this node's devices named.
    pub figures: Vec<Distribution>,
    pub burns: BTreeMap<DeviceId, Burn>,
    pub trends: Vec<Trend>,
    /// Its own latest and its devices', newest first.
    pub events: Vec<(HistoryKey, BoardEvent)>,
}

pub fn page(dossier: &NodePage, now: Timestamp) -> Page {
    let node = &dossier.health;
    let content = html! {
        (verdict(dossier, now))
        @if !node.devices.is_empty() {
            (card("Suites", "the worst failure that stands, or else the latest pass", &suites(node, now)))
            div #figures { @for group in figures::by_group(&dossier.figures) { (peers(node, group)) } }
            (super::trends::trends(&dossier.trends))
            (burns(dossier, now))
            (card("Boards", "with their latest telemetry", &boards(node)))
        }
        @if !node.ports.is_empty() { (card("Network ports", "with their error counts since the boot", &ports(&node.ports))) }
        @if let Some(own) = &node.host { (card("Host", "", &host(node.product.as_deref(), own))) }
        @if !dossier.events.is_empty() {
            (card("History", "`farmctl history` has all of it", &history(dossier, now)))
        }
    };
    Page::new(Section::Fleet, format!("{}: {}", node.name, node.state), content)
}

fn verdict(dossier: &NodePage, now: Timestamp) -> Markup {
    let (node, gpu_counts) = (&dossier.health, dossier.gpu_counts);
    html! {
        section.card.verdict.(node.state) {
            div.title {
                h1 { (node.name) " " (badge(node.state)) }
                @for (key, value) in &node.labels {
                    a.chip href=(FleetQuery::default().url_where(key, value)) { (safe(key)) "=" (safe(value)) }
                }
                span.faint {
                    (link(node, now)) " · " (gpu_counts.seen) " of " (many(gpu_counts.expected, "device"))
                }
            }
            @if dossier.is_retired { p.caveat { "It is retired, and no longer part of the fleet." } }
            @if let Some(hold) = &node.hold { p.caveat { "On hold since " (hold.since) " " (safe(&hold.reason)) } }
            @if let Some(service) = service(node) { p.caveat { "It is " (service) "." } }
            @if node.state == Health::Healthy && node.service.is_none() {
                p { "Every device has lately passed the quick cases on its present driver. There is nothing to do." }
            }
            @for (subject, finding) in merged_reasons(node) {
                div.reason.(finding.state) {
                    h2 {
                        i.mark role="img" aria-label=(finding.state) {} (finding.code.meaning())
                        a.chip href=(FleetQuery::default().url(|q| q.code = Some(finding.code))) { (finding.code) }
                    }
                    dl {
                        dt { "Why" }
                        dd {
                            @if let Some(subject) = subject { b { (subject) } ": " }
                            (prose(&finding.message))
                        }
                        dt { "What to do" } dd { b { (prose(&finding.action)) } }
                        @if let Some(id) = finding.result {
                            dt { "Evidence" }
                            dd {
                                (Medium::Dashboard.result(id))
                                @if let Some(class) = finding.triage { ", which triage found to be " b { (class) } }
                            }
                        }
                    }
                }
            }
            @for notice in &node.notices {
                p.caveat { b { "Notice" } " (" (notice.code) "): " (prose(&notice.message)) }
            }
        }
    }
}

fn name(health: &DeviceHealth) -> Markup {
    html! {
        span.device title=(health.device.id) {
            i.mark.(health.state) role="img" aria-label=(health.state) {} (short(&health.device.id))
        }
    }
}

fn suites(node: &NodeHealth, now: Timestamp) -> Markup {
    let columns = SuiteColumns::of(node);
    let names = &columns.names;
    let heads = ["Device", "State"].into_iter().chain(names.iter().copied()).chain(["Under load"]);
    html! {
        table.tight {
            (header(&Vec::from_iter(heads)))
            @for health in &node.devices {
                tr {
                    th scope="row" { (name(health)) }
                    td { (badge(health.state)) }
                    @for &suite in names {
                        td {
                            @match columns.cell(health, suite) {
                                Some(status) => {
                                    (badge(status.outcome)) " "
                                    span.faint title=(status.at) { (ago(status.at, now).split(' ').next().unwrap_or_default()) }
                                }
                                None => "-",
                            }
                        }
                    }
                    td { @if health.load.is_zero() { "-" } @else { (format_duration(health.load)) } }
                }
            }
        }
    }
}

fn peers(node: &NodeHealth, group: &[Distribution]) -> Markup {
    let is_in =
        |id: &&DeviceId| group.iter().flat_map(|f| &f.named).any(|point| point.device == **id);
    let devices: Vec<_> =
        node.devices.iter().map(|health| &health.device.id).filter(is_in).collect();
    let table = html! {
        table.figures {
            thead {
                tr {
                    (figures::heads())
                    @for id in &devices { th.number scope="col" title=(id) { (short(id).trim_start_matches("GPU-")) } }
                }
            }
            @for spread in figures::spreads(group) {
                tr {
                    (figures::cells(&spread))
                    @for &id in &devices {
                        @match spread.of.named.iter().find(|point| point.device == *id) {
                            Some(point) => td.number title=(spread.figure(point.value)) {
                                @if point.rank == Rank::Typical { (spread.percent(point.value)) } @else {
                                    b.badge.degraded { (spread.percent(point.value)) }
                                    small { @if point.rank == Rank::Slow { "slow" } @else { "outlier" } }
                                }
                            },
                            None => td.number { "-" },
                        }
                    }
                }
            }
        }
    };
    let (model, conditions) = figures::describe(&group[0].group);
    card("Metrics against peers", &format!("every {model} on {conditions}"), &table)
}

fn burns(dossier: &NodePage, now: Timestamp) -> Markup {
    let devices = dossier.health.devices.iter();
    let burnt: Vec<_> =
        devices.filter_map(|d| Some((d, dossier.burns.get(&d.device.id)?))).collect();
    let longest = burnt.iter().map(|(_, burn)| burn.time).max().unwrap_or(Duration::MAX);
    let curves = |pick: fn(Peak) -> Option<u16>| -> Vec<_> {
        let curve = |burn: &Burn| {
            let until =
                |steps| burn.step.saturating_mul(steps).min(burn.time).div_duration_f64(longest);
            Curve {
                steps: burn
                    .peaks
                    .iter()
                    .zip(1..)
                    .map(|(&peak, n)| (until(n), pick(peak)))
                    .collect(),
            }
        };
        burnt.iter().map(|(_, burn)| curve(burn)).collect()
    };
    let gauges = [
        ("Temperature", "°C", Gauge::SlowdownTemperature, curves(|peak| peak.0)),
        ("Power", "W", Gauge::PowerLimit, curves(|peak| peak.1)),
    ];
    let content = html! {
        @if burnt.is_empty() { p.nothing { "No hardware case has run here with a temperature or a power reading." } }
        div.burns {
            @for (index, (health, burn)) in burnt.iter().enumerate() {
                figure {
                    figcaption {
                        (name(health))
                        small {
                            (format_duration(burn.time)) " in " a href={ "/runs/" (burn.run) } { "run " (burn.run) }
                            ", " (ago(burn.at, now))
                        }
                    }
                    @for (gauge, unit, limit, curves) in &gauges {
                        @if let Some(peak) = curves[index].peak() {
                            @let limit = health.reading.as_ref().and_then(|reading| reading.get(*limit));
                            div.(gauge.to_lowercase()) {
                                small { (gauge) " up to " b { (peak) " " (unit) } }
                                (curves[index].draw(curves, limit, &format!("{gauge}, up to {peak} {unit}")))
                            }
                        }
                    }
                }
            }
        }
    };
    let note =
        "peaks over the time under load; neighbours are grey, and the board's limit is dashed";
    card("Last burn", if burnt.is_empty() { "" } else { note }, &content)
}

fn boards(node: &NodeHealth) -> Markup {
    html! {
        table.tight {
            (header(&[
                "Device", "Model", "PCI", "Serial", "Driver", "VBIOS", "°C", "W/limit", "ECC corr./uncorr.",
                "Retired", "PCIe gen/width", "Replays", "Links/errors",
            ]))
            @for health in &node.devices {
                @let device = &health.device;
                tr {
                    th scope="row" { (name(health)) }
                    td { (model(device.kind, &device.model)) }
                    td { (or_dash(device.pci)) }
                    td { (or_dash(device.serial.as_ref())) }
                    td { (safe(&device.driver)) }
                    td { (or_dash(device.vbios.as_ref())) }
                    @match &health.reading {
                        Some(reading) => @for cell in gauges(reading) { td { (cell) } },
                        None => td.faint colspan="7" { "No telemetry: ECC errors, heat and links go unseen" },
                    }
                }
            }
        }
    }
}

fn ports(ports: &[PortHealth]) -> Markup {
    html! {
        table.tight {
            (header(&[&["Port", "State", "Tested"][..], &PORT_COLUMNS].concat()))
            @for PortHealth { port, state, is_used, tested_rate, .. } in ports {
                tr {
                    th scope="row" { (port.name) }
                    td { @if *is_used { (badge(*state)) } @else { span.faint { "unused" } } }
                    td { (or_dash(tested_rate.map(format_bit_rate))) }
                    @for cell in port_cells(port) { td { (cell) } }
                }
            }
        }
    }
}

fn host(product: Option<&str>, host: &Host) -> Markup {
    html! {
        table.tight {
            @for (name, value) in host_facts(product, host) { tr { th scope="row" { (name) } td { (value) } } }
        }
    }
}

fn history(dossier: &NodePage, now: Timestamp) -> Markup {
    // What befell several devices alike is one row.
    let mut rows: Vec<(Vec<&str>, &BoardEvent)> = Vec::new();
    for (key, event) in &dossier.events {
        let device = match key {
            HistoryKey::Board(id) => short(id),
            HistoryKey::Node(_) => "node",
        };
        let is_alike = |(devices, other): &&mut (Vec<&str>, &BoardEvent)| {
            (other.kind, other.run, &other.message, &other.results)
                == (event.kind, event.run, &event.message, &event.results)
                && other.node == event.node
                && (devices[0] == "node") == (device == "node")
                && !devices.contains(&device)
                && (event.run.is_some() || other.at.since(event.at) < Duration::from_secs(60))
        };
        match rows.iter_mut().find(is_alike) {
            Some((devices, _)) => devices.push(device),
            None => rows.push((vec![device], event)),
        }
    }
    html! {
        table.history {
            (header(&["When", "Device", "Event", "Run", "Detail"]))
            @for (devices, event) in rows.iter().take(EVENTS_SHOWN) {
                tr {
                    td title=(event.at) { (ago(event.at, now)) }
                    td title=(devices.join(", ")) {
                        @if devices.len() > 2 { (many(devices.len(), "device")) } @else { (devices.join(", ")) }
                    }
                    td { (event.kind) }
                    td { @if let Some(run) = event.run { a href={ "/runs/" (run) } { (run) } } }
                    td {
                        @if event.node != dossier.health.name { "on " (Medium::Dashboard.node(&event.node)) ": " }
                        (safe(&event.message))
                        @for &id in &event.results { " " (Medium::Dashboard.result(id)) }
                    }
                }
            }
        }
    }
}
