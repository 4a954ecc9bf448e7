//! A type for each kind of index, so that one cannot be taken for another, and sets of them.

use std::marker::PhantomData;

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! indices {
    ($($(#[$meta:meta])* $name:ident;)+) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self(index as u32)
            }
        }

        impl From<$name> for usize {
            fn from(index: $name) -> Self {
                index.0 as Self
            }
        }
    )+};
}

indices! {
    /// Most nodes share one catalogue, so each distinct one is stored once, under a number.
    CatalogueId;
    /// A target of a run.
    TargetIndex;
    /// A case in a run's plan.
    CaseIndex;
    /// A triage job of a run.
    TriageIndex;
    /// A probe of a triage job.
    ProbeIndex;
    /// A case with one set of parameters, in the farm's table of variants.
    VariantIndex;
    /// A metric among peers, in the farm's table of baselines.
    SeriesIndex;
}

/// Stored as 32-bit words, the lowest first.
#[derive(Debug, Clone)]
pub(crate) struct IndexSet<I>(FixedBitSet, PhantomData<I>);

impl<I: Copy + From<usize> + Into<usize>> IndexSet<I> {
    pub fn contains(&self, index: I) -> bool {
        self.0.contains(index.into())
    }

    pub fn insert(&mut self, index: I) {
        self.0.grow_and_insert(index.into());
    }

    pub fn remove(&mut self, index: I) {
        if self.contains(index) {
            self.0.remove(index.into());
        }
    }

    pub fn insert_all(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }

    pub fn intersects(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = I> + '_ {
        self.0.ones().map(I::from)
    }
}

impl<I> Default for IndexSet<I> {
    fn default() -> Self {
        Self(FixedBitSet::new(), PhantomData)
    }
}

/// Unlike the bit set's own equality, this one ignores the capacity.
impl<I> PartialEq for IndexSet<I> {
    fn eq(&self, other: &Self) -> bool {
        self.0.ones().eq(other.0.ones())
    }
}

impl<I: Into<usize>> FromIterator<I> for IndexSet<I> {
    fn from_iter<T: IntoIterator<Item = I>>(indices: T) -> Self {
        let indices: Vec<usize> = indices.into_iter().map(Into::into).collect();
        let mut bits = FixedBitSet::with_capacity(indices.iter().max().map_or(0, |max| max + 1));
        bits.extend(indices);
        Self(bits, PhantomData)
    }
}

const _: () = assert!(usize::BITS == 64, "a block of the bit set is taken for two stored words");

impl<I> Serialize for IndexSet<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let blocks = self.0.as_slice();
        let word = |index: usize| (blocks[index / 2] >> (index % 2 * 32)) as u32;
        serializer.collect_seq((0..self.0.maximum().map_or(0, |max| max / 32 + 1)).map(word))
    }
}

impl<'de, I> Deserialize<'de> for IndexSet<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Vec::<u32>::deserialize(deserializer)?;
        let block = |pair: &[u32]| pair.iter().rfold(0, |high, &low| high << 32 | low as usize);
        let blocks = words.chunks(2).map(block);
        Ok(Self(FixedBitSet::with_capacity_and_blocks(words.len() * 32, blocks), PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_stored_as_words_of_32_bits() {
        let set: IndexSet<CaseIndex> = [0, 33, 95].map(CaseIndex).into_iter().collect();
        assert_eq!(serde_json::to_string(&set).unwrap(), "[1,2,2147483648]");
        assert_eq!(serde_json::from_str("[1,2,2147483648,0,0]").ok(), Some(set));
    }
}
