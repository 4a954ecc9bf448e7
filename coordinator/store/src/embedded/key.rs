//! Keys. sled's batches are atomic within one tree only, so every table is a prefix of one tree.

#[derive(Debug, Clone, Copy)]
#[repr(u8)]
pub enum Table {
    Counters = b'#',
    Knowledge = b'K',
    Catalogues = b'c',
    Nodes = b'n',
    Contacts = b'o',
    /// By node and device.
    Evidence = b'e',
    Summaries = b'r',
    Plans = b'p',
    /// The runs that have not ended.
    Active = b'A',
    /// From a caller's key to its run.
    RunKeys = b'k',
    /// By run and node.
    Seats = b's',
    /// By run and index.
    Targets = b't',
    /// By run and index.
    Inquiries = b'q',
    /// By device.
    Boards = b'b',
    /// By device and number.
    Events = b'h',
    Assignments = b'a',
    Credentials = b'm',
    /// By number.
    Audit = b'u',
    /// Pages of results, each under the id of its last. New keys only ever ascend.
    Log = b'l',
    /// By run and page: whether any of the run's results there is trouble.
    LogIndex = b'i',
}

/// Sorts as its parts do.
#[derive(Debug, Clone)]
pub struct Key(pub Vec<u8>);

impl Table {
    pub fn key(self) -> Key {
        Key(vec![self as u8])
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

/// The text of a key that has no other part.
pub fn only_text(key: &[u8]) -> &str {
    match key {
        [_table, text @ .., 0] => str::from_utf8(text).unwrap_or_default(),
        _ => "",
    }
}
