//! The health of nodes and devices, as it is reported.

pub(crate) mod chart;
pub(crate) mod decision;
pub(crate) mod finding;
pub(crate) mod history;
pub(crate) mod qualification;
pub(crate) mod severity;

use std::time::Duration;

use crate::str_enum;
use crate::{
    Backend, BadPath, BoardReading, CaseName, Device, Finding, FindingCode, Host, Labels, NodeName,
    Note, Outcome, Port, Timestamp, Verdict,
};

str_enum! {
    /// Ordered from best to worst.
    pub enum Health as "health state" {
        Healthy = "healthy",
        Unknown = "unknown",
        Degraded = "degraded",
        Unhealthy = "unhealthy",
    }
}

impl From<Health> for Verdict {
    fn from(state: Health) -> Self {
        match state {
            Health::Healthy => Self::Pass,
            Health::Unknown => Self::Incomplete,
            Health::Degraded | Health::Unhealthy => Self::Fail,
        }
    }
}

/// The latest word on one suite, for one device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SuiteStatus {
    pub suite: String,
    pub outcome: Outcome,
    pub at: Timestamp,
}

/// A device's latest figure of one kind, beside its peers'.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct MetricValue {
    pub case: CaseName,
    pub backend: Backend,
    pub metric: String,
    pub unit: String,
    pub value: f64,
    /// The devices of its model, driver and power limit that have this figure, itself too.
    pub peers: u32,
    /// Unset if they are too few to be a baseline.
    pub median: Option<f64>,
    /// Its speed as a share of the median's.
    pub relative: Option<f64>,
    /// Confirmed as slow.
    pub slow: bool,
}

/// An operator cleared a board while this stood against it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Repair {
    pub at: Timestamp,
    pub code: FindingCode,
}

str_enum! {
    pub enum ServiceState as "state of service" {
        Drained = "drained",
        /// It is drained and healthy, but has yet to pass a profile.
        AwaitsPass = "awaits_pass",
        /// It should be drained, but as many nodes are as may be.
        DrainWithheld = "drain_withheld",
        /// It should be drained, but the site's command failed.
        DrainFailed = "drain_failed",
    }
}

str_enum! {
    /// What a webhook is told of a node.
    pub enum AlertKind as "kind of alert" {
        /// It has a finding that it did not have, and that is `degraded` or `unhealthy`.
        Fault = "fault",
        Recovered = "recovered",
        NotDrained = "not_drained",
        AgentAway = "agent_away",
        AgentBack = "agent_back",
    }
}

/// Where a node stands with the site's scheduler, unless it is simply in service.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Service {
    pub state: ServiceState,
    /// What it has yet to pass.
    pub profile: Option<String>,
}

impl Service {
    /// Whether a bad node still takes jobs.
    pub fn is_undrained(&self) -> bool {
        matches!(self.state, ServiceState::DrainWithheld | ServiceState::DrainFailed)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeviceHealth {
    pub device: Device,
    pub state: Health,
    /// Worst first.
    pub reasons: Vec<Finding>,
    pub suites: Vec<SuiteStatus>,
    /// Its latest telemetry.
    pub reading: Option<BoardReading>,
    pub figures: Vec<MetricValue>,
    /// The time for which it ran hardware tests on its present driver, and all of them passed.
    pub load: Duration,
    /// The recent ones, oldest first.
    pub repairs: Vec<Repair>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PortHealth {
    pub port: Port,
    pub state: Health,
    /// It is up, or should be. Nothing is held against one that is not.
    pub is_used: bool,
    /// What it last carried to another node, in bytes a second.
    pub tested_rate: Option<f64>,
    /// The port is sound, but this path from it is not.
    pub bad_path: Option<BadPath>,
    /// Worst first. Each message names the port.
    pub reasons: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeHealth {
    pub name: NodeName,
    /// The worst among its devices, its ports and its own findings.
    pub state: Health,
    pub connected: bool,
    /// Unset if it has never connected.
    pub last_seen: Option<Timestamp>,
    pub hold: Option<Note>,
    pub service: Option<Service>,
    pub labels: Labels,
    /// The findings that belong to no one device or port.
    pub findings: Vec<Finding>,
    pub devices: Vec<DeviceHealth>,
    pub ports: Vec<PortHealth>,
    /// The server's product name.
    pub product: Option<String>,
    pub host: Option<Box<Host>>,
    /// The node's and its devices'. Each message begins with the slots that it is about.
    pub notices: Vec<Finding>,
}

impl NodeHealth {
    /// Every reason for the node's state, worst first, each with the device it is about.
    pub fn reasons(&self) -> Vec<(Option<&Device>, &Finding)> {
        let of_ports = self.ports.iter().flat_map(|port| &port.reasons);
        let own = self.findings.iter().chain(of_ports).map(|finding| (None, finding));
        let of_devices = self.devices.iter().flat_map(|health| {
            health.reasons.iter().map(|finding| (Some(&health.device), finding))
        });
        let mut reasons: Vec<_> = own.chain(of_devices).collect();
        reasons.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.state));
        reasons
    }
}
