//! The runs that have not ended: their cells, their rounds and their verdicts.

mod canaries;
mod cells;
mod criteria;
mod layout;
mod progress;
mod rerun;
mod run;
mod submit;
mod target;

use std::collections::HashMap;
use std::ops::Index;

use gpufarm_model::{
    Attempt, BadPath, Diagnosis, NodeName, Reason, RunId, RunState, ShardEnd, ShardId, Timestamp,
};

pub(crate) use self::criteria::Criteria;
pub use self::rerun::Rerun;
pub(crate) use self::run::Run;
pub use self::run::{Candidate, RunPlan};
pub(crate) use self::target::BackendQueue;
pub use self::target::Target;
use crate::Records;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::records::by_run;
use crate::signal::{Cells, Signal};
use crate::sweeps::SweepId;
use crate::tracked::{TrackedMap, TrackedVec};

/// Cancelling a run of a large fleet closes millions of cells, so each tick takes only so many.
const CELLS_CLOSED_PER_TICK: usize = 20_000;
const DIAGNOSES_KEPT: usize = 100;
const BAD_PATHS_KEPT: usize = 100;

/// A run that has ended stays until its last batch is taken.
pub(crate) struct Runs(TrackedMap<RunId, Run>);

impl Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        &self.0[&id]
    }
}

impl Runs {
    pub fn restore(stored: &mut Records) -> Self {
        let mut plans: HashMap<_, _> = stored.plans.drain(..).map(|plan| (plan.id, plan)).collect();
        let (mut candidates, mut targets) =
            (by_run(&mut stored.candidates), by_run(&mut stored.targets));
        let runs = stored.summaries.drain(..).filter_map(|summary| {
            let id = summary.id;
            let targets = TrackedVec::stored(targets.remove(&id).unwrap_or_default());
            let candidates = candidates.remove(&id).unwrap_or_default();
            let mut run = Run::new(plans.remove(&id)?, summary, targets, candidates);
            run.is_stored = true;
            Some((id, run))
        });
        Self(runs.collect())
    }

    /// Takes in the cells that the restored jobs hold.
    pub fn count_in_flight(&mut self, issued: impl Iterator<Item = Cells>) {
        for cells in issued {
            if let Some(run) = self.get_mut(cells.run) {
                cells.candidates.iter().for_each(|candidate| run.in_flight[candidate.target] += 1);
            }
        }
    }

    pub fn save(&mut self, batch: &mut Records) {
        self.0.take_changed(|id, run| {
            let Some(run) = run else { return };
            let is_new = !std::mem::replace(&mut run.is_stored, true);
            batch.summaries.push(run.summary.clone());
            batch.plans.extend(is_new.then(|| run.plan.clone()));
            if !run.summary.state.has_ended() {
                let candidates = run.candidates.iter().take_while(|_| is_new);
                batch
                    .candidates
                    .extend(candidates.map(|(node, all)| (id, node.clone(), all.clone())));
                batch.targets.extend(run.targets.take_changed().map(|(index, it)| (id, index, it)));
            }
        });
        self.0.forget(|run| run.summary.state.has_ended());
    }

    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.0.get(&id)
    }

    /// The runs that have not ended, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.0.values().filter(|run| !run.summary.state.has_ended())
    }

    pub fn nodes_of(&self, id: RunId) -> impl Iterator<Item = &NodeName> {
        self.get(id).into_iter().flat_map(|run| run.candidates.keys())
    }

    /// The run, unless it has ended or the job is one of another farm's.
    pub fn issuer_of(&self, job: ShardId, run: RunId, cx: &Context) -> Option<&Run> {
        let is_own = |run: &&Run| run.plan.shard_floor < job && job <= cx.counters.shard;
        self.get(run).filter(|run| !run.summary.state.has_ended()).filter(is_own)
    }

    /// Returns `None` if the run has ended.
    fn get_mut(&mut self, id: RunId) -> Option<&mut Run> {
        self.0.get_mut(&id).filter(|run| !run.summary.state.has_ended())
    }

    /// Changes each run that `is_due` picks. The others are not written to the store again.
    fn update_where(&mut self, is_due: impl Fn(&Run) -> bool, mut update: impl FnMut(&mut Run)) {
        for id in Vec::from_iter(self.iter().filter(|run| is_due(run)).map(|run| run.plan.id)) {
            if let Some(run) = self.get_mut(id) {
                update(run);
            }
        }
    }

    pub fn handle_connect(&mut self, node: &NodeName) {
        self.update_where(|run| run.awaits(node), |run| run.stop_awaiting(node));
    }

    pub fn hand_out(&mut self, cells: &Cells) {
        if let Some(run) = self.get_mut(cells.run) {
            run.hand_out(cells);
        }
    }

    /// Returns whether the attempt counted for a cell.
    pub fn count(&mut self, node: &NodeName, attempt: &Attempt, cx: &Context) -> bool {
        self.get_mut(attempt.run).is_some_and(|run| run.count(node, attempt, cx))
    }

    pub fn take_back(
        &mut self,
        cells: &Cells,
        end: &ShardEnd,
        is_charged: bool,
        fleet: &Fleet,
        cx: &mut Context,
    ) {
        if let Some(run) = self.get_mut(cells.run) {
            run.take_back(cells, end, is_charged, fleet, cx);
        }
        self.advance(cells, cx);
    }

    pub fn skip_for_want_of_partner(&mut self, cells: &Cells, fleet: &Fleet, cx: &mut Context) {
        if let Some(run) = self.get_mut(cells.run) {
            for candidate in &cells.candidates {
                let is_meant =
                    |backend, case| backend == cells.backend && cells.cases.contains(case);
                run.skip(candidate.target, is_meant, &Reason::NoPartner, fleet, cx);
            }
        }
        self.advance(cells, cx);
    }

    /// Moves the cells' targets on, if their rounds are over.
    pub fn advance(&mut self, cells: &Cells, cx: &mut Context) {
        if let Some(run) = self.get_mut(cells.run) {
            cells.candidates.iter().for_each(|candidate| run.advance(candidate.target, cx));
        }
        cx.emit(Signal::MayVacate(cells.run, cells.node.clone()));
        cx.emit(Signal::Wake(cells.node.clone()));
    }

    /// Bars the node's devices from the back ends on which they can take no test.
    pub fn bar_lost_devices(&mut self, node: &NodeName, fleet: &Fleet, cx: &mut Context) {
        let now = cx.now;
        let has_lost = |run: &Run| run.is_open() && !run.lost_devices(node, fleet, now).is_empty();
        self.update_where(has_lost, |run| {
            for (candidate, backend, reason) in run.lost_devices(node, fleet, now) {
                run.bar(node, &candidate, backend, &reason, fleet, cx);
                run.advance(candidate.target, cx);
            }
        });
    }

    pub fn mark_as_sweep(&mut self, id: RunId, sweep: SweepId, title: String) {
        if let Some(run) = self.get_mut(id) {
            (run.plan.sweep, run.summary.title) = (Some(sweep), title);
        }
    }

    pub fn add_diagnosis(&mut self, id: RunId, diagnosis: Diagnosis) {
        if let Some(run) =
            self.get_mut(id).filter(|run| run.summary.diagnoses.len() < DIAGNOSES_KEPT)
        {
            run.summary.diagnoses.push(diagnosis);
        }
    }

    pub fn add_bad_paths(&mut self, id: RunId, paths: Vec<BadPath>) {
        if let Some(run) = self.get_mut(id) {
            run.summary.bad_paths.extend(paths);
            run.summary.bad_paths.truncate(BAD_PATHS_KEPT);
        }
    }

    /// A run ends when its last cell and its last triage job have.
    pub fn end_if_done(&mut self, id: RunId, open_triage_jobs: u32, cx: &mut Context) {
        let is_done = |run: &Run| run.unfinished.is_empty() && open_triage_jobs == 0;
        let has_news = |run: &Run| is_done(run) || run.summary.open_triage_jobs != open_triage_jobs;
        if self.get(id).is_some_and(has_news)
            && let Some(run) = self.get_mut(id)
        {
            run.summary.open_triage_jobs = open_triage_jobs;
            if is_done(run) {
                run.end(cx);
            }
        }
    }

    pub fn cancel(&mut self, id: RunId, fleet: &Fleet, cx: &mut Context) {
        if let Some(run) = self.get_mut(id) {
            run.stop(RunState::Cancelled, cx);
            run.close_overdue(&mut { CELLS_CLOSED_PER_TICK }, fleet, cx);
        }
    }

    /// A local run that was killed took its agent with it, and nobody waits for its result.
    pub fn cancel_abandoned(&mut self, fleet: &Fleet, cx: &mut Context) {
        let is_transient = |node| fleet.is_transient(node);
        let abandoned = self.iter().filter(|run| run.candidates.keys().all(is_transient));
        for id in Vec::from_iter(abandoned.map(|run| run.plan.id)) {
            self.cancel(id, fleet, cx);
        }
    }

    /// Does for each run what only the passing of time calls for.
    pub fn tick(&mut self, fleet: &Fleet, cx: &mut Context) {
        let (now, mut budget) = (cx.now, CELLS_CLOSED_PER_TICK);
        // A run whose cells are all in is not spoilt by a triage job that its deadline cuts off.
        let is_expired =
            |run: &Run| run.is_open() && now >= run.summary.deadline && !run.unfinished.is_empty();
        self.update_where(is_expired, |run| run.stop(RunState::Expired, cx));
        self.update_where(
            |run| run.has_canary_news(fleet, now),
            |run| run.review_canaries(fleet, cx),
        );
        self.update_where(|run| run.is_progress_due(now), |run| run.update_progress(now));
        let is_overdue = |run: &Run| run.overdue_target(fleet, now).is_some();
        self.update_where(is_overdue, |run| run.close_overdue(&mut budget, fleet, cx));
    }

    pub fn has_overdue_targets(&self, fleet: &Fleet, now: Timestamp) -> bool {
        self.iter().any(|run| run.overdue_target(fleet, now).is_some())
    }
}
