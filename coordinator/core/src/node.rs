//! What is stored of a node: what its agent says, what operators have decided, and how far its
//! spool is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use gpufarm_model::{
    Declared, Device, DeviceId, DeviceKind, DeviceList, ExpectedNode, Finding, Health, Labels,
    LogLine, NodeName, NodeView, Note, PciAddress, RuntimeState, SpoolId, TelemetrySnapshot,
    Timestamp, Waiver,
};
use serde::{Deserialize, Serialize};

use crate::drain::HookState;
use crate::evidence::Incident;
use crate::telemetry::{History, Surroundings};
use crate::{Evidence, Knowledge, NodeFacts, inventory_check};

/// Most nodes share one catalogue, so each distinct one is stored once, under a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CatalogueId(pub u32);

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
    /// What the kernel logged against the node, or against slots in which no GPU was ever listed.
    pub(crate) strays: Vec<(PciAddress, Incident)>,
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
    pub(crate) announced: HookState,
    /// When each sweep last took it, by the sweep's title.
    pub(crate) swept: BTreeMap<String, Timestamp>,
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
            strays: Vec::new(),
            boot: String::new(),
            reboot: None,
            silent: None,
            expected: None,
            hold: None,
            retired: None,
            retired_devices: BTreeSet::new(),
            waivers: Vec::new(),
            announced: HookState::default(),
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

    pub fn is_retired(&self) -> bool {
        self.retired.is_some()
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.hold.is_none() && self.retired.is_none()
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
        let filled = |slot| devices.iter().any(|d| d.pci.is_some_and(|pci| pci.same_board(slot)));
        self.strays.retain(|(slot, incident)| incident.code.is_of_node() || !filled(*slot));
    }

    /// Notes an incident of the node's own, or of a GPU that was dead before the agent could list
    /// it. A GPU that a mask hides is not this agent's to report.
    pub(crate) fn log_stray(&mut self, slot: PciAddress, incident: Incident) {
        const STRAYS_KEPT: usize = 32;
        if !self.inventory.masks.is_empty() && !incident.code.is_of_node() {
            return;
        }
        let key = |slot: PciAddress, incident: &Incident| (slot, incident.code, incident.xid);
        self.strays.retain(|(known, earlier)| key(*known, earlier) != key(slot, &incident));
        self.strays.push((slot, incident));
        // Notices are the first to make room.
        self.strays.sort_by_key(|(_, incident)| incident.code.state() == Health::Healthy);
        self.strays.truncate(STRAYS_KEPT);
    }

    /// The devices that are there, and then those that were. The retired ones too.
    pub(crate) fn all_devices(&self) -> impl Iterator<Item = &Device> {
        self.inventory.devices.iter().chain(self.absent.iter().map(|gone| &gone.device))
    }

    /// The devices that should be there.
    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.all_devices().filter(|device| !self.retired_devices.contains(&device.id))
    }

    /// Those of them that are.
    pub(crate) fn present(&self) -> impl Iterator<Item = &Device> {
        self.inventory.devices.iter().filter(|device| !self.retired_devices.contains(&device.id))
    }

    pub(crate) fn device(&self, id: &DeviceId) -> Option<&Device> {
        self.all_devices().find(|device| device.id == *id)
    }

    /// How the node differs from the operator's inventory.
    pub(crate) fn inventory_check(&self) -> Vec<Finding> {
        let expected = self.expected.as_ref().filter(|_| self.has_connected());
        expected.map_or(Vec::new(), |expected| {
            inventory_check::findings(expected, &self.inventory, &Vec::from_iter(self.present()))
        })
    }

    /// Why one back end is broken, on a node whose GPUs still work through the other. Passing on
    /// that one alone would hide what a driver upgrade has done.
    pub(crate) fn broken_backend(&self) -> Option<String> {
        let works = |device: &Device| device.kind == DeviceKind::Gpu && !device.access.is_empty();
        self.inventory.breakage().filter(|_| self.present().any(works))
    }

    pub(crate) fn surroundings(&self, knowledge: &Knowledge) -> Surroundings<'_> {
        Surroundings {
            snapshot: &self.snapshot,
            declared: Declared::of(&self.labels).unwrap_or_default(),
            history: Some(&self.history),
            fleet: knowledge.norms.for_node(&self.snapshot),
        }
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

impl NodeFacts {
    /// Of a node that nothing is known of yet.
    pub fn new(name: NodeName) -> Self {
        Self {
            record: NodeRecord::new(name).into(),
            contact: Contact::default(),
            evidence: [].into(),
        }
    }

    pub(crate) fn evidence_of(&self, device: &DeviceId) -> &Evidence {
        static NONE: LazyLock<Evidence> = LazyLock::new(Evidence::default);
        self.evidence.get(device).map_or(&NONE, |evidence| evidence)
    }

    pub(crate) fn evidence_mut(&mut self, device: &DeviceId) -> &mut Evidence {
        Arc::make_mut(self.evidence.entry(device.clone()).or_default())
    }

    pub(crate) fn last_seen(&self, connected: bool, now: Timestamp) -> Option<Timestamp> {
        self.record.has_connected().then_some(if connected { now } else { self.contact.last_seen })
    }

    pub fn into_view(self, connected: bool, now: Timestamp) -> NodeView {
        let (last_seen, record) =
            (self.last_seen(connected, now), Arc::unwrap_or_clone(self.record));
        NodeView {
            occupied: self.contact.occupied,
            name: record.name,
            connected,
            last_seen,
            agent_version: record.agent_version,
            labels: record.labels,
            inventory: record.inventory,
            expected: record.expected,
            hold: record.hold,
            retired: record.retired,
            retired_devices: record.retired_devices.into_iter().collect(),
            waivers: record.waivers,
        }
    }
}

/// The part of a node's state that changes with every delivery.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub(crate) last_seen: Timestamp,
    /// The last record taken from each of the node's latest spools, the current one first.
    cursors: Vec<(SpoolId, u64)>,
    /// The boot and the number of the last line taken from the kernel's log.
    log_cursor: Option<(String, u64)>,
    /// It has other work, and takes only forced runs.
    pub(crate) occupied: bool,
}

impl Contact {
    const SPOOLS_KEPT: usize = 8;

    pub(crate) fn switch_to(&mut self, spool: SpoolId) {
        let known = self.cursors.iter().position(|&(id, _)| id == spool);
        let entry = known.map_or((spool, 0), |index| self.cursors.remove(index));
        self.cursors.insert(0, entry);
        self.cursors.truncate(Self::SPOOLS_KEPT);
    }

    pub(crate) fn cursor(&self) -> u64 {
        self.cursors.first().map_or(0, |&(_, sequence)| sequence)
    }

    /// Moves the cursor to `sequence`, and says whether that record is new.
    pub(crate) fn advance(&mut self, sequence: u64) -> bool {
        match self.cursors.first_mut() {
            Some((_, cursor)) if sequence > *cursor => {
                *cursor = sequence;
                true
            }
            _ => false,
        }
    }

    /// Whether a line is new. An agent that restarts reads the log from its beginning again.
    pub(crate) fn advance_log(&mut self, line: &LogLine) -> bool {
        let seen = |(boot, last): &(String, u64)| *boot == line.boot && line.sequence <= *last;
        let is_new = !self.log_cursor.as_ref().is_some_and(seen);
        if is_new {
            self.log_cursor = Some((line.boot.clone(), line.sequence));
        }
        is_new
    }
}
