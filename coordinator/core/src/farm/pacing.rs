//! Which of a run's nodes may work now: the canaries first, and no more at once than its quotas allow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use gpufarm_model::text::counted;
use gpufarm_model::{NodeName, Observation, Outcome, RunId, hostlist};

use super::Farm;
use crate::run::Run;
use crate::target::{Gate, Subject};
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

    /// Whether other work keeps the node from the run.
    fn is_kept_from(&self, run: &Run, name: &NodeName) -> bool {
        self.nodes[name].facts.contact.occupied
            && !run.plan.selection.force
            && !self.is_working(run.plan.id, name)
    }

    fn is_working(&self, id: RunId, name: &NodeName) -> bool {
        self.nodes[name].shards.values().any(|shard| shard.run == id && !shard.revoked)
    }

    /// A node keeps its place from shard to shard, so that its burn-in is not broken up. It loses
    /// it when it is done, has gone to other work, or has been away for its lease.
    pub(super) fn vacate_if_done(&mut self, id: RunId, name: &NodeName) {
        let Some(run) = self.runs.get(&id).filter(|run| run.places.is_held_by(name)) else {
            return;
        };
        let is_done = run.is_shared()
            || run
                .seats_on(name)
                .iter()
                .all(|seat| run.targets[seat.target].finished || run.is_gated(seat.target));
        if self.is_away(name)
            || self.is_kept_from(run, name)
            || (is_done && !self.is_working(id, name))
        {
            self.runs.entry(id).and_modify(|run| run.places.vacate(name));
            self.to_fill.insert(id);
        }
    }

    pub(super) fn review_pacing(&mut self, id: RunId) {
        for node in self.runs[&id].places.holders().cloned().collect::<Vec<_>>() {
            self.vacate_if_done(id, &node);
        }
        for model in self.runs[&id].gated.keys().cloned().collect::<Vec<_>>() {
            for canary in self.runs[&id].canaries.get(&model).cloned().unwrap_or_default() {
                self.relieve(id, &model, &canary);
            }
            self.review_canaries(id, &model);
        }
    }

    /// Whether a canary has shown what it will: it is through its first round, or away, or it
    /// failed before it went to other work.
    fn is_through(&self, run: &Run, canary: &NodeName) -> bool {
        let targets = || run.seats_on(canary).iter().map(|seat| &run.targets[seat.target]);
        let has_failed =
            |gate: &Gate| matches!(gate, Gate::Canary { failures, .. } if !failures.is_empty());
        self.is_away(canary)
            || targets().all(|target| target.finished || target.round > 1)
            || (self.is_kept_from(run, canary) && targets().any(|target| has_failed(&target.gate)))
    }

    /// A canary that has gone to other work changes places with an idle node that waits for it.
    fn relieve(&mut self, id: RunId, model: &str, canary: &NodeName) -> Option<()> {
        let run = self.runs.get(&id).filter(|run| run.summary.ending.is_none())?;
        if !self.is_kept_from(run, canary) || self.is_through(run, canary) {
            return None;
        }
        let relief = run.gated.get(model)?.iter().find_map(|&index| {
            let target = &run.targets[index];
            let Subject::Device { node, .. } = &target.subject else { return None };
            (!target.finished && self.nodes[node].is_available()).then(|| node.clone())
        })?;
        let targets = |node| Vec::from_iter(run.seats_on(node).iter().map(|seat| seat.target));
        let (leaving, coming) = (targets(canary), targets(&relief));

        let run = self.run_mut(id)?;
        for &target in &leaving {
            run.target_mut(target).gate = Gate::Behind { model: model.into() };
        }
        for &target in &coming {
            run.target_mut(target).gate =
                Gate::Canary { model: model.into(), failures: Vec::new() };
        }
        let (gated, canaries) = (run.gated.get_mut(model)?, run.canaries.get_mut(model)?);
        gated.retain(|target| !coming.contains(target));
        gated.extend(leaving);
        canaries.remove(canary);
        canaries.insert(relief.clone());
        self.to_dispatch.insert(relief);
        Some(())
    }

    /// Once a model's canaries are through their first round, lets its other nodes in or stops them.
    fn review_canaries(&mut self, id: RunId, model: &str) -> Option<()> {
        let run = self.runs.get(&id).filter(|run| run.summary.ending.is_none())?;
        let canaries = run.canaries.get(model)?;
        let targets = |node| run.seats_on(node).iter().map(|seat| &run.targets[seat.target]);
        if !canaries.iter().all(|canary| self.is_through(run, canary)) {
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
