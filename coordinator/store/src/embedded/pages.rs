//! The file that holds the pages of results, of which sled holds only the places. sled reads all
//! that it has at each start, so results in it would make a restart slower with every run.

use std::fs::File;
use std::os::unix::fs::FileExt;

use parking_lot::{RwLock, RwLockReadGuard};
use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Where a page lies: its offset, its length and its checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageLocation(u64, usize, u32);

impl PageLocation {
    pub fn end(self) -> u64 {
        self.0 + self.1 as u64
    }
}

/// Pages are only ever added at the end. What a crash leaves there has no place, and is never read.
#[derive(Debug)]
pub struct PageFile(RwLock<File>);

/// While this is held, no page is removed.
pub struct Pages<'a>(RwLockReadGuard<'a, File>);

/// Pages that are about to be added.
pub struct Tail {
    start: u64,
    bytes: Vec<u8>,
}

impl Tail {
    pub fn push(&mut self, page: &[u8]) -> PageLocation {
        let offset = self.start + self.bytes.len() as u64;
        self.bytes.extend_from_slice(page);
        PageLocation(offset, page.len(), crc32fast::hash(page))
    }
}

impl PageFile {
    pub fn new(file: File) -> Self {
        Self(file.into())
    }

    pub fn pages(&self) -> Pages<'_> {
        Pages(self.0.read())
    }

    /// Gives back the space of pages that nothing refers to, where the file system can.
    pub fn free(&self, mut places: Vec<PageLocation>) {
        places.sort();
        // Only whole blocks are freed, so neighbours go together.
        for run in places.chunk_by(|left, right| left.end() == right.0) {
            let (start, end) = (run[0].0, run[run.len() - 1].end());
            let file = self.0.write();
            let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&*file, mode, start, end - start).ok();
        }
    }

    pub fn clear(&self) -> Result<()> {
        Ok(self.0.write().set_len(0)?)
    }
}

impl Pages<'_> {
    pub fn read(&self, PageLocation(offset, length, checksum): PageLocation) -> Result<Vec<u8>> {
        let mut page = vec![0; length];
        let why = match self.0.read_exact_at(&mut page, offset) {
            Ok(()) if crc32fast::hash(&page) == checksum => return Ok(page),
            Ok(()) => "its checksum is wrong".into(),
            Err(error) => error.to_string(),
        };
        Err(Error::Corrupt(format!(
            "the page at byte {offset} of store/results ({why}); stop the coordinator, and restore \
             either a backup or what `farmctl backup --salvage` saves"
        )))
    }

    /// For the one thread that commits.
    pub fn tail(&self) -> Result<Tail> {
        Ok(Tail { start: self.0.metadata()?.len(), bytes: Vec::new() })
    }

    /// Returns once the pages would survive a loss of power. Only then may sled hear of them.
    pub fn append(&self, Tail { start, bytes }: &Tail) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.0.write_all_at(bytes, *start)?;
        Ok(self.0.sync_data()?)
    }
}
