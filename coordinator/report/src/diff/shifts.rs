//! How each metric has moved between two runs: on one device, and in the fleet's median.

use std::collections::BTreeMap;

use gpufarm_model::{Backend, CaseName, Catalogue, MetricSpec};
use serde::Serialize;

use super::side::{Rounds, Side, Test};
use crate::export::median;
use crate::text::{Table, change, or_dash, safe, with_unit};

const ROWS_SHOWN: usize = 15;

/// One metric of one device. Each side's value is the median of its rounds.
pub(super) struct Shift<'a> {
    pub metric: &'a MetricSpec,
    pub before: f64,
    pub after: f64,
    /// The second run's speed, as a share of the first's.
    pub relative: f64,
}

pub(super) fn of_device<'a>(
    test: &Test,
    rounds: [&Rounds; 2],
    catalogue: &'a Catalogue,
) -> Vec<Shift<'a>> {
    let metrics = catalogue.get(&test.case).into_iter().flat_map(|case| &case.metrics);
    let shifts = metrics.filter_map(|metric| {
        let [before, after] = rounds.map(|rounds| median(rounds.figures.get(&metric.name)?));
        let (before, after) = before.zip(after)?;
        Some(Shift { metric, before, after, relative: metric.better.speed(after, before)? })
    });
    shifts.collect()
}

/// One metric, over the devices of one model that both runs measured.
#[derive(Serialize)]
pub(super) struct FleetShift<'a> {
    model: &'a str,
    case: &'a CaseName,
    backend: Option<Backend>,
    metric: String,
    unit: String,
    device_count: usize,
    before: f64,
    after: f64,
    /// The median of the devices' own shifts.
    relative: f64,
}

/// The greatest loss first.
pub(super) fn of_fleet<'a>(
    [first, second]: &'a [Side; 2],
    catalogue: &Catalogue,
) -> Vec<FleetShift<'a>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (device, board) in &second.boards {
        for (test, after) in &board.tests {
            let Some(before) = first.boards.get(device).and_then(|it| it.tests.get(test)) else {
                continue;
            };
            for shift in of_device(test, [before, after], catalogue)
                .into_iter()
                .filter(|it| it.relative.is_finite())
            {
                all.entry((&board.model, test, &shift.metric.name)).or_default().push(shift);
            }
        }
    }
    let shifts = all.into_iter().filter_map(|((model, test, metric), shifts)| {
        let middle =
            |value: fn(&Shift<'_>) -> f64| median(&Vec::from_iter(shifts.iter().map(value)));
        Some(FleetShift {
            model,
            case: &test.case,
            backend: test.backend,
            metric: metric.clone(),
            unit: shifts.first()?.metric.unit.clone(),
            device_count: shifts.len(),
            before: middle(|it| it.before)?,
            after: middle(|it| it.after)?,
            relative: middle(|it| it.relative)?,
        })
    });
    let mut shifts = Vec::from_iter(shifts);
    shifts.sort_by(|a, b| a.relative.total_cmp(&b.relative));
    shifts
}

/// Of many, those that moved most.
pub(super) fn table(shifts: &[FleetShift<'_>]) -> String {
    let size = |it: &FleetShift<'_>| (it.relative - 1.0).abs();
    let mut shown = Vec::from_iter(shifts);
    shown.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let rest = shown.split_off(shown.len().min(ROWS_SHOWN));
    shown.sort_by(|a, b| a.relative.total_cmp(&b.relative));
    let mut table = Table::new(&["SPEED", "CASE", "METRIC", "BEFORE", "AFTER", "DEVICES"]);
    for it in shown {
        table.row([
            change(it.relative),
            format!("{} on {}", it.case, or_dash(it.backend)),
            safe(&it.metric),
            with_unit(it.before, &it.unit),
            with_unit(it.after, &it.unit),
            format!("{} {}", it.device_count, safe(it.model)),
        ]);
    }
    let rest = rest.first().map(|largest| {
        format!(
            "  {} more moved by {:.1}% or less: --format json lists all.\n",
            rest.len(),
            size(largest) * 100.0
        )
    });
    table.indented(2) + &rest.unwrap_or_default()
}
