//! Canaries: a few nodes of each model go first, and the others wait to see how they fare.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{NodeName, Reason, Timestamp};
use typed_index_collections::TiVec;

use super::target::Gate;
use super::{Run, Target};
use crate::TargetIndex;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::signal::Signal;
use crate::signature::Signature;

/// By model, for as long as any target waits.
pub(super) struct Canaries(BTreeMap<String, Cohort>);

#[derive(Default)]
struct Cohort {
    canaries: BTreeSet<NodeName>,
    waiting: Vec<TargetIndex>,
}

impl Canaries {
    pub fn of(targets: &TiVec<TargetIndex, Target>) -> Self {
        let mut cohorts = BTreeMap::<_, Cohort>::new();
        for (index, target) in targets.iter_enumerated() {
            match &target.gate {
                Gate::Open => {}
                Gate::Behind { model } => {
                    cohorts.entry(model.clone()).or_default().waiting.push(index)
                }
                Gate::Canary { model, .. } => {
                    cohorts
                        .entry(model.clone())
                        .or_default()
                        .canaries
                        .extend(target.node().cloned());
                }
            }
        }
        cohorts.retain(|_, cohort| !cohort.waiting.is_empty());
        Self(cohorts)
    }
}

impl Run {
    /// Whether any target waits for canaries.
    pub fn has_gates(&self) -> bool {
        !self.canaries.0.is_empty()
    }

    /// The canaries that a target waits for. A canary that is through its first round waits too,
    /// since its place under a quota may be needed by one that is not.
    pub fn canaries_before(&self, target: &Target) -> Option<&BTreeSet<NodeName>> {
        let model = match &target.gate {
            Gate::Canary { model, .. } if target.round > 1 => model,
            Gate::Behind { model } => model,
            Gate::Open | Gate::Canary { .. } => return None,
        };
        self.canaries.0.get(model).map(|cohort| &cohort.canaries)
    }

    fn has_left_for_other_work(&self, canary: &NodeName, fleet: &Fleet) -> bool {
        let is_idle = self.candidates_on(canary).iter().all(|it| self.in_flight[it.target] == 0);
        is_idle && self.is_kept_from(canary, fleet)
    }

    /// Whether a canary has shown what it will: it is through its first round, or away, or it
    /// failed before it went to other work.
    fn is_through(&self, canary: &NodeName, fleet: &Fleet, now: Timestamp) -> bool {
        let has_failed = |target: &Target| !failures(target).is_empty();
        fleet.is_away(canary, now)
            || self.targets_on(canary).all(|target| target.round > 1 || self.is_done_alone(target))
            || (self.has_left_for_other_work(canary, fleet)
                && self.targets_on(canary).any(has_failed))
    }

    /// A canary that a user's job has taken, and an idle node that can replace it.
    fn replacement(
        &self,
        cohort: &Cohort,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<(NodeName, NodeName)> {
        let is_taken = |it: &&NodeName| {
            self.has_left_for_other_work(it, fleet) && !self.is_through(it, fleet, now)
        };
        let canary = cohort.canaries.iter().find(is_taken)?;
        let waiting = cohort.waiting.iter().map(|&index| &self.targets[index]);
        let mut nodes = waiting.filter(|target| !target.finished).filter_map(Target::node);
        Some((canary.clone(), nodes.find(|node| fleet.is_available(node))?.clone()))
    }

    fn are_through(&self, cohort: &Cohort, fleet: &Fleet, now: Timestamp) -> bool {
        cohort.canaries.iter().all(|canary| self.is_through(canary, fleet, now))
    }

    pub(super) fn has_canary_news(&self, fleet: &Fleet, now: Timestamp) -> bool {
        let has_news =
            |it| self.are_through(it, fleet, now) || self.replacement(it, fleet, now).is_some();
        self.is_open() && self.canaries.0.values().any(has_news)
    }

    pub(super) fn review_canaries(&mut self, fleet: &Fleet, cx: &mut Context) {
        for (model, mut cohort) in std::mem::take(&mut self.canaries.0) {
            while let Some((canary, relief)) = self.replacement(&cohort, fleet, cx.now) {
                let leaving = self.set_gate(&canary, &Gate::Behind { model: model.clone() });
                let coming = self.set_gate(
                    &relief,
                    &Gate::Canary { model: model.clone(), failures: Vec::new() },
                );
                cohort.waiting.retain(|target| !coming.contains(target));
                cohort.waiting.extend(leaving);
                cohort.canaries.remove(&canary);
                cohort.canaries.insert(relief.clone());
                cx.emit(Signal::Wake(relief));
            }
            if self.are_through(&cohort, fleet, cx.now) {
                self.open_gate(cohort, fleet, cx);
            } else {
                self.canaries.0.insert(model, cohort);
            }
        }
    }

    /// Returns the node's targets.
    fn set_gate(&mut self, node: &NodeName, gate: &Gate) -> Vec<TargetIndex> {
        let targets: Vec<_> = self.candidates_on(node).iter().map(|it| it.target).collect();
        targets.iter().for_each(|&target| self.targets.get_mut(target).gate = gate.clone());
        targets
    }

    /// Lets the waiting targets in, or skips their cells if most canaries have failed alike.
    fn open_gate(&mut self, Cohort { canaries, waiting }: Cohort, fleet: &Fleet, cx: &mut Context) {
        let mut failing = BTreeMap::<Signature, BTreeSet<NodeName>>::new();
        for node in &canaries {
            for &signature in self.targets_on(node).flat_map(failures) {
                failing.entry(signature).or_default().insert(node.clone());
            }
        }
        let failed = failing.into_values().find(|nodes| nodes.len() * 2 > canaries.len());
        let reason =
            failed.map(|failed| Reason::CanariesFailed { failed, canaries: canaries.len() });
        for target in waiting {
            self.targets.get_mut(target).gate = Gate::Open;
            if let Some(reason) = &reason {
                self.skip(target, |_, _| true, reason, fleet, cx);
                self.advance(target, cx);
            }
        }
        cx.emit(Signal::WakeRun(self.plan.id));
    }
}

fn failures(target: &Target) -> &[Signature] {
    match &target.gate {
        Gate::Canary { failures, .. } => failures,
        Gate::Open | Gate::Behind { .. } => &[],
    }
}
