//! What a database must do to hold a store: keep values under ordered keys, and a log of results.

use std::ops::Range;

use gpufarm_core::Batch;
use gpufarm_model::{CaseResult, Epoch, ResultId, RunId};

use crate::Result;
use crate::key::Key;
use crate::layout::Writes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// The first `limit` of these entries, which ascend, when they are taken in this direction.
    pub fn first<T>(
        self,
        limit: usize,
        entries: impl DoubleEndedIterator<Item = Result<T>>,
    ) -> Result<Vec<T>> {
        match self {
            Self::Ascending => entries.take(limit).collect(),
            Self::Descending => entries.rev().take(limit).collect(),
        }
    }
}

/// A stretch of a run's results.
#[derive(Debug, Default)]
pub struct ResultPage {
    pub results: Vec<CaseResult>,
    /// The `after` of the next query.
    pub cursor: ResultId,
    /// Whether nothing more had been stored at the time.
    pub is_last: bool,
}

/// One thread commits at a time, and any number may read meanwhile.
pub trait Backend: Send + Sync {
    /// Fails if this process is known to have lost the right to write. It does not block.
    fn epoch(&self) -> Result<Epoch>;

    /// Makes the writes, and adds and forgets the batch's results: all of that or none of it.
    /// Returns once it would survive a loss of power.
    fn commit(&self, writes: Writes, batch: &Batch) -> Result<()>;

    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>>;

    fn scan(
        &self,
        keys: Range<Key>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Key, Vec<u8>)>>;

    /// The next results of any run: about `wanted` of them, and none only at the end.
    fn log(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>>;

    /// With `only_trouble`, it need not read what is none.
    fn results(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage>;

    /// Removes everything, and `last` after all else.
    fn erase(&self, last: &Key) -> Result<()>;
}
