//! The scheduler's working state, which changes with almost every result and is read only as a whole.
//! sled reclaims what is overwritten at about 1 MiB a second, which a large fleet outruns.
//!
//! Changes are appended to one of two files, and sled holds how far that one is committed. When
//! most of it is out of date, the rest is copied to the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::folder::{Folder, JOURNALS};
use crate::key::{Key, Table};
use crate::layout::Writes;
use crate::{Error, Result};

const TABLES: [Table; 8] = [
    Table::Knowledge,
    Table::Nodes,
    Table::Contacts,
    Table::Evidence,
    Table::Candidates,
    Table::Targets,
    Table::TriageJobs,
    Table::Jobs,
];
/// A file is copied once it is this many times as long as what is current in it, and `SLACK` more.
const SPREAD: u64 = 3;
const SLACK: u64 = if cfg!(test) { 256 } else { 4 << 20 };
const BUFFER_BYTES: usize = 1 << 20;

pub fn holds(key: &Key) -> bool {
    TABLES.iter().any(|table| table.has(key))
}

/// How far the journal goes. What a crash leaves beyond that is never read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    is_second_file: bool,
    length: u64,
}

impl Mark {
    /// The name of the file, and how much of it is committed.
    pub fn extent(self) -> (&'static str, u64) {
        (JOURNALS[usize::from(self.is_second_file)], self.length)
    }
}

#[derive(Debug)]
pub struct Journal {
    file: File,
    spare: File,
    mark: Mark,
    /// Where the latest entry of each key lies, and how long those are in all.
    current: BTreeMap<Key, Range<u64>>,
    current_bytes: u64,
}

impl Journal {
    /// Leaves what is for sled.
    pub fn take_own(writes: &mut Writes) -> Writes {
        let Writes { values, prefixes } = std::mem::take(writes);
        let (values, others) = values.into_iter().partition(|(key, _)| holds(key));
        writes.values = others;
        Writes { values, prefixes }
    }

    pub fn open([first, second]: [File; 2], mark: Mark) -> Result<Self> {
        let (file, spare) = if mark.is_second_file { (second, first) } else { (first, second) };
        let mut entries = BufReader::with_capacity(BUFFER_BYTES, file.try_clone()?);
        let empty = Mark { length: 0, ..mark };
        let mut journal =
            Self { file, spare, mark: empty, current: BTreeMap::new(), current_bytes: 0 };
        while journal.mark.length < mark.length {
            let (key, value) = read_entry(&mut entries, journal.mark.length)?;
            journal.note(key, &value);
        }
        Ok(journal)
    }

    pub fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.current.get(key).map(|span| self.value(span)).transpose()
    }

    pub fn range(
        &self,
        keys: Range<Key>,
    ) -> impl DoubleEndedIterator<Item = Result<(Key, Vec<u8>)>> {
        self.current.range(keys).map(|(key, span)| Ok((key.clone(), self.value(span)?)))
    }

    /// Returns once the writes would survive a loss of power. They count when sled has the mark.
    pub fn append(&mut self, Writes { values, prefixes }: Writes) -> Result<Mark> {
        let swept = prefixes.into_iter().flat_map(|prefix| self.current.range(prefix.all()));
        let swept: Vec<_> = swept.map(|(key, _)| (key.clone(), None)).collect();
        let (start, mut bytes) = (self.mark.length, Vec::new());
        for (key, value) in swept.into_iter().chain(values) {
            let value = value.unwrap_or_default();
            write_entry(&mut bytes, &key, &value);
            self.note(key, &value);
        }
        self.file.write_all_at(&bytes, start)?;
        if self.mark.length > SPREAD * self.current_bytes + SLACK {
            self.move_to_spare()?;
        }
        self.file.sync_data()?;
        Ok(self.mark)
    }

    /// For when the last mark is on disk, so that nothing can go back to the other file.
    pub fn empty_spare(&self) -> Result<()> {
        if self.spare.metadata()?.len() > 0 {
            self.spare.set_len(0)?;
        }
        Ok(())
    }

    /// Takes in the entry that comes next in the file.
    fn note(&mut self, key: Key, value: &[u8]) {
        let length = (HEADER_BYTES + key.0.len() + value.len()) as u64;
        let span = self.mark.length..self.mark.length + length;
        self.mark.length = span.end;
        let outdated = if value.is_empty() {
            self.current.remove(&key)
        } else {
            self.current_bytes += length;
            self.current.insert(key, span)
        };
        self.current_bytes -= outdated.map_or(0, |span| span.end - span.start);
    }

    fn value(&self, span: &Range<u64>) -> Result<Vec<u8>> {
        Ok(read_entry(&mut &read_span(&self.file, span)?[..], span.start)?.1)
    }

    fn move_to_spare(&mut self) -> io::Result<()> {
        self.spare.rewind()?;
        let (mut copy, mut length) = (BufWriter::with_capacity(BUFFER_BYTES, &self.spare), 0);
        for span in self.current.values_mut() {
            copy.write_all(&read_span(&self.file, span)?)?;
            *span = length..length + (span.end - span.start);
            length = span.end;
        }
        copy.into_inner()?;
        std::mem::swap(&mut self.file, &mut self.spare);
        self.mark = Mark { is_second_file: !self.mark.is_second_file, length };
        Ok(())
    }
}

fn read_span(file: &File, span: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (span.end - span.start) as usize];
    file.read_exact_at(&mut bytes, span.start).map(|()| bytes)
}

/// An entry begins with the lengths of its key and its value, and their checksum. One with no value
/// removes its key.
type Header = [[u8; 4]; 3];
const HEADER_BYTES: usize = size_of::<Header>();

fn header(key: &[u8], value: &[u8]) -> Header {
    // Unlike the usual sum of nothing, this one is not zero, so zeroed blocks are found out.
    let mut sum = crc32fast::Hasher::new_with_initial(1);
    sum.update(key);
    sum.update(value);
    [key.len() as u32, value.len() as u32, sum.finalize()].map(u32::to_be_bytes)
}

fn write_entry(bytes: &mut Vec<u8>, key: &Key, value: &[u8]) {
    for part in [header(&key.0, value).as_flattened(), &key.0, value] {
        bytes.extend_from_slice(part);
    }
}

fn read_entry(bytes: &mut impl Read, offset: u64) -> Result<(Key, Vec<u8>)> {
    let mut read = || {
        let mut stated = Header::default();
        bytes.read_exact(stated.as_flattened_mut())?;
        let mut part = |length: [u8; 4]| {
            let length = u32::from_be_bytes(length);
            let mut part = Vec::with_capacity(BUFFER_BYTES.min(length as usize));
            bytes.take(length.into()).read_to_end(&mut part).map(|_| part)
        };
        let (key, value) = (part(stated[0])?, part(stated[1])?);
        let is_sound = header(&key, &value) == stated;
        is_sound.then_some((Key(key), value)).ok_or(io::Error::other("its checksum is wrong"))
    };
    read().map_err(|why| {
        Error::Corrupt(format!("the entry at byte {offset} of store/journal is unreadable ({why})"))
    })
}

/// Whether more lies beyond the mark than a crash can leave, which is one commit. A commit sets no
/// key twice.
pub fn has_commits_beyond(folder: &Folder, mark: Mark) -> bool {
    let Ok(file) = File::open(folder.join(mark.extent().0)) else { return false };
    let (mut rest, mut keys) = (BufReader::new(file), BTreeSet::new());
    rest.seek(SeekFrom::Start(mark.length)).is_ok()
        && std::iter::from_fn(|| read_entry(&mut rest, 0).ok())
            .any(|(key, value)| !value.is_empty() && !keys.insert(key))
}

/// Applies every sound entry of a journal to `entries`. Returns how many bytes were unreadable.
pub fn salvage(mut bytes: &[u8], entries: &mut BTreeMap<Key, Vec<u8>>) -> u64 {
    let mut unreadable = 0;
    while !bytes.is_empty() {
        // Keys are short, which spares the checksum of nearly every false start.
        let may_be_entry = matches!(bytes, [0, 0, 0..4, ..])
            && bytes.get(HEADER_BYTES).is_some_and(|&table| holds(&Key(vec![table])));
        let mut rest = bytes;
        match may_be_entry.then(|| read_entry(&mut rest, 0)) {
            Some(Ok((key, value))) if value.is_empty() => _ = entries.remove(&key),
            Some(Ok((key, value))) => _ = entries.insert(key, value),
            _ => (rest, unreadable) = (&bytes[1..], unreadable + 1),
        }
        bytes = rest;
    }
    unreadable
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tempfile::TempDir;

    use super::*;

    type Contents = BTreeMap<Key, Vec<u8>>;

    fn contents(journal: &Journal) -> Contents {
        journal.range(Table::Targets.key().all()).map(Result::unwrap).collect()
    }

    fn writes() -> impl Strategy<Value = Writes> {
        let prefix = || (0..3_u64).prop_map(|run| Table::Targets.key().number(run));
        let key = (prefix(), 0..4_u64).prop_map(|(prefix, index)| prefix.number(index));
        let value = prop::option::weighted(0.8, prop::collection::vec(any::<u8>(), 1..80));
        (prop::collection::btree_map(key, value, 0..6), prop::option::weighted(0.2, prefix()))
            .prop_map(|(values, prefix)| Writes { values, prefixes: Vec::from_iter(prefix) })
    }

    fn apply(expected: &mut Contents, writes: &Writes) {
        expected
            .retain(|key, _| !writes.prefixes.iter().any(|prefix| key.0.starts_with(&prefix.0)));
        for (key, value) in writes.values.clone() {
            expected.remove(&key);
            expected.extend(value.map(|value| (key, value)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn it_holds_just_what_was_committed_and_stays_small(
            steps in prop::collection::vec((writes(), prop::bool::weighted(0.7)), 40)
        ) {
            let data = TempDir::new().unwrap();
            let folder = Folder::open(data.path()).unwrap();
            let open = |mark| Journal::open(folder.journal().unwrap(), mark).unwrap();
            let (mut expected, mut committed) = (Contents::new(), Mark::default());
            let mut journal = open(committed);
            for (writes, is_committed) in steps {
                if is_committed {
                    apply(&mut expected, &writes);
                    committed = journal.append(writes).unwrap();
                    journal.empty_spare().unwrap();
                } else {
                    journal.append(writes).unwrap();
                    journal = open(committed);
                }
                prop_assert_eq!(&contents(&journal), &expected);
                let needed = expected.iter().map(|(key, value)| HEADER_BYTES + key.0.len() + value.len());
                prop_assert!(committed.length <= SPREAD * needed.sum::<usize>() as u64 + SLACK);
            }
        }
    }
}
