//! For each metric and each group of peers, what the peers measured.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use gpufarm_model::{Backend, Better, DeviceKind, Likeness, format_quantity};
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

    pub fn describe_slowness(&self, measure: &Measure) -> String {
        let (series, baseline) = &self[measure.series];
        let (value, peers) = (format_quantity(measure.value, &series.unit), baseline.peers);
        if let Some(nominal) = baseline.nominal.filter(|_| baseline.is_below_nominal(measure.value))
        {
            let percent = measure.value / nominal * 100.0;
            return format!("{value}, at {percent:.0}% of the nominal rate");
        }
        let percent = baseline.relative(measure.value, series.better).unwrap_or(1.0) * 100.0;
        format!("{value}, at {percent:.0}% of the median speed of {peers} peers")
    }
}
