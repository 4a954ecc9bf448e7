//! The places under a run's quotas: which nodes hold one, and which wait for one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use gpufarm_model::{Labels, NodeName, Quota, RunId, ShardId, Timestamp};

use super::{RunQueue, Scheduler};
use crate::fleet::Fleet;
use crate::runs::{Run, Runs};

pub(super) struct QuotaSlots {
    /// Each quota, with the places that are taken in each of its groups.
    quotas: Vec<(Quota, HashMap<String, u32>)>,
    /// The nodes that hold a place, each with the labels that it had when it took it.
    holders: BTreeMap<NodeName, Labels>,
    /// The nodes that have been turned away since they last had room.
    waiting: BTreeSet<NodeName>,
}

impl QuotaSlots {
    pub fn new(quotas: &[Quota]) -> Self {
        let quotas = quotas.iter().map(|quota| (quota.clone(), HashMap::new())).collect();
        Self { quotas, holders: BTreeMap::new(), waiting: BTreeSet::new() }
    }

    pub fn holders(&self) -> impl Iterator<Item = &NodeName> {
        self.holders.keys()
    }

    pub fn is_held_by(&self, node: &NodeName) -> bool {
        self.holders.contains_key(node)
    }

    /// The quotas that have no place left for a node with these labels.
    pub fn full_quotas(&self, labels: &Labels) -> impl Iterator<Item = &Quota> {
        let is_spent = |(quota, taken): &&(Quota, HashMap<String, u32>)| {
            taken.get(quota.group_of(labels)).is_some_and(|&taken| taken >= quota.nodes)
        };
        self.quotas.iter().filter(is_spent).map(|(quota, _)| quota)
    }

    /// Whether the node has a place, or could be given one.
    pub fn have_room_for(&self, node: &NodeName, labels: &Labels) -> bool {
        self.full_quotas(labels).next().is_none() || self.is_held_by(node)
    }

    /// Whether no node could be given a place, whatever its labels.
    pub fn are_all_taken(&self) -> bool {
        self.full_quotas(&Labels::new()).any(|quota| quota.label.is_none())
    }

    pub fn take(&mut self, node: &NodeName, labels: &Labels) {
        if self.quotas.is_empty() || self.is_held_by(node) {
            return;
        }
        self.holders.insert(node.clone(), labels.clone());
        for (quota, taken) in &mut self.quotas {
            *taken.entry(quota.group_of(labels).into()).or_default() += 1;
        }
    }

    /// Takes a place for each of the nodes or for none, and returns which it was.
    pub fn take_all<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a NodeName>,
        fleet: &Fleet,
    ) -> bool {
        let newcomers: Vec<_> = nodes.filter(|node| !self.is_held_by(node)).collect();
        for node in &newcomers {
            let labels = &fleet.record(node).labels;
            if !self.have_room_for(node, labels) {
                newcomers.iter().for_each(|node| self.vacate(node));
                return false;
            }
            self.take(node, labels);
        }
        true
    }

    fn vacate(&mut self, node: &NodeName) {
        let Some(labels) = self.holders.remove(node) else { return };
        for (quota, taken) in &mut self.quotas {
            taken.entry(quota.group_of(&labels).into()).and_modify(|taken| *taken -= 1);
        }
    }
}

impl RunQueue {
    /// A free place is kept for a job on several nodes that lacks one, so single nodes cannot starve it.
    pub(super) fn has_room_for(&self, node: &NodeName, fleet: &Fleet) -> bool {
        self.slots.is_held_by(node)
            || (self.unadmitted.is_empty()
                && self.slots.have_room_for(node, &fleet.record(node).labels))
    }
}

impl Scheduler {
    /// Whether the node may take a job of the run. If not, it waits for a place.
    pub(super) fn ask_for_room(&mut self, run: &Run, node: &NodeName, fleet: &Fleet) -> bool {
        let queue = self.queue_of(run);
        let has_room = queue.has_room_for(node, fleet);
        if !has_room && queue.slots.waiting.insert(node.clone()) {
            tracing::debug!(run = %run.plan.id, %node, "waits for a place under a quota");
        }
        has_room
    }

    /// The next node to which a free place can be offered.
    pub(super) fn next_for_free_place(&mut self, fleet: &Fleet, runs: &Runs) -> Option<NodeName> {
        while let Some((id, last)) = self.to_fill.pop_first() {
            let Some(run) = runs.get(id).filter(|run| run.is_open()) else { continue };
            self.admit_groups(run, fleet);
            let queue = self.queue_of(run);
            let after = last.map_or(Bound::Unbounded, Bound::Excluded);
            let waiting = queue.slots.waiting.range((after, Bound::Unbounded));
            let is_open = queue.unadmitted.is_empty() && !queue.slots.are_all_taken();
            let next = waiting.take_while(|_| is_open).find(|node| queue.has_room_for(node, fleet));
            if let Some(node) = next.cloned() {
                queue.slots.waiting.remove(&node);
                self.to_fill.insert(id, Some(node.clone()));
                return Some(node);
            }
        }
        None
    }

    /// Gives the run's jobs on several nodes their places, oldest first.
    fn admit_groups(&mut self, run: &Run, fleet: &Fleet) {
        let Some(queue) = self.runs.get_mut(&run.plan.id) else { return };
        while let Some(id) = queue.unadmitted.first() {
            let nodes = || self.reservations[id].job.members.iter().map(|member| &member.node);
            if !queue.slots.take_all(nodes(), fleet) {
                return;
            }
            self.awake.extend(nodes().cloned());
            // A member that was turned away for its own cells has a place for them now.
            nodes().for_each(|node| _ = queue.slots.waiting.remove(node));
            queue.unadmitted.pop_first();
        }
    }

    pub(super) fn is_admitted(&self, run: RunId, job: ShardId) -> bool {
        self.runs.get(&run).is_none_or(|queue| !queue.unadmitted.contains(&job))
    }

    /// Whether the node has a job of the run, or has its place for one.
    fn is_working(&self, run: RunId, node: &NodeName) -> bool {
        let mut groups =
            self.reservations_on(node).map(|it| &it.job).filter(|job| job.group.is_some());
        self.jobs_on(node).any(|(job, _)| job.run == run && !job.is_stopping())
            || groups.any(|job| job.run == run && self.is_admitted(run, job.id))
    }

    /// A node keeps its place from job to job, so that its burn-in is not broken up. It loses it
    /// when it has nothing to do alone, has gone to other work, or has been away for its lease.
    pub fn vacate_if_done(
        &mut self,
        run: Option<&Run>,
        node: &NodeName,
        fleet: &Fleet,
        now: Timestamp,
    ) {
        let holds_place =
            |run: &&Run| self.runs.get(&run.plan.id).is_some_and(|it| it.slots.is_held_by(node));
        let Some(run) = run.filter(holds_place) else { return };
        let is_idle = |target| run.is_done_alone(target) || run.canaries_before(target).is_some();
        let is_done =
            run.is_shared() || run.is_kept_from(node, fleet) || run.targets_on(node).all(is_idle);
        if fleet.is_away(node, now) || (is_done && !self.is_working(run.plan.id, node)) {
            self.queue_of(run).slots.vacate(node);
            self.to_fill.insert(run.plan.id, None);
        }
    }
}
