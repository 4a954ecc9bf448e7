//! What the pages that show figures have in common.

use std::cmp::Reverse;

use gpufarm_model::text::counted;
use gpufarm_model::{Distribution, Likeness, PeerGroup};
use maud::{Markup, html};

use super::charts::Spread;
use crate::html::grouped;
use crate::text::{model, safe};

pub fn by_group(all: &[Distribution]) -> impl Iterator<Item = &[Distribution]> {
    all.chunk_by(|a, b| a.group == b.group)
}

/// Those with a slow device or an outlier come first.
pub fn spreads(group: &[Distribution]) -> Vec<Spread<'_>> {
    let mut spreads: Vec<_> = group.iter().map(Spread::new).collect();
    spreads.sort_by_key(|spread| Reverse(spread.of.named.iter().map(|point| point.rank).max()));
    spreads
}

pub fn describe(group: &PeerGroup) -> (String, String) {
    let Likeness { units, devices, direct_peers, host, pcie_generation } = &group.likeness;
    let traits = [
        Some(format!("driver {}", safe(&group.driver))),
        group.power_limit.map(|watts| format!("limited to {watts} W")),
        units.map(|units| counted(units, "compute unit")),
        devices.map(|devices| format!("{devices} to a node")),
        direct_peers.map(|peers| counted(peers, "direct peer")),
        host.as_ref().filter(|host| !host.is_empty()).map(|host| format!("in a {}", safe(host))),
        pcie_generation.map(|generation| format!("on PCIe {generation}")),
    ];
    (model(group.kind, &group.model), Vec::from_iter(traits.into_iter().flatten()).join(", "))
}

/// The heads of the columns that [`cells`] fills.
pub fn heads() -> Markup {
    html! {
        th scope="col" { "Metric" }
        th.number scope="col" { "Median" }
        th.number scope="col" { "Peers" }
        th.plot scope="col" { (Spread::axis()) }
    }
}

pub fn cells(spread: &Spread<'_>) -> Markup {
    let figure = spread.of;
    html! {
        th scope="row" {
            (figure.case)
            small { (safe(&figure.metric)) " on " (figure.backend) @for param in &figure.params { " " (safe(param)) } }
        }
        td.number {
            (spread.figure(spread.median))
            @if figure.baseline.is_none() { small { "no baseline yet" } }
        }
        td.number { (grouped(figure.values.len())) }
        td.plot { (spread.draw()) }
    }
}
