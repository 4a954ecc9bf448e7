//! The scheduler: a state machine that turns events into orders for agents and changes to store.
//!
//! Its caller must commit [`Farm::take_batch`] before it sends any order, and must send an order
//! only on the connection that its node had when the order was made.

mod agents;
mod audit;
mod comparison;
mod decisions;
mod declarations;
mod deliveries;
mod dispatch;
mod evidence;
mod history;
mod inquiries;
mod ledger;
mod outages;
mod pacing;
mod persist;
mod runs;
mod shards;
mod submission;
mod sweeps;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use gpufarm_model::bounds::LimitExceeded;
use gpufarm_model::{
    Catalogue, Decided, Decision, Declaration, DeviceId, DeviceList, Hello, NodeName, Order, RunId,
    RunRequest, SelectError, ShardId, Spooled, TelemetrySnapshot, Timestamp,
};

pub use self::shards::Assignment;
pub use self::sweeps::Sweep;
use crate::drain::HookState;
use crate::health::Policy;
use crate::run::Run;
use crate::{Counters, Knowledge, NodeFacts, Rerun};

/// A large run has millions of cells to hand out, and the first nodes need not wait for the last.
const SHARDS_PER_BATCH: usize = 1024;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The coordinator's own catalogue. Requests are checked against it and the agents'.
    pub catalogue: Catalogue,
    /// The built-in profiles, as names and texts.
    pub profiles: &'static [(&'static str, &'static str)],
    /// How long a node may be away before its `once` work goes to another, and before a new run
    /// counts it as absent.
    pub lease: Duration,
    pub policy: Policy,
}

#[derive(Debug, Clone)]
pub enum Event {
    Connected(Box<Hello>),
    /// The connection was closed, so the host at least was alive.
    Disconnected(NodeName),
    /// Its heartbeats stopped, and the connection was given up.
    FellSilent(NodeName),
    Delivered(NodeName, Vec<Spooled>),
    Enumerated(NodeName, DeviceList),
    Sampled(NodeName, TelemetrySnapshot),
    /// Whether the node has other work.
    Occupied(NodeName, bool),
    /// `entropy` is the seed, unless the request has one.
    Submit {
        request: Box<RunRequest>,
        rerun: Option<Box<Rerun>>,
        entropy: u64,
    },
    /// With `replace`, what was declared of other nodes is withdrawn.
    Declare {
        rows: Vec<Declaration>,
        replace: bool,
    },
    Decide(Decision),
    /// Does nothing to a run that has ended.
    Cancel(RunId),
    /// What the site's command has been told of the node, or is being told.
    HookCalled(NodeName, HookState),
    /// Starts a run on the nodes that are due, if there is room. `entropy` is its seed.
    Sweep {
        sweep: Box<Sweep>,
        entropy: u64,
    },
    /// Time has passed.
    Tick,
}

#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub orders: Vec<(NodeName, Order)>,
    /// The run that a submission made, or had made before.
    pub submitted: Option<RunId>,
    pub decided: Option<Decided>,
}

/// Why a request changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Selection(#[from] SelectError),
    #[error(transparent)]
    LimitExceeded(#[from] LimitExceeded),
    #[error("no selected node has the labels {0}: `farmctl nodes` lists each node's")]
    NoSuchLabels(String),
    #[error("no selected node has a device {name:?}{hint}: `farmctl nodes` lists them")]
    NoSuchDevice { name: String, hint: String },
    #[error("the deadline is shorter than the duration, so the run could never pass: lengthen it")]
    DeadlineTooShort,
    #[error("run {0} has not ended: wait for it, or cancel it")]
    StillRunning(RunId),
    #[error(
        "nothing of run {0} failed or was left out on these nodes, so there is nothing to repeat"
    )]
    NothingToRepeat(RunId),
    #[error("{0}")]
    Request(String),
    #[error("{0} runs are waiting already: wait for some to end, or cancel them")]
    QueueFull(usize),
}

#[derive(Debug)]
struct Node {
    facts: NodeFacts,
    connected: bool,
    shards: BTreeMap<ShardId, Assignment>,
    unclaimed: Option<Unclaimed>,
}

/// Shards that an agent was not running when it connected.
#[derive(Debug)]
struct Unclaimed {
    shards: Vec<ShardId>,
    /// They are lost, unless their end is among its records up to this number.
    spool_head: u64,
    /// The node's last telemetry from before it went.
    snapshot: TelemetrySnapshot,
}

impl Node {
    fn takes_work(&self) -> bool {
        self.connected && self.facts.record.is_in_service()
    }
}

#[derive(Debug)]
pub struct Farm {
    settings: Settings,
    now: Timestamp,
    counters: Counters,
    knowledge: Knowledge,
    catalogues: Vec<Catalogue>,
    nodes: BTreeMap<NodeName, Node>,
    /// The node on which each board was last seen.
    homes: HashMap<DeviceId, NodeName>,
    runs: BTreeMap<RunId, Run>,
    /// When the lease of each node that left with work ends.
    leases: BTreeMap<NodeName, Timestamp>,
    /// Runs wait for absent nodes until at least then, since every agent must first reconnect.
    settled: Timestamp,
    /// Nodes that may have both a free device and work for it.
    to_dispatch: BTreeSet<NodeName>,
    /// Those of them whose turn it is. One that comes again waits for all of these.
    dispatching: BTreeSet<NodeName>,
    /// Runs in which a place has come free.
    to_fill: BTreeSet<RunId>,
    /// Runs whose inquiries may be able to move on.
    to_review: BTreeSet<RunId>,
    /// A node's links, PCIe width or power limit have changed since the last tick.
    norms_are_stale: bool,
    orders: Vec<(NodeName, Order)>,
    changes: persist::Changes,
}

impl Farm {
    pub fn step(&mut self, now: Timestamp, event: Event) -> Result<Effects, Refusal> {
        self.now = now;
        let (mut submitted, mut decided) = (None, None);
        match event {
            Event::Connected(hello) => self.connect(*hello),
            Event::Disconnected(node) => self.disconnect(&node),
            Event::FellSilent(node) => {
                self.disconnect(&node);
                self.note_silence(&node);
            }
            Event::Delivered(node, records) => self.deliver(&node, records),
            Event::Enumerated(node, inventory) => self.enumerate(&node, inventory),
            Event::Sampled(node, snapshot) => self.take_vitals(&node, snapshot),
            Event::Occupied(node, occupied) => self.occupy(&node, occupied),
            Event::Submit { request, rerun, entropy } => {
                submitted = Some(self.submit(*request, rerun.as_deref(), entropy)?)
            }
            Event::Declare { rows, replace } => decided = Some(self.declare(&rows, replace)?),
            Event::Decide(decision) => decided = Some(self.decide(decision)?),
            Event::HookCalled(node, told) => self.record_mut(&node).announced = told,
            Event::Sweep { sweep, entropy } => submitted = self.sweep(&sweep, entropy)?,
            Event::Cancel(run) => self.cancel(run),
            Event::Tick => {
                self.expire_leases();
                self.renew_norms();
                self.tend_runs();
            }
        }
        // Inquiries go first, since their probes come before any run's cells.
        loop {
            if let Some(run) = self.to_review.pop_first() {
                self.review_inquiries(run);
            } else if let Some(node) = self.next_to_dispatch() {
                self.dispatch(&node);
            } else if let Some(run) = self.to_fill.pop_first() {
                self.fill_places(run);
            } else {
                break;
            }
        }
        Ok(Effects { orders: std::mem::take(&mut self.orders), submitted, decided })
    }

    fn next_to_dispatch(&mut self) -> Option<NodeName> {
        if self.dispatching.is_empty() {
            std::mem::swap(&mut self.dispatching, &mut self.to_dispatch);
        }
        (self.changes.shards.len() < SHARDS_PER_BATCH).then(|| self.dispatching.pop_first())?
    }

    /// Whether the next tick has work left over from the last, and should not wait.
    pub fn is_behind(&self) -> bool {
        !self.dispatching.is_empty()
            || self.runs.values().any(|run| self.overdue_target(run).is_some())
    }

    /// A run that has not ended, noted as changed.
    fn run_mut(&mut self, id: RunId) -> Option<&mut Run> {
        let run = self.runs.get_mut(&id).filter(|run| !run.summary.state.has_ended())?;
        self.changes.runs.insert(id);
        Some(run)
    }
}
