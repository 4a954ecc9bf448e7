//! Collections that note which entries were borrowed mutably, so that no change misses the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use typed_index_collections::TiVec;

pub(crate) struct TrackedMap<K, V> {
    entries: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K: Ord + Clone, V> TrackedMap<K, V> {
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.entries.get_mut(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    pub fn get_or_insert_with(&mut self, key: &K, new: impl FnOnce() -> V) -> &mut V {
        self.changed.insert(key.clone());
        self.entries.entry(key.clone()).or_insert_with(new)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.entries.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) {
        self.changed.insert(key.clone());
        self.entries.remove(key);
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }

    /// Visits each key that has changed since the last call, with its value unless it was removed.
    pub fn take_changed(&mut self, mut visit: impl FnMut(K, Option<&mut V>)) {
        for key in std::mem::take(&mut self.changed) {
            let value = self.entries.get_mut(&key);
            visit(key, value);
        }
    }

    /// Drops entries from memory. The store keeps them.
    pub fn forget(&mut self, is_done: impl Fn(&V) -> bool) {
        self.entries.retain(|_, value| !is_done(value));
    }
}

impl<K, V> Deref for TrackedMap<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.entries
    }
}

/// The entries count as stored.
impl<K: Ord, V> FromIterator<(K, V)> for TrackedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), changed: BTreeSet::new() }
    }
}

pub(crate) struct TrackedVec<I, T> {
    entries: TiVec<I, T>,
    changed: BTreeSet<I>,
}

impl<I: Copy + Ord + From<usize>, T: Clone> TrackedVec<I, T>
where
    usize: From<I>,
{
    /// The entries count as stored.
    pub fn stored(entries: BTreeMap<I, T>) -> Self {
        Self { entries: entries.into_values().collect(), changed: BTreeSet::new() }
    }

    pub fn unstored(entries: TiVec<I, T>) -> Self {
        Self { changed: entries.keys().collect(), entries }
    }

    pub fn get_mut(&mut self, index: I) -> &mut T {
        self.changed.insert(index);
        &mut self.entries[index]
    }

    pub fn push(&mut self, value: T) -> I {
        let index = self.entries.push_and_get_key(value);
        self.changed.insert(index);
        index
    }

    /// Copies of the entries that have changed since the last call.
    pub fn take_changed(&mut self) -> impl Iterator<Item = (I, T)> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|index| (index, self.entries[index].clone()))
    }
}

impl<I, T> Default for TrackedVec<I, T> {
    fn default() -> Self {
        Self { entries: TiVec::new(), changed: BTreeSet::new() }
    }
}

impl<I, T> Deref for TrackedVec<I, T> {
    type Target = TiVec<I, T>;

    fn deref(&self) -> &TiVec<I, T> {
        &self.entries
    }
}
