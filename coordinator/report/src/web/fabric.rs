//! The network: a row for each leaf switch, a column for each rail, and a mark for each port.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{Health, NodeHealth, PortHealth, PortName, format_bit_rate, topology};
use maud::{Markup, html};

use super::fleet::Member;
use super::{Page, Section, card, many, natural};
use crate::html::{Medium, badge, header, prose};
use crate::text::safe;

/// With more ports than this, the sound ones are only counted.
const MAX_MARKS: usize = 10_000;
const FAULTS_SHOWN: usize = 100;

type Ports<'a> = Vec<(&'a NodeHealth, &'a PortHealth)>;

pub fn page(fleet: &[Member]) -> Page {
    let nodes = || fleet.iter().map(|(node, _)| node);
    let ports: Ports<'_> = nodes()
        .flat_map(|node| node.ports.iter().filter(|it| it.is_used).map(move |it| (node, it)))
        .collect();
    if ports.is_empty() {
        let message =
            "No node has an RDMA port. `farmctl agent --port NAME` adds an Ethernet interface.";
        return Page::new(
            Section::Fabric,
            "Fabric",
            card("Fabric", "", &html! { p.nothing { (prose(message)) } }),
        );
    }
    let tested = ports.iter().filter(|(_, port)| port.tested_rate.is_some()).count();
    let note = format!(
        "{}, {tested} of them tested with another node; a hollow mark is untested",
        many(ports.len(), "port")
    );
    let all_ports = nodes().flat_map(|node| &node.ports);
    let paths = BTreeSet::from_iter(all_ports.filter_map(|port| port.bad_path.as_ref()));
    let content = html! {
        (card("Fabric", &note, &grid(&ports)))
        @if !paths.is_empty() {
            (card("Bad paths", "no node is at fault", &html! { @for path in paths { p.caveat { (safe(&path.to_string())) } } }))
        }
        @if ports.iter().any(|(_, port)| port.state != Health::Healthy) { (card("Bad ports", "", &faults(&ports))) }
    };
    Page::new(Section::Fabric, "Fabric", content)
}

fn grid(ports: &Ports<'_>) -> Markup {
    let mut rails =
        Vec::from_iter(BTreeSet::<&PortName>::from_iter(ports.iter().map(|(_, it)| &it.port.name)));
    rails.sort_by_key(|rail| natural(rail.as_str()));
    let mut leaves = BTreeMap::<_, (_, BTreeMap<&PortName, Ports<'_>>)>::new();
    for &(node, port) in ports {
        let switches = topology::switches(&node.labels);
        let order = Vec::from_iter(switches.iter().rev().map(|switch| switch.map(natural)));
        let (_, by_rail) = leaves.entry(order).or_insert((switches, BTreeMap::new()));
        by_rail.entry(&port.port.name).or_default().push((node, port));
    }
    let heads = ["Switch"].into_iter().chain(rails.iter().map(|rail| rail.as_str()));
    html! {
        table.rails {
            (header(&Vec::from_iter(heads)))
            @for ([leaf, above @ ..], by_rail) in leaves.values() {
                tr {
                    th scope="row" {
                        (leaf.map_or("no topology".into(), safe))
                        @for switch in above.iter().flatten() { small.faint { " < " (safe(switch)) } }
                    }
                    @for rail in &rails { td { (marks(by_rail.get(rail).map_or(&[], Vec::as_slice), ports.len() <= MAX_MARKS)) } }
                }
            }
        }
    }
}

fn marks(ports: &[(&NodeHealth, &PortHealth)], shows_all: bool) -> Markup {
    let (shown, counted): (Ports<'_>, Ports<'_>) =
        ports.iter().partition(|(_, it)| shows_all || it.state != Health::Healthy);
    html! {
        @for (node, port) in shown {
            @let state = if port.state == Health::Healthy && port.tested_rate.is_none() { Health::Unknown } else { port.state };
            @let rate = port.tested_rate.map_or("untested".into(), format_bit_rate);
            @let label = format!("{} {}: {}, {rate}", node.name, port.port.name, port.state);
            a.mark.(state) href={ "/nodes/" (node.name) } title=(label) aria-label=(label) {}
        }
        @if !counted.is_empty() { small.faint { (counted.len()) " healthy" } }
    }
}

fn faults(ports: &Ports<'_>) -> Markup {
    let mut bad = Vec::from_iter(
        ports.iter().filter_map(|&(node, port)| Some((node, port.reasons.first()?))),
    );
    bad.sort_by_key(|(_, reason)| std::cmp::Reverse(reason.state));
    html! {
        table {
            (header(&["Node", "State", "Why", "What to do"]))
            @for (node, reason) in bad.iter().take(FAULTS_SHOWN) {
                tr {
                    td { (Medium::Dashboard.node(&node.name)) }
                    td { (badge(reason.state)) }
                    td { (prose(&reason.message)) }
                    td { (prose(&reason.action)) }
                }
            }
        }
        @if bad.len() > FAULTS_SHOWN { p.faint { "and " (bad.len() - FAULTS_SHOWN) " more" } }
    }
}
