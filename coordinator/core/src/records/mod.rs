//! What passes between the farm and a store.

mod mend;
mod retention;
mod snapshot;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Catalogue, Component, Credential, Device, HistoryKey,
    NodeName, ResultId, RunId, RunSummary, ShardId,
};
use serde::{Deserialize, Serialize};

pub use self::retention::Retention;
pub use self::snapshot::{FleetSnapshot, NodeFacts};
use crate::{
    Candidate, CatalogueId, Contact, Evidence, Job, Knowledge, NodeRecord, RunPlan, Target,
    TargetIndex, TriageIndex, TriageJob,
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
    /// The format of the other records. Format 1 did not say.
    #[serde(default)]
    pub format: u32,
}

impl Counters {
    /// Those of a new farm, whose shards are numbered from `shard` on.
    pub(crate) fn new(shard: ShardId) -> Self {
        Self {
            run: RunId(0),
            result: ResultId(0),
            shard,
            event: 0,
            waiver: 0,
            audit: 0,
            format: upgrade::FORMAT,
        }
    }
}

/// Records of the farm's state: all of them at start-up, and in a batch those that changed.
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
    pub evidence: Vec<(NodeName, Component, Arc<Evidence>)>,
    /// At start-up, those of the runs that have not ended. A summary that has ended tells the
    /// store to drop the run's candidates, targets and triage jobs.
    pub summaries: Vec<RunSummary>,
    pub plans: Vec<RunPlan>,
    #[serde(rename = "seats")]
    pub candidates: Vec<(RunId, NodeName, Vec<Candidate>)>,
    pub targets: Vec<(RunId, TargetIndex, Target)>,
    #[serde(rename = "inquiries")]
    pub triage_jobs: Vec<(RunId, TriageIndex, TriageJob)>,
    #[serde(rename = "assignments")]
    pub jobs: Vec<Job>,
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
    #[serde(rename = "ended_shards")]
    pub ended_jobs: Vec<ShardId>,
    /// Each with its board, and a number that ascends.
    pub events: Vec<(HistoryKey, u64, BoardEvent)>,
    /// In the order of their numbers. The log is only ever appended to.
    pub audit: Vec<AuditEntry>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Takes one kind of record, and sorts it by run.
pub(crate) fn by_run<K: Ord, V>(
    records: &mut Vec<(RunId, K, V)>,
) -> HashMap<RunId, BTreeMap<K, V>> {
    let mut groups = HashMap::<_, BTreeMap<_, _>>::new();
    for (run, key, value) in std::mem::take(records) {
        groups.entry(run).or_default().insert(key, value);
    }
    groups
}
