//! The embedded store. sled holds what is looked up, and a commit counts once sled has it. Results
//! and the scheduler's working state lie in files beside it, which are synced first. The `seal`
//! lets `verify` find out at each start whether any of that has been lost.

mod copy;
mod folder;
mod journal;
mod log;
mod pages;
mod remains;
mod seal;
mod verify;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use gpufarm_core::Batch;
use gpufarm_model::{CaseResult, Epoch, ResultId, RunId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::folder::{Folder, HEAD, RESULTS};
pub use self::folder::{exists, hand_back};
use self::journal::{Journal, Mark};
use self::log::Log;
use self::pages::PageFile;
pub use self::remains::Remains;
use self::seal::{Head, Seal};
use crate::backend::{Backend, Direction};
use crate::key::{Key, Table};
use crate::layout::Writes;
use crate::{Error, Result, ResultPage, codec};

const CACHE_BYTES: u64 = 8 << 20;
const KEYS_ERASED_PER_COMMIT: usize = 4096;

#[derive(Debug)]
pub struct Sled {
    db: sled::Db,
    results: PageFile,
    /// Unset until it is read, and after a failure, which may have left it ahead of sled.
    journal: Mutex<Option<Journal>>,
    seal: Mutex<Seal>,
    head: File,
    folder: Folder,
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl Sled {
    pub fn open(data: &Path) -> Result<Self> {
        let folder = Folder::open(data)?;
        let (seal, journal) = verify::verify(&folder)?;
        folder.make_private()?;
        let config = sled::Config::new().path(folder.sled()).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(|error| match error.to_string() {
            // The threads of a sled that was just dropped keep its own lock a moment longer than ours.
            why if why.contains("could not acquire lock") => Error::InUse(data.into()),
            why => Error::Disk(why),
        })?;
        let (results, head) = (PageFile::new(folder.file(RESULTS)?), folder.file(HEAD)?);
        let store =
            Self { db, results, journal: Some(journal).into(), seal: seal.into(), head, folder };
        // A commit that a crash cut off is shown to readers from now on, so the head must have it.
        store.apply(BTreeMap::new())?;
        store.folder.sync_layout()?;
        store.folder.stamp()?;
        Ok(store)
    }

    fn with_journal<T>(&self, work: impl FnOnce(&mut Journal) -> Result<T>) -> Result<T> {
        let mut slot = self.journal.lock();
        let mut journal = match slot.take() {
            Some(journal) => journal,
            None => Journal::open(self.folder.journal()?, self.journal_mark()?)?,
        };
        work(&mut journal).inspect(|_| *slot = Some(journal))
    }

    fn journal_mark(&self) -> Result<Mark> {
        Ok(self.record(Table::Journal)?.unwrap_or_default())
    }

    /// The one record of a table.
    fn record<T: DeserializeOwned>(&self, table: Table) -> Result<Option<T>> {
        self.db.get(table.key())?.map(|value| codec::decode(&value)).transpose()
    }

    /// Commits the values to sled with their seal, and then moves the head on.
    fn apply(&self, values: BTreeMap<Key, Option<Vec<u8>>>) -> Result<()> {
        let mut sealed = self.seal.lock();
        let mut seal = Seal { commit: sealed.commit + 1, ..*sealed };
        let mut changes = sled::Batch::default();
        for (key, value) in values {
            self.db.get(&key)?.iter().for_each(|old| seal.remove(&key.0, old));
            value.iter().for_each(|new| seal.add(&key.0, new));
            match value {
                Some(value) => changes.insert(key.0, value),
                None => changes.remove(key.0),
            }
        }
        changes.insert(Table::Seal.key().0, codec::encode(&seal)?);
        self.db.apply_batch(changes)?;
        *sealed = seal;
        self.db.flush()?;
        self.folder.sync()?;
        let (counters, journal) = (self.record(Table::Counters)?, self.journal_mark()?);
        Head { commit: seal.commit, counters, journal }.write(&self.head)
    }

    fn read_log(&self) -> Log<'_> {
        Log { tree: &self.db, pages: self.results.pages() }
    }
}

impl Backend for Sled {
    fn epoch(&self) -> Result<Epoch> {
        Ok(Epoch::UNSHARED)
    }

    fn commit(&self, mut writes: Writes, batch: &Batch) -> Result<()> {
        let replaced = self.read_log().prepare(batch, &mut writes)?;
        let working = Journal::take_own(&mut writes);
        if working.is_empty() {
            self.apply(writes.values)?;
        } else {
            self.with_journal(|journal| {
                writes.put(Table::Journal.key(), &journal.append(working)?)?;
                self.apply(writes.values)?;
                journal.empty_spare()
            })?;
        }
        self.results.free(replaced);
        Ok(())
    }

    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        if journal::holds(key) {
            return self.with_journal(|journal| journal.get(key));
        }
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(
        &self,
        keys: Range<Key>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Key, Vec<u8>)>> {
        if journal::holds(&keys.start) {
            return self.with_journal(|journal| direction.first(limit, journal.range(keys)));
        }
        let entries = self.db.range(keys).map(|entry| {
            let (key, value) = entry?;
            Ok((Key(key.to_vec()), value.to_vec()))
        });
        direction.first(limit, entries)
    }

    fn log(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>> {
        self.read_log().after(after, wanted)
    }

    fn results(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage> {
        self.read_log().of_run(run, only_trouble, after)
    }

    fn erase(&self, last: &Key) -> Result<()> {
        let mut removals = BTreeMap::new();
        for key in self.db.iter().keys() {
            let key = Key(key?.to_vec());
            if key != *last && !Table::Seal.has(&key) {
                removals.insert(key, None);
            }
            if removals.len() == KEYS_ERASED_PER_COMMIT {
                self.apply(std::mem::take(&mut removals))?;
            }
        }
        removals.insert(last.clone(), None);
        self.apply(removals)?;
        *self.journal.lock() = None;
        self.folder.journal()?.iter().try_for_each(|file| file.set_len(0))?;
        self.results.clear()
    }
}
