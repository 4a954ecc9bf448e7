//! Planning: from a request and the nodes that are known, to targets and their cells.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::{
    Backend, Basis, CaseRequest, Counts, Coverage, Device, DeviceKind, Family, FindingCode,
    NodeBasis, NodeName, Reason, Refusal, RunRequest, TargetSubject, Unmatched, bounds,
};
use typed_index_collections::{TiSlice, TiVec};

use super::target::{BackendQueue, Gate};
use crate::fleet::Absence;
use crate::index::CaseIndex;
use crate::{Candidate, NodeRecord, Rerun, Target, TargetIndex};

/// A node that the request selects.
pub(crate) struct SelectedNode<'a> {
    pub record: &'a NodeRecord,
    pub connected: bool,
    /// The node has been gone for longer than its lease.
    pub is_away: bool,
    pub occupied: bool,
}

/// Something that the request asks for, and on which no cell can be planned.
pub(crate) struct Gap<'a> {
    pub node: NodeName,
    pub device: Option<&'a Device>,
    pub reason: Reason,
}

#[derive(Default)]
pub(crate) struct Layout<'a> {
    pub targets: TiVec<TargetIndex, Target>,
    pub candidates: BTreeMap<NodeName, Vec<Candidate>>,
    pub gaps: Vec<Gap<'a>>,
    pub cpu_devices: u32,
    /// For each model, the nodes that go first.
    pub canaries: BTreeMap<String, Vec<NodeName>>,
}

pub(crate) fn lay_out<'a>(
    request: &RunRequest,
    rerun: Option<&Rerun>,
    cases: &TiSlice<CaseIndex, CaseRequest>,
    nodes: &[SelectedNode<'a>],
    unknown_nodes: Vec<NodeName>,
) -> Result<Layout<'a>, Refusal> {
    check_devices_exist(&request.selection.devices, nodes)?;
    let mut layout = Layout::default();
    unknown_nodes.into_iter().for_each(|node| layout.skip(&node, None, Reason::NeverConnected));
    let mut served = BTreeMap::<TargetSubject, Vec<(&SelectedNode<'a>, &Device)>>::new();
    for selected in nodes {
        for device in layout.plannable_devices(request, selected, nodes.len() == 1) {
            served
                .entry(subject(request.coverage, &selected.record.name, device))
                .or_default()
                .push((selected, device));
        }
    }

    let mut models = BTreeMap::<&NodeName, (&String, &SelectedNode<'a>)>::new();
    for (subject, mut devices) in served {
        // Cells that only they could take would wait until the deadline.
        if devices.iter().any(|(node, _)| !node.is_away) {
            devices.retain(|(node, _)| !node.is_away);
        }
        let is_allowed =
            |backend: &Backend| request.selection.backend.is_none_or(|only| only == *backend);
        let backends = devices.iter().flat_map(|(_, device)| device.backends()).filter(is_allowed);
        let (node, device) = devices[0];
        let is_wanted = |backend, case: &CaseRequest| {
            case.is_for(device)
                && rerun.is_none_or(|r| r.wants(&node.record.name, device, backend, &case.name))
        };
        let queues = queues(cases, &backends.collect(), is_wanted);
        if queues.is_empty() {
            continue;
        }
        for &(node, device) in &devices {
            let candidate =
                Candidate { device: device.id.clone(), target: layout.targets.next_key() };
            layout.candidates.entry(node.record.name.clone()).or_default().push(candidate);
            layout.cpu_devices += u32::from(device.kind == DeviceKind::Cpu);
            models.entry(&node.record.name).or_insert((&device.model, node));
        }
        let awaited = !devices.iter().any(|(node, _)| node.connected);
        layout.targets.push(Target {
            subject,
            queues,
            round: 1,
            spent: Duration::ZERO,
            awaited,
            gate: Gate::Open,
            earlier: Counts::default(),
            finished: false,
        });
    }
    layout.targets.shrink_to_fit();
    if let Some(count) = request.pacing.canary {
        layout.pick_canaries(count as usize, models);
    }
    Ok(layout)
}

impl<'a> Layout<'a> {
    fn skip(&mut self, node: &NodeName, device: Option<&'a Device>, reason: Reason) {
        self.gaps.push(Gap { node: node.clone(), device, reason });
    }

    /// Returns the node's devices that can be planned for, and notes a gap for whatever cannot.
    fn plannable_devices(
        &mut self,
        request: &RunRequest,
        selected: &SelectedNode<'a>,
        is_alone: bool,
    ) -> Vec<&'a Device> {
        let (record, node, wanted) =
            (selected.record, &selected.record.name, &request.selection.devices);
        let is_masked = |d: &Device| {
            record.inventory.device(&d.id).is_none() && record.absence(d) == Absence::Masked
        };
        let is_picked = |device: &&Device| match wanted.is_empty() {
            true => !is_masked(device),
            false => wanted.iter().any(|name| device.answers_to(name)),
        };
        let mut devices: Vec<_> = record.devices().filter(is_picked).collect();
        // Under `once` a node need take no part, unless it was asked for by name.
        let is_named =
            request.nodes.names.contains(node) || (!wanted.is_empty() && !devices.is_empty());
        let is_needed = is_named || (request.coverage == Coverage::Every && wanted.is_empty());

        let is_absent = request.coverage == Coverage::Once && is_needed && !selected.connected;
        let unknown = (!record.has_connected()).then_some(Reason::NeverConnected);
        let absent = is_absent.then_some(Reason::NotConnected);
        let unreachable = request.unreachable.get(node).map(|why| {
            Reason::Unreachable(why[..why.floor_char_boundary(bounds::TEXT_BYTES)].into())
        });
        if let Some(reason) = record.out_of_service().or(unreachable).or(unknown).or(absent) {
            if is_needed {
                self.skip(node, None, reason);
            }
            return Vec::new();
        }
        if wanted.is_empty()
            && (is_needed || is_alone)
            && let Some(reason) = missing_gpus(record)
                .or_else(|| devices.is_empty().then(|| record.inventory.why_empty()))
        {
            self.skip(node, None, reason);
        }
        let backend = request.selection.backend;
        if let Some(reason) = record.broken_backend().filter(|_| is_needed && backend.is_none()) {
            self.skip(node, None, reason);
        }
        devices.retain(|&device| {
            let Some(reason) = lacks_backend(device, backend) else { return true };
            if is_needed {
                self.skip(node, Some(device), reason);
            }
            false
        });
        devices
    }

    /// `models` gives each node's model, and how it stands. Those that could start now are preferred.
    fn pick_canaries(
        &mut self,
        count: usize,
        models: BTreeMap<&NodeName, (&String, &SelectedNode<'_>)>,
    ) {
        let mut nodes: Vec<_> = models.into_iter().collect();
        nodes.sort_by_key(|&(_, (_, node))| (!node.connected, node.occupied));
        for (node, (model, _)) in nodes {
            let canaries = self.canaries.entry(model.clone()).or_default();
            let gate = if canaries.len() < count {
                canaries.push(node.clone());
                Gate::Canary { model: model.clone(), failures: Vec::new() }
            } else {
                Gate::Behind { model: model.clone() }
            };
            self.candidates[node]
                .iter()
                .for_each(|candidate| self.targets[candidate.target].gate = gate.clone());
        }
    }
}

fn subject(coverage: Coverage, node: &NodeName, device: &Device) -> TargetSubject {
    match coverage {
        Coverage::Every => TargetSubject::Device { node: node.clone(), device: device.id.clone() },
        Coverage::Once => {
            TargetSubject::Model { model: device.model.clone(), driver: device.driver.clone() }
        }
    }
}

fn check_devices_exist(wanted: &[String], nodes: &[SelectedNode<'_>]) -> Result<(), Refusal> {
    let devices = || nodes.iter().flat_map(|node| node.record.devices());
    match wanted.iter().find(|name| !devices().any(|device| device.answers_to(name))) {
        None => Ok(()),
        Some(name) => {
            Err(Refusal::NoSuchDevice(Unmatched::among(name, devices().map(|it| it.id.as_str()))))
        }
    }
}

fn missing_gpus(record: &NodeRecord) -> Option<Reason> {
    record.inventory_check().into_iter().find_map(|finding| match finding.basis {
        Basis::Node(NodeBasis::GpuCount(count)) if finding.code == FindingCode::DeviceMissing => {
            Some(Reason::GpuMissing(count))
        }
        Basis::Node(NodeBasis::GpusMayBeHidden(count)) => {
            Some(record.inventory.breakage().unwrap_or(Reason::GpuHidden(count)))
        }
        _ => None,
    })
}

fn lacks_backend(device: &Device, only: Option<Backend>) -> Option<Reason> {
    let lacks = only.map_or(device.access.is_empty(), |backend| !device.has(backend));
    lacks.then(|| device.unusable_reason.clone().map_or(Reason::NoBackend(only), Reason::Unusable))
}

/// Conformance cases go to each back end, and hardware cases to the preferred one.
fn queues(
    cases: &TiSlice<CaseIndex, CaseRequest>,
    backends: &BTreeSet<Backend>,
    is_wanted: impl Fn(Backend, &CaseRequest) -> bool,
) -> Vec<BackendQueue> {
    let queue = |&backend: &Backend| {
        let is_preferred = backends.first() == Some(&backend);
        let applies = |case: &CaseRequest| {
            (is_preferred || case.family == Family::Conformance) && is_wanted(backend, case)
        };
        BackendQueue::new(backend, cases.keys().filter(|&case| applies(&cases[case])).collect())
    };
    let mut queues = Vec::with_capacity(backends.len());
    queues.extend(backends.iter().map(queue).filter(|queue| !queue.planned.is_empty()));
    queues
}

/// How long the slowest target's first round should take.
pub(crate) fn first_round(
    cases: &TiSlice<CaseIndex, CaseRequest>,
    targets: &TiSlice<TargetIndex, Target>,
) -> Duration {
    let of = |target: &Target| target.open().map(|(_, case)| cases[case].estimate).sum();
    targets.iter().map(of).max().unwrap_or_default()
}
