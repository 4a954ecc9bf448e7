//! Numbered records, kept on disk until the coordinator has them.
//!
//! The file is a line that names its format and its id, and then for each record its length, its
//! CRC-32 and its protobuf encoding.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use gpufarm_model::{Record, SpoolId, Spooled};
use gpufarm_wire::{Wire, pb};
use prost::Message;
use tokio::sync::watch;

use crate::Error;

const MAGIC: &str = "gpufarm spool";
const FORMAT: &str = "1";
/// Results are bounded by the shards in hand, but a dying GPU can log for as long as it likes.
const MAX_LOG_LINES: usize = 10_000;
/// While this much waits, no further case is begun.
const MAX_BYTES: usize = 64 << 20;
/// A record that is cut to its bounds is smaller, and so fits a message beside a full delivery.
const MAX_RECORD_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Spool {
    folder: PathBuf,
    _lock: File,
    id: SpoolId,
    waiting: VecDeque<pb::Spooled>,
    /// The size of what waits.
    bytes: usize,
    next: u64,
    /// Changes with whether the spool is full.
    fullness: watch::Sender<bool>,
    /// The file and its length, unless a failed write has left it behind `waiting`.
    file: Option<(File, u64)>,
}

impl Spool {
    pub fn open(data: &Path) -> Result<Self, Error> {
        let folder = data.join("spool");
        let unusable = |source| Error::Folder { folder: data.into(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;
        let lock = File::open(&folder).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(data.into()),
            TryLockError::Error(source) => unusable(source),
        })?;
        let bytes = match fs::read(folder.join("records")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(unusable)?,
        };
        let Parsed { id, records: waiting, unreadable } =
            parse(&bytes).ok_or_else(|| Error::Format(data.into()))?;
        if unreadable > 0 {
            tracing::error!(
                "the spool in {} is damaged or torn: {unreadable} bytes are unreadable, and {} \
                 undamaged records are kept. Cases whose results were lost are run again",
                data.display(),
                waiting.len()
            );
        }

        // An empty spool takes a new id, so that a copied data folder shares no numbers. Otherwise
        // the numbers leap, past any that were sent and then lost from a damaged file.
        let (id, next) = match id.zip(waiting.back()) {
            Some((id, last)) => (id, last.sequence + (1 << 32)),
            None => (SpoolId(fastrand::u64(..)), 1),
        };
        let bytes = waiting.iter().map(Message::encoded_len).sum();
        let fullness = watch::Sender::new(bytes >= MAX_BYTES);
        let mut spool =
            Self { folder, _lock: lock, id, waiting, bytes, next, fullness, file: None };
        match spool.rewrite() {
            // What waits can still be delivered, and the node still has its health to tell.
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => Ok(spool),
            written => written.map(|()| spool).map_err(unusable),
        }
    }

    pub fn fullness(&self) -> watch::Receiver<bool> {
        self.fullness.subscribe()
    }

    /// Whether a write has failed, so that some of what waits is in memory alone.
    pub fn is_behind(&self) -> bool {
        self.file.is_none()
    }

    fn resize(&mut self, bytes: usize) {
        self.bytes = bytes;
        self.fullness.send_replace(bytes >= MAX_BYTES);
    }

    pub fn id(&self) -> SpoolId {
        self.id
    }

    /// The number of the last record that waits, or zero.
    pub fn head(&self) -> u64 {
        self.waiting.back().map_or(0, |record| record.sequence)
    }

    /// Numbers the records and syncs them. If the disk fails they are still kept and sent, and only
    /// the agent's death could lose them.
    pub fn append(&mut self, records: Vec<Record>) -> io::Result<()> {
        let (mut frames, mut log_lines) = (Vec::new(), None);
        for record in records {
            if matches!(record, Record::Logged(_)) {
                let is_line =
                    |it: &&pb::Spooled| matches!(it.record, Some(pb::spooled::Record::Logged(_)));
                let count =
                    log_lines.get_or_insert_with(|| self.waiting.iter().filter(is_line).count());
                *count += 1;
                if *count > MAX_LOG_LINES {
                    continue;
                }
            }
            let spooled = Spooled { sequence: self.next, record: record.bounded() }.to_wire();
            self.next += 1;
            self.resize(self.bytes + spooled.encoded_len());
            frames.extend(frame(&spooled));
            self.waiting.push_back(spooled);
        }
        // Under a steady load the spool may never be empty, and its file would only grow.
        let is_lean = |(_, length): &(File, u64)| *length < (self.bytes + MAX_BYTES) as u64;
        let Some((file, length)) = self.file.take().filter(is_lean) else { return self.rewrite() };
        file.write_all_at(&frames, length)?;
        file.sync_data()?;
        self.file = Some((file, length + frames.len() as u64));
        Ok(())
    }

    /// The first records after number `sent`, up to about `most_bytes` of them.
    pub fn after(&self, sent: u64, most_bytes: usize) -> Vec<pb::Spooled> {
        let first = self.waiting.partition_point(|record| record.sequence <= sent);
        let mut bytes = 0;
        let fits = |record: &&pb::Spooled| {
            let had_room = bytes < most_bytes;
            bytes += record.encoded_len();
            had_room
        };
        self.waiting.range(first..).take_while(fits).cloned().collect()
    }

    pub fn acknowledge(&mut self, sequence: u64) {
        let taken = self.waiting.partition_point(|record| record.sequence <= sequence);
        let freed: usize = self.waiting.drain(..taken).map(|record| record.encoded_len()).sum();
        self.resize(self.bytes - freed);
        // An earlier agent may have used numbers that a full disk kept it from writing down.
        self.next = self.next.max(sequence.saturating_add(1));
        let header = self.header().len() as u64;
        // Unsynced, since records that come back are only sent again and dropped.
        if let Some((file, length)) = &mut self.file
            && self.waiting.is_empty()
            && *length > header
            && file.set_len(header).is_ok()
        {
            *length = header;
        }
    }

    fn header(&self) -> String {
        format!("{MAGIC} {FORMAT} {:016x}\n", self.id.0)
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let mut bytes = self.header().into_bytes();
        bytes.extend(self.waiting.iter().flat_map(frame));
        let draft = self.folder.join("records.new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, self.folder.join("records"))?;
        File::open(&self.folder)?.sync_all()?;
        self.file = Some((file, bytes.len() as u64));
        Ok(())
    }
}

fn frame(record: &pb::Spooled) -> Vec<u8> {
    let body = record.encode_to_vec();
    [&(body.len() as u32).to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat()
}

#[derive(Debug, Default, PartialEq)]
struct Parsed {
    id: Option<SpoolId>,
    records: VecDeque<pb::Spooled>,
    /// The bytes that belong to no sound record.
    unreadable: usize,
}

/// Every sound record of a file. Returns `None` if the format is a later one.
fn parse(bytes: &[u8]) -> Option<Parsed> {
    let header = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let fields = str::from_utf8(header)
        .ok()
        .and_then(|line| line.strip_prefix(MAGIC)?.trim().split_once(' '));
    let id = match fields {
        Some((FORMAT, id)) => u64::from_str_radix(id, 16).ok().map(SpoolId),
        Some(_) => return None,
        None => None,
    };
    // Without its id a record could not be told from one that the coordinator has already.
    if id.is_none() {
        return Some(Parsed { unreadable: bytes.len(), ..Parsed::default() });
    }
    let (mut parsed, mut rest) = (Parsed { id, ..Parsed::default() }, &bytes[header.len()..]);
    while !rest.is_empty() {
        let Some((record, tail)) = unframe(rest) else {
            (rest, parsed.unreadable) = (&rest[1..], parsed.unreadable + 1);
            continue;
        };
        // A crash can leave acknowledged records behind newer ones.
        if parsed.records.back().is_none_or(|last| last.sequence < record.sequence) {
            parsed.records.push_back(record);
        }
        rest = tail;
    }
    Some(parsed)
}

/// The record with which `bytes` begin, if it is sound, and what follows it.
fn unframe(bytes: &[u8]) -> Option<(pb::Spooled, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    // A run of zeros, as a crash leaves, has a sound checksum.
    let length = Some(u32::from_le_bytes(*length) as usize)
        .filter(|n| (1..=MAX_RECORD_BYTES).contains(n))?;
    let (body, rest) = rest.split_at_checked(length)?;
    let is_sound = crc32fast::hash(body) == u32::from_le_bytes(*checksum);
    Some((is_sound.then(|| pb::Spooled::decode(body).ok())??, rest))
}

#[cfg(test)]
mod tests;
