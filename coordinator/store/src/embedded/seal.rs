//! What shows that sled still holds all that was committed.
//!
//! sled takes damage for the torn end of its log, and silently goes back to an earlier state. So
//! every commit updates a [`Seal`] in sled, which finds entries that are missing or changed, and then
//! a [`Head`] in a file of its own, which finds commits that are missing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use gpufarm_core::Counters;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, HEAD};
use super::journal::Mark;
use crate::{Result, codec};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// Counts up from 1.
    pub commit: u64,
    /// The sum of the checksums of all other entries, so that a commit can update it.
    pub checksum: u64,
}

impl Seal {
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        self.checksum = self.checksum.wrapping_add(checksum(key, value));
    }

    pub fn remove(&mut self, key: &[u8], value: &[u8]) {
        self.checksum = self.checksum.wrapping_sub(checksum(key, value));
    }
}

fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key);
    sum.update(value);
    sum.finalize().into()
}

/// The last commit that may have been acknowledged. After a crash sled can be ahead, but never behind.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub commit: u64,
    /// These two are for salvage, when sled has lost its own.
    pub counters: Option<Counters>,
    pub journal: Mark,
}

impl Head {
    /// Returns `None` if the file is missing or damaged.
    pub fn read(folder: &Folder) -> Option<Self> {
        let bytes = fs::read(folder.join(HEAD)).ok()?;
        let (stated, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let body = rest.get(..u16::from_be_bytes(*length).into())?;
        (crc32fast::hash(body).to_be_bytes() == *stated).then(|| codec::decode(body).ok())?
    }

    /// It is written in place. It fits in one sector, which a disk writes whole or not at all.
    pub fn write(&self, file: &File) -> Result<()> {
        let body = codec::encode(self)?;
        let (sum, length) = (crc32fast::hash(&body), body.len() as u16);
        let mut sector = [&sum.to_be_bytes()[..], &length.to_be_bytes(), &body].concat();
        sector.resize(sector.len().next_multiple_of(512), 0);
        file.write_all_at(&sector, 0)?;
        Ok(file.sync_data()?)
    }
}
