//! One run, from its plan to its verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    CaseName, CaseRequest, Coverage, DeviceId, NodeFilter, NodeName, Outcome, Pacing, Purpose,
    QualifyRequest, Reason, RunId, RunState, RunSummary, Selection, ShardId, Shortfall,
    TargetSubject, Task, Timestamp, Verdict,
};
use serde::{Deserialize, Serialize};
use typed_index_collections::{TiVec, ti_vec};

use super::canaries::Canaries;
use super::{BackendQueue, Criteria, Target};
use crate::TargetIndex;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::CaseIndex;
use crate::signal::Signal;
use crate::sweeps::SweepId;
use crate::tracked::TrackedVec;

/// How much longer than expected a run may take, unless its request sets a deadline.
pub(crate) const DEADLINE_MARGIN: Duration = Duration::from_secs(3600);

/// What never changes about a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunPlan {
    pub id: RunId,
    /// The caller's key, which makes submitting idempotent.
    pub key: Option<String>,
    pub selection: Selection,
    pub(crate) cases: TiVec<CaseIndex, CaseRequest>,
    pub(crate) nodes: NodeFilter,
    pub(crate) criteria: Arc<Criteria>,
    pub(crate) pacing: Pacing,
    pub(crate) purpose: Purpose,
    /// How long the run should take, once its devices are free.
    pub(crate) estimate: Duration,
    /// The request set the deadline, so the deadline never moves.
    pub(crate) has_fixed_deadline: bool,
    /// Every job of the run has a greater id.
    pub(crate) shard_floor: ShardId,
    /// The sweep that made the run.
    pub(crate) sweep: Option<SweepId>,
}

impl RunPlan {
    /// What the run asked of its nodes.
    pub fn into_requirement(self) -> QualifyRequest {
        QualifyRequest { selection: self.selection, nodes: self.nodes, since: None }
    }

    pub fn into_cases(self) -> Vec<CaseRequest> {
        self.cases.raw
    }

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
    pub(crate) target: TargetIndex,
}

pub(crate) struct Run {
    pub plan: RunPlan,
    pub summary: RunSummary,
    pub targets: TrackedVec<TargetIndex, Target>,
    pub candidates: BTreeMap<NodeName, Vec<Candidate>>,
    pub(super) unfinished: BTreeSet<TargetIndex>,
    /// The unfinished targets none of whose nodes has connected yet.
    awaited: BTreeSet<TargetIndex>,
    /// For each target, the number of its candidates that jobs hold.
    pub(super) in_flight: TiVec<TargetIndex, u32>,
    /// For each target, the time of the cases that its present job has finished. It stands in for
    /// the time under load, which only the job's end tells.
    pub(super) provisional_load: TiVec<TargetIndex, Duration>,
    pub(super) canaries: Canaries,
    /// The plan and the candidates have been in a batch.
    pub(super) is_stored: bool,
    /// When the summary's progress was last worked out.
    pub(super) progress_at: Timestamp,
    candidate_counts: TiVec<TargetIndex, usize>,
    case_index: HashMap<CaseName, CaseIndex>,
}

impl Run {
    pub(super) fn new(
        plan: RunPlan,
        summary: RunSummary,
        targets: TrackedVec<TargetIndex, Target>,
        candidates: BTreeMap<NodeName, Vec<Candidate>>,
    ) -> Self {
        let those =
            |test: fn(&Target) -> bool| targets.keys().filter(|&it| test(&targets[it])).collect();
        let mut candidate_counts = ti_vec![0; targets.len()];
        candidates.values().flatten().for_each(|it| candidate_counts[it.target] += 1);
        Self {
            unfinished: those(|target| !target.finished),
            awaited: those(|target| target.awaited && !target.finished),
            in_flight: ti_vec![0; targets.len()],
            provisional_load: ti_vec![Duration::ZERO; targets.len()],
            canaries: Canaries::of(&targets),
            is_stored: false,
            progress_at: Timestamp::default(),
            candidate_counts,
            case_index: plan
                .cases
                .iter_enumerated()
                .map(|(at, case)| (case.name.clone(), at))
                .collect(),
            plan,
            summary,
            targets,
            candidates,
        }
    }

    /// Whether the run has neither ended nor begun to stop.
    pub fn is_open(&self) -> bool {
        self.summary.ending.is_none() && !self.summary.state.has_ended()
    }

    /// Whether any device of a model may take a cell, as under `once` coverage.
    pub fn is_shared(&self) -> bool {
        self.summary.coverage == Coverage::Once
    }

    pub(super) fn shares_a_node_with(&self, others: &BTreeMap<NodeName, Vec<Candidate>>) -> bool {
        others.keys().any(|node| self.candidates.contains_key(node))
    }

    pub fn candidates_on(&self, node: &NodeName) -> &[Candidate] {
        self.candidates.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn targets_on(&self, node: &NodeName) -> impl Iterator<Item = &Target> {
        self.candidates_on(node).iter().map(|candidate| &self.targets[candidate.target])
    }

    pub fn unfinished_nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.candidates.keys().filter(|node| self.targets_on(node).any(|target| !target.finished))
    }

    pub fn candidate_count(&self, target: TargetIndex) -> usize {
        self.candidate_counts[target]
    }

    pub fn case_index(&self, case: &CaseName) -> Option<CaseIndex> {
        self.case_index.get(case).copied()
    }

    /// Whether the target has nothing left to do in this round without other nodes.
    pub fn is_done_alone(&self, target: &Target) -> bool {
        let needs_others = |(_, case): (_, CaseIndex)| self.plan.cases[case].scope.is_multi_node();
        target.finished || (target.open().next().is_some() && target.open().all(needs_others))
    }

    /// Whether users' work keeps the node from this run.
    pub fn is_kept_from(&self, node: &NodeName, fleet: &Fleet) -> bool {
        fleet.is_occupied(node) && !self.plan.selection.force
    }

    pub fn task(&self, case: CaseIndex, attempt: u32, purpose: Purpose) -> Task {
        let CaseRequest { name, params, timeout, .. } = &self.plan.cases[case];
        Task { case: name.clone(), params: params.clone(), timeout: *timeout, attempt, purpose }
    }

    pub fn purpose_of(&self, attempt: u32) -> Purpose {
        if attempt > 1 { Purpose::Retry } else { self.plan.purpose }
    }

    pub(super) fn awaits(&self, node: &NodeName) -> bool {
        self.candidates_on(node).iter().any(|candidate| self.awaited.contains(&candidate.target))
    }

    pub(super) fn stop_awaiting(&mut self, node: &NodeName) {
        for candidate in self.candidates.get(node).into_iter().flatten() {
            if self.awaited.remove(&candidate.target) {
                self.targets.get_mut(candidate.target).awaited = false;
            }
        }
    }

    /// Offers a shared run's waiting cells to all of its nodes. Any other run's cells can go to one
    /// node only, and that node is woken by its own news.
    pub(super) fn wake(&self, cx: &mut Context) {
        if self.is_shared() {
            cx.emit(Signal::WakeRun(self.plan.id));
        }
    }

    /// Gives a target whose round is over its next round, or else finishes it.
    pub(super) fn advance(&mut self, index: TargetIndex, cx: &mut Context) {
        let target = &self.targets[index];
        if target.finished || self.in_flight[index] > 0 || target.open().next().is_some() {
            return;
        }
        let has_pass = target.queues.iter().any(BackendQueue::has_pass);
        let wants_more =
            self.is_open() && self.summary.duration.is_some_and(|all| target.spent < all);
        // A round with no pass is not repeated: it would put no load on the device, and might spin.
        if has_pass && wants_more && self.renew(index) {
            return self.wake(cx);
        }
        let target = &self.targets[index];
        let is_clean = target.queues.iter().all(|queue| queue.is_clean(&queue.planned));
        let subject = target.subject.clone();
        if is_clean && !has_pass && target.round == 1 {
            self.summary.add_shortfall(&Shortfall::NothingSupported(subject), cx.wording());
        } else if is_clean && wants_more {
            self.summary.add_shortfall(&Shortfall::NothingToRepeat(subject), cx.wording());
        }
        self.finish(index, cx);
    }

    /// Returns whether the next round has any cell.
    fn renew(&mut self, index: TargetIndex) -> bool {
        let mut next = self.targets[index].clone();
        (next.round, next.earlier) = (next.round + 1, next.counts());
        for queue in &mut next.queues {
            let is_served = queue.barred.len() < self.candidate_counts[index];
            queue.renew(|case| is_served && self.plan.cases[case].is_in_later_rounds());
        }
        let cells = next.cells();
        if cells > 0 {
            self.summary.cells += cells;
            *self.targets.get_mut(index) = next;
        }
        cells > 0
    }

    fn finish(&mut self, index: TargetIndex, cx: &mut Context) {
        let (id, target) = (self.plan.id, self.targets.get_mut(index));
        target.finished = true;
        self.unfinished.remove(&index);
        self.awaited.remove(&index);
        if let TargetSubject::Device { node, device } = &target.subject {
            cx.emit(Signal::Tested {
                run: id,
                node: node.clone(),
                device: device.clone(),
                title: self.summary.title.clone(),
                counts: target.counts(),
            });
            cx.emit(Signal::MayVacate(id, node.clone()));
        }
        if self.unfinished.is_empty() {
            cx.emit(Signal::LastCellClosed(id));
        }
    }

    /// Begins to end the run early, in `state`. Ticks then close its open cells.
    pub(super) fn stop(&mut self, state: RunState, cx: &mut Context) {
        if self.is_open() {
            self.summary.ending = Some(state);
            cx.emit(Signal::RunStopping(self.plan.id));
        }
    }

    /// A target that the run no longer waits for, and why.
    pub(super) fn overdue_target(
        &self,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<(TargetIndex, Reason)> {
        let Some(ending) = self.summary.ending else {
            let is_due = now >= fleet.settled().max(self.summary.created + fleet.lease());
            return Some((*self.awaited.first().filter(|_| is_due)?, Reason::NotConnected));
        };
        let target = *self.unfinished.first()?;
        let is_occupied = self.targets[target].node().is_some_and(|node| fleet.is_occupied(node));
        let reason = match ending {
            RunState::Cancelled => Reason::Cancelled,
            _ if is_occupied => Reason::ExpiredWhileOccupied,
            _ => Reason::Expired,
        };
        Some((target, reason))
    }

    /// Finishes overdue targets until it has closed `budget` cells.
    pub(super) fn close_overdue(&mut self, budget: &mut usize, fleet: &Fleet, cx: &mut Context) {
        while *budget > 0
            && let Some((target, reason)) = self.overdue_target(fleet, cx.now)
        {
            *budget = budget.saturating_sub(self.targets[target].open().count());
            // A node that was away or at other work until its sweep expired is due again.
            if let (Some(sweep), Some(node)) = (&self.plan.sweep, self.targets[target].node())
                && self.summary.ending == Some(RunState::Expired)
                && !fleet.is_available(node)
            {
                cx.emit(Signal::SweepMissed(node.clone(), sweep.clone()));
            }
            self.skip(target, |_, _| true, &reason, fleet, cx);
            self.finish(target, cx);
        }
    }

    pub(super) fn end(&mut self, cx: &mut Context) {
        let summary = &mut self.summary;
        let any =
            |test: fn(Outcome) -> bool| summary.counts.iter().any(|(outcome, _)| test(outcome));
        let is_whole =
            summary.ending.is_none() && !summary.has_shortfall && !any(Outcome::is_problem);
        summary.verdict = Some(if any(Outcome::is_failure) || !summary.bad_paths.is_empty() {
            Verdict::Fail
        } else if is_whole && summary.counts[Outcome::Pass] > 0 {
            Verdict::Pass
        } else {
            Verdict::Incomplete
        });
        summary.state = summary.ending.take().unwrap_or(RunState::Finished);
        (summary.ended, summary.load) = (Some(cx.now), None);
        cx.emit(Signal::RunEnded(summary.id));
        // What its node-wide cases had reserved is free again.
        cx.emit(Signal::WakeRun(summary.id));
    }
}
