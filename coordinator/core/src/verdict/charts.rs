//! Gathers what charts and metrics show from the evidence. Nothing here bears on a verdict.

use std::collections::BTreeMap;

use gpufarm_model::{
    BoardEvent, Burn, Device, DeviceId, Distribution, GpuCounts, Limits, NodeName, PeerGroup,
    Point, Rank, Trend, TrendPoint,
};

use typed_index_collections::{TiVec, ti_vec};

use crate::evidence::Mark;
use crate::index::SeriesIndex;
use crate::{Knowledge, NodeFacts};

impl NodeFacts {
    pub fn gpu_counts(&self) -> GpuCounts {
        let record = &self.record;
        let boards = |devices: Vec<&Device>| Device::boards(&devices).len();
        let last_pass = |device: &Device| {
            let pass_sets = self.evidence.of(&device.id).pass_sets.iter();
            pass_sets
                .filter(|pass_set| !pass_set.passed.is_empty())
                .map(|pass_set| pass_set.since)
                .max()
        };
        GpuCounts {
            expected: match &record.expected {
                Some(expected) if expected.gpus > 0 => expected.gpus as usize,
                _ => boards(record.devices().collect()),
            },
            seen: boards(record.present().collect()),
            last_pass: record.devices().map(last_pass).min().flatten(),
        }
    }

    pub fn burn(&self, device: &DeviceId) -> Option<&Burn> {
        self.evidence.of(device).burn.as_ref()
    }
}

/// A board's metrics, from the events of its history, which come oldest first.
pub fn trends<'a>(
    knowledge: &Knowledge,
    device: &DeviceId,
    events: impl Iterator<Item = &'a BoardEvent>,
) -> Vec<Trend> {
    let mut points = BTreeMap::<_, (_, Vec<_>)>::new();
    for event in events {
        for &(index, value) in &event.measures {
            let Some((series, _)) = knowledge.baselines.get(SeriesIndex(index)) else { continue };
            let key = (
                knowledge.variants.name(series.variant),
                series.variant,
                series.backend,
                &series.metric,
            );
            let point =
                TrendPoint { at: event.at, value: value.into(), driver: series.driver.clone() };
            points.entry(key).or_insert((series, Vec::new())).1.push(point);
        }
    }
    let trends = points.into_iter().filter_map(|((case, ..), (series, points))| {
        Some(Trend {
            device: device.clone(),
            case: case?.clone(),
            params: knowledge.variants.params(series.variant),
            backend: series.backend,
            metric: series.metric.clone(),
            unit: series.unit.clone(),
            better: series.better,
            points,
        })
    });
    trends.collect()
}

/// Every figure that the nodes' devices have. With a `subject`, just those that its devices have,
/// and with those devices named in place of the outliers.
pub fn distributions(
    knowledge: &Knowledge,
    nodes: &[NodeFacts],
    subject: Option<&NodeName>,
) -> Vec<Distribution> {
    let limits = Limits::default();
    let mut gathered: TiVec<SeriesIndex, _> =
        ti_vec![(Vec::new(), Vec::new()); knowledge.baselines.len()];
    for facts in nodes {
        let node = &facts.record.name;
        for device in facts.record.present() {
            for measure in &facts.evidence.of(&device.id).measures {
                let (series, baseline) = &knowledge.baselines[measure.series];
                let rank = match baseline.is_outlier(measure.value, series.better, &limits) {
                    _ if measure.mark == Mark::Slow => Rank::Slow,
                    true => Rank::Outlier,
                    false => Rank::Typical,
                };
                let (values, named) = &mut gathered[measure.series];
                values.push(measure.value);
                if subject.map_or(rank > Rank::Typical, |subject| subject == node) {
                    let (node, device) = (node.clone(), device.id.clone());
                    named.push(Point { node, device, value: measure.value, rank });
                }
            }
        }
    }
    let all =
        knowledge.baselines.iter().zip(gathered).filter_map(|((series, baseline), gathered)| {
            let (values, named) = gathered;
            let is_wanted = if subject.is_some() { !named.is_empty() } else { !values.is_empty() };
            Some(Distribution {
                case: knowledge.variants.name(series.variant).filter(|_| is_wanted)?.clone(),
                group: PeerGroup {
                    kind: series.kind,
                    model: series.model.clone(),
                    driver: series.driver.clone(),
                    power_limit: series.power_limit,
                    likeness: series.likeness.clone(),
                },
                params: knowledge.variants.params(series.variant),
                backend: series.backend,
                metric: series.metric.clone(),
                unit: series.unit.clone(),
                better: series.better,
                baseline: baseline.median_under(&limits),
                values,
                named,
            })
        });
    let mut all: Vec<_> = all.collect();
    all.sort_by_cached_key(|d| (d.group.clone(), d.case.clone(), d.metric.clone(), d.backend));
    all
}
