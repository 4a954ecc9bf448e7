//! For each metric and each group of peers, what the peers measured.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use gpufarm_model::{Backend, Better, DeviceKind, Likeness, Slowness, SpeedReference};
use serde::{Deserialize, Serialize};
use typed_index_collections::TiVec;

use super::Measure;
use super::peers::Baseline;
use crate::index::{SeriesIndex, VariantIndex};

/// One metric of one case. Devices are peers where all of this is the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    pub variant: VariantIndex,
    pub backend: Backend,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    pub kind: DeviceKind,
    pub model: String,
    pub driver: String,
    pub power_limit: Option<u32>,
    #[serde(default)]
    pub likeness: Likeness,
    /// What the board's specification promises, in the metric's unit.
    pub nominal: Option<f64>,
}

impl Series {
    /// Whether a device's value in `self` replaces its value in `other`.
    pub fn measures_as(&self, other: &Self) -> bool {
        (self.variant, self.backend, &self.metric) == (other.variant, other.backend, &other.metric)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baselines(TiVec<SeriesIndex, (Series, Baseline)>);

impl Deref for Baselines {
    type Target = TiVec<SeriesIndex, (Series, Baseline)>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Baselines {
    pub fn find(&self, series: &Series) -> Option<SeriesIndex> {
        self.position(|(known, _)| known == series)
    }

    pub fn add(&mut self, series: Series) -> SeriesIndex {
        let baseline = Baseline::of(Vec::new(), series.kind).with_nominal(series.nominal);
        self.0.push_and_get_key((series, baseline))
    }

    /// Computes these series' baselines afresh. `all` are the latest measures of the whole fleet.
    pub fn renew<'a>(
        &mut self,
        which: BTreeSet<SeriesIndex>,
        all: impl Iterator<Item = &'a Measure>,
    ) {
        let mut values: BTreeMap<_, _> = which.into_iter().map(|it| (it, Vec::new())).collect();
        for measure in all {
            values.entry(measure.series).and_modify(|values| values.push(measure.value));
        }
        for (index, values) in values {
            let (series, baseline) = &mut self.0[index];
            *baseline = Baseline::of(values, series.kind).with_nominal(series.nominal);
        }
    }

    pub fn slowness(&self, &Measure { series, value, .. }: &Measure) -> Slowness {
        let (series, baseline) = &self[series];
        let (share, reference) = match baseline.nominal {
            Some(nominal) if baseline.is_below_nominal(value) => {
                (value / nominal, SpeedReference::NominalRate)
            }
            _ => (
                baseline.relative(value, series.better).unwrap_or(1.0),
                SpeedReference::MedianOfPeers(baseline.peers),
            ),
        };
        Slowness { value, unit: series.unit.clone(), share, reference }
    }
}
