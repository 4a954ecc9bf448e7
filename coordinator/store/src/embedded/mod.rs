//! The embedded store, on sled.

mod folder;
mod log;
mod pages;

use std::ops::Range;
use std::path::Path;

use gpufarm_model::{CaseResult, Epoch, ResultId, RunId};
use gpufarm_rules::Batch;

use self::folder::Folder;
pub use self::folder::exists;
use self::log::Log;
use self::pages::PageFile;
use crate::backend::{Backend, Direction};
use crate::key::Key;
use crate::layout::Writes;
use crate::{Error, Result, ResultPage};

const CACHE_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct Sled {
    db: sled::Db,
    results: PageFile,
    folder: Folder,
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl Sled {
    pub fn open(data: &Path) -> Result<Self> {
        let folder = Folder::open(data)?;
        let config = sled::Config::new().path(folder.sled()).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(|error| match error.to_string() {
            // The threads of a sled that was just dropped keep its own lock a moment longer than ours.
            why if why.contains("could not acquire lock") => Error::InUse(data.into()),
            why => Error::Disk(why),
        })?;
        let results = PageFile::open(&folder.results())?;
        folder.sync_layout().map_err(sled::Error::Io)?;
        Ok(Self { db, results, folder })
    }

    fn read_log(&self) -> Log<'_> {
        Log { tree: &self.db, pages: self.results.pages() }
    }

    fn sync(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.folder.sync().map_err(sled::Error::Io)?)
    }
}

impl Backend for Sled {
    fn epoch(&self) -> Result<Epoch> {
        Ok(Epoch::UNSHARED)
    }

    fn commit(&self, mut writes: Writes, batch: &Batch) -> Result<()> {
        let replaced = self.read_log().prepare(batch, &mut writes)?;
        let mut changes = sled::Batch::default();
        for prefix in writes.prefixes {
            for key in self.db.scan_prefix(prefix).keys() {
                changes.remove(key?);
            }
        }
        for (key, value) in writes.values {
            match value {
                Some(value) => changes.insert(key.0, value),
                None => changes.remove(key.0),
            }
        }
        self.db.apply_batch(changes)?;
        self.sync()?;
        self.results.free(replaced);
        Ok(())
    }

    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(
        &self,
        keys: Range<Key>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Key, Vec<u8>)>> {
        let entries = self.db.range(keys).map(|entry| {
            let (key, value) = entry?;
            Ok((Key(key.to_vec()), value.to_vec()))
        });
        match direction {
            Direction::Ascending => entries.take(limit).collect(),
            Direction::Descending => entries.rev().take(limit).collect(),
        }
    }

    fn log(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>> {
        self.read_log().after(after, wanted)
    }

    fn results(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage> {
        self.read_log().of_run(run, only_trouble, after)
    }

    fn erase(&self, last: &Key) -> Result<()> {
        for key in self.db.iter().keys() {
            let key = key?;
            if *key != *last.0 {
                self.db.remove(key)?;
            }
        }
        self.db.remove(last)?;
        self.sync()?;
        self.results.clear()
    }
}
