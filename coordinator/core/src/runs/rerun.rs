//! The cells of an earlier run that failed or did not run.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{
    Backend, CaseName, CaseResult, Coverage, Device, DeviceId, NodeName, PciAddress, Refusal,
    RunRequest, RunSummary, Scope, Selection,
};

use crate::RunPlan;

type Cells = BTreeSet<(Backend, CaseName)>;

#[derive(Debug, Clone, Default)]
struct OnNode {
    /// The node failed its roll call, so all of it is to be tested.
    whole: bool,
    node_wide: Cells,
    devices: BTreeMap<DeviceId, (Option<PciAddress>, Cells)>,
}

#[derive(Debug, Clone)]
pub struct Rerun {
    coverage: Coverage,
    /// A device that fell short of a duration goes through all of it again.
    pub(crate) has_duration: bool,
    nodes: BTreeMap<NodeName, OnNode>,
    /// Under `once`, where the place is of no account.
    anywhere: Cells,
}

impl Rerun {
    pub fn new(run: &RunSummary) -> Self {
        Self {
            coverage: run.coverage,
            has_duration: run.duration.is_some(),
            nodes: [].into(),
            anywhere: [].into(),
        }
    }

    pub fn add(&mut self, problem: &CaseResult) {
        let attempt = &problem.attempt;
        let cell = attempt.backend.map(|backend| (backend, attempt.case.clone()));
        self.anywhere.extend(cell.clone());
        // Its partners are selected too. Those that had no problem only lend a hand.
        for partner in attempt.group.iter().flat_map(|group| group.nodes()) {
            self.nodes.entry(partner.clone()).or_default();
        }
        let Some(node) = &problem.node else { return };
        let node = self.nodes.entry(node.clone()).or_default();
        let Some((setup, cell)) = attempt.setup.as_ref().zip(cell) else {
            node.whole = true;
            return;
        };
        if attempt.scope != Scope::Device {
            node.node_wide.insert(cell.clone());
        }
        node.devices
            .entry(setup.device.clone())
            .or_insert((setup.pci, Cells::new()))
            .1
            .insert(cell);
    }

    /// Gives `request` the earlier run's selection, seed and pacing, and the nodes that had problems.
    pub fn complete(
        &self,
        request: &mut RunRequest,
        run: &RunSummary,
        plan: RunPlan,
    ) -> Result<(), Refusal> {
        if !run.state.has_ended() {
            return Err(Refusal::StillRunning(run.id));
        }
        if run.pruned() > 0 {
            return Err(Refusal::Pruned(run.id));
        }
        let (force, no_triage) = (request.selection.force, request.selection.no_triage);
        request.selection = Selection { seed: Some(run.seed), force, no_triage, ..plan.selection };
        request.coverage = run.coverage;
        request.pacing.canary = request.pacing.canary.or(plan.pacing.canary);
        if request.pacing.max_parallel.is_empty() {
            request.pacing.max_parallel = plan.pacing.max_parallel;
        }
        let names = &mut request.nodes.names;
        if run.coverage == Coverage::Every {
            let asked_for = |name: &&NodeName| names.is_empty() || names.contains(*name);
            *names = self.nodes.keys().filter(asked_for).cloned().collect();
            return if names.is_empty() { Err(Refusal::NothingToRepeat(run.id)) } else { Ok(()) };
        }
        if names.is_empty() && request.nodes.labels.is_empty() {
            request.nodes = plan.nodes;
        }
        if self.anywhere.is_empty() && self.nodes.is_empty() {
            Err(Refusal::NothingToRepeat(run.id))
        } else {
            Ok(())
        }
    }

    pub(crate) fn wants(
        &self,
        node: &NodeName,
        device: &Device,
        backend: Backend,
        case: &CaseName,
    ) -> bool {
        let cell = (backend, case.clone());
        let Some(node) = self.nodes.get(node).filter(|_| self.coverage == Coverage::Every) else {
            let is_whole = self.has_duration || self.anywhere.is_empty();
            return self.coverage == Coverage::Once && (is_whole || self.anywhere.contains(&cell));
        };
        let own = match node.devices.get(&device.id) {
            Some((_, cells)) => self.has_duration || cells.contains(&cell),
            // A board that has taken a failed one's slot has passed nothing.
            None => node.devices.values().any(|(slot, _)| slot.is_some() && *slot == device.pci),
        };
        node.whole || own || node.node_wide.contains(&cell)
    }
}
