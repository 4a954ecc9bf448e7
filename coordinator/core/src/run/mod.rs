//! A run that has not ended: its cells, its rounds and its verdict.

mod inquiries;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    Attempt, Backend, CaseName, CaseRequest, Coverage, DeviceId, NodeFilter, NodeName, Observation,
    Outcome, Pacing, Purpose, RunId, RunState, RunSummary, Selection, ShardId, Task, Timestamp,
    Verdict,
};
use serde::{Deserialize, Serialize};

use crate::Target;
use crate::criteria::Criteria;
use crate::places::QuotaSlots;
use crate::target::{BackendQueue, Gate, Subject};
use crate::triage::{Signature, Stage, TriageJob};

/// How much longer than expected a run may take, unless its request sets a deadline.
pub(crate) const DEADLINE_MARGIN: Duration = Duration::from_secs(3600);

/// What never changes about a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunPlan {
    pub id: RunId,
    /// The caller's key, which makes submitting idempotent.
    pub key: Option<String>,
    pub selection: Selection,
    pub cases: Vec<CaseRequest>,
    pub(crate) nodes: NodeFilter,
    pub(crate) criteria: Arc<Criteria>,
    pub(crate) pacing: Pacing,
    pub(crate) purpose: Purpose,
    /// How long it should take, once its devices are free.
    pub(crate) estimate: Duration,
    /// Whether the request set it, so that it never moves.
    pub(crate) has_fixed_deadline: bool,
    /// Every shard of the run has a greater id.
    pub(crate) shard_floor: ShardId,
    /// The title of the sweep that made it.
    pub(crate) sweep: Option<String>,
}

impl RunPlan {
    /// Holds the replay of one of its results to the same limits, floors and timeout.
    pub fn lend_terms(self, replay: &mut Selection) {
        replay.profile = replay.profile.take().or(self.selection.profile_in_force());
        replay.case_timeout = replay.case_timeout.or(self.selection.case_timeout);
    }
}

/// A device that may serve a target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub(crate) device: DeviceId,
    pub(crate) target: usize,
}

#[derive(Debug)]
pub(crate) struct Run {
    pub plan: RunPlan,
    pub summary: RunSummary,
    pub targets: Vec<Target>,
    pub seats: BTreeMap<NodeName, Vec<Candidate>>,
    pub unfinished: BTreeSet<usize>,
    pub awaited: BTreeSet<usize>,
    /// For each target, the seats that shards hold for it.
    pub in_flight: Vec<u32>,
    /// When each node last took a shard of this run.
    pub served: HashMap<NodeName, Timestamp>,
    /// The targets that changed since the last batch.
    pub changed: BTreeSet<usize>,
    /// For each model, the targets that wait for its canaries.
    pub gated: BTreeMap<String, Vec<usize>>,
    /// For each model, the nodes that go first.
    pub canaries: BTreeMap<String, BTreeSet<NodeName>>,
    pub places: QuotaSlots,
    pub inquiries: Vec<TriageJob>,
    /// The inquiries that are not closed.
    pub pending: BTreeSet<usize>,
    pub changed_inquiries: BTreeSet<usize>,
    /// When its figures were last held against their peers'.
    pub compared: Timestamp,
    seat_counts: Vec<usize>,
    case_index: HashMap<CaseName, usize>,
}

impl Run {
    pub fn new(
        plan: RunPlan,
        summary: RunSummary,
        targets: Vec<Target>,
        seats: BTreeMap<NodeName, Vec<Candidate>>,
        inquiries: Vec<TriageJob>,
    ) -> Self {
        let mut gated = BTreeMap::<_, Vec<_>>::new();
        let mut canaries = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, target) in targets.iter().enumerate() {
            match (&target.gate, &target.subject) {
                (Gate::Behind { model }, _) => gated.entry(model.clone()).or_default().push(index),
                (Gate::Canary { model, .. }, Subject::Device { node, .. }) => {
                    canaries.entry(model.clone()).or_default().insert(node.clone());
                }
                _ => {}
            }
        }
        let is_pending = |&index: &usize| !matches!(inquiries[index].stage, Stage::Closed { .. });
        let those =
            |test: fn(&Target) -> bool| (0..targets.len()).filter(|&i| test(&targets[i])).collect();
        let mut seat_counts = vec![0; targets.len()];
        seats.values().flatten().for_each(|seat| seat_counts[seat.target] += 1);
        Self {
            unfinished: those(|target| !target.finished),
            awaited: those(|target| target.awaited && !target.finished),
            in_flight: vec![0; targets.len()],
            served: HashMap::new(),
            changed: BTreeSet::new(),
            gated,
            canaries,
            places: QuotaSlots::new(&plan.pacing.max_parallel),
            pending: (0..inquiries.len()).filter(is_pending).collect(),
            inquiries,
            changed_inquiries: BTreeSet::new(),
            compared: summary.created,
            seat_counts,
            case_index: plan.cases.iter().map(|case| case.name.clone()).zip(0..).collect(),
            plan,
            summary,
            targets,
            seats,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.summary.coverage == Coverage::Once
    }

    pub fn shares_a_node_with(&self, seats: &BTreeMap<NodeName, Vec<Candidate>>) -> bool {
        seats.keys().any(|node| self.seats.contains_key(node))
    }

    pub fn seats_on(&self, node: &NodeName) -> &[Candidate] {
        self.seats.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn seat_count(&self, target: usize) -> usize {
        self.seat_counts[target]
    }

    /// Whether a target waits for canaries. So does a canary that is through its first round, since
    /// its place under a quota may be needed by one that is not.
    pub fn is_gated(&self, target: usize) -> bool {
        let target = &self.targets[target];
        match &target.gate {
            Gate::Open => false,
            Gate::Canary { model, .. } => target.round > 1 && self.gated.contains_key(model),
            Gate::Behind { .. } => true,
        }
    }

    pub fn case_index(&self, case: &CaseName) -> Option<usize> {
        self.case_index.get(case).copied()
    }

    pub fn target_mut(&mut self, target: usize) -> &mut Target {
        self.changed.insert(target);
        &mut self.targets[target]
    }

    pub fn lane_mut(&mut self, target: usize, backend: Backend) -> Option<&mut BackendQueue> {
        self.target_mut(target).lane_mut(backend)
    }

    /// Counts an attempt that `node` made, unless its cell is no longer this run's to judge.
    pub fn count(&mut self, node: &NodeName, attempt: &Attempt) -> Option<()> {
        let device = attempt.device()?;
        let target = self.seats_on(node).iter().find(|seat| seat.device == *device)?.target;
        let (backend, case) = (attempt.backend?, *self.case_index.get(&attempt.case)?);
        let held = &self.targets[target];
        let planned = held.lane(backend)?.planned.contains(case);
        // Under `once`, the device that lost a shard may still report on a finished target.
        if !planned || held.round != attempt.round {
            return None;
        }
        self.close(target, backend, case, attempt.outcome());
        if let Gate::Canary { failures, .. } = &mut self.targets[target].gate
            && attempt.round == 1
            && attempt.outcome().is_failure()
        {
            failures.push(Signature::of(attempt));
        }
        Some(())
    }

    pub fn close(&mut self, target: usize, backend: Backend, case: usize, outcome: Outcome) {
        let Some(lane) = self.lane_mut(target, backend) else { return };
        let (before, after) = lane.close(case, outcome);
        before.into_iter().for_each(|before| self.summary.counts.remove(before));
        self.summary.counts.add(after, 1);
        let case = &self.plan.cases[case];
        if after == Outcome::Unsupported && case.required {
            self.note(format!(
                "the profile requires {}, which a device does not support",
                case.name
            ));
        }
    }

    /// The attempt that stands for a cell which no device judged.
    pub fn stand_in(
        &self,
        target: usize,
        backend: Backend,
        case: usize,
        why: Observation,
    ) -> Attempt {
        let (target, request) = (&self.targets[target], &self.plan.cases[case]);
        let number = target.lane(backend).map_or(1, |lane| lane.attempt(case));
        Attempt {
            run: self.plan.id,
            setup: None,
            backend: Some(backend),
            case: request.name.clone(),
            scope: request.scope,
            case_version: 0,
            round: target.round,
            number,
            purpose: self.purpose_of(number),
            seed: self.summary.seed.for_round(target.round),
            params: request.params.clone(),
            duration: Duration::ZERO,
            observation: why,
            telemetry: None,
        }
    }

    pub fn task(&self, case: usize, attempt: u32, purpose: Purpose) -> Task {
        let CaseRequest { name, params, timeout, .. } = &self.plan.cases[case];
        Task { case: name.clone(), params: params.clone(), timeout: *timeout, attempt, purpose }
    }

    pub fn purpose_of(&self, attempt: u32) -> Purpose {
        if attempt > 1 { Purpose::Retry } else { self.plan.purpose }
    }

    /// Counts time under load towards the run's duration. Earning it takes longer by the wall clock,
    /// so a run that is making progress has its default deadline put off.
    pub fn add_load(&mut self, target: usize, load: Duration, now: Timestamp) {
        self.target_mut(target).spent += load;
        let duration = self.summary.duration.filter(|_| !self.plan.has_fixed_deadline);
        if let Some(duration) = duration.filter(|_| !load.is_zero()) {
            let left = duration.saturating_sub(self.targets[target].spent);
            self.summary.deadline = self.summary.deadline.max(now + left + DEADLINE_MARGIN);
        }
    }

    /// Finishes a target whose round is over, or gives it the next. Returns whether it has new cells.
    pub fn advance(&mut self, index: usize) -> bool {
        let target = &self.targets[index];
        if target.finished || self.in_flight[index] > 0 || target.open().next().is_some() {
            return false;
        }
        let passed = target.lanes.iter().any(BackendQueue::has_pass);
        let wants_more = self.summary.duration.is_some_and(|duration| target.spent < duration);
        // A round with no pass is not repeated: it would put no load on the device, and might spin.
        if passed && wants_more && self.summary.ending.is_none() && self.renew(index) {
            return true;
        }
        let target = &self.targets[index];
        let judged_clean = target.lanes.iter().all(|lane| {
            lane.planned.iter().all(|case| !lane.outcome(case).is_some_and(Outcome::is_problem))
        });
        let subject = match &target.subject {
            Subject::Device { node, device } => format!("{device} on {node}"),
            Subject::Model { model, .. } => model.clone(),
        };
        if judged_clean && !passed && target.round == 1 {
            self.note(format!("{subject} supports none of the selected cases"));
        } else if judged_clean && wants_more && self.summary.ending.is_none() {
            self.note(format!("{subject} had nothing left to repeat before the duration was over"));
        }
        self.finish(index);
        false
    }

    pub fn finish(&mut self, target: usize) {
        self.target_mut(target).finished = true;
        self.unfinished.remove(&target);
        self.awaited.remove(&target);
    }

    fn renew(&mut self, index: usize) -> bool {
        let mut next = self.targets[index].clone();
        (next.round, next.earlier) = (next.round + 1, next.counts());
        for lane in &mut next.lanes {
            let served = lane.barred.len() < self.seat_counts[index];
            lane.renew(|case| served && self.plan.cases[case].repeat);
        }
        let cells = next.cells();
        if cells > 0 {
            self.summary.cells += cells;
            *self.target_mut(index) = next;
        }
        cells > 0
    }

    /// Records why the run cannot pass. A few such notes say enough.
    pub fn note(&mut self, note: String) {
        const NOTES_KEPT: usize = 10;
        let notes = &mut self.summary.notes;
        if notes.len() < NOTES_KEPT && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn end(&mut self, now: Timestamp) {
        let summary = &mut self.summary;
        let any =
            |test: fn(Outcome) -> bool| summary.counts.iter().any(|(outcome, _)| test(outcome));
        let whole =
            summary.ending.is_none() && summary.notes.is_empty() && !any(Outcome::is_problem);
        summary.verdict = Some(if any(Outcome::is_failure) {
            Verdict::Fail
        } else if whole && summary.counts[Outcome::Pass] > 0 {
            Verdict::Pass
        } else {
            Verdict::Incomplete
        });
        summary.state = summary.ending.take().unwrap_or(RunState::Finished);
        summary.ended = Some(now);
    }
}
