//! A map from gauges. Every result has three and every board one, so it is a set of bits and one
//! allocation, where a tree would be several.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Gauge, StrEnum};

const _: () = assert!(Gauge::ALL.len() <= u128::BITS as usize);

#[derive(Clone, PartialEq)]
pub struct ByGauge<T> {
    /// A bit for each gauge that has a value.
    present: u128,
    /// In the order of the gauges.
    values: Vec<T>,
}

fn bit(gauge: Gauge) -> u128 {
    1 << gauge as u32
}

impl<T> ByGauge<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self { present: 0, values: Vec::with_capacity(capacity.min(Gauge::ALL.len())) }
    }

    /// The index of the gauge's value, or else the one that it would get.
    fn search(&self, gauge: Gauge) -> Result<usize, usize> {
        let index = (self.present & (bit(gauge) - 1)).count_ones() as usize;
        if self.present & bit(gauge) == 0 { Err(index) } else { Ok(index) }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn get(&self, gauge: &Gauge) -> Option<&T> {
        Some(&self.values[self.search(*gauge).ok()?])
    }

    pub fn get_mut(&mut self, gauge: &Gauge) -> Option<&mut T> {
        let index = self.search(*gauge).ok()?;
        Some(&mut self.values[index])
    }

    pub fn insert(&mut self, gauge: Gauge, value: T) {
        match self.search(gauge) {
            Ok(index) => self.values[index] = value,
            Err(index) => self.values.insert(index, value),
        }
        self.present |= bit(gauge);
    }

    /// The gauge's value, which is `first` if it had none.
    pub fn or_insert(&mut self, gauge: Gauge, first: T) -> &mut T {
        let index = self.search(gauge).unwrap_or_else(|index| {
            self.insert(gauge, first);
            index
        });
        &mut self.values[index]
    }

    pub fn remove(&mut self, gauge: &Gauge) {
        if let Ok(index) = self.search(*gauge) {
            self.values.remove(index);
            self.present &= !bit(*gauge);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Gauge, &T)> {
        let mut left = self.present;
        self.values.iter().map(move |value| {
            let gauge = &Gauge::ALL[left.trailing_zeros() as usize];
            left &= left - 1;
            (gauge, value)
        })
    }
}

impl<T> Default for ByGauge<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T: fmt::Debug> fmt::Debug for ByGauge<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<T> Extend<(Gauge, T)> for ByGauge<T> {
    fn extend<I: IntoIterator<Item = (Gauge, T)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(gauge, value)| self.insert(gauge, value));
    }
}

impl<T> FromIterator<(Gauge, T)> for ByGauge<T> {
    fn from_iter<I: IntoIterator<Item = (Gauge, T)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        let mut map = Self::with_capacity(pairs.size_hint().1.unwrap_or(0));
        map.extend(pairs);
        map
    }
}

impl<T, const N: usize> From<[(Gauge, T); N]> for ByGauge<T> {
    fn from(pairs: [(Gauge, T); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl<T: Serialize> Serialize for ByGauge<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByGauge<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(PhantomData))
    }
}

struct Entries<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = ByGauge<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from gauges")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<ByGauge<T>, A::Error> {
        let mut map = ByGauge::with_capacity(entries.size_hint().unwrap_or(0));
        while let Some((gauge, value)) = entries.next_entry()? {
            map.insert(gauge, value);
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_holds_what_a_tree_would(
            steps in prop::collection::vec((prop::sample::select(Gauge::ALL), any::<Option<u8>>()), 0..200),
        ) {
            let (mut map, mut tree) = (ByGauge::default(), BTreeMap::new());
            for (gauge, value) in steps {
                match value {
                    Some(value) => {
                        map.insert(gauge, value);
                        tree.insert(gauge, value);
                    }
                    None => {
                        map.remove(&gauge);
                        tree.remove(&gauge);
                    }
                }
            }
            prop_assert!(map.iter().eq(&tree));
            prop_assert!(Gauge::ALL.iter().all(|gauge| map.get(gauge) == tree.get(gauge)));
            let text = serde_json::to_string(&map).unwrap();
            prop_assert_eq!(&text, &serde_json::to_string(&tree).unwrap());
            prop_assert_eq!(serde_json::from_str::<ByGauge<u8>>(&text).unwrap(), map);
        }
    }
}
