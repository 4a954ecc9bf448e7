//! Why a request changed nothing, or its caller was turned away.

use std::collections::BTreeSet;

use crate::bounds::LimitExceeded;
use crate::{DeviceFilter, Identity, Invalid, NodeName, RunId, SelectError, Timestamp};

/// A name that matches nothing, with the known name that it is most like.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unmatched {
    pub name: String,
    pub nearest: Option<String>,
}

impl Unmatched {
    pub fn among<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { name: name.into(), nearest: crate::text::nearest(name, known).map(Into::into) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Selection(SelectError),
    LimitExceeded(LimitExceeded),
    Invalid(Invalid),
    QueueFull(usize),
    /// The labels, as `KEY=VALUE`.
    NoSuchLabels(String),
    NoSuchQuotaLabel(Unmatched),
    NoSuchDevice(Unmatched),
    NoSuchModel(DeviceFilter),
    NoSuchCase(Unmatched),
    NoSuchSubject(Unmatched),
    NoSuchWaiver(String),
    AmbiguousDevice {
        name: String,
        matches: usize,
    },
    DeadlineTooShort,
    PacingOfNoNodes,
    CanaryWithOnce,
    FabricWithOnce,
    StillRunning(RunId),
    NothingToRepeat(RunId),
    Pruned(RunId),
    NeedsReason,
    /// A device was named for a hold. These nodes have it.
    HoldNeedsNode(BTreeSet<NodeName>),
    WaiverNeedsOwner,
    WaiverExpired(Timestamp),
    TooManyWaivers(NodeName, usize),
    TooManySerials {
        node: NodeName,
        serials: usize,
        gpus: u32,
    },
    SerialTwice {
        serial: String,
        nodes: [NodeName; 2],
    },
    DeclaredTwice(NodeName),
    TooManyNodes,
}

impl From<SelectError> for Refusal {
    fn from(error: SelectError) -> Self {
        Self::Selection(error)
    }
}

impl From<LimitExceeded> for Refusal {
    fn from(error: LimitExceeded) -> Self {
        Self::LimitExceeded(error)
    }
}

/// Why a caller is turned away, or its request about credentials is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    Revoked(Identity),
    Superseded(Identity),
    Expired(Identity),
    BadToken,
    /// Whom the token is for.
    NotGranted(String),
    Taken(Identity),
    StaleToken(Identity),
    Invalid(Invalid),
    ReplaceNeedsNodes,
    AgentTokenForPerson,
    TokenLifetime,
    IssuedBySite,
    HasCertificate(Identity),
    NoSuchToken,
    NoSuchMember {
        who: Identity,
        nearest: Option<String>,
    },
}
