//! The life of one board, from node to node.

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{BoardReading, Device, NodeName, ResultId, RunId, Timestamp};

str_enum! {
    pub enum EventKind as "kind of event" {
        /// It was listed on a node, for the first time or after an absence.
        Arrived = "arrived",
        Vanished = "vanished",
        /// Its driver, VBIOS or slot changed.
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
}

#[derive(Debug, Clone, PartialEq)]
pub struct History {
    /// As it was last seen.
    pub device: Device,
    /// Where it was last seen.
    pub node: NodeName,
    /// Oldest first.
    pub events: Vec<BoardEvent>,
}
