//! The life of one board, from node to node, or of one node's host and ports.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::serde_as_text;
use crate::str_enum;
use crate::{
    BoardReading, Device, DeviceId, Invalid, NodeFilter, NodeName, ResultId, RunId, Timestamp,
};

/// Whose history an event is part of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HistoryKey {
    Board(DeviceId),
    /// Written with a colon in front, with which no device id starts.
    Node(NodeName),
}

impl From<&DeviceId> for HistoryKey {
    fn from(id: &DeviceId) -> Self {
        Self::Board(id.clone())
    }
}

impl From<&NodeName> for HistoryKey {
    fn from(name: &NodeName) -> Self {
        Self::Node(name.clone())
    }
}

impl fmt::Display for HistoryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Board(id) => write!(f, "{id}"),
            Self::Node(name) => write!(f, ":{name}"),
        }
    }
}

impl FromStr for HistoryKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix(':') {
            Some(name) => name.parse().map(Self::Node),
            None => text.parse().map(Self::Board),
        }
    }
}

serde_as_text!(HistoryKey);

str_enum! {
    pub enum EventKind as "kind of event" {
        /// It was listed on a node, for the first time or after an absence.
        Arrived = "arrived",
        Vanished = "vanished",
        /// Its driver, firmware or slot changed, or a port went up or down.
        Changed = "changed",
        /// Its part in a run ended.
        Tested = "tested",
        /// A case failed that had no such failure standing.
        Failed = "failed",
        Diagnosed = "diagnosed",
        /// The kernel logged a line about it.
        Logged = "logged",
        /// Its telemetry began to show something wrong.
        Alarmed = "alarmed",
        /// An operator cleared, retired or reinstated it.
        Decided = "decided",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoardEvent {
    pub at: Timestamp,
    pub node: NodeName,
    pub kind: EventKind,
    pub message: String,
    pub run: Option<RunId>,
    /// The failure, or the attempts of a diagnosis.
    pub results: Vec<ResultId>,
    /// The board's last telemetry, where it vanished or alarmed.
    pub reading: Option<BoardReading>,
    /// The metrics of a run, each under the coordinator's own number for it. They travel as trends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub measures: Vec<(u32, f32)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HistoryRequest {
    /// A board's id, the start of its id or its serial, or a hostlist. If it is empty, `nodes` decides.
    pub subject: String,
    pub nodes: NodeFilter,
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct History {
    /// As it was last seen. Unset in the history of a node's host and ports.
    pub device: Option<Device>,
    /// Where it was last seen.
    pub node: NodeName,
    /// Oldest first.
    pub events: Vec<BoardEvent>,
}

impl History {
    pub fn empty(device: Option<Device>, node: NodeName) -> Self {
        Self { device, node, events: Vec::new() }
    }

    pub fn key(&self) -> HistoryKey {
        self.device.as_ref().map_or_else(|| (&self.node).into(), |device| (&device.id).into())
    }
}
