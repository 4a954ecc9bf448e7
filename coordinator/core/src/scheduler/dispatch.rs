//! One pass over a node's queue gives its free components their next jobs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{Component, NodeName, RunId, ShardId, Timestamp};

use super::offer::NodeOffer;
use super::{Member, Reservation, Scheduler};
use crate::context::Context;
use crate::fleet::Fleet;
use crate::runs::{Run, Runs};
use crate::signal::{Cells, Signal};

/// A large run has millions of cells to hand out, and the first nodes need not wait for the last.
const JOBS_PER_BATCH: usize = 1024;
/// A run with a duration yields to the runs submitted within this time of its last job, and to no
/// later one. So operators go first, and a burn-in never starves.
const BURN_IN_DELAY: Duration = Duration::from_secs(900);
/// A sweep yields to the runs submitted within this time of its start, so a burn-in goes first too.
const SWEEP_DELAY: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Reservation(ShardId),
    /// The run's cells that need this node alone.
    Cells,
}

pub(crate) struct Pass {
    node: NodeName,
    /// The last entry goes first.
    queue: Vec<(Timestamp, RunId, Entry)>,
    /// The components that a job holds, or that an earlier entry waits for.
    taken: BTreeSet<Component>,
}

impl Pass {
    /// Takes all of the components, and returns whether all were free. If some are still at work,
    /// that reserves the rest.
    fn take(&mut self, components: impl Iterator<Item = Component>) -> bool {
        components.filter(|component| !self.taken.insert(component.clone())).count() == 0
    }
}

impl Scheduler {
    /// The next node to make a pass on.
    pub fn next_node(&mut self, fleet: &Fleet, runs: &Runs) -> Option<NodeName> {
        while let Some(run) = self.awake_runs.pop_first() {
            self.awake.extend(runs.nodes_of(run).cloned());
        }
        self.next_awake()
            .or_else(|| self.next_for_free_place(fleet, runs))
            .or_else(|| self.next_awake())
    }

    fn next_awake(&mut self) -> Option<NodeName> {
        if self.dispatching.is_empty() {
            std::mem::swap(&mut self.dispatching, &mut self.awake);
        }
        (self.jobs.changed_count() < JOBS_PER_BATCH).then(|| self.dispatching.pop_first())?
    }

    /// Earlier goes first.
    pub(super) fn place_in_queue(&self, run: &Run, node: &NodeName) -> Timestamp {
        let served = || self.runs.get(&run.plan.id)?.served.get(node).copied();
        match run.summary.duration {
            _ if run.plan.sweep.is_some() => run.summary.created + SWEEP_DELAY,
            None => run.summary.created,
            Some(_) => served().unwrap_or(run.summary.created) + BURN_IN_DELAY,
        }
    }

    pub fn begin_pass(&self, node: &NodeName, fleet: &Fleet, runs: &Runs) -> Pass {
        let mut pass = Pass { node: node.clone(), queue: Vec::new(), taken: BTreeSet::new() };
        if !fleet.takes_work(node) {
            return pass;
        }
        pass.taken.extend(self.jobs_on(node).flat_map(|(_, member)| &member.components).cloned());
        // A probe goes even to an occupied node, which turns it down at once, so another is asked.
        let admitted =
            self.reservations_on(node).filter(|it| self.is_admitted(it.job.run, it.job.id));
        pass.queue.extend(admitted.map(|it| (it.place, it.job.run, Entry::Reservation(it.job.id))));
        let wants_node = |run: &&Run| {
            run.is_open() && run.candidates.contains_key(node) && !run.is_kept_from(node, fleet)
        };
        let entry = |run: &Run| (self.place_in_queue(run, node), run.plan.id, Entry::Cells);
        pass.queue.extend(runs.iter().filter(wants_node).map(entry));
        pass.queue.sort_by_key(|&entry| Reverse(entry));
        pass
    }

    /// Launches the next job that can start, and returns whether there was one. Its signals must be
    /// routed before the next call, so that its cells are no longer on offer.
    pub fn launch_next(
        &mut self,
        pass: &mut Pass,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) -> bool {
        while let Some(entry @ (place, run, kind)) = pass.queue.pop() {
            let run = &runs[run];
            let ready = match kind {
                Entry::Reservation(id) => self.grant(id, pass, run, fleet, cx),
                Entry::Cells => self.next_cells(pass, run, fleet, cx).map(|cells| {
                    pass.queue.push(entry);
                    Reservation::of_cells(run, cells.cases.clone(), vec![cells.into()], place, cx)
                }),
            };
            if let Some(reservation) = ready {
                self.launch(reservation, run, fleet, cx);
                return true;
            }
        }
        false
    }

    fn next_cells(
        &mut self,
        pass: &mut Pass,
        run: &Run,
        fleet: &Fleet,
        cx: &mut Context,
    ) -> Option<Cells> {
        let node = pass.node.clone();
        if !self.ask_for_room(run, &node, fleet) {
            return None;
        }
        let offer = NodeOffer::new(run, &node, fleet);
        let free =
            run.candidates_on(&node).iter().filter(|it| !pass.taken.contains(&(&it.device).into()));
        let cells =
            free.filter_map(|candidate| offer.for_device(candidate)).next().or_else(|| {
                let cells = offer.for_node()?;
                // The other nodes of a shared run may have reserved their devices for these cells.
                let are_free =
                    cells.candidates.iter().all(|it| !pass.taken.contains(&(&it.device).into()));
                if are_free && run.is_shared() {
                    cx.emit(Signal::WakeRun(run.plan.id));
                }
                Some(cells)
            })?;
        pass.take(cells.candidates.iter().map(|it| (&it.device).into())).then_some(cells)
    }

    /// Reserves this node's components for a job, and returns the job once every node has done so.
    fn grant(
        &mut self,
        id: ShardId,
        pass: &mut Pass,
        run: &Run,
        fleet: &Fleet,
        cx: &mut Context,
    ) -> Option<Reservation> {
        let reservation = self.reservations.get_mut(&id)?;
        let Member { components, .. } = reservation.job.member(&pass.node)?;
        if pass.take(components.iter().cloned()) {
            reservation.granted.insert(pass.node.clone());
        } else {
            reservation.granted.remove(&pass.node);
        }
        if reservation.granted.len() < reservation.job.members.len() {
            return None;
        }
        if super::groups::is_stale(&reservation.job, run, fleet) {
            self.drop_reservation(id, cx);
            return None;
        }
        self.take_reservation(id)
    }
}
