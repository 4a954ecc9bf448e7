//! The record of who changed what, and when.

use serde::{Deserialize, Serialize};

use crate::{AdminAction, Identity, Timestamp, str_enum};

/// Who made a call. The default is the coordinator itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// Unset on plain loopback, where the caller is the coordinator's own user or root.
    pub identity: Option<Identity>,
    /// The IP address that the call came from.
    pub address: String,
}

str_enum! {
    pub enum AuditAction as "act" {
        Submit = "submit",
        Cancel = "cancel",
        Import = "import",
        Backup = "backup",
        Restore = "restore",
        Drain = "drain",
        Resume = "resume",
        Clear = "clear",
        Hold = "hold",
        Release = "release",
        Retire = "retire",
        Reinstate = "reinstate",
        Waive = "waive",
        RevokeWaiver = "revoke_waiver",
        Token = "token",
        Enrol = "enrol",
        Admit = "admit",
        Renew = "renew",
        Password = "password",
        Revoke = "revoke",
    }
}

impl From<AdminAction> for AuditAction {
    fn from(action: AdminAction) -> Self {
        match action {
            AdminAction::Clear => Self::Clear,
            AdminAction::Hold => Self::Hold,
            AdminAction::Release => Self::Release,
            AdminAction::Retire => Self::Retire,
            AdminAction::Reinstate => Self::Reinstate,
            AdminAction::Waive => Self::Waive,
            AdminAction::RevokeWaiver => Self::RevokeWaiver,
        }
    }
}

/// What was done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    /// The word of an [`AuditAction`]. It is text, so that any version can read any log.
    pub act: String,
    /// What it was done to, such as `run 12` or a hostlist.
    pub subject: String,
    /// Its reason and its terms.
    pub detail: String,
}

impl AuditEvent {
    pub fn new(action: AuditAction, subject: impl ToString, detail: impl ToString) -> Self {
        Self { act: action.to_string(), subject: subject.to_string(), detail: detail.to_string() }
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
