//! What passes between the rules and a store.

mod mend;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Catalogue, Credential, Device, DeviceId, NodeName,
    ResultId, RunId, RunSummary, ShardId,
};
use serde::{Deserialize, Serialize};

use crate::{
    Assignment, Candidate, CatalogueId, Contact, Evidence, Knowledge, NodeRecord, RunPlan, Target,
    TriageJob,
};

/// The last id of each kind that was given out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub run: RunId,
    pub result: ResultId,
    pub shard: ShardId,
    pub event: u64,
    pub waiver: u64,
    pub audit: u64,
}

impl Counters {
    /// Those of a new farm, whose shards are numbered from `shard` on.
    pub(crate) fn new(shard: ShardId) -> Self {
        Self { run: RunId(0), result: ResultId(0), shard, event: 0, waiver: 0, audit: 0 }
    }
}

/// Records of the scheduler's state: all of them at start-up, and in a batch those that changed.
/// Each replaces any earlier one with the same key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub counters: Option<Counters>,
    pub knowledge: Option<Arc<Knowledge>>,
    pub catalogues: Vec<(CatalogueId, Catalogue)>,
    pub nodes: Vec<Arc<NodeRecord>>,
    pub contacts: Vec<(NodeName, Contact)>,
    /// Each with the node on which it was last seen.
    pub boards: Vec<(Device, NodeName)>,
    pub evidence: Vec<(NodeName, DeviceId, Arc<Evidence>)>,
    /// At start-up, those of the runs that have not ended. A summary that has ended tells the
    /// store to drop the run's seats, targets and inquiries.
    pub summaries: Vec<RunSummary>,
    pub plans: Vec<RunPlan>,
    pub seats: Vec<(RunId, NodeName, Vec<Candidate>)>,
    pub targets: Vec<(RunId, usize, Target)>,
    pub inquiries: Vec<(RunId, usize, TriageJob)>,
    pub assignments: Vec<Assignment>,
    /// By [`Credential::key`].
    pub credentials: Vec<Credential>,
}

/// Changes that must reach the disk together, before any order that they led to is sent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub records: Records,
    /// In the order of their ids.
    pub results: Vec<CaseResult>,
    /// The results that retention removes.
    pub forgotten: BTreeSet<ResultId>,
    pub ended_shards: Vec<ShardId>,
    /// Each with its board, and a number that ascends.
    pub events: Vec<(DeviceId, u64, BoardEvent)>,
    /// In the order of their numbers. The log is only ever appended to.
    pub audit: Vec<AuditEntry>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// All that is stored of one node, and all that its health is judged from. The scheduler, its batches
/// and the readers share its parts, which are copied when they change.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeFacts {
    pub record: Arc<NodeRecord>,
    pub contact: Contact,
    pub evidence: BTreeMap<DeviceId, Arc<Evidence>>,
}
