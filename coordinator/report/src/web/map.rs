//! A tile for each node, and in it a mark for each GPU. The fewer the nodes, the more a tile says.

use std::collections::BTreeMap;

use gpufarm_model::{Health, StrEnum};
use maud::{Markup, html};

use super::fleet::Member;
use super::{FleetQuery, many, natural};
use crate::html::{badge, grouped};
use crate::text::{model, safe};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scale {
    /// With the node's state and its worst cause.
    Cards,
    /// With the node's name.
    Named,
    Marks,
    Specks,
}

impl Scale {
    fn of(nodes: usize) -> Self {
        match nodes {
            0..=24 => Self::Cards,
            25..=200 => Self::Named,
            201..=2000 => Self::Marks,
            _ => Self::Specks,
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Cards => "cards",
            Self::Named => "named",
            Self::Marks => "marks",
            Self::Specks => "specks",
        }
    }
}

pub fn legend() -> Markup {
    html! {
        span.legend {
            @for &state in Health::ALL.iter().rev() { span { i.mark.(state) {} (state) } }
            span { i.mark.absent {} "absent" }
            span { i.sample.away {} "not connected" }
        }
    }
}

pub fn draw(nodes: &[&Member], key: Option<&str>, query: &FleetQuery) -> Markup {
    let mut groups = BTreeMap::<_, (&str, Vec<&Member>)>::new();
    for &member in nodes {
        let value = key.and_then(|key| member.0.labels.get(key)).map_or("", |value| value.trim());
        groups
            .entry((value.is_empty(), natural(value)))
            .or_insert((value, Vec::new()))
            .1
            .push(member);
    }
    let scale = Scale::of(nodes.len());
    // A group that is far larger than a rack takes the map's whole width.
    let is_wide = |members: usize| key.is_none() || members > 96;
    html! {
        div.map.(scale.class()) {
            @for (value, members) in groups.values() {
                section.group.wide[is_wide(members.len())] {
                    @if let Some(key) = key { (heading(key, value, members, scale, query)) }
                    div.tiles { @for member in members { (tile(member, scale)) } }
                }
            }
        }
    }
}

fn heading(
    key: &str,
    value: &str,
    members: &[&Member],
    scale: Scale,
    query: &FleetQuery,
) -> Markup {
    let name = if value.is_empty() { format!("no {key}") } else { value.into() };
    html! {
        h3 {
            a href=(query.url_where(key, value)) title={ (safe(&name)) ": " (many(members.len(), "node")) } { (safe(&name)) }
            @for state in [Health::Unhealthy, Health::Degraded] {
                @let count = members.iter().filter(|(node, _)| node.state == state).count();
                @if count > 0 {
                    b.badge.(state) { (grouped(count)) span.unseen[scale > Scale::Named] { " " (state) } }
                }
            }
        }
    }
}

fn tile((node, gpu_counts): &Member, scale: Scale) -> Markup {
    let worst = node.reasons().first().map(|(_, finding)| finding.code);
    let asides =
        [(!node.connected).then_some("not connected"), node.hold.as_ref().map(|_| "on hold")];
    let notes = worst.map(|code| code.meaning()).into_iter().chain(asides.into_iter().flatten());
    let told = notes.fold(format!("{}: {}", node.name, node.state), |all, note| all + "; " + note);
    // Thousands of stops would make the keyboard useless. A group's link leads to all of its nodes.
    let is_skipped = scale >= Scale::Marks && node.state < Health::Degraded;
    // Most of a large fleet is like this. The style sheet paints these eight marks, which leaves a
    // browser a tenth of the elements to lay out.
    let is_eight = scale >= Scale::Marks
        && (node.state, node.connected, node.devices.len()) == (Health::Healthy, true, 8)
        && gpu_counts.expected <= 8;
    html! {
        a.tile.(node.state).away[!node.connected].eight[is_eight] href={ "/nodes/" (node.name) }
            title=(told) tabindex=[is_skipped.then_some(-1)] {
            @if scale <= Scale::Named { span.name { (node.name) } }
            @if scale == Scale::Cards { (badge(node.state)) }
            @if !is_eight {
                span.gpus {
                    // A mark with no class is in its node's state.
                    @for health in &node.devices {
                        i class=[(health.state != node.state).then_some(health.state)] {}
                    }
                    @for _ in node.devices.len()..gpu_counts.expected { i.absent {} }
                }
            }
            @if scale == Scale::Cards {
                @if let Some(first) = node.devices.first() {
                    small { (node.devices.len()) " × " (model(first.device.kind, &first.device.model)) }
                }
                @if let Some(code) = worst { span.why { (code.meaning()) } }
                @for aside in asides.into_iter().flatten() { small { (aside) } }
            }
        }
    }
}
