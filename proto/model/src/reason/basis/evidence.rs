//! What a device's results show, or have yet to show.

use std::time::Duration;

use crate::{Backend, Breach, CaseName, FindingCode, Floor, Timestamp};

#[derive(Debug, Clone, PartialEq)]
pub enum EvidenceBasis {
    Failed(StandingFailure),
    Slow {
        case: CaseName,
        slowness: Slowness,
    },
    LooksSlow(CaseName),
    OutOfLimit {
        case: CaseName,
        breach: Breach,
    },
    Stalled {
        times: usize,
        window: Duration,
    },
    Cleared {
        times: usize,
        window: Duration,
        last: FindingCode,
    },

    // What health lacks.
    NoQuickPass,
    LacksQuickPasses {
        missing: usize,
        all: usize,
        first: CaseName,
    },
    PassedOnOtherDriver {
        then: String,
        now: String,
    },
    PassedInFuture(Timestamp),
    PassedLongAgo {
        ago: Duration,
        freshness: Duration,
    },
    /// The tests of an active check.
    NotAllPassed,

    // What qualification lacks.
    OpenCells {
        count: u32,
        case: CaseName,
        backend: Backend,
        why: WhyOpen,
    },
    NoCaseSupported,
    ShortLoad {
        load: Duration,
        required: Duration,
    },
    UnknownProfileModel(String),
    UnknownFloorModel(Floor),
    NoFloorForUnits {
        floor: Floor,
        units: u32,
    },
    FloorUnchecked(Floor),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandingFailure {
    pub case: Option<CaseName>,
    pub backend: Backend,
    pub code: FindingCode,
    pub ago: Duration,
    /// The result's, or empty if it was not kept.
    pub message: String,
    /// The failure's parameters, if the case has since passed with lighter ones.
    pub unmet_params: Option<Vec<String>>,
    /// How many other cases have failed in this way.
    pub more_cases: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Slowness {
    pub value: f64,
    pub unit: String,
    /// Its speed as a share of the reference's.
    pub share: f64,
    pub reference: SpeedReference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpeedReference {
    NominalRate,
    MedianOfPeers(u32),
}

/// Why a required case has no pass that counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhyOpen {
    NotRun,
    Failed,
    Unsupported,
    /// It was unsupported, but not on the present versions with all of the node's devices.
    UnsupportedBefore,
    OtherVersions,
    TooOld,
    TooLight,
}
