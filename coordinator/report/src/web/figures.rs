//! What the pages that show figures have in common.

use std::cmp::Reverse;

use gpufarm_model::{Distribution, PeerGroup};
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
    let limit =
        group.power_limit.map(|watts| format!(", limited to {watts} W")).unwrap_or_default();
    (model(group.kind, &group.model), format!("driver {}{limit}", safe(&group.driver)))
}

/// The heads of the columns that [`cells`] fills.
pub fn heads() -> Markup {
    html! {
        th scope="col" { "Figure" }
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
