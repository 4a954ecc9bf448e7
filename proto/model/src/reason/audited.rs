//! What was done, before it becomes an entry of the audit log.

use std::collections::BTreeSet;

use crate::{
    AuditAction, Decided, Decision, Identity, NodeName, Proof, Revocation, RunId, RunRequest,
    Timestamp, Token,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Audited {
    Submit { run: RunId, request: Box<RunRequest> },
    Sweep { run: RunId, title: String, nodes: BTreeSet<NodeName> },
    Cancel { run: RunId, title: String },
    Import { decided: Decided, replaces: bool },
    Decision { decided: Decided, decision: Box<Decision> },
    Drain { node: NodeName, reason: String },
    Resume { node: NodeName, reason: String },
    Backup,

    Token(Token),
    Admit { who: Identity, proof: Proof },
    Enrol { who: Identity, proof: Proof, until: Timestamp, token: String },
    Renew { who: Identity, proof: Proof, until: Timestamp },
    Password(Identity),
    Revoke { what: Revocation, reason: String },
}

impl Audited {
    pub fn action(&self) -> AuditAction {
        match self {
            Self::Submit { .. } | Self::Sweep { .. } => AuditAction::Submit,
            Self::Cancel { .. } => AuditAction::Cancel,
            Self::Import { .. } => AuditAction::Import,
            Self::Decision { decision, .. } => decision.act.into(),
            Self::Drain { .. } => AuditAction::Drain,
            Self::Resume { .. } => AuditAction::Resume,
            Self::Backup => AuditAction::Backup,
            Self::Token(_) => AuditAction::Token,
            Self::Admit { .. } => AuditAction::Admit,
            Self::Enrol { .. } => AuditAction::Enrol,
            Self::Renew { .. } => AuditAction::Renew,
            Self::Password(_) => AuditAction::Password,
            Self::Revoke { .. } => AuditAction::Revoke,
        }
    }
}
