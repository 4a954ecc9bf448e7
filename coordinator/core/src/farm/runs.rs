//! A run on its way to its end.

use gpufarm_model::{Counts, EventKind, Observation, Outcome, RunId, RunState};

use super::{Farm, comparison};
use crate::plan::NOT_CONNECTED;
use crate::run::Run;
use crate::target::Subject;

/// Cancelling a run of a large fleet closes millions of cells, so each tick takes only so many.
const CELLS_CLOSED_PER_TICK: usize = 20_000;

impl Farm {
    /// Moves a target on if its round is over, and ends the run if that was its last.
    pub(super) fn advance(&mut self, id: RunId, target: usize) {
        let Some(run) = self.run_mut(id).filter(|run| !run.targets[target].finished) else {
            return;
        };
        if run.advance(target) {
            self.wake(id);
        } else if run.targets[target].finished {
            self.finish_target(id, target);
        }
    }

    /// Closes the books on a target that has finished.
    fn finish_target(&mut self, id: RunId, target: usize) {
        let run = &self.runs[&id];
        if let Subject::Device { node, device } = run.targets[target].subject.clone() {
            let words = |counts: Counts| {
                counts.iter().map(|(outcome, n)| format!("{n} {outcome}")).collect::<Vec<_>>()
            };
            let message = format!(
                "{}: {}",
                run.summary.title,
                words(run.targets[target].counts()).join(", ")
            );
            self.record_event(&node, &device, EventKind::Tested, message).run = Some(id);
            self.vacate_if_done(id, &node);
        }
        if self.runs[&id].unfinished.is_empty() {
            self.compare_figures(id);
            self.to_review.insert(id);
        }
    }

    /// Offers a `once` run's waiting cells to all of its nodes. Others' cells can go to one node
    /// only, which is the one whose news led here.
    pub(super) fn wake(&mut self, id: RunId) {
        if let Some(run) = self.runs.get(&id).filter(|run| run.is_shared()) {
            self.to_dispatch.extend(run.seats.keys().cloned());
        }
    }

    pub(super) fn end_if_done(&mut self, id: RunId) {
        let now = self.now;
        let is_done = self
            .runs
            .get(&id)
            .is_some_and(|run| run.unfinished.is_empty() && run.pending.is_empty());
        if is_done && let Some(run) = self.run_mut(id) {
            run.end(now);
            // Its reservations end with it.
            self.to_dispatch.extend(self.runs[&id].seats.keys().cloned());
        }
    }

    pub(super) fn cancel(&mut self, id: RunId) {
        self.cut_short(id, RunState::Cancelled);
        self.close_overdue(id, &mut { CELLS_CLOSED_PER_TICK });
    }

    fn cut_short(&mut self, id: RunId, state: RunState) {
        let Some(run) = self.run_mut(id).filter(|run| run.summary.ending.is_none()) else { return };
        run.summary.ending = Some(state);
        for node in run.seats.keys().cloned().collect::<Vec<_>>() {
            self.revoke(&node, |shard| shard.run == id);
        }
        self.to_review.insert(id);
    }

    /// Does for each run what only the passing of time calls for.
    pub(super) fn tend_runs(&mut self) {
        let mut budget = CELLS_CLOSED_PER_TICK;
        for id in self.runs.keys().copied().collect::<Vec<_>>() {
            let run = &self.runs[&id];
            if self.now.since(run.compared) >= comparison::INTERVAL {
                self.compare_figures(id);
            }
            // A run whose cells are all in is not spoilt by an inquiry that its deadline cuts off.
            if self.now >= self.runs[&id].summary.deadline && !self.runs[&id].unfinished.is_empty()
            {
                self.cut_short(id, RunState::Expired);
            }
            self.review_pacing(id);
            self.close_overdue(id, &mut budget);
            self.to_review.insert(id);
        }
    }

    /// A target that the run no longer waits for, and why.
    pub(super) fn overdue_target(&self, run: &Run) -> Option<(usize, &'static str)> {
        let roll_call = self.settled.max(run.summary.created + self.settings.lease);
        let is_occupied = |&target: &usize| match &run.targets[target].subject {
            Subject::Device { node, .. } => self.nodes[node].facts.contact.occupied,
            Subject::Model { .. } => false,
        };
        let (targets, why) = match run.summary.ending {
            Some(RunState::Cancelled) => (&run.unfinished, "the run was cancelled"),
            Some(_) if run.unfinished.first().is_some_and(is_occupied) => {
                (&run.unfinished, "the node was not idle when the run's deadline passed")
            }
            Some(_) => (&run.unfinished, "the run's deadline passed before the case had run"),
            None if self.now >= roll_call => (&run.awaited, NOT_CONNECTED),
            None => return None,
        };
        targets.first().map(|&target| (target, why))
    }

    fn close_overdue(&mut self, id: RunId, budget: &mut usize) {
        while *budget > 0
            && let Some((target, why)) = self.runs.get(&id).and_then(|run| self.overdue_target(run))
        {
            let cells: Vec<_> = self.runs[&id].targets[target].open().collect();
            *budget = budget.saturating_sub(cells.len());
            self.unsweep(id, target);
            self.close_unjudged(id, target, &cells, &Observation::new(Outcome::NotRun, why));
            let Some(run) = self.run_mut(id) else { return };
            run.finish(target);
            self.finish_target(id, target);
        }
    }
}
