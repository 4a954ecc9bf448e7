//! Keys. sled's batches are atomic within one tree only, so every table is a prefix of one tree.

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
#[repr(u8)]
pub enum Table {
    Counters = b'#',
    /// There from the first batch of a restore to its last.
    Restoring = b'!',
    Knowledge = b'K',
    Catalogues = b'c',
    Nodes = b'n',
    Contacts = b'o',
    /// By node and component.
    Evidence = b'e',
    Summaries = b'r',
    Plans = b'p',
    /// The runs that have not ended.
    Active = b'A',
    /// From a caller's key to its run.
    RunKeys = b'k',
    /// By run and node.
    Candidates = b's',
    /// By run and index.
    Targets = b't',
    /// By run and index.
    TriageJobs = b'q',
    /// By device.
    Boards = b'b',
    /// By device and number.
    Events = b'h',
    Jobs = b'a',
    Credentials = b'm',
    /// By number.
    Audit = b'u',
    /// In sled, where each page of results lies, under the id of its last result.
    Log = b'l',
    /// In sled, by run and page: whether any of the run's results there is trouble.
    LogIndex = b'i',
    /// In sled, how far the journal is committed.
    Journal = b'j',
    /// In sled, the number of the last commit and a checksum of all other entries.
    Seal = b'z',
}

/// Sorts as its parts do.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

impl Table {
    pub fn key(self) -> Key {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(self as u8);
        Key(bytes)
    }

    pub fn has(self, key: &Key) -> bool {
        key.0.first() == Some(&(self as u8))
    }
}

impl Key {
    pub fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn text(mut self, text: &str) -> Self {
        self.0.extend(text.bytes().chain([0]));
        self
    }

    /// A bound above every key that begins with this one.
    pub fn end(mut self) -> Self {
        self.0.extend([u8::MAX; 9]);
        self
    }

    /// The keys that begin with this one.
    pub fn all(self) -> Range<Self> {
        self.clone()..self.end()
    }

    /// The least key that is greater.
    pub fn successor(mut self) -> Self {
        self.0.push(0);
        self
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The number with which a key ends.
pub fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}
