//! All that can still be read of a damaged store. Nothing here writes to the store.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use gpufarm_core::Counters;
use gpufarm_model::CaseResult;
use serde::de::DeserializeOwned;

use super::copy::read_copy;
use super::folder::{Folder, JOURNALS, RESULTS};
use super::journal::{self, Mark};
use super::pages::{PageFile, PageLocation};
use super::seal::{Head, Seal};
use crate::key::{Key, Table};
use crate::{Error, Result, codec};

pub struct Remains {
    entries: BTreeMap<Key, Vec<u8>>,
    results: Option<PageFile>,
    /// The last ids that were given out, as far as that is known.
    pub counters: Option<Counters>,
    /// Whether sled may have lost anything.
    pub is_sled_damaged: bool,
    pub unreadable_journal_bytes: u64,
    _folder: Folder,
}

impl Remains {
    pub fn of(data: &Path) -> Result<Self> {
        let folder = Folder::open(data)?;
        let mut entries = read_sled(&folder)?;
        let seal =
            entries.remove(&Table::Seal.key()).and_then(|it| codec::decode::<Seal>(&it).ok());
        let mark = decode::<Mark>(&entries, Table::Journal);
        let mut computed = Seal::default();
        entries.iter().for_each(|(key, value)| computed.add(&key.0, value));

        let head = Head::read(&folder).filter(|_| folder.is_sealed);
        let later = head.filter(|head| seal.is_none_or(|seal| seal.commit <= head.commit));
        let is_sled_damaged = match seal.filter(|_| folder.is_sealed) {
            Some(seal) => {
                seal.checksum != computed.checksum
                    || later.is_some_and(|head| head.commit > seal.commit)
            }
            None => {
                folder.is_sealed
                    || mark.is_none_or(|mark| journal::has_commits_beyond(&folder, mark))
            }
        };
        let counters = later.and_then(|head| head.counters).or(decode(&entries, Table::Counters));

        let (file, length) =
            match later.map(|head| head.journal).or(mark.filter(|_| !is_sled_damaged)) {
                Some(mark) => mark.extent(),
                // With no mark to trust, the journal is the file that is not the empty spare.
                None => JOURNALS
                    .map(|file| (file, folder.size(file)))
                    .into_iter()
                    .max_by_key(|&(_, size)| size)
                    .unwrap_or_default(),
            };
        let mut bytes = fs::read(folder.join(file)).unwrap_or_default();
        bytes.truncate(length as usize);
        let unreadable_journal_bytes =
            length - bytes.len() as u64 + journal::salvage(&bytes, &mut entries);

        let results = File::open(folder.join(RESULTS)).ok().map(PageFile::new);
        Ok(Self {
            entries,
            results,
            counters,
            is_sled_damaged,
            unreadable_journal_bytes,
            _folder: folder,
        })
    }

    /// The records of a table that can be decoded.
    pub fn records<T: DeserializeOwned>(&self, table: Table) -> impl Iterator<Item = T> {
        self.entries.range(table.key().all()).filter_map(|(_, value)| codec::decode(value).ok())
    }

    /// The pages of results that can be read, in the order of their ids.
    pub fn pages(&self) -> impl Iterator<Item = Vec<CaseResult>> {
        self.records::<PageLocation>(Table::Log).filter_map(|place| {
            codec::decode(&self.results.as_ref()?.pages().read(place).ok()?).ok()
        })
    }
}

fn decode<T: DeserializeOwned>(entries: &BTreeMap<Key, Vec<u8>>, table: Table) -> Option<T> {
    codec::decode(entries.get(&table.key())?).ok()
}

/// Each table is read from both ends, so that an unreadable page hides as little as it can.
fn read_sled(folder: &Folder) -> Result<BTreeMap<Key, Vec<u8>>> {
    let mut entries = BTreeMap::new();
    let read = read_copy(folder, |tree| {
        for table in 0..=u8::MAX {
            let forwards = tree.scan_prefix([table]).map_while(sled::Result::ok);
            let backwards = tree.scan_prefix([table]).rev().map_while(sled::Result::ok);
            entries.extend(
                forwards.chain(backwards).map(|(key, value)| (Key(key.to_vec()), value.to_vec())),
            );
        }
        Ok(())
    });
    match read {
        Ok(()) | Err(Error::Corrupt(_)) => Ok(entries),
        Err(error) => Err(error),
    }
}
