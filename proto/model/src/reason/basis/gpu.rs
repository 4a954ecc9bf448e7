//! What a GPU's telemetry shows.

use std::time::Duration;

use crate::{Gauge, Unread};

#[derive(Debug, Clone, PartialEq)]
pub enum GpuBasis {
    /// No source of telemetry knows the GPU.
    Unknown,
    Silent,
    Lost,
    AsksForReset,
    Recovery(RecoveryAction),
    Unread {
        gauges: Vec<Gauge>,
        why: Unread,
    },
    Above {
        gauge: Gauge,
        value: f64,
    },
    CountedSinceReset {
        gauge: Gauge,
        count: u64,
    },
    Hot {
        celsius: f64,
        limit: f64,
    },
    HotMemory {
        celsius: f64,
        limit: f64,
    },
    FewLinks {
        up: f64,
        expected: ExpectedValue,
    },
    LowPowerLimit {
        watts: f64,
        expected: ExpectedValue,
    },
    LoweredPowerLimit {
        watts: f64,
        default: f64,
    },
    NarrowInUnknownSlot {
        width: f64,
        best: f64,
    },

    // During a case.
    Rose {
        gauge: Gauge,
        rise: u64,
    },
    Lasted {
        gauge: Gauge,
        time: Duration,
    },
    CorrectedErrors {
        count: u64,
        limit: u64,
    },
    MemoryPeaked {
        celsius: f64,
        limit: f64,
    },
    LinksDropped {
        up: f64,
        wanted: f64,
    },
    PcieWidth {
        actual: f64,
        wanted: f64,
    },
    PcieGeneration {
        actual: f64,
        wanted: f64,
    },
}

/// What NVIDIA's driver asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecoveryAction {
    GpuReset,
    BusReset,
    Reboot,
    DrainPeerTraffic,
    RecoverImexDomain,
    Unknown,
}

/// What a board should have of one gauge.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ExpectedValue {
    pub value: f64,
    pub source: ExpectedBy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExpectedBy {
    Inventory,
    Hardware,
    History,
    Model,
    Neighbours,
    Fleet,
}
