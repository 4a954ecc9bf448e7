//! Gives a node's free devices their next shards. Shards are cut as they are needed, never ahead.

use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{
    Backend, Catalogue, Device, DeviceId, NodeName, Observation, Order, Outcome, RunId, RunState,
    Safeguards, Scope, Shard, ShardId, Task, Timestamp,
};

use super::{Assignment, Farm};
use crate::Candidate;
use crate::bitmap::Bitmap;
use crate::plan::{out_of_service, unavailable_outcome};
use crate::run::Run;
use crate::target::BackendQueue;
use crate::triage::{Probe, ProbeState, Question, Stage};

const MAX_SHARD_TIME: Duration = Duration::from_secs(600);
/// A run with a duration yields to the runs submitted within this time of its last shard, and to
/// no later one. So operators go first, and a burn-in never starves.
const BURN_IN_DELAY: Duration = Duration::from_secs(900);
/// Likewise a sweep, from its start. It is longer, so a burn-in goes first too.
const SWEEP_DELAY: Duration = Duration::from_secs(1800);

const PEER_WAIT: Duration = Duration::from_secs(2);

/// Cells that could make a shard.
struct ShardPlan {
    backend: Backend,
    scope: Scope,
    seats: Vec<Candidate>,
    cases: Bitmap,
}

/// One run, as one node sees it.
struct NodeOffer<'a> {
    run: &'a Run,
    node: &'a NodeName,
    catalogue: &'a Catalogue,
}

impl NodeOffer<'_> {
    fn lanes<'s>(&'s self, seat: &'s Candidate) -> impl Iterator<Item = &'s BackendQueue> {
        let target = &self.run.targets[seat.target];
        let is_let_in = !self.run.is_gated(seat.target);
        target.lanes.iter().filter(move |lane| is_let_in && !lane.bars(self.node, &seat.device))
    }

    fn waiting<'s>(&'s self, lane: &'s BackendQueue, scope: Scope) -> impl Iterator<Item = usize> {
        let cases = &self.run.plan.cases;
        // An agent answers `not_run` to a case that it lacks, where another might have run it.
        let runnable =
            |case: usize| !self.run.is_shared() || self.catalogue.get(&cases[case].name).is_some();
        lane.waiting.iter().filter(move |&case| cases[case].scope == scope && runnable(case))
    }

    /// The first of `cases`, and as many more as fit in a shard.
    fn first_shard(&self, cases: impl Iterator<Item = usize>) -> Bitmap {
        let mut length = Duration::ZERO;
        let fits = |&(index, case): &(usize, usize)| {
            length += self.run.plan.cases[case].estimate;
            index == 0 || length <= MAX_SHARD_TIME
        };
        cases.enumerate().take_while(fits).map(|(_, case)| case).collect()
    }

    fn for_device(&self, seat: &Candidate) -> Option<ShardPlan> {
        self.lanes(seat).find_map(|lane| {
            let share = lane.planned.len().div_ceil(self.run.seat_count(seat.target));
            let cases = self.first_shard(self.waiting(lane, Scope::Device).take(share));
            let (backend, seats) = (lane.backend, vec![seat.clone()]);
            (!cases.is_empty()).then_some(ShardPlan { backend, scope: Scope::Device, seats, cases })
        })
    }

    /// The node-wide cells, once every other cell of their round has been given out.
    fn for_node(&self) -> Option<ShardPlan> {
        let seats = self.run.seats_on(self.node);
        let round = |seat: &Candidate| self.run.targets[seat.target].round;
        let cells = |seat| {
            self.lanes(seat).flat_map(move |lane| {
                self.waiting(lane, Scope::Node).map(move |case| (round(seat), lane.backend, case))
            })
        };
        let (first_round, backend, case) = seats.iter().flat_map(cells).min()?;
        let mut others = seats.iter().filter(|seat| round(seat) <= first_round);
        if others.any(|seat| self.for_device(seat).is_some()) {
            return None;
        }
        let has = |seat, case| cells(seat).any(|cell| cell == (first_round, backend, case));
        let takers: Vec<&Candidate> = seats.iter().filter(|seat| has(seat, case)).collect();
        let common = (case..self.run.plan.cases.len())
            .filter(|&case| seats.iter().all(|seat| has(seat, case) == takers.contains(&seat)));
        let cases = self.first_shard(common);
        Some(ShardPlan {
            backend,
            scope: Scope::Node,
            seats: takers.into_iter().cloned().collect(),
            cases,
        })
    }
}

/// Earlier goes first.
fn place_in_queue(run: &Run, node: &NodeName) -> Timestamp {
    match run.summary.duration {
        _ if run.plan.sweep.is_some() => run.summary.created + SWEEP_DELAY,
        None => run.summary.created,
        Some(_) => run.served.get(node).copied().unwrap_or(run.summary.created) + BURN_IN_DELAY,
    }
}

impl Farm {
    pub(super) fn dispatch(&mut self, name: &NodeName) {
        let wants_node = |run: &&Run| run.summary.ending.is_none() && run.seats.contains_key(name);
        let runs = self.runs.values().filter(wants_node);
        let mut queue: Vec<_> = runs.map(|run| (place_in_queue(run, name), run.plan.id)).collect();
        queue.sort();
        queue.iter().for_each(|&(_, id)| self.bar_lost_devices(id, name));
        let Some(node) = self.nodes.get(name).filter(|node| node.takes_work()) else { return };
        let mut taken: BTreeSet<DeviceId> =
            node.shards.values().flat_map(|shard| shard.devices.clone()).collect();

        if node.facts.contact.occupied {
            queue.retain(|(_, id)| self.runs[id].plan.selection.force);
        }

        // Even on an occupied node, which turns a probe down at once, so that another is asked.
        self.dispatch_probes(name, &mut taken);
        for (_, id) in queue {
            if !self.ask_for_room(id, name) {
                continue;
            }
            for seat in self.runs[&id].seats_on(name).to_vec() {
                if !taken.contains(&seat.device)
                    && let Some(cut) =
                        self.offer(id, name).and_then(|offer| offer.for_device(&seat))
                {
                    taken.insert(seat.device);
                    self.assign(id, name, cut);
                }
            }
            let Some(cut) = self.offer(id, name).and_then(|offer| offer.for_node()) else {
                continue;
            };
            if reserve(&mut taken, cut.seats.iter().map(|seat| &seat.device)) {
                self.assign(id, name, cut);
                self.wake(id);
            }
        }
    }

    fn offer<'a>(&'a self, run: RunId, node: &'a NodeName) -> Option<NodeOffer<'a>> {
        Some(NodeOffer { run: &self.runs[&run], node, catalogue: self.catalogue_of(node)? })
    }

    /// Bars the node's devices from the back ends on which they can take no test.
    fn bar_lost_devices(&mut self, id: RunId, name: &NodeName) {
        let (run, node) = (&self.runs[&id], &self.nodes[name]);
        let record = &node.facts.record;
        let mut lost = Vec::new();
        for seat in run.seats_on(name) {
            let unusable_reason = |backend| {
                let is_listed =
                    record.inventory.device(&seat.device).is_some_and(|device| device.has(backend));
                if record.retired_devices.contains(&seat.device) {
                    Some(Observation::new(Outcome::NotRun, "the device was retired"))
                } else if node.connected && !is_listed {
                    Some(unavailable_outcome(
                        record,
                        format!(
                            "the node no longer lists the device on {backend}: see `farmctl health`"
                        ),
                    ))
                } else {
                    out_of_service(record).map(|why| Observation::new(Outcome::NotRun, why))
                }
            };
            let lanes =
                run.targets[seat.target].lanes.iter().filter(|lane| !lane.waiting.is_empty());
            lost.extend(lanes.filter_map(|lane| {
                Some((seat.clone(), lane.backend, unusable_reason(lane.backend)?))
            }));
        }
        for (seat, backend, why) in lost {
            self.bar(id, name, &seat, backend, &why);
            self.advance(id, seat.target);
        }
    }

    fn dispatch_probes(&mut self, name: &NodeName, taken: &mut BTreeSet<DeviceId>) {
        let mut ready = Vec::new();
        for (&id, run) in &self.runs {
            for (index, inquiry) in run.pending.iter().map(|&index| (index, &run.inquiries[index]))
            {
                let Stage::Open { until } = inquiry.stage else { continue };
                let is_node_wide = run.plan.cases[inquiry.case].scope == Scope::Node;
                // Neighbours that share a PCIe switch would slow a copy with the host.
                let needs_quiet_node = matches!(inquiry.question, Question::Confirm { series }
                    if self.knowledge.series[series].0.likeness.host.is_some());
                let is_due = |(_, probe): &(usize, &Probe)| {
                    probe.node == *name && probe.state == ProbeState::Waiting
                };
                for (place, probe) in inquiry.probes.iter().enumerate().filter(is_due) {
                    let takes_part = |device: &&Device| {
                        device.id == probe.device || (is_node_wide && device.has(inquiry.backend))
                    };
                    let devices = self.nodes[name].facts.record.present().filter(takes_part);
                    let devices: Vec<_> = devices.map(|device| device.id.clone()).collect();
                    let all = self.nodes[name].facts.record.present().map(|it| it.id.clone());
                    let held = if needs_quiet_node { all.collect() } else { devices.clone() };
                    if !devices.is_empty() && reserve(taken, held.iter()) {
                        ready.push((id, (index, place), devices, held, until));
                    }
                }
            }
        }
        for (id, (index, place), devices, held, until) in ready {
            let run = &self.runs[&id];
            let inquiry = &run.inquiries[index];
            let task = run.task(inquiry.case, place as u32 + 2, inquiry.question.purpose());
            let scope = run.plan.cases[inquiry.case].scope;
            let mut shard =
                self.shard(run, inquiry.round, inquiry.backend, scope, devices, vec![task]);
            shard.time_left = shard.time_left.min(until.since(self.now));
            // A peer was never asked for, so it is not forced, and hardly waited for.
            if inquiry.probes[place].device != *inquiry.subject().1 {
                (shard.safeguards.force, shard.safeguards.busy_wait) = (false, PEER_WAIT);
            }
            let state = ProbeState::Running(shard.id);
            self.run_mut(id)
                .into_iter()
                .for_each(|run| run.inquiry_mut(index).probes[place].state = state);
            self.issue(name, shard, held, Vec::new(), Bitmap::default(), Some((index, place)));
        }
    }

    fn assign(
        &mut self,
        id: RunId,
        node: &NodeName,
        ShardPlan { backend, scope, seats, cases }: ShardPlan,
    ) {
        let (now, record) = (self.now, self.nodes[node].facts.record.clone());
        let Some(run) = self.run_mut(id) else { return };
        run.summary.state = RunState::Running;
        run.served.insert(node.clone(), now);
        run.places.take(node, &record.labels);
        for seat in &seats {
            run.in_flight[seat.target] += 1;
            run.lane_mut(seat.target, backend)
                .into_iter()
                .for_each(|lane| lane.waiting.remove_all(&cases));
        }
        let run = &self.runs[&id];
        let target = &run.targets[seats[0].target];
        let task = |case: usize| {
            let attempt = target.lane(backend).map_or(1, |lane| lane.attempt(case));
            run.task(case, attempt, run.purpose_of(attempt))
        };
        let devices = seats.iter().map(|seat| seat.device.clone()).collect();
        let shard = self.shard(
            run,
            target.round,
            backend,
            scope,
            devices,
            cases.iter().map(task).collect(),
        );
        let held = shard.devices.clone();
        self.issue(node, shard, held, seats, cases, None);
    }

    /// The shard that would be issued next.
    fn shard(
        &self,
        run: &Run,
        round: u32,
        backend: Backend,
        scope: Scope,
        devices: Vec<DeviceId>,
        tasks: Vec<Task>,
    ) -> Shard {
        let (limits, force) = (&run.plan.criteria.limits, run.plan.selection.force);
        Shard {
            id: ShardId(self.counters.shard.0 + 1),
            run: run.plan.id,
            round,
            seed: run.summary.seed.for_round(round),
            backend,
            scope,
            devices,
            tasks,
            safeguards: Safeguards {
                busy_wait: limits.busy_wait,
                force,
                temperature: limits.temperature,
            },
            time_left: run.summary.deadline.since(self.now),
        }
    }

    fn issue(
        &mut self,
        node: &NodeName,
        shard: Shard,
        devices: Vec<DeviceId>,
        seats: Vec<Candidate>,
        cases: Bitmap,
        probe: Option<(usize, usize)>,
    ) {
        let Shard { id, run, backend, .. } = shard;
        let assignment = Assignment {
            id,
            run,
            node: node.clone(),
            backend,
            devices,
            seats,
            cases,
            probe,
            boot: self.nodes[node].facts.record.boot.clone(),
            started: false,
            revoked: false,
            criteria: None,
        };
        self.counters.shard = id;
        self.nodes.entry(node.clone()).and_modify(|node| _ = node.shards.insert(id, assignment));
        self.changes.shards.insert((node.clone(), id));
        self.orders.push((node.clone(), Order::Assign(shard)));
    }
}

/// Takes all of `devices`, and says whether all were free. If some are still at work, that reserves
/// the rest.
fn reserve<'a>(
    taken: &mut BTreeSet<DeviceId>,
    devices: impl Iterator<Item = &'a DeviceId>,
) -> bool {
    devices.filter(|&device| !taken.insert(device.clone())).count() == 0
}
