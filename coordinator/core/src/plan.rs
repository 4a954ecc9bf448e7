//! Planning: from a request and the nodes that are known, to targets and their cells.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::text::nearest_hint;
use gpufarm_model::{
    Backend, CaseRequest, Cause, Counts, Coverage, Device, DeviceKind, Family, FindingCode,
    NodeName, Observation, Outcome, RunRequest,
};

use crate::node::Absence;
use crate::target::{BackendQueue, Gate, Subject};
use crate::{Candidate, NodeRecord, Refusal, Rerun, Target};

pub(crate) const NOT_CONNECTED: &str =
    "the node is not connected: start its agent, or leave it out with --nodes";
const NEVER_CONNECTED: &str =
    "no agent has connected under this name: check it, or start `farmctl agent` there";

/// A node that the request selects.
pub(crate) struct SelectedNode<'a> {
    pub record: &'a NodeRecord,
    pub connected: bool,
    /// For longer than its lease.
    pub is_away: bool,
    pub occupied: bool,
}

/// Something that the request asks for, and on which no cell can be planned.
pub(crate) struct Gap<'a> {
    pub node: NodeName,
    pub device: Option<&'a Device>,
    pub seen: Observation,
}

#[derive(Default)]
pub(crate) struct Layout<'a> {
    pub targets: Vec<Target>,
    pub seats: BTreeMap<NodeName, Vec<Candidate>>,
    pub gaps: Vec<Gap<'a>>,
    pub cpu_devices: u32,
    /// For each model, the nodes that go first.
    pub canaries: BTreeMap<String, Vec<NodeName>>,
}

/// Why a node takes no test just now, if it does not.
pub(crate) fn out_of_service(record: &NodeRecord) -> Option<String> {
    let held =
        record.hold.as_ref().map(|_| "the node is on hold: `farmctl release` ends that".into());
    let retired = record
        .retired
        .as_ref()
        .map(|_| "the node is retired: `farmctl reinstate` brings it back".into());
    retired.or(held)
}

pub(crate) fn lay_out<'a>(
    request: &RunRequest,
    rerun: Option<&Rerun>,
    cases: &[CaseRequest],
    nodes: &[SelectedNode<'a>],
    strangers: Vec<NodeName>,
) -> Result<Layout<'a>, Refusal> {
    check_devices_exist(&request.selection.devices, nodes)?;
    let mut layout = Layout::default();
    strangers.into_iter().for_each(|node| layout.skip(&node, NEVER_CONNECTED));
    let mut served = BTreeMap::<Subject, Vec<(&SelectedNode<'a>, &Device)>>::new();
    for candidate in nodes {
        for device in layout.call_roll(request, candidate, nodes.len() == 1) {
            served
                .entry(subject(request.coverage, &candidate.record.name, device))
                .or_default()
                .push((candidate, device));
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
            rerun.is_none_or(|r| r.wants(&node.record.name, device, backend, &case.name))
        };
        let lanes = lanes(cases, &backends.collect(), is_wanted);
        if lanes.is_empty() {
            continue;
        }
        for &(node, device) in &devices {
            let seat = Candidate { device: device.id.clone(), target: layout.targets.len() };
            layout.seats.entry(node.record.name.clone()).or_default().push(seat);
            layout.cpu_devices += u32::from(device.kind == DeviceKind::Cpu);
            models.entry(&node.record.name).or_insert((&device.model, node));
        }
        let awaited = !devices.iter().any(|(node, _)| node.connected);
        layout.targets.push(Target {
            subject,
            lanes,
            round: 1,
            spent: Duration::ZERO,
            awaited,
            gate: Gate::Open,
            earlier: Counts::default(),
            finished: false,
        });
    }
    if let Some(count) = request.pacing.canary {
        layout.pick_canaries(count as usize, models);
    }
    Ok(layout)
}

impl<'a> Layout<'a> {
    fn skip(&mut self, node: &NodeName, why: impl Into<String>) {
        self.gaps.push(Gap {
            node: node.clone(),
            device: None,
            seen: Observation::new(Outcome::NotRun, why),
        });
    }

    /// Returns the node's devices that can be planned for, and notes a gap for whatever cannot.
    fn call_roll(
        &mut self,
        request: &RunRequest,
        candidate: &SelectedNode<'a>,
        is_alone: bool,
    ) -> Vec<&'a Device> {
        let (record, node, wanted) =
            (candidate.record, &candidate.record.name, &request.selection.devices);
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

        let is_absent = request.coverage == Coverage::Once && is_needed && !candidate.connected;
        let excuse = out_of_service(record)
            .or_else(|| (!record.has_connected()).then(|| NEVER_CONNECTED.into()));
        if let Some(why) = excuse.or_else(|| is_absent.then(|| NOT_CONNECTED.into())) {
            if is_needed {
                self.skip(node, why);
            }
            return Vec::new();
        }
        if wanted.is_empty() && (is_needed || is_alone) {
            let shortfall =
                record.inventory_check().into_iter().find_map(|finding| match finding.code {
                    FindingCode::DeviceMissing => {
                        Some(Observation::fail(Cause::DeviceFault, finding.message))
                    }
                    FindingCode::DeviceUnreachable => {
                        Some(unavailable_outcome(record, finding.message))
                    }
                    _ => None,
                });
            let emptiness = || {
                devices
                    .is_empty()
                    .then(|| unavailable_outcome(record, record.inventory.why_empty()))
            };
            self.gaps.extend(shortfall.or_else(emptiness).map(|seen| Gap {
                node: node.clone(),
                device: None,
                seen,
            }));
        }
        if let Some(why) =
            record.broken_backend().filter(|_| is_needed && request.selection.backend.is_none())
        {
            self.gaps.push(Gap {
                node: node.clone(),
                device: None,
                seen: Observation::new(Outcome::Error, why),
            });
        }
        devices.retain(|&device| {
            let Some(seen) = lacks_backend(device, request.selection.backend) else { return true };
            self.gaps.extend(is_needed.then(|| Gap {
                node: node.clone(),
                device: Some(device),
                seen,
            }));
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
            self.seats[node].iter().for_each(|seat| self.targets[seat.target].gate = gate.clone());
        }
    }
}

fn subject(coverage: Coverage, node: &NodeName, device: &Device) -> Subject {
    match coverage {
        Coverage::Every => Subject::Device { node: node.clone(), device: device.id.clone() },
        Coverage::Once => {
            Subject::Model { model: device.model.clone(), driver: device.driver.clone() }
        }
    }
}

fn check_devices_exist(wanted: &[String], nodes: &[SelectedNode<'_>]) -> Result<(), Refusal> {
    let devices = || nodes.iter().flat_map(|node| node.record.devices());
    match wanted.iter().find(|name| !devices().any(|device| device.answers_to(name))) {
        None => Ok(()),
        Some(name) => {
            let hint = nearest_hint(name, devices().map(|device| device.id.as_str()));
            Err(Refusal::NoSuchDevice { name: name.clone(), hint })
        }
    }
}

/// What a device that is not there counts as: an error if a broken runtime explains it.
pub(crate) fn unavailable_outcome(record: &NodeRecord, otherwise: String) -> Observation {
    match record.inventory.breakage() {
        Some(breakage) => Observation::new(Outcome::Error, breakage),
        None => Observation::new(Outcome::NotRun, otherwise),
    }
}

fn lacks_backend(device: &Device, only: Option<Backend>) -> Option<Observation> {
    let hint = "run `farmctl devices` on the node to see what to add";
    let why = match only {
        Some(backend) if !device.has(backend) => {
            format!("the device has no {backend} back end: leave out --backend, or {hint}")
        }
        _ if device.access.is_empty() => format!("no runtime can use the device: {hint}"),
        _ => return None,
    };
    Some(match &device.unusable_reason {
        Some(unusable_reason) => Observation::new(Outcome::Error, unusable_reason),
        None => Observation::new(Outcome::NotRun, why),
    })
}

/// Conformance cases go to each back end, and hardware cases to the preferred one.
fn lanes(
    cases: &[CaseRequest],
    backends: &BTreeSet<Backend>,
    is_wanted: impl Fn(Backend, &CaseRequest) -> bool,
) -> Vec<BackendQueue> {
    let lane = |&backend: &Backend| {
        let is_preferred = backends.first() == Some(&backend);
        let applies = |case: &CaseRequest| {
            (is_preferred || case.family == Family::Conformance) && is_wanted(backend, case)
        };
        BackendQueue::new(backend, (0..cases.len()).filter(|&case| applies(&cases[case])).collect())
    };
    backends.iter().map(lane).filter(|lane| !lane.planned.is_empty()).collect()
}

/// How long the slowest target's first round should take.
pub(crate) fn first_round(cases: &[CaseRequest], targets: &[Target]) -> Duration {
    let of = |target: &Target| target.open().map(|(_, case)| cases[case].estimate).sum();
    targets.iter().map(of).max().unwrap_or_default()
}
