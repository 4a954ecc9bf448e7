//! A run, as it is asked for and as it is reported.

pub(crate) mod group;
pub(crate) mod shard;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{
    BadPath, CaseResult, Counts, Diagnosis, Invalid, Labels, NodeFilter, NodeName, ResultId, RunId,
    Scope, Seed, Selection, Shortfall, Timestamp, Verdict, Wait, Wording,
};

str_enum! {
    #[derive(Default)]
    pub enum Coverage as "coverage" {
        /// Each device is a target: qualification.
        #[default]
        Every = "every",
        /// Each model and driver is a target, served by whichever such device is free.
        Once = "once",
    }
}

/// The most nodes that a run loads at once: in all, or for each value of a label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Quota {
    pub label: Option<String>,
    pub nodes: u32,
}

impl Quota {
    /// The value of the quota's label on a node. Nodes that lack it count as one group.
    pub fn group_of<'a>(&self, labels: &'a Labels) -> &'a str {
        self.label.as_ref().and_then(|label| labels.get(label)).map_or("", String::as_str)
    }
}

impl FromStr for Quota {
    type Err = Invalid;

    /// Reads `8` or `rack=2`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (label, count) = text
            .rsplit_once('=')
            .map_or((None, text), |(label, count)| (Some(label.trim()), count));
        let nodes = count.trim().parse().ok().filter(|&nodes| nodes > 0 && label != Some(""));
        let nodes = nodes.ok_or_else(|| {
            Invalid::new("limit", text, "give a number of nodes, as in 8 or rack=2")
        })?;
        Ok(Self { label: label.map(Into::into), nodes })
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.label.iter().try_for_each(|label| write!(f, "{label}="))?;
        write!(f, "{}", self.nodes)
    }
}

/// How a run spreads over its nodes in time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    pub max_parallel: Vec<Quota>,
    /// How many nodes of each model go through the first round before the others begin.
    pub canary: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunRequest {
    /// Chosen by the caller. A request that repeats a key gets the first one's run.
    pub key: Option<String>,
    pub selection: Selection,
    pub nodes: NodeFilter,
    pub coverage: Coverage,
    /// By default, an hour more than the run should take.
    pub deadline: Option<Duration>,
    /// The result that this run makes again.
    pub replay_of: Option<ResultId>,
    /// The run whose failed and missing cells this one repeats. It brings its own selection.
    pub rerun_of: Option<RunId>,
    pub pacing: Pacing,
    /// The nodes on which the caller could start no agent, each with the reason. They are `not_run`.
    pub unreachable: BTreeMap<NodeName, String>,
}

impl RunRequest {
    /// The nodes and devices that it asks for, in words. Empty if it asks for all.
    pub fn describe_selection(&self) -> String {
        let mut text = match (&self.selection.devices[..], self.nodes == NodeFilter::default()) {
            ([], true) => String::new(),
            ([], false) => self.nodes.to_string(),
            (devices, _) => format!("{} on {}", devices.join(", "), self.nodes),
        };
        crate::text::clip(&mut text, crate::bounds::TEXT_BYTES);
        text
    }

    /// Asks for a result's case again: on the named device, or else where it ran. Returns `None` if
    /// the result stands for an absent node.
    pub fn replay(result: &CaseResult, elsewhere: Option<String>) -> Option<Self> {
        let attempt = &result.attempt;
        let selection = Selection {
            suites: vec![attempt.case.as_str().parse().ok()?],
            backend: Some(attempt.backend?),
            seed: Some(attempt.seed),
            params: attempt.params.clone(),
            no_triage: true,
            ..Selection::default()
        };
        let mut request = Self { selection, replay_of: Some(result.id), ..Self::default() };
        if elsewhere.is_some() {
            request.selection.devices.extend(elsewhere);
            return Some(request);
        }
        request.nodes.names.insert(result.node.clone()?);
        request.nodes.names.extend(attempt.group.iter().flat_map(|group| group.nodes().clone()));
        // A node-wide case needs the device's neighbours as well.
        let device = attempt.device().filter(|_| attempt.scope == Scope::Device);
        request.selection.devices.extend(device.map(ToString::to_string));
        Some(request)
    }
}

str_enum! {
    pub enum RunState as "run state" {
        /// None of its devices has come free yet.
        Queued = "queued",
        Running = "running",
        Finished = "finished",
        Cancelled = "cancelled",
        /// Ended by its deadline.
        Expired = "expired",
    }
}

impl RunState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub id: RunId,
    pub state: RunState,
    /// How it will end, while the cells of a run that was cancelled or has expired are closed.
    pub ending: Option<RunState>,
    /// Set once the run has ended.
    pub verdict: Option<Verdict>,
    pub counts: Counts,
    /// The cells planned so far. A run with a duration adds a round at a time.
    pub cells: u64,
    /// The profile and the patterns that picked the cases.
    pub title: String,
    /// The nodes and devices that were asked for. Empty if all were.
    #[serde(default)]
    pub selection: String,
    pub coverage: Coverage,
    pub seed: Seed,
    pub nodes: u32,
    pub devices: u32,
    /// How many of the devices are CPUs.
    pub cpu_devices: u32,
    pub duration: Option<Duration>,
    pub created: Timestamp,
    pub deadline: Timestamp,
    pub ended: Option<Timestamp>,
    /// Something that does not show in the counts keeps the run from passing.
    #[serde(default)]
    pub has_shortfall: bool,
    /// The first few shortfalls, in words.
    pub notes: Vec<String>,
    /// Why nodes are not at work on the run. Only a request for this one run fills it in.
    #[serde(skip)]
    pub waits: Vec<Wait>,
    /// The triage jobs that are not closed.
    #[serde(rename = "inquiries")]
    pub open_triage_jobs: u32,
    /// What the first triage jobs found.
    pub diagnoses: Vec<Diagnosis>,
    /// The first few faults of the network that are no node's. Any of them fails the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_paths: Vec<BadPath>,
    /// On how many nodes the fabric was tested. Unset if the run has no case for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric_nodes: Option<u32>,
    /// How far a run with a duration has come, while it goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadProgress>,
    /// Set once retention has begun on it. Its counts and its verdict stay as they were.
    pub pruning: Option<Pruning>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadProgress {
    /// The time under load, on average over the devices.
    pub done: Duration,
    /// The nodes that have time left to do, and are not at work on it.
    pub waiting_nodes: u32,
    /// At the present pace. Unset while no device is at work.
    pub expected_end: Option<Timestamp>,
}

impl RunSummary {
    /// Keeps the run from passing. A few notes say enough.
    pub fn add_shortfall(&mut self, shortfall: &Shortfall, wording: &Wording) {
        const NOTES_KEPT: usize = 10;
        self.has_shortfall = true;
        let note = (wording.shortfall)(shortfall);
        if self.notes.len() < NOTES_KEPT && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// How many of its results retention has removed.
    pub fn pruned(&self) -> u64 {
        self.pruning.map_or(0, |pruning| pruning.removed)
    }
}

/// What retention has done to a run's results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pruning {
    pub removed: u64,
    /// The devices whose results were kept, since their standing rested on them. Unset until it has
    /// been through the whole run.
    pub spared: Option<u32>,
}

/// News of a run that is being followed.
#[derive(Debug, Clone, PartialEq)]
pub struct RunUpdate {
    pub run: RunSummary,
    /// The results since the last update that stand between the run and `pass`.
    pub problems: Vec<CaseResult>,
}
