//! Backups, which are the same from any store and restore into any.
//!
//! A backup is one line of text that names its format, and then one checksummed LZ4 frame. In that
//! is a series of `Part`s, in MessagePack with named fields.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read, Write};

use gpufarm_core::{Batch, Counters, Records};
use gpufarm_model::{
    Actor, AuditAction, AuditEntry, AuditEvent, BoardEvent, HistoryKey, ResultId, RunSummary,
    Timestamp,
};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};

use crate::key::Table;
use crate::layout::Writes;
use crate::{Error, Result, Store};

const MAGIC: &str = "gpufarm backup ";
/// Format 1 reads alike. Its records are upgraded when a coordinator first loads them.
const FORMAT: u32 = 2;
const RESULTS_PER_PART: usize = 4096;
pub(crate) const RUNS_PER_PART: usize = 64;
/// Agents may still hold shards that were given out after the backup was taken, and no new shard
/// may be mistaken for one of those.
const SHARDS_SKIPPED: u64 = 1 << 40;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Batch(Box<Batch>),
    /// Last, so that a file which was cut short is known by it.
    End(Contents),
}

/// What a backup holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub taken: Timestamp,
    pub nodes: u64,
    pub runs: u64,
    pub results: u64,
}

impl Contents {
    fn count(&mut self, batch: &Batch) {
        self.nodes += batch.records.nodes.len() as u64;
        self.runs += batch.records.summaries.len() as u64;
        self.results += batch.results.len() as u64;
    }
}

/// Writes the store out as it stands now. Commits wait only while the scheduler's state is read:
/// all the rest is never changed once written, and is cut off at the counters of that moment.
pub fn write(store: &Store, file: impl Write, now: Timestamp) -> Result<Contents> {
    write_batches(file, now, |take| {
        for_each_batch(store, take)?;
        // Had another coordinator been writing, the parts would not be of one moment.
        store.commit(&Batch::default())
    })
}

/// Writes a backup of the batches that `produce` hands to its argument.
pub(crate) fn write_batches(
    mut file: impl Write,
    now: Timestamp,
    produce: impl FnOnce(&mut dyn FnMut(Batch) -> Result<()>) -> Result<()>,
) -> Result<Contents> {
    writeln!(file, "{MAGIC}{FORMAT}").map_err(Error::Backup)?;
    let frame = FrameInfo::new().block_size(BlockSize::Max256KB).content_checksum(true);
    let mut file = FrameEncoder::with_frame_info(frame, file);
    let mut put = |part: Part| {
        let bytes = rmp_serde::to_vec_named(&part).map_err(io::Error::other);
        bytes.and_then(|bytes| file.write_all(&bytes)).map_err(Error::Backup)
    };
    let mut contents = Contents { taken: now, ..Contents::default() };
    produce(&mut |batch| {
        contents.count(&batch);
        put(Part::Batch(Box::new(batch)))
    })?;
    put(Part::End(contents))?;
    file.finish()
        .map_err(io::Error::from)
        .and_then(|mut file| file.flush())
        .map_err(Error::Backup)?;
    Ok(contents)
}

fn for_each_batch(store: &Store, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
    let state = store.load()?;
    let Some(last) = state.counters else { return Ok(()) };
    let active: BTreeSet<_> = state.summaries.iter().map(|run| run.id).collect();
    take(Batch { records: state, ..Batch::default() })?;

    for page in store.pages::<RunSummary>(Table::Summaries) {
        let mut ended = page?;
        ended.retain(|run| run.id <= last.run && !active.contains(&run.id));
        for summaries in ended.chunks(RUNS_PER_PART).map(<[_]>::to_vec) {
            let plans = summaries.iter().filter_map(|run| store.plan(run.id).transpose());
            let plans = plans.collect::<Result<_>>()?;
            let records = Records { summaries, plans, ..Records::default() };
            take(Batch { records, ..Batch::default() })?;
        }
    }
    for page in store.pages::<(HistoryKey, u64, BoardEvent)>(Table::Events) {
        let events = page?.into_iter().filter(|&(_, number, _)| number <= last.event).collect();
        take(Batch { events, ..Batch::default() })?;
    }
    for page in store.pages::<AuditEntry>(Table::Audit) {
        let audit = page?.into_iter().filter(|entry| entry.number <= last.audit).collect();
        take(Batch { audit, ..Batch::default() })?;
    }
    let mut after = ResultId(0);
    loop {
        let mut results = store.backend.log(after, RESULTS_PER_PART)?;
        results.retain(|result| result.id <= last.result);
        let Some(newest) = results.last() else { return Ok(()) };
        after = newest.id;
        take(Batch { results, ..Batch::default() })?;
    }
}

fn damaged(why: impl ToString) -> Error {
    Error::BadBackup(why.to_string())
}

fn unreadable(error: rmp_serde::decode::Error) -> Error {
    std::error::Error::source(&error).map_or_else(|| damaged(&error), damaged)
}

/// A backup that is being read.
pub struct Backup<R: Read>(FrameDecoder<io::Chain<R, CutShort>>);

/// What follows the file. The decoder would take its mere end for the frame's, and check no sum.
struct CutShort;

impl Read for CutShort {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it is cut short"))
    }
}

impl<R: BufRead> Backup<R> {
    pub fn open(mut file: R) -> Result<Self> {
        let mut line = Vec::new();
        file.by_ref().take(64).read_until(b'\n', &mut line).map_err(damaged)?;
        match String::from_utf8_lossy(&line).strip_prefix(MAGIC).map(str::trim) {
            Some(found) if matches!(found.parse(), Ok(1..=FORMAT)) => {
                Ok(Self(FrameDecoder::new(file.chain(CutShort))))
            }
            Some(found) => {
                Err(Error::Format { what: "the backup".into(), found: found.into(), known: FORMAT })
            }
            None => Err(damaged("it does not begin as one from `farmctl backup` does")),
        }
    }

    /// Reads it to its end, and changes nothing.
    pub fn verify(self) -> Result<Contents> {
        self.read(|_| Ok(()))
    }

    /// Fills an empty store. One that fails leaves it empty, and one that is killed leaves it
    /// marked, so that no coordinator starts on half a farm.
    pub fn restore(self, store: &Store, now: Timestamp) -> Result<Contents> {
        let mark = Table::Restoring.key();
        if store.is_half_restored()? {
            store.backend.erase(&mark)?;
        } else if !store.is_empty()? {
            return Err(Error::NotEmpty);
        }
        let mut marking = Writes::default();
        marking.put(mark.clone(), &now)?;
        store.backend.commit(marking, &Batch::default())?;

        let mut counters = None;
        let copied = self.read(|batch| {
            counters = batch.records.counters.or(counters);
            store.commit(batch)
        });
        let contents = copied.inspect_err(|_| drop(store.backend.erase(&mark)))?;
        let last = counters.map(|counters| epilogue(counters, contents, now)).unwrap_or_default();
        let mut writes = crate::layout::writes(&last)?;
        writes.remove(mark);
        store.backend.commit(writes, &last)?;
        Ok(contents)
    }

    fn read(mut self, mut take: impl FnMut(&Batch) -> Result<()>) -> Result<Contents> {
        let mut seen = Contents::default();
        loop {
            match rmp_serde::from_read(&mut self.0).map_err(unreadable)? {
                Part::Batch(batch) => {
                    seen.count(&batch);
                    take(&batch)?;
                }
                Part::End(stated) => {
                    // The checksum is compared on reaching the frame's end.
                    let rest = io::copy(&mut self.0, &mut io::sink()).map_err(damaged)?;
                    let is_whole = rest == 0 && stated == Contents { taken: stated.taken, ..seen };
                    return is_whole
                        .then_some(stated)
                        .ok_or_else(|| damaged("its parts do not add up"));
                }
            }
        }
    }
}

/// The only way in which a restored farm differs from the one that was backed up.
fn epilogue(mut counters: Counters, contents: Contents, now: Timestamp) -> Batch {
    counters.shard.0 += SHARDS_SKIPPED;
    counters.audit += 1;
    let audit_event =
        AuditEvent::new(AuditAction::Restore, format!("the backup of {}", contents.taken), "");
    Batch {
        records: Records { counters: Some(counters), ..Records::default() },
        audit: vec![AuditEntry {
            number: counters.audit,
            at: now,
            actor: Actor::default(),
            audit_event,
        }],
        ..Batch::default()
    }
}
