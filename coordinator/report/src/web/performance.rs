//! Each figure's distribution for each model, with its outliers.

use std::collections::BTreeSet;

use gpufarm_model::{Distribution, Rank};
use maud::{Markup, html};

use super::{Page, Section, card, figures, many};
use crate::html::grouped;
use crate::text::{safe, short};

const OUTLIERS_SHOWN: usize = 4;

/// What a URL asks of the page.
#[derive(Debug, Default)]
pub struct Query {
    pub model: Option<String>,
    /// Every outlier is listed, and not just the worst of each figure.
    pub in_full: bool,
}

fn url(model: Option<&str>, in_full: bool) -> String {
    let pairs =
        model.map(|model| ("model", model)).into_iter().chain(in_full.then_some(("all", "1")));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("/performance{}{query}", if query.is_empty() { "" } else { "?" })
}

pub fn page(all: &[Distribution], query: &Query) -> Page {
    let models: BTreeSet<_> = all.iter().map(|figure| figure.group.model.as_str()).collect();
    let wanted = query.model.as_deref();
    let groups =
        figures::by_group(all).filter(|group| wanted.is_none_or(|m| m == group[0].group.model));
    let current = |is: bool| is.then_some("true");
    let content = html! {
        div.title {
            h1 { "Performance" }
            @if models.len() > 1 || wanted.is_some() {
                a.chip href=(url(None, false)) aria-current=[current(wanted.is_none())] { "All models" }
                @for &model in &models {
                    a.chip href=(url(Some(model), false)) aria-current=[current(wanted == Some(model))] { (safe(model)) }
                }
            }
        }
        @if all.is_empty() {
            section.card.notice {
                p { "No device has a metric yet. The hardware suites measure them:" }
                pre { "farmctl submit --profile standard" }
            }
        } @else {
            p.faint {
                "Each device's latest metrics, by speed against the median of its peers: the devices of "
                "its model, driver and power limit. An outlier is slow once two more measurements agree."
            }
        }
        @for group in groups { (table(group, query.in_full)) }
    };
    Page { refresh: 60, ..Page::new(Section::Performance, "Performance", content) }
}

fn table(group: &[Distribution], in_full: bool) -> Markup {
    let (model, conditions) = figures::describe(&group[0].group);
    let devices = group.iter().map(|figure| figure.values.len()).max().unwrap_or(0);
    let shown = if in_full { usize::MAX } else { OUTLIERS_SHOWN };
    let table = html! {
        table.figures {
            thead { tr { (figures::heads()) th scope="col" { "Outliers" } } }
            @for spread in figures::spreads(group) {
                @let outliers = spread.worst_first();
                tr {
                    (figures::cells(&spread))
                    td.outliers {
                        @for point in outliers.iter().take(shown) {
                            a.chip.slow[point.rank == Rank::Slow] href={ "/nodes/" (point.node) "#figures" }
                                title=(spread.figure(point.value)) {
                                b { (point.node) } " " (short(&point.device)) " "
                                strong { @if point.rank == Rank::Slow { "slow, " } "at " (spread.percent(point.value)) }
                            }
                        }
                        @if outliers.len() > shown {
                            a.more href=(url(Some(&spread.of.group.model), true)) { "and " (grouped(outliers.len() - shown)) " more" }
                        }
                    }
                }
            }
        }
    };
    card(&model, &format!("{}, {conditions}", many(devices, "device")), &table)
}
