//! What the coordinator says in a result that it has judged, or put together from several.

use crate::{BadPath, Breach, NodeName};

/// A text in one of these is an agent's own message. `nodes` and `partners` are hostlists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remark<'a> {
    OutOfLimit(&'a Breach),
    /// Telemetry failed a case that also had an error of its own.
    AlarmAndError {
        alarm: &'a str,
        error: &'a str,
    },
    /// The gravest message of a group's members.
    OfMember {
        node: &'a NodeName,
        message: &'a str,
    },

    NoPortTested,
    PortIsEfa,
    PortHadNoPartner,
    PortOnBadPath(&'a BadPath),
    RailCutOff,
    BadPort {
        tests: usize,
        partners: &'a str,
        gravest: PairFault<'a>,
        is_either_end: bool,
    },

    BadCollective {
        nodes: &'a str,
        fault: CollectiveFault<'a>,
        blame: CollectiveBlame,
    },
    NoCollectiveCompletes(CollectiveFault<'a>),
}

/// What went wrong between two ports.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PairFault<'a> {
    Blocked(&'a str),
    Failed(&'a str),
    Slow { own: PairSpeed, usual: PairSpeed },
}

/// Of the slower direction.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PairSpeed {
    pub bytes_per_second: f64,
    pub latency_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CollectiveFault<'a> {
    Failed(&'a str),
    Slow { bytes_per_second: f64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CollectiveBlame {
    ThisNode,
    AnyMember,
    SetUp,
}
