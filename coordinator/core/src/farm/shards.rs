//! A shard from its assignment to its end, and what becomes of the cells that it leaves open.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    Backend, DeviceId, Family, NodeName, Observation, Order, Outcome, RunId, Setup, ShardEnd,
    ShardId,
};
use serde::{Deserialize, Serialize};

use super::Farm;
use crate::Candidate;
use crate::bitmap::Bitmap;
use crate::criteria::Criteria;
use crate::target::Subject;
use crate::triage::Reply;

/// The first attempt and two retries. A case that takes its node down must not do so for ever.
const MAX_ATTEMPTS: u32 = 3;

/// A shard that a node was given. Its devices stay taken until the node says that it has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: ShardId,
    pub(crate) run: RunId,
    pub(crate) node: NodeName,
    pub(crate) backend: Backend,
    pub(crate) devices: Vec<DeviceId>,
    /// These two give its cells, and are empty if it is a probe.
    pub(crate) seats: Vec<Candidate>,
    pub(crate) cases: Bitmap,
    /// The inquiry, and its probe.
    pub(crate) probe: Option<(usize, usize)>,
    /// The node's boot at the time.
    pub(crate) boot: String,
    /// The agent has said that it began.
    pub(crate) started: bool,
    /// Its cells were taken back, since its lease or its run is over.
    pub(crate) revoked: bool,
    /// Its run's, once it is revoked, since its results may come when the run is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) criteria: Option<Arc<Criteria>>,
}

impl Farm {
    pub(super) fn start_shard(&mut self, node: &NodeName, id: ShardId) {
        if let Some(shard) = self.nodes.get_mut(node).and_then(|node| node.shards.get_mut(&id)) {
            shard.started = true;
            self.changes.shards.insert((node.clone(), id));
        }
    }

    /// Frees a shard's devices. `end` is absent if the shard was lost.
    pub(super) fn end_shard(&mut self, node: &NodeName, id: ShardId, end: Option<ShardEnd>) {
        let Some(mut shard) = self.nodes.get_mut(node).and_then(|node| node.shards.remove(&id))
        else {
            return;
        };
        self.changes.shards.insert((node.clone(), id));
        self.to_dispatch.insert(node.clone());
        shard.started |= end.is_some();
        if shard.revoked {
            shard.seats.iter().for_each(|seat| self.advance(shard.run, seat.target));
        } else {
            self.release(&shard, &end.unwrap_or_default());
        }
        self.vacate_if_done(shard.run, node);
    }

    /// Takes back the `once` work of nodes that have been away too long. Other work can only wait.
    pub(super) fn expire_leases(&mut self) {
        let now = self.now;
        let expired: Vec<_> = self.leases.extract_if(.., |_, end| *end <= now).collect();
        let shared: Vec<_> =
            self.runs.iter().filter(|(_, run)| run.is_shared()).map(|(&id, _)| id).collect();
        for (node, _) in &expired {
            for shard in self.revoke(node, |shard| shared.contains(&shard.run)) {
                self.release(&shard, &ShardEnd::default());
            }
        }
    }

    /// Tells a node to stop some of its shards, and returns them.
    pub(super) fn revoke(
        &mut self,
        name: &NodeName,
        which: impl Fn(&Assignment) -> bool,
    ) -> Vec<Assignment> {
        let Some(node) = self.nodes.get_mut(name) else { return Vec::new() };
        let mut revoked = Vec::new();
        for shard in node.shards.values_mut().filter(|shard| which(shard) && !shard.revoked) {
            shard.revoked = true;
            shard.criteria = self.runs.get(&shard.run).map(|run| run.plan.criteria.clone());
            self.changes.shards.insert((name.clone(), shard.id));
            self.orders.extend(node.connected.then(|| (name.clone(), Order::Stop(shard.id))));
            revoked.push(shard.clone());
        }
        revoked
    }

    /// Puts a shard's open cells back in the queue.
    pub(super) fn release(&mut self, shard: &Assignment, end: &ShardEnd) {
        if let Some((inquiry, probe)) = shard.probe {
            return self.settle_probe(shard.run, inquiry, probe, Reply::Nothing, None);
        }
        self.credit_if_clean(shard, end.elapsed);
        let now = self.now;
        let Some(run) = self.run_mut(shard.run) else { return };
        let given_up =
            |seat: &Candidate| end.given_up.iter().find(|(device, _)| *device == seat.device);
        let mut exhausted = Vec::new();
        let mut requeued = false;
        for (index, seat) in shard.seats.iter().enumerate() {
            run.in_flight[seat.target] -= 1;
            if shard.seats[..index].iter().any(|earlier| earlier.target == seat.target) {
                continue;
            }
            let Some(lane) = run.lane_mut(seat.target, shard.backend) else { continue };
            let open: Vec<_> = lane.open().filter(|&case| shard.cases.contains(case)).collect();
            open.iter().for_each(|&case| lane.waiting.insert(case));
            requeued |= !open.is_empty();
            // Cases run in order, so the first that has no result is the one that was cut off.
            match open
                .first()
                .filter(|_| shard.started && !end.deferred && given_up(seat).is_none())
            {
                Some(&case) if lane.attempt(case) < MAX_ATTEMPTS => lane.note_cut_off(case),
                Some(&case) => exhausted.push((seat.target, case)),
                None => {}
            }
            // A shard that was cut short earns no load, so it must not shorten the run either.
            if open.is_empty() {
                run.add_load(seat.target, end.elapsed, now);
            }
        }
        if requeued {
            self.wake(shard.run);
        }
        for (target, case) in exhausted {
            let why =
                "the agent stopped during each of three attempts: see its log, and the node's";
            let why = Observation::new(Outcome::Error, why);
            self.close_unjudged(shard.run, target, &[(shard.backend, case)], &why);
        }
        for seat in &shard.seats {
            if let Some((_, why)) = given_up(seat) {
                self.bar(
                    shard.run,
                    &shard.node,
                    seat,
                    shard.backend,
                    &Observation::new(Outcome::NotRun, why),
                );
            }
        }
        shard.seats.iter().for_each(|seat| self.advance(shard.run, seat.target));
    }

    /// The shards that count towards a run's duration are those that count as verified load, if
    /// nothing in them went wrong, so a burn-in that passes has earned its whole duration.
    fn credit_if_clean(&mut self, shard: &Assignment, elapsed: Duration) {
        let Some(run) = self.runs.get(&shard.run) else { return };
        let is_clean = |seat: &&Candidate| {
            let lane = run.targets[seat.target].lane(shard.backend);
            shard.cases.iter().all(|case| {
                lane.and_then(|lane| lane.outcome(case)).is_some_and(|o| !o.is_problem())
            })
        };
        let cases = &run.plan.cases;
        let family = match run.summary.duration {
            Some(_) => cases.iter().filter(|case| case.repeat).map(|case| case.family).max(),
            None => shard
                .cases
                .iter()
                .map(|case| cases[case].family)
                .find(|&family| family == Family::Hardware),
        };
        let Some(family) = family else { return };
        for seat in shard.seats.iter().filter(is_clean).collect::<Vec<_>>() {
            self.credit_load(&shard.node, &seat.device, shard.run, family, elapsed);
        }
    }

    /// Keeps a device from a target's cells on one back end. If it was the last that could take
    /// them, they are closed with `why`.
    pub(super) fn bar(
        &mut self,
        id: RunId,
        node: &NodeName,
        seat: &Candidate,
        backend: Backend,
        why: &Observation,
    ) {
        let Some(run) = self.run_mut(id) else { return };
        let seats = run.seat_count(seat.target);
        let Some(lane) = run.lane_mut(seat.target, backend) else { return };
        if !lane.bars(node, &seat.device) {
            lane.barred.push((node.clone(), seat.device.clone()));
        }
        if lane.barred.len() >= seats {
            let cells: Vec<_> = lane.waiting.iter().map(|case| (backend, case)).collect();
            self.close_unjudged(id, seat.target, &cells, why);
        }
    }

    /// Closes cells that no device judged, each with a result that says why.
    pub(super) fn close_unjudged(
        &mut self,
        id: RunId,
        target: usize,
        cells: &[(Backend, usize)],
        why: &Observation,
    ) {
        for &(backend, case) in cells {
            let Some(run) = self.run_mut(id) else { return };
            let mut attempt = run.stand_in(target, backend, case, why.clone());
            run.close(target, backend, case, why.outcome);
            let mut node = None;
            if let Subject::Device { node: name, device } = run.targets[target].subject.clone() {
                attempt.setup = self.setup(&name, &device, backend);
                node = Some(name);
            }
            self.log(node, attempt, Vec::new(), false);
        }
    }

    fn setup(&self, node: &NodeName, device: &DeviceId, backend: Backend) -> Option<Setup> {
        let record = &self.nodes.get(node)?.facts.record;
        Some(Setup::new(record.device(device)?, backend, &record.agent_version))
    }
}
