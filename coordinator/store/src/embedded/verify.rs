//! Checks that a store has lost nothing, before anything writes to it.

use super::copy::{damage, read_copy};
use super::folder::{Folder, HEAD, JOURNALS, RESULTS};
use super::journal::{self, Journal, Mark};
use super::pages::PageLocation;
use super::seal::{Head, Seal};
use crate::key::Table;
use crate::{Error, Result, codec};

/// What one pass over all of sled's entries finds.
#[derive(Debug, Default)]
struct Contents {
    stored: Option<Seal>,
    computed: Seal,
    journal: Mark,
    /// How long the file of results must be.
    results_end: u64,
    is_empty: bool,
}

impl Contents {
    fn of(tree: &sled::Tree) -> Result<Self> {
        let mut found = Self { is_empty: true, ..Self::default() };
        for entry in tree {
            let (key, value) = entry.map_err(damage)?;
            let is_in = |table: Table| key.first() == Some(&(table as u8));
            if is_in(Table::Seal) {
                found.stored = Some(codec::decode(&value)?);
                continue;
            }
            found.is_empty = false;
            found.computed.add(&key, &value);
            if is_in(Table::Journal) {
                found.journal = codec::decode(&value)?;
            } else if is_in(Table::Log) {
                found.results_end =
                    found.results_end.max(codec::decode::<PageLocation>(&value)?.end());
            }
        }
        Ok(found)
    }
}

/// Returns the seal from which commits go on, and the journal.
pub fn verify(folder: &Folder) -> Result<(Seal, Journal)> {
    check(folder).map_err(|error| match error {
        Error::Corrupt(why) => Error::Damaged { folder: folder.data().into(), why },
        other => other,
    })
}

fn check(folder: &Folder) -> Result<(Seal, Journal)> {
    let found = match folder.sled().exists() {
        true => read_copy(folder, Contents::of)?,
        false => Contents { is_empty: true, ..Contents::default() },
    };
    let seal =
        if folder.is_sealed { check_seal(folder, &found) } else { check_unsealed(folder, &found) };
    let seal = seal.map_err(Error::Corrupt)?;
    for (file, length) in [(RESULTS, found.results_end), found.journal.extent()] {
        if folder.size(file) < length {
            return Err(Error::Corrupt(format!("store/{file} is missing or cut short")));
        }
    }
    Ok((seal, Journal::open(folder.journal()?, found.journal)?))
}

fn check_seal(folder: &Folder, found: &Contents) -> std::result::Result<Seal, String> {
    let head = Head::read(folder).ok_or(format!("store/{HEAD} is missing or unreadable"))?;
    let seal = found.stored.unwrap_or_default();
    if seal.commit < head.commit {
        let (lost, all) = (head.commit - seal.commit, head.commit);
        Err(format!("store/sled has lost the last {lost} of its {all} commits"))
    } else if seal.checksum != found.computed.checksum {
        Err("store/sled has lost some of its records".into())
    } else {
        Ok(seal)
    }
}

/// Without a seal, only the files beside sled can show that it has gone back in time.
fn check_unsealed(folder: &Folder, found: &Contents) -> std::result::Result<Seal, String> {
    let has_files = JOURNALS.iter().chain([&RESULTS]).any(|file| folder.size(file) > 0);
    if (found.is_empty && has_files) || journal::has_commits_beyond(folder, found.journal) {
        return Err("store/sled has lost commits that the files beside it hold".into());
    }
    Ok(found.computed)
}
