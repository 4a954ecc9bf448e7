//! A map from gauges. Every result has three, so it is one allocation where a tree would be several.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::Gauge;

/// In the order of the gauges.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<Gauge, T>")]
pub struct ByGauge<T>(Vec<(Gauge, T)>);

impl<T> ByGauge<T> {
    pub fn get(&self, gauge: &Gauge) -> Option<&T> {
        self.0.iter().find(|(own, _)| own == gauge).map(|(_, value)| value)
    }

    /// The gauge's value, which is `first` if it had none.
    pub fn or_insert(&mut self, gauge: Gauge, first: T) -> &mut T {
        let place = self.0.binary_search_by_key(&gauge, |&(own, _)| own);
        let place = place.unwrap_or_else(|place| {
            self.0.insert(place, (gauge, first));
            place
        });
        &mut self.0[place].1
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Gauge, &T)> {
        self.0.iter().map(|(gauge, value)| (gauge, value))
    }
}

impl<T> Default for ByGauge<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Of two values for one gauge, the first is kept.
impl<T> FromIterator<(Gauge, T)> for ByGauge<T> {
    fn from_iter<I: IntoIterator<Item = (Gauge, T)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by_key(|&(gauge, _)| gauge);
        pairs.dedup_by_key(|&mut (gauge, _)| gauge);
        Self(pairs)
    }
}

impl<T> From<BTreeMap<Gauge, T>> for ByGauge<T> {
    fn from(map: BTreeMap<Gauge, T>) -> Self {
        map.into_iter().collect()
    }
}

impl<T: Serialize> Serialize for ByGauge<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
