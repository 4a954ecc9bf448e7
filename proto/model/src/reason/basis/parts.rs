//! What is wrong with a network port or with the host.

use std::time::Duration;

use crate::{
    Aspect, BadPath, Basis, CaseName, Counter, Fact, FactValue, Hidden, Lanes, LinkRate, LinkState,
    NumaNode, PciAddress, Unread,
};

#[derive(Debug, Clone, PartialEq)]
pub enum PortBasis {
    NoneSeen {
        expected: u32,
    },
    NoneUp,
    Count {
        up: u32,
        expected: u32,
    },
    Down {
        state: LinkState,
        pci: Option<PciAddress>,
        wanted: WhyWanted,
    },
    Slowed {
        now: LinkRate,
        best: LinkRate,
    },
    NarrowPcie {
        now: Lanes,
        best: Lanes,
    },
    Flapping {
        times: u64,
        window: Duration,
    },
    Rose {
        counter: Counter,
        rise: u64,
        window: Duration,
    },
    Total {
        counter: Counter,
        total: u64,
    },
    /// The counter can go no higher.
    Saturated {
        counter: Counter,
        total: u64,
    },
    Uncounted(Unread),
    BadPath(BadPath),
    /// `message` is the result's.
    Failed {
        case: Option<CaseName>,
        ago: Duration,
        message: String,
    },
}

/// Why a port that is not up should be.
#[derive(Debug, Clone, PartialEq)]
pub enum WhyWanted {
    /// The agent is set to use it.
    Named,
    /// The node has too few ports up, as this shows.
    Shortage(Box<Basis>),
    WasUp,
    MayBeInUse,
    HadCable,
    /// It is the gap in a set of like ports.
    LikesAreUp {
        up: usize,
        all: usize,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum HostBasis {
    Silent,
    Hidden {
        aspects: Vec<Aspect>,
        why: Hidden,
    },
    /// `empty` are the places that the lost parts had.
    Lost {
        fact: Fact,
        had: FactValue,
        has: FactValue,
        empty: Vec<String>,
    },
    UnevenMemory {
        least: NumaNode,
        most: NumaNode,
    },
    /// The driver's word.
    DriveState(String),
    RetiredMemory {
        bytes: u64,
    },
    PastMemoryErrors {
        part: String,
        count: u64,
    },
    MemoryErrors {
        part: String,
        errors: ErrorCount,
    },
    PcieErrors {
        pci: PciAddress,
        errors: ErrorCount,
    },
    Acs {
        bridges: usize,
        first: PciAddress,
    },
    IommuTranslates,
    NoGpuDirect,
    LockedMemoryLimit {
        bytes: u64,
    },
    /// The last collective across nodes went through the host's memory.
    StagedCollective,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCount {
    pub counter: Counter,
    pub count: u64,
    /// Unset for errors that count whenever they happened.
    pub window: Option<Duration>,
}

/// One node or part, against those of its likes that differ from it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comparison {
    pub likes: Likes,
    pub fact: Fact,
    pub own: FactValue,
    /// The least that those have.
    pub theirs: FactValue,
    /// Some of those have more than `theirs`.
    pub is_lower_bound: bool,
    /// How many those are, of `total` likes.
    pub count: u32,
    pub total: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likes {
    Nodes,
    PortsOfNode,
    DrivesOfNode,
}
