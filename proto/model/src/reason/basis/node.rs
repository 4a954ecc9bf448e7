//! What is wrong with a node as a whole, or with the list of its devices.

use std::time::Duration;

use crate::Reason;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeBasis {
    NeverConnected,
    /// `outage` is as the node's record stores it.
    Rebooted {
        ago: Duration,
        outage: String,
    },
    FellSilent {
        ago: Duration,
    },
    /// A line of the kernel's log.
    Logged(String),
    /// The agent's own words on what it could not read.
    Unread(String),

    DeviceVanished {
        ago: Duration,
    },
    /// These visibility masks may hide the device.
    DeviceMasked(Vec<String>),
    /// With the agent's own words on why, if it gave any.
    DeviceUnusable(Option<String>),
    RuntimeStopped {
        ago: Duration,
        breakage: Option<Reason>,
    },

    NoGpuListed,
    GpuCount(GpuCount),
    /// The node is short of GPUs, and its set-up may hide them.
    GpusMayBeHidden(GpuCount),
    /// `actual` is empty if it is unknown.
    GpuDiffers {
        property: GpuProperty,
        actual: String,
        wanted: String,
    },
    SerialsAbsent(Vec<String>),
    ChassisDiffers {
        actual: String,
        wanted: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuCount {
    pub present: usize,
    pub expected: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuProperty {
    Model,
    Driver,
    Vbios,
}
