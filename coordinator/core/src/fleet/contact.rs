//! How far a node's spool and kernel log have been taken in.

use gpufarm_model::{LogLine, SpoolId, Timestamp};
use serde::{Deserialize, Serialize};

/// The part of a node's state that changes with every delivery.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub(crate) last_seen: Timestamp,
    /// The last record taken from each of the node's latest spools, the current one first.
    cursors: Vec<(SpoolId, u64)>,
    /// The boot and the number of the last line taken from the kernel's log.
    log_cursor: Option<(String, u64)>,
    /// It has other work, and takes only forced runs.
    pub(crate) occupied: bool,
}

impl Contact {
    const SPOOLS_KEPT: usize = 8;

    pub(crate) fn switch_to(&mut self, spool: SpoolId) {
        let known = self.cursors.iter().position(|&(id, _)| id == spool);
        let entry = known.map_or((spool, 0), |index| self.cursors.remove(index));
        self.cursors.insert(0, entry);
        self.cursors.truncate(Self::SPOOLS_KEPT);
    }

    pub(crate) fn cursor(&self) -> u64 {
        self.cursors.first().map_or(0, |&(_, sequence)| sequence)
    }

    /// Moves the cursor to `sequence`, and says whether that record is new.
    pub(crate) fn advance(&mut self, sequence: u64) -> bool {
        match self.cursors.first_mut() {
            Some((_, cursor)) if sequence > *cursor => {
                *cursor = sequence;
                true
            }
            _ => false,
        }
    }

    /// Whether a line is new. An agent that restarts reads the log from its beginning again.
    pub(crate) fn advance_log(&mut self, line: &LogLine) -> bool {
        let seen = |(boot, last): &(String, u64)| *boot == line.boot && line.sequence <= *last;
        let is_new = !self.log_cursor.as_ref().is_some_and(seen);
        if is_new {
            self.log_cursor = Some((line.boot.clone(), line.sequence));
        }
        is_new
    }
}
