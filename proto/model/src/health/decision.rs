//! What operators decide about nodes and devices.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{DeviceId, FindingCode, NodeName, Pattern, Timestamp};

str_enum! {
    pub enum AdminAction as "act" {
        /// Forgets the evidence, good and bad, of one device or of a node's faulty ones.
        Clear = "clear",
        /// Keeps tests off a node.
        Hold = "hold",
        Release = "release",
        /// Stops expecting a node or a device.
        Retire = "retire",
        Reinstate = "reinstate",
        Waive = "waive",
        /// Its subject is a waiver's number.
        RevokeWaiver = "revoke_waiver",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub act: AdminAction,
    /// A hostlist, or a device by its id, the start of its id or its serial.
    pub subject: String,
    pub reason: String,
    /// For [`AdminAction::Waive`].
    pub terms: Option<WaiverTerms>,
}

/// What a decision or an import applied to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decided {
    pub nodes: BTreeSet<NodeName>,
    pub device: Option<DeviceId>,
    /// The number of the waiver that was granted or revoked.
    pub waiver: Option<u64>,
    /// The devices whose passes a `clear` has forgotten.
    pub cleared: Vec<DeviceId>,
    /// The nodes whose declarations an import has withdrawn.
    pub withdrawn: BTreeSet<NodeName>,
}

/// Why and since when a node is held or retired.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub reason: String,
    pub since: Timestamp,
}

/// With no case and no code, a waiver excuses everything about its subject.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaiverTerms {
    pub owner: String,
    pub expires: Timestamp,
    pub suites: Vec<Pattern>,
    pub codes: Vec<FindingCode>,
}

/// Excuses something from qualification, for a time. Health is unchanged by it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiver {
    pub number: u64,
    /// Unset if it is for the whole node.
    pub device: Option<DeviceId>,
    pub reason: String,
    pub terms: WaiverTerms,
}
