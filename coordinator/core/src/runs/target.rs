//! The cells of one target in its current round.

use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::{Backend, Counts, DeviceId, NodeName, Outcome, TargetSubject};
use serde::{Deserialize, Serialize};

use crate::index::{CaseIndex, IndexSet};
use crate::signature::Signature;

/// A target's cells on one back end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackendQueue {
    pub backend: Backend,
    pub planned: IndexSet<CaseIndex>,
    /// Neither closed nor in a job.
    pub waiting: IndexSet<CaseIndex>,
    closed: BTreeMap<Outcome, IndexSet<CaseIndex>>,
    /// A case, once for each attempt at it that was cut off.
    cut_off: Vec<CaseIndex>,
    /// Devices that take no more of these cells.
    pub barred: Vec<(NodeName, DeviceId)>,
}

impl BackendQueue {
    pub fn new(backend: Backend, planned: IndexSet<CaseIndex>) -> Self {
        let waiting = planned.clone();
        Self { backend, planned, waiting, closed: BTreeMap::new(), cut_off: vec![], barred: vec![] }
    }

    pub fn outcome(&self, case: CaseIndex) -> Option<Outcome> {
        self.closed.iter().find(|(_, cases)| cases.contains(case)).map(|(&outcome, _)| outcome)
    }

    /// Counts an attempt at a cell, and returns the cell's outcome before and after it.
    pub fn close(&mut self, case: CaseIndex, outcome: Outcome) -> (Option<Outcome>, Outcome) {
        let before = self.outcome(case);
        let after = before.map_or(outcome, |before| before.worst(outcome));
        self.waiting.remove(case);
        self.closed.values_mut().for_each(|cases| cases.remove(case));
        self.closed.entry(after).or_default().insert(case);
        (before, after)
    }

    /// The cells with no outcome yet, whether waiting or in a job.
    pub fn open(&self) -> impl Iterator<Item = CaseIndex> + '_ {
        self.planned.iter().filter(|&case| self.outcome(case).is_none())
    }

    /// The number of the next attempt at a cell.
    pub fn attempt(&self, case: CaseIndex) -> u32 {
        1 + self.cut_off.iter().filter(|&&cut| cut == case).count() as u32
    }

    pub fn note_cut_off(&mut self, case: CaseIndex) {
        self.cut_off.push(case);
    }

    pub fn bars(&self, node: &NodeName, device: &DeviceId) -> bool {
        self.barred.iter().any(|barred| (&barred.0, &barred.1) == (node, device))
    }

    /// Whether each of these cells is closed, and none with a problem.
    pub fn is_clean(&self, cases: &IndexSet<CaseIndex>) -> bool {
        cases.iter().all(|case| self.outcome(case).is_some_and(|outcome| !outcome.is_problem()))
    }

    pub fn has_pass(&self) -> bool {
        self.closed.get(&Outcome::Pass).is_some_and(|cases| !cases.is_empty())
    }

    /// Starts a new round with the cases that `repeats` keeps.
    pub fn renew(&mut self, repeats: impl Fn(CaseIndex) -> bool) {
        let unsupported = |case| self.outcome(case) == Some(Outcome::Unsupported);
        let planned = self.planned.iter().filter(|&case| repeats(case) && !unsupported(case));
        let renewed = Self::new(self.backend, planned.collect());
        *self = Self { barred: std::mem::take(&mut self.barred), ..renewed };
    }
}

/// A target's part in a run with canaries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Gate {
    Open,
    /// The target goes first for this model. `failures` are those of its first round.
    Canary {
        model: String,
        failures: Vec<Signature>,
    },
    /// The target waits for the canaries of this model.
    Behind {
        model: String,
    },
}

/// What a run must test: a device, or a model and driver.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub(crate) subject: TargetSubject,
    #[serde(rename = "lanes")]
    pub(crate) queues: Vec<BackendQueue>,
    pub(crate) round: u32,
    /// Its time under load, which is what a run's duration is measured in.
    pub(crate) spent: Duration,
    /// None of its nodes has been connected since the run was submitted.
    pub(crate) awaited: bool,
    pub(crate) gate: Gate,
    /// The outcomes of its earlier rounds.
    pub(crate) earlier: Counts,
    pub(crate) finished: bool,
}

impl Target {
    pub(crate) fn queue(&self, backend: Backend) -> Option<&BackendQueue> {
        self.queues.iter().find(|queue| queue.backend == backend)
    }

    pub(crate) fn queue_mut(&mut self, backend: Backend) -> Option<&mut BackendQueue> {
        self.queues.iter_mut().find(|queue| queue.backend == backend)
    }

    /// Returns `None` for a model, which is on no one node.
    pub(crate) fn node(&self) -> Option<&NodeName> {
        match &self.subject {
            TargetSubject::Device { node, .. } => Some(node),
            TargetSubject::Model { .. } => None,
        }
    }

    pub(crate) fn cells(&self) -> u64 {
        self.queues.iter().map(|queue| queue.planned.len() as u64).sum()
    }

    /// The outcomes of all its rounds.
    pub(crate) fn counts(&self) -> Counts {
        let mut counts = self.earlier.clone();
        let closed = self.queues.iter().flat_map(|queue| &queue.closed);
        closed.for_each(|(&outcome, cases)| counts.add(outcome, cases.len() as u64));
        counts
    }

    /// Every cell with no outcome yet.
    pub(crate) fn open(&self) -> impl Iterator<Item = (Backend, CaseIndex)> + '_ {
        self.queues.iter().flat_map(|queue| queue.open().map(|case| (queue.backend, case)))
    }
}
