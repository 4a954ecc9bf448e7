//! Results: immutable attempts at a cell, which is a target, a back end, a case and a round.

pub(crate) mod diagnosis;
pub(crate) mod observation;
pub(crate) mod outcome;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{
    Backend, CaseName, Counters, Device, DeviceId, DeviceKind, FindingCode, Group, NodeName,
    Observation, Outcome, Params, PciAddress, PortName, ResultId, RunId, Scope, Seed, Timestamp,
    Trace,
};

str_enum! {
    /// Why an attempt was made.
    pub enum Purpose as "purpose" {
        Planned = "planned",
        /// An earlier attempt was cut off.
        Retry = "retry",
        /// To find out what a failure is due to.
        Triage = "triage",
        /// To check a slow figure before it is flagged.
        Confirm = "confirm",
        /// An operator asked for a stored result again.
        Replay = "replay",
        /// To give another node a partner, in a case on several nodes.
        Partner = "partner",
        /// One of the measurements from which the coordinator concludes a fabric case.
        Survey = "survey",
    }
}

impl Purpose {
    /// Whether such an attempt is one of its run's cells.
    pub fn counts(self) -> bool {
        !matches!(self, Self::Triage | Self::Confirm | Self::Partner | Self::Survey)
    }
}

/// The board, its slot, and the versions in force during an attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub device: DeviceId,
    pub kind: DeviceKind,
    pub model: String,
    pub pci: Option<PciAddress>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub driver: String,
    pub runtime: String,
    pub agent_version: String,
}

impl Setup {
    pub fn new(device: &Device, backend: Backend, agent_version: &str) -> Self {
        let access = device.access.iter().find(|access| access.backend == backend);
        let runtime = access.map(|access| access.runtime.clone()).unwrap_or_default();
        Self { runtime, agent_version: agent_version.into(), ..Self::of_board(device) }
    }

    /// For a device that no runtime ran a case on.
    pub fn of_board(device: &Device) -> Self {
        Self {
            device: device.id.clone(),
            kind: device.kind,
            model: device.model.clone(),
            pci: device.pci,
            serial: device.serial.clone(),
            vbios: device.vbios.clone(),
            driver: device.driver.clone(),
            runtime: String::new(),
            agent_version: String::new(),
        }
    }
}

/// One attempt at a cell. It holds all that is needed to make it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub run: RunId,
    /// Absent if no device was there to take the cell.
    pub setup: Option<Setup>,
    pub backend: Option<Backend>,
    pub case: CaseName,
    pub scope: Scope,
    /// The nodes that ran the case together, if it takes several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// Zero if the case did not run.
    pub case_version: u32,
    /// From 1.
    pub round: u32,
    /// From 1.
    pub number: u32,
    pub purpose: Purpose,
    pub seed: Seed,
    pub params: Params,
    pub duration: Duration,
    pub observation: Observation,
    /// Absent if the device has no telemetry.
    pub telemetry: Option<Trace>,
    /// How much the error counters of the node's ports rose meanwhile, for the ports where any did.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub port_errors: BTreeMap<PortName, Counters>,
}

impl Attempt {
    pub fn device(&self) -> Option<&DeviceId> {
        self.setup.as_ref().map(|setup| &setup.device)
    }

    pub fn outcome(&self) -> Outcome {
        self.observation.outcome
    }
}

/// Something in a case's telemetry that fails it, whatever its answers were.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub code: FindingCode,
    pub message: String,
}

/// An attempt, as the store keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub id: ResultId,
    /// When the coordinator received it.
    pub at: Timestamp,
    /// Absent for a cell of `once` coverage that no node took.
    pub node: Option<NodeName>,
    /// It arrived after its run had ended, so it feeds health and nothing else.
    pub late: bool,
    pub attempt: Attempt,
    pub alarms: Vec<Alarm>,
}

/// Narrows a run's results. An empty set leaves its field open.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResultFilter {
    pub nodes: BTreeSet<NodeName>,
    pub outcomes: BTreeSet<Outcome>,
    pub include_late: bool,
    /// Leaves out the attempts that are no cell of the run.
    pub only_cells: bool,
    /// Leaves out each result's telemetry, which is most of its size.
    pub without_telemetry: bool,
}

impl ResultFilter {
    /// The results that stand between a run and `pass`.
    pub fn problems() -> Self {
        let outcomes = <Outcome as crate::StrEnum>::ALL.iter().copied();
        Self {
            outcomes: outcomes.filter(|outcome| outcome.is_problem()).collect(),
            only_cells: true,
            ..Self::default()
        }
    }

    /// Whether pages that hold no trouble can be skipped unread.
    pub fn wants_only_problems(&self) -> bool {
        !self.outcomes.is_empty() && self.outcomes.iter().all(|outcome| outcome.is_problem())
    }

    pub fn admits(&self, result: &CaseResult) -> bool {
        (self.include_late || !result.late)
            && (!self.only_cells || result.attempt.purpose.counts())
            && (self.outcomes.is_empty() || self.outcomes.contains(&result.attempt.outcome()))
            && (self.nodes.is_empty()
                || result.node.as_ref().is_some_and(|n| self.nodes.contains(n)))
    }
}
