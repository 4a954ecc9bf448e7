//! The record of who changed what, and when.

use serde::{Deserialize, Serialize};

use crate::{AdminAction, Identity, StrEnum, Timestamp};

/// Who made a call. The default is the coordinator itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// Unset on plain loopback, where the caller is the coordinator's own user or root.
    pub identity: Option<Identity>,
    /// The IP address that the call came from.
    pub address: String,
}

/// What was done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    /// One word, such as `submit`. It is text, so that any version can read any log.
    pub act: String,
    /// What it was done to, such as `run 12` or a hostlist.
    pub subject: String,
    /// Its reason and its terms.
    pub detail: String,
}

impl AuditEvent {
    /// The acts that this version logs.
    pub fn acts() -> impl Iterator<Item = &'static str> {
        let access = ["token", "enrol", "admit", "renew", "password", "revoke"];
        let decisions = AdminAction::ALL.iter().map(|act| act.word());
        ["submit", "cancel", "import", "backup", "restore", "drain", "resume"]
            .into_iter()
            .chain(decisions)
            .chain(access)
    }

    pub fn new(act: impl ToString, subject: impl ToString, detail: impl ToString) -> Self {
        Self { act: act.to_string(), subject: subject.to_string(), detail: detail.to_string() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Counts up from 1, without gaps.
    pub number: u64,
    pub at: Timestamp,
    pub actor: Actor,
    #[serde(rename = "deed")]
    pub audit_event: AuditEvent,
}
