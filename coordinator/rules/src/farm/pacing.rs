//! Which of a run's nodes may work now: the canaries first, and no more at once than its quotas allow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use gpufarm_model::text::counted;
use gpufarm_model::{NodeName, Observation, Outcome, RunId, hostlist};

use super::Farm;
use crate::run::Run;
use crate::target::Gate;
use crate::triage::Signature;

impl Farm {
    /// Whether the node may take a shard of the run. If not, it waits for a place.
    pub(super) fn ask_for_room(&mut self, id: RunId, name: &NodeName) -> bool {
        let Some(Run { places, .. }) = self.runs.get_mut(&id) else { return false };
        let has_room = places.have_room_for(name, &self.nodes[name].facts.record.labels);
        if !has_room {
            places.waiting.insert(name.clone());
        }
        has_room
    }

    /// Offers work to the waiting nodes for which there is room, until there is no more.
    pub(super) fn fill_places(&mut self, id: RunId) -> Option<()> {
        let mut after = Bound::Unbounded;
        loop {
            let places =
                &mut self.runs.get_mut(&id).filter(|run| !run.places.are_all_taken())?.places;
            let fits = |name: &&NodeName| {
                places.have_room_for(name, &self.nodes[name].facts.record.labels)
            };
            let name = places.waiting.range((after, Bound::Unbounded)).find(fits)?.clone();
            places.waiting.remove(&name);
            self.dispatch(&name);
            after = Bound::Excluded(name);
        }
    }

    /// A node keeps its place from shard to shard, so that its burn-in is not broken up. It loses
    /// it when it is done, or has been away for its lease.
    pub(super) fn vacate_if_done(&mut self, id: RunId, name: &NodeName) {
        let Some(run) = self.runs.get(&id).filter(|run| run.places.is_held_by(name)) else {
            return;
        };
        let is_working =
            self.nodes[name].shards.values().any(|shard| shard.run == id && !shard.revoked);
        let is_done = run.is_shared()
            || run
                .seats_on(name)
                .iter()
                .all(|seat| run.targets[seat.target].finished || run.is_gated(seat.target));
        if self.is_away(name) || (is_done && !is_working) {
            self.runs.entry(id).and_modify(|run| run.places.vacate(name));
            self.to_fill.insert(id);
        }
    }

    pub(super) fn review_pacing(&mut self, id: RunId) {
        for node in self.runs[&id].places.holders().cloned().collect::<Vec<_>>() {
            self.vacate_if_done(id, &node);
        }
        for model in self.runs[&id].gated.keys().cloned().collect::<Vec<_>>() {
            self.review_canaries(id, &model);
        }
    }

    /// Once a model's canaries are through their first round, lets its other nodes in or stops them.
    fn review_canaries(&mut self, id: RunId, model: &str) -> Option<()> {
        let run = self.runs.get(&id).filter(|run| run.summary.ending.is_none())?;
        let canaries = run.plan.canaries.get(model)?;
        let targets = |node| run.seats_on(node).iter().map(|seat| &run.targets[seat.target]);
        let is_through =
            |node| self.is_away(node) || targets(node).all(|t| t.finished || t.round > 1);
        if !canaries.iter().all(is_through) {
            return None;
        }
        let mut failing = BTreeMap::<Signature, BTreeSet<&NodeName>>::new();
        for node in canaries {
            for target in targets(node) {
                let Gate::Canary { failures, .. } = &target.gate else { continue };
                failures
                    .iter()
                    .for_each(|&signature| _ = failing.entry(signature).or_default().insert(node));
            }
        }
        let stop =
            failing.into_values().find(|nodes| nodes.len() * 2 > canaries.len()).map(|nodes| {
                let (count, all) = (nodes.len(), counted(canaries.len(), "canary node"));
                format!(
                    "{count} of {all} failed alike ({}): mend that, and use --rerun",
                    hostlist::fold(nodes)
                )
            });

        let run = self.run_mut(id)?;
        let gated = run.gated.remove(model)?;
        gated.iter().for_each(|&target| run.target_mut(target).gate = Gate::Open);
        if let Some(why) = stop {
            for target in gated {
                let cells: Vec<_> = self.runs[&id].targets[target].open().collect();
                self.close_unjudged(id, target, &cells, &Observation::new(Outcome::NotRun, &why));
                self.advance(id, target);
            }
        }
        self.to_dispatch.extend(self.runs[&id].seats.keys().cloned());
        Some(())
    }
}
