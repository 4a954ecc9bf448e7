//! A node's metrics from run to run, with a line for each board.

use std::collections::BTreeMap;

use gpufarm_model::{Timestamp, Trend};
use maud::{Markup, html};

use super::card;
use crate::text::{change, safe, short, with_unit};
use crate::trends::{MIN_SPAN, relative, speeds};

const PLOTS_SHOWN: usize = 8;

pub(super) fn trends(all: &[Trend]) -> Markup {
    let mut metrics = BTreeMap::<_, Vec<(f64, &Trend)>>::new();
    for (speed, it) in all.iter().filter_map(|it| Some((relative(it)?, it))) {
        metrics
            .entry((&it.case, &it.params, it.backend, &it.metric))
            .or_default()
            .push((speed, it));
    }
    let mut metrics = Vec::from_iter(metrics.into_values());
    metrics.iter_mut().for_each(|boards| boards.sort_by(|a, b| a.0.total_cmp(&b.0)));
    metrics.sort_by(|a, b| a[0].0.total_cmp(&b[0].0));
    let plots =
        html! { div.burns { @for boards in metrics.iter().take(PLOTS_SHOWN) { (plot(boards)) } } };
    let note =
        "speed against each board's first runs, greatest loss first; `farmctl trend` has all";
    html! { @if !metrics.is_empty() { (card("Trends", note, &plots)) } }
}

/// The board that has lost most comes first, and is drawn over the others.
fn plot(boards: &[(f64, &Trend)]) -> Markup {
    let (speed, worst) = boards[0];
    let times = || boards.iter().flat_map(|(_, it)| &it.points).map(|point| point.at);
    let (first, last) = (times().min().unwrap_or_default(), times().max().unwrap_or_default());
    let all = || boards.iter().flat_map(|(_, it)| speeds(it));
    let top = all().fold(1.0 + MIN_SPAN / 2.0, f64::max);
    let bottom = all().fold(1.0 - MIN_SPAN / 2.0, f64::min);
    let x =
        |at: Timestamp| 34.0 + 224.0 * (at.0 - first.0) as f64 / (last.0 - first.0).max(1) as f64;
    let line = |trend: &Trend| {
        let points = trend.points.iter().zip(speeds(trend));
        let points = points.map(|(it, speed)| {
            format!("{:.1} {:.1}", x(it.at), 59.0 - 53.0 * (speed - bottom) / (top - bottom))
        });
        format!("M{}", Vec::from_iter(points).join("L"))
    };
    let summary = format!("{} {}", short(&worst.device), change(speed));
    html! {
        figure {
            figcaption { span { (worst.case) } small { (safe(&worst.metric)) } }
            small {
                b { (summary) }
                @if let Some(latest) = worst.points.last() { ", now " (with_unit(latest.value, &worst.unit)) }
            }
            svg.curve viewBox="0 0 260 74" role="img" aria-label=(summary) {
                path.grid d="M34 6H258M34 59H258" {}
                text x="29" y="10" { (format!("{:.0}%", top * 100.0)) }
                text x="29" y="62" { (format!("{:.0}%", bottom * 100.0)) }
                text x="86" y="72" { (first.to_string()[..10]) }
                text x="258" y="72" { (last.to_string()[..10]) }
                path.others d=(String::from_iter(boards[1..].iter().map(|(_, it)| line(it)))) {}
                path.own d=(line(worst)) {}
            }
        }
    }
}
