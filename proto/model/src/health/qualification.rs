//! Qualification: every expected device against every required case, across runs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{
    CaseName, DeviceId, DeviceKind, Finding, Floor, NodeFilter, NodeName, Selection, Timestamp,
    Verdict, Waiver,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QualifyRequest {
    /// Its cases, back end, parameters and duration are what is required.
    pub selection: Selection,
    pub nodes: NodeFilter,
    /// Earlier passes do not count.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeviceQualification {
    pub id: DeviceId,
    pub kind: DeviceKind,
    pub model: String,
    pub serial: Option<String>,
    /// These four count cells: a case on a back end.
    pub passed: u32,
    pub unsupported: u32,
    pub waived: u32,
    pub open: u32,
    /// The time for which it ran hardware tests, and all of them passed.
    pub load: Duration,
    /// Whether any of its figures had peers or a floor to be held against.
    pub has_baseline: bool,
    pub reasons: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeQualification {
    pub name: NodeName,
    /// `incomplete` is untested.
    pub verdict: Verdict,
    /// Those that belong to no one device.
    pub reasons: Vec<Finding>,
    pub devices: Vec<DeviceQualification>,
    /// The waivers in force.
    pub waivers: Vec<Waiver>,
    pub notices: Vec<Finding>,
    /// Whether it has passed a required case that reaches another node over the fabric.
    pub has_fabric_pass: bool,
    /// Its agent should be connected and is not, so what has happened to it lately is unknown.
    pub is_away: bool,
}

/// A floor of the profile, and what it was applied to.
#[derive(Debug, Clone, PartialEq)]
pub struct FloorUse {
    pub floor: Floor,
    /// How many of the selected devices have its model.
    pub devices: u32,
    /// Whether any device of the whole farm has.
    pub is_model_known: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Qualification {
    pub title: String,
    /// Of all that is required, so that two reports with one hash had one standard.
    pub hash: String,
    pub cases: u32,
    /// How many of them each suite has.
    pub suites: BTreeMap<String, u32>,
    /// The least share by which a device must trail its peers to be slow.
    pub peer_gap: f64,
    /// Those of them that test the fabric between nodes.
    pub fabric: Vec<CaseName>,
    /// The time under load that is required.
    pub duration: Option<Duration>,
    pub at: Timestamp,
    /// Those that bear on a required case.
    pub floors: Vec<FloorUse>,
    /// The models of the whole farm's devices.
    pub models: Vec<String>,
    pub nodes: Vec<NodeQualification>,
}

impl Qualification {
    /// Takes in a further part of the same answer.
    pub fn append(&mut self, part: Self) {
        self.nodes.extend(part.nodes);
        self.floors.iter_mut().zip(part.floors).for_each(|(all, part)| all.devices += part.devices);
    }

    /// That of the worst node. No node at all is no pass.
    pub fn verdict(&self) -> Verdict {
        self.nodes.iter().map(|node| node.verdict).max().unwrap_or(Verdict::Incomplete)
    }
}
