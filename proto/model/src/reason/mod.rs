//! Why the coordinator did what it did, as values. `gpufarm-report` has the sentence for each.

pub(crate) mod advice;
pub(crate) mod audited;
pub(crate) mod basis;
pub(crate) mod history;
pub(crate) mod refusal;
pub(crate) mod remark;
pub(crate) mod wait;

use std::collections::BTreeSet;

use crate::{
    Advice, AuditEvent, Audited, Backend, Basis, CaseName, Cause, Class, Credential, DeviceId,
    FindingCode, GpuCount, Happening, LibraryAttempt, NodeName, Observation, Outage, Outcome,
    RawFinding, Remark, Slowness, Subject,
};

/// Why a cell has no attempt by a device, or why a node has nothing to test.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    NeverConnected,
    NotConnected,
    /// No agent could be started on the node. These are the words of ssh, or of srun.
    Unreachable(String),
    /// The node's agent was there for this run alone, and is gone.
    AgentLost,
    NodeHeld,
    NodeRetired,
    DeviceRetired,
    /// The node has no GPU, and left this many CPU devices out.
    NoDevice {
        cpus_left_out: u32,
    },
    /// The node shows no GPU while this visibility mask is set.
    Masked(String),
    /// The node's devices no longer include this one, on this back end.
    NotListed(Backend),
    /// The device lacks the back end that the run asks for, or has none at all.
    NoBackend(Option<Backend>),
    RuntimeBroken(LibraryAttempt),
    /// The agent's own words on why no runtime can use the device.
    Unusable(String),
    /// The agent's own words on why it gave the device up.
    GivenUp(String),
    /// A GPU is certainly gone.
    GpuMissing(GpuCount),
    /// The set-up may hide a GPU.
    GpuHidden(GpuCount),
    AgentLacksCase,
    TestNotDeclared,
    /// Every attempt that the cell is allowed was cut off.
    OutOfAttempts,
    CanariesFailed {
        failed: BTreeSet<NodeName>,
        canaries: usize,
    },
    /// The case needs a second node, and the run can give it none.
    NoPartner,
    NoPort,
    /// No other node of the run has the like ports or GPUs that a fabric case needs.
    NoFabricPartner,
    NeedsHip,
    /// Every partner that a fabric case tried was lost, or could not take part.
    PartnersFailed,
    /// A collective across nodes leaves out a node that has failed another fabric case.
    FailedEarlier,
    Cancelled,
    Expired,
    ExpiredWhileOccupied,
}

impl Reason {
    fn outcome(&self) -> Outcome {
        match self {
            Self::GpuMissing(_) => Outcome::Fail,
            Self::RuntimeBroken(_) | Self::Unusable(_) | Self::OutOfAttempts => Outcome::Error,
            Self::NoPort | Self::NoFabricPartner | Self::NeedsHip => Outcome::Unsupported,
            _ => Outcome::NotRun,
        }
    }

    /// What stands in for the result of a cell that was skipped for this reason.
    pub fn observation(&self, wording: &Wording) -> Observation {
        let outcome = self.outcome();
        let cause = (outcome == Outcome::Fail).then_some(Cause::DeviceFault);
        Observation { cause, ..Observation::new(outcome, (wording.reason)(self)) }
    }
}

/// What a run has a cell list for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum TargetSubject {
    Device {
        node: NodeName,
        device: DeviceId,
    },
    /// Any device of this model and driver.
    Model {
        model: String,
        driver: String,
    },
}

/// Something that keeps a run from passing, and does not show in its counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shortfall {
    UnknownNode { name: NodeName, nearest: Option<String> },
    NoNode,
    NoDevice,
    RequiredCaseUnsupported(CaseName),
    NothingSupported(TargetSubject),
    NothingToRepeat(TargetSubject),
    StoreDamaged,
}

/// How triage reached its class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TriageReason {
    SlowThreeTimes,
    PeersFailAlike(usize),
    DidNotRepeat,
    PeersPass(usize),
    NoPeer,
    NoPeerPasses,
    CouldNotRepeat,
    /// These peers fail alike, but a peer of another triage job has passed.
    AnotherPeerPassed,
}

impl TriageReason {
    pub fn class(self) -> Class {
        match self {
            Self::SlowThreeTimes => Class::Slow,
            Self::PeersFailAlike(_) => Class::Software,
            Self::DidNotRepeat => Class::Intermittent,
            Self::PeersPass(_) => Class::Hardware,
            Self::NoPeer | Self::NoPeerPasses | Self::CouldNotRepeat | Self::AnotherPeerPassed => {
                Class::Inconclusive
            }
        }
    }
}

/// Turns reasons into the sentences that are stored and shown. No code reads those sentences.
#[derive(Debug, Clone, Copy)]
pub struct Wording {
    pub reason: fn(&Reason) -> String,
    pub shortfall: fn(&Shortfall) -> String,
    /// With the slow metric, if that is what was triaged.
    pub triage: fn(TriageReason, Option<&Slowness>) -> String,
    pub basis: fn(&Basis) -> String,
    /// A finding's whole message.
    pub finding: fn(&RawFinding) -> String,
    /// Begins a message with its subject.
    pub subject: fn(&Subject, &str) -> String,
    pub action: fn(&Advice, FindingCode, Option<Class>) -> String,
    pub remark: fn(Remark<'_>) -> String,
    pub happening: fn(Happening<'_>) -> String,
    pub outage: fn(&Outage<'_>) -> String,
    pub audit: fn(&Audited) -> AuditEvent,
    pub credential: fn(&Credential) -> String,
}
