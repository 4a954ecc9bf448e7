//! What is stored of a node: what its agent says, and what operators have decided.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{
    Declared, Device, DeviceId, DeviceKind, DeviceList, ExpectedNode, Health, Labels, NodeFilter,
    NodeName, Note, PciAddress, RawFinding, Reason, RuntimeState, TelemetrySnapshot, Timestamp,
    Waiver,
};
use serde::{Deserialize, Serialize};

use super::inventory_check;
use crate::CatalogueId;
use crate::evidence::Incident;
use crate::parts::{PartFindings, PartHistory, Parts, Peers};
use crate::sweeps::SweepId;
use crate::telemetry::{History, Norms, Surroundings};
use crate::verdict::alerts::Told;
use crate::verdict::drain::Probation;

/// A device that the node once had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Absentee {
    pub device: Device,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: NodeName,
    /// The agent's, with the inventory's over them.
    pub labels: Labels,
    own_labels: Labels,
    pub(crate) agent_version: String,
    /// Unset until its agent first connects.
    pub(crate) catalogue: Option<CatalogueId>,
    /// The agent's process, whose catalogue that is.
    pub(crate) instance: u64,
    pub(crate) transient: bool,
    pub(crate) inventory: DeviceList,
    pub(crate) absent: Vec<Absentee>,
    /// The latest telemetry.
    #[serde(rename = "vitals")]
    pub(crate) snapshot: TelemetrySnapshot,
    #[serde(default)]
    pub(crate) history: History,
    #[serde(default)]
    pub(crate) parts: PartHistory,
    /// Where format 1 kept the host's incidents. The upgrade moves them to the host's evidence.
    #[serde(rename = "strays", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) format_1_incidents: Vec<(PciAddress, Incident)>,
    pub(crate) boot: String,
    /// What went with the last reboot that cut a test off.
    pub(crate) reboot: Option<(Timestamp, String)>,
    /// Since when it has given no sign of life, if it had work at the time.
    pub(crate) silent: Option<Timestamp>,
    pub(crate) expected: Option<ExpectedNode>,
    pub(crate) hold: Option<Note>,
    pub(crate) retired: Option<Note>,
    pub(crate) retired_devices: BTreeSet<DeviceId>,
    pub(crate) waivers: Vec<Waiver>,
    #[serde(rename = "announced")]
    pub(crate) hook: HookState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probation: Option<Probation>,
    /// What the webhook was last told.
    #[serde(default, skip_serializing_if = "Told::is_default")]
    pub told: Told,
    /// When each sweep last took the node.
    pub(crate) swept: BTreeMap<SweepId, Timestamp>,
}

/// Why a device that was seen before is not listed now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Absence {
    /// A runtime that used to list it answered without it.
    Missing,
    /// A visibility mask may hide it.
    Masked,
    /// A runtime that used to list it is gone or broken, as after half a driver upgrade.
    Unreachable,
}

impl NodeRecord {
    pub(crate) fn new(name: NodeName) -> Self {
        Self {
            name,
            labels: Labels::new(),
            own_labels: Labels::new(),
            agent_version: String::new(),
            catalogue: None,
            instance: 0,
            transient: false,
            inventory: DeviceList::default(),
            absent: Vec::new(),
            snapshot: TelemetrySnapshot::default(),
            history: History::default(),
            parts: PartHistory::default(),
            format_1_incidents: Vec::new(),
            boot: String::new(),
            reboot: None,
            silent: None,
            expected: None,
            hold: None,
            retired: None,
            retired_devices: BTreeSet::new(),
            waivers: Vec::new(),
            hook: HookState::default(),
            probation: None,
            told: Told::default(),
            swept: BTreeMap::new(),
        }
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.catalogue.is_some()
    }

    /// Whether it is part of the fleet: seen or declared, and not retired.
    pub fn is_expected(&self) -> bool {
        self.retired.is_none() && (self.has_connected() || self.expected.is_some())
    }

    /// A node that shows no device goes by what the inventory says of it.
    pub fn is_picked_by(&self, filter: &NodeFilter) -> bool {
        let is_declared = |it: &ExpectedNode| {
            let [model, driver] =
                [&it.model, &it.driver].map(|it| it.as_deref().unwrap_or_default());
            self.devices().next().is_none() && filter.devices.admits_version(model, driver)
        };
        filter.admits(&self.name, &self.labels)
            && (filter.devices.is_empty()
                || self.devices().any(|device| filter.devices.admits(device))
                || self.expected.as_ref().is_some_and(is_declared))
    }

    /// Whether it has an agent that is meant to stay.
    pub fn has_lasting_agent(&self) -> bool {
        self.has_connected() && !self.transient
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_some()
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.hold.is_none() && self.retired.is_none()
    }

    /// Why the node takes no test just now, if it does not.
    pub(crate) fn out_of_service(&self) -> Option<Reason> {
        let retired = self.retired.as_ref().map(|_| Reason::NodeRetired);
        retired.or(self.hold.as_ref().map(|_| Reason::NodeHeld))
    }

    pub(crate) fn take_labels(&mut self, own: Labels) {
        let declared = self.expected.iter().flat_map(|expected| expected.labels.clone());
        self.labels = own.clone().into_iter().chain(declared).collect();
        self.own_labels = own;
    }

    /// To declare a node is to want it back, if it was retired.
    pub(crate) fn expect(&mut self, expected: Option<ExpectedNode>) {
        self.retired.take_if(|_| expected.is_some());
        self.expected = expected;
        self.take_labels(self.own_labels.clone());
    }

    /// Takes a new inventory, and remembers the devices that it lacks.
    pub(crate) fn take_inventory(&mut self, inventory: DeviceList, now: Timestamp) {
        let before = std::mem::replace(&mut self.inventory, inventory);
        // A CPU device has no slot, and gets another id when its runtime renames it.
        let is_known = |id| {
            before.device(id).is_some() || self.absent.iter().any(|gone| gone.device.id == *id)
        };
        let cpus_renamed =
            self.inventory.devices.iter().any(|d| d.kind == DeviceKind::Cpu && !is_known(&d.id));
        self.absent
            .extend(before.devices.into_iter().map(|device| Absentee { device, since: now }));
        if cpus_renamed || self.inventory.cpus_left_out.is_some() {
            self.absent.retain(|gone| gone.device.kind == DeviceKind::Gpu);
        }
        let stands_for = |present: &Device, gone: &Device| {
            // Another board in the same slot is a repair, and no loss.
            let is_replaced = present.pci.is_some() && present.pci == gone.pci;
            // Nor is a partition lost if its board is now divided in another way.
            let is_regrouped = present.pci.zip(gone.pci).is_some_and(|(a, b)| a.same_board(b))
                && present.compute_units > gone.compute_units;
            present.id == gone.id || is_replaced || is_regrouped
        };
        let devices = &self.inventory.devices;
        self.absent.retain(|gone| !devices.iter().any(|device| stands_for(device, &gone.device)));
    }

    /// The present devices and then the absent ones, retired or not.
    pub(crate) fn all_devices(&self) -> impl Iterator<Item = &Device> {
        self.inventory.devices.iter().chain(self.absent.iter().map(|gone| &gone.device))
    }

    /// The devices that should be there.
    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.all_devices().filter(|device| !self.retired_devices.contains(&device.id))
    }

    /// The devices that are there, and are not retired.
    pub(crate) fn present(&self) -> impl Iterator<Item = &Device> {
        self.inventory.devices.iter().filter(|device| !self.retired_devices.contains(&device.id))
    }

    pub(crate) fn device(&self, id: &DeviceId) -> Option<&Device> {
        self.all_devices().find(|device| device.id == *id)
    }

    /// How the node differs from the operator's inventory.
    pub(crate) fn inventory_check(&self) -> Vec<RawFinding> {
        let expected = self.expected.as_ref().filter(|_| self.has_connected());
        let Some(expected) = expected else { return Vec::new() };
        let present = Vec::from_iter(self.present());
        let mut findings = inventory_check::findings(expected, &self.inventory, &present);
        findings.extend(inventory_check::chassis(expected, self.snapshot.host.as_deref()));
        findings
    }

    /// Why one back end is broken, on a node whose GPUs still work through the other. Passing on
    /// that one alone would hide what a driver upgrade has done.
    pub(crate) fn broken_backend(&self) -> Option<Reason> {
        let works = |device: &Device| device.kind == DeviceKind::Gpu && !device.access.is_empty();
        self.inventory.breakage().filter(|_| self.present().any(works))
    }

    pub(crate) fn surroundings(&self, norms: &Norms) -> Surroundings<'_> {
        Surroundings {
            snapshot: &self.snapshot,
            declared: Declared::of(&self.labels).unwrap_or_default(),
            history: Some(&self.history),
            fleet: norms.for_node(&self.snapshot),
        }
    }

    /// The devices on the board at `pci`.
    pub(crate) fn devices_at(&self, pci: PciAddress) -> impl Iterator<Item = &Device> {
        self.all_devices().filter(move |it| it.pci.is_some_and(|own| own.same_board(pci)))
    }

    /// What the readings of its ports and its host come to.
    pub(crate) fn judge_parts(&self, peers: Peers<'_>, now: Timestamp) -> PartFindings {
        let ports_expected = self.expected.as_ref().and_then(|expected| expected.ports);
        let parts =
            Parts { snapshot: &self.snapshot, history: &self.parts, peers, ports_expected, now };
        parts.judge(|pci| self.devices_at(pci).next().is_some())
    }

    pub(crate) fn absence(&self, gone: &Device) -> Absence {
        let any_is =
            |state| self.inventory.runtimes.iter().any(|r| r.state == state && gone.has(r.backend));
        if !self.inventory.masks.is_empty() {
            Absence::Masked
        } else if any_is(RuntimeState::Answered) && !any_is(RuntimeState::Broken) {
            Absence::Missing
        } else {
            Absence::Unreachable
        }
    }
}

/// What the drain hook was last told of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookState {
    pub state: Health,
    /// The last drain or resume that succeeded was a drain.
    pub drained: bool,
    /// A drain or a resume has been begun since, and may or may not have taken effect.
    #[serde(default)]
    pub is_pending: bool,
}

impl Default for HookState {
    fn default() -> Self {
        Self { state: Health::Unknown, drained: false, is_pending: false }
    }
}
