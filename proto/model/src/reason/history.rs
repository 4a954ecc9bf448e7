//! What happened to a board or a node. It becomes a line of its history.

use std::collections::BTreeSet;

use crate::{
    AdminAction, Backend, CaseName, Class, Counts, Device, DeviceId, EventKind, NodeName,
    Observation, Port, PortResult, RawFinding,
};

#[derive(Debug, Clone, Copy)]
pub enum Happening<'a> {
    BoardArrived(&'a Device),
    BoardChanged(&'a Device),
    BoardVanished,
    BoardMoved {
        device: &'a DeviceId,
        to: &'a NodeName,
    },
    ServerArrived(&'a ServerVersions<'a>),
    ServerChanged(&'a ServerVersions<'a>),
    PortCameUp(&'a Port),
    Rebooted(&'a Outage<'a>),
    Alarmed(&'a RawFinding),
    Logged(&'a str),
    Tested {
        title: &'a str,
        counts: &'a Counts,
    },
    Failed {
        case: &'a CaseName,
        backend: Backend,
        seen: &'a Observation,
    },
    PortFailed {
        case: &'a CaseName,
        found: &'a PortResult,
    },
    /// `message` is the diagnosis's.
    Diagnosed {
        case: &'a CaseName,
        class: Class,
        message: &'a str,
    },
    Decided {
        action: AdminAction,
        reason: &'a str,
    },
}

impl Happening<'_> {
    pub fn kind(self) -> EventKind {
        match self {
            Self::BoardArrived(_) | Self::ServerArrived(_) => EventKind::Arrived,
            Self::BoardChanged(_) | Self::ServerChanged(_) | Self::PortCameUp(_) => {
                EventKind::Changed
            }
            Self::BoardVanished | Self::BoardMoved { .. } => EventKind::Vanished,
            Self::Rebooted(_) | Self::Alarmed(_) => EventKind::Alarmed,
            Self::Logged(_) => EventKind::Logged,
            Self::Tested { .. } => EventKind::Tested,
            Self::Failed { .. } | Self::PortFailed { .. } => EventKind::Failed,
            Self::Diagnosed { .. } => EventKind::Diagnosed,
            Self::Decided { .. } => EventKind::Decided,
        }
    }
}

/// What a node's history follows of its server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerVersions<'a> {
    pub product: Option<&'a str>,
    pub serial: Option<&'a str>,
    pub bios: Option<&'a str>,
    pub kernel: Option<&'a str>,
    pub os: Option<&'a str>,
    pub adapter_firmware: BTreeSet<&'a str>,
}

/// What a node was doing when it went down in mid-test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outage<'a> {
    pub cases: &'a [&'a CaseName],
    /// Of its hottest GPU.
    pub celsius: Option<f64>,
    /// Of all its GPUs together.
    pub watts: Option<f64>,
}
