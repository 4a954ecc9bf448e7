//! The fleet: counts, a map, and the causes of whatever is not healthy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{
    DeviceKind, Finding, GpuCounts, Health, NodeHealth, NodeName, Remedy, RunSummary, Service,
    StrEnum,
};
use maud::{Markup, html};

use super::{FleetQuery, Page, Section, many, map, natural, run};
use crate::health::services;
use crate::html::{Medium, badge, grouped, prose};
use crate::text::safe;

const NODES_PER_CAUSE: usize = 6;
const RUNS_SHOWN: usize = 3;
/// What `group` is, for no grouping.
const UNGROUPED: &str = "=";

pub type Member = (NodeHealth, GpuCounts);

pub fn page(fleet: &[Member], active: &[RunSummary], query: &FleetQuery) -> Page {
    if fleet.is_empty() {
        return Page::new(Section::Fleet, "Fleet", empty());
    }
    let in_scope = query.scope();
    let mut scope: Vec<_> = fleet.iter().filter(|(node, _)| in_scope(node)).collect();
    scope.sort_by_cached_key(|(node, _)| natural(node.name.as_str()));
    let shown: Vec<_> = scope.iter().copied().filter(|(node, _)| query.shows(node)).collect();

    let keys: BTreeSet<_> =
        fleet.iter().flat_map(|(node, _)| node.labels.keys()).map(|key| &**key).collect();
    let group = query.group.as_deref().unwrap_or("rack");
    let group = keys.contains(group).then_some(group);
    let is_undrained =
        |node: &&NodeHealth| node.service.as_ref().is_some_and(Service::is_undrained);
    let content = html! {
        h1.unseen { "Fleet" }
        (counts(&scope, query))
        @for (standing, nodes) in services(scope.iter().map(|(node, _)| node).filter(is_undrained)) {
            p.card.verdict.unhealthy role="alert" {
                b { (many(nodes.len(), "bad node")) } " " (standing) ": "
                @for node in nodes.iter().take(NODES_PER_CAUSE) { (Medium::Dashboard.node(node)) " " }
                @if nodes.len() > NODES_PER_CAUSE { "and more, which " code { "farmctl health" } " lists" }
            }
        }
        div.split {
            section.card aria-label="Map" {
                header { h2 { (many(shown.len(), "node")) } (filters_in_force(query)) (map::legend()) }
                @if shown.is_empty() { p.nothing { "No node matches. " a href="/" { "Show the whole fleet" } } }
                (map::draw(&shown, group, query))
            }
            aside {
                @if !active.is_empty() { (runs(active)) }
                (causes(&shown, query))
            }
        }
    };
    let sick = scope.iter().filter(|(node, _)| node.state == Health::Unhealthy).count();
    let title = if sick > 0 { format!("{sick} unhealthy · Fleet") } else { "Fleet".into() };
    Page {
        controls: controls(query, &keys, group),
        refresh: if fleet.len() > 2000 { 30 } else { 10 },
        ..Page::new(Section::Fleet, title, content)
    }
}

fn empty() -> Markup {
    html! {
        section.card.notice {
            h1 { "The farm has no node yet" }
            p { "On each GPU node, start an agent. It dials the coordinator, and appears here." }
            pre { "farmctl agent --coordinator URL --label rack=r1" }
            p {
                "The URL is the one on which the coordinator logs that it listens. If that begins with https, "
                "add " code { "--join TOKEN" } ", with a token from " code { "farmctl pki token" } "."
            }
            p { "Then test the nodes:" }
            pre { "farmctl submit" }
        }
    }
}

fn controls(query: &FleetQuery, keys: &BTreeSet<&str>, group: Option<&str>) -> Markup {
    html! {
        form #filters role="search" action="/" {
            input #search type="search" name="q" value=[&query.search] maxlength="512"
                aria-label="Search" placeholder="Name, hostlist, label, model or serial  ( / )";
            select name="group" aria-label="Group by" {
                @for &key in keys { option value=(key) selected[group == Some(key)] { "By " (safe(key)) } }
                option value=(UNGROUPED) selected[group.is_none()] { "Ungrouped" }
            }
            @for (name, value) in query.pairs().filter(|(name, _)| !["q", "group"].contains(name)) {
                input type="hidden" name=(name) value=(value);
            }
            button { "Apply" }
        }
    }
}

/// Each is a link that takes it off.
fn filters_in_force(query: &FleetQuery) -> Markup {
    let chip = |text: String, remove: fn(&mut FleetQuery)| {
        html! { a.chip href=(query.url(remove)) title="Remove this filter" { (safe(&text)) " ×" } }
    };
    html! {
        @if let Some(search) = &query.search { (chip(format!("“{search}”"), |q| q.search = None)) }
        @if !query.labels.is_empty() { (chip(query.labels.to_string(), |q| q.labels.0.clear())) }
        @if let Some(state) = query.state { (chip(state.to_string(), |q| q.state = None)) }
        @if let Some(code) = query.code { (chip(code.to_string(), |q| q.code = None)) }
        @if query.away { (chip("not connected".into(), |q| q.away = false)) }
    }
}

fn counts(scope: &[&Member], query: &FleetQuery) -> Markup {
    let nodes = || scope.iter().map(|(node, _)| node);
    let devices = || nodes().flat_map(|node| &node.devices);
    let cpus = devices().filter(|health| health.device.kind == DeviceKind::Cpu).count();
    let noun = if cpus > 0 { "device" } else { "GPU" };
    let away = nodes().filter(|node| !node.connected).count();
    let only = |state, away| query.url(|q| (q.state, q.code, q.away) = (state, None, away));
    html! {
        nav.stats aria-label="Nodes by state" {
            a.stat href=(only(None, false)) {
                b { "all nodes" } strong { (grouped(scope.len())) }
                small { (many(devices().count(), noun)) @if cpus > 0 { ", " (grouped(cpus)) " of them CPU" } }
            }
            @for &state in Health::ALL.iter().rev() {
                @let count = nodes().filter(|node| node.state == state).count();
                a.stat.(state).zero[count == 0] href=(only(Some(state), false))
                    aria-current=[(query.state == Some(state)).then_some("true")] {
                    (badge(state)) strong { (grouped(count)) }
                    small { (many(devices().filter(|health| health.state == state).count(), noun)) }
                }
            }
            a.stat.zero[away == 0] href=(only(None, true)) aria-current=[query.away.then_some("true")] {
                b { "not connected" } strong { (grouped(away)) }
                small { (grouped(nodes().filter(|node| node.hold.is_some()).count())) " on hold" }
            }
        }
    }
}

fn runs(active: &[RunSummary]) -> Markup {
    html! {
        section.card {
            header { h2 { "Running now" } a.more href="/runs" { (many(active.len(), "run")) } }
            @for summary in active.iter().take(RUNS_SHOWN) {
                p { a href={ "/runs/" (summary.id) } { "Run " (summary.id) ": " (safe(&summary.title)) } }
                (run::progress(summary))
            }
        }
    }
}

/// The nodes that have findings of one code.
struct Cause<'a> {
    finding: &'a Finding,
    nodes: Vec<&'a NodeName>,
    has_one_action: bool,
}

impl Cause<'_> {
    /// Triage may have spared one node what it advises for another.
    fn action(&self) -> &str {
        match self.finding.remedy {
            _ if self.has_one_action => &self.finding.action,
            Remedy::Test => crate::wording::remedy(Remedy::Test),
            _ => "each node's page says what to do",
        }
    }
}

fn causes(shown: &[&Member], query: &FleetQuery) -> Markup {
    let mut causes = BTreeMap::new();
    for (node, _) in shown {
        for (_, finding) in node.reasons() {
            let new = || Cause { finding, nodes: Vec::new(), has_one_action: true };
            let cause = causes.entry((Reverse(finding.state), finding.code)).or_insert_with(new);
            cause.has_one_action &= cause.finding.action == finding.action;
            if cause.nodes.last() != Some(&&node.name) {
                cause.nodes.push(&node.name);
            }
        }
    }
    html! {
        section.card {
            header { h2 { "Causes" } span.faint { "worst first" } }
            @if causes.is_empty() && !shown.is_empty() { p.nothing { "Every node here is healthy." } }
            ol.causes {
                @for cause in causes.values() {
                    @let Cause { finding, nodes, .. } = cause;
                    @let url = query.url(|q| q.code = Some(finding.code));
                    li.(finding.state) {
                        a.cause href=(url) {
                            i.mark role="img" aria-label=(finding.state) {}
                            b { (finding.code.meaning()) }
                            strong { (grouped(nodes.len())) }
                        }
                        p.names {
                            @for node in nodes.iter().take(NODES_PER_CAUSE) { (Medium::Dashboard.node(node)) " " }
                            @if nodes.len() > NODES_PER_CAUSE {
                                a.more href=(url) { "and " (grouped(nodes.len() - NODES_PER_CAUSE)) " more" }
                            }
                        }
                        small { (prose(cause.action())) }
                    }
                }
            }
        }
    }
}
