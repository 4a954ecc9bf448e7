//! Who may use a farm. Nothing here is secret: of a token or a password only a digest is kept.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{MemberName, NodeName, Timestamp, hostlist};

str_enum! {
    pub enum Role as "role" {
        /// Speaks for the node of its name, and for no other.
        Agent = "agent",
        /// Reads.
        Viewer = "viewer",
        /// Reads and changes.
        Operator = "operator",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub role: Role,
    pub name: MemberName,
}

impl Identity {
    pub fn agent(node: &NodeName) -> Self {
        Self { role: Role::Agent, name: node.into() }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}

/// SHA-256, in lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretHash(pub String);

/// How a member shows that it is who it says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// A certificate that the farm issued for this public key.
    Key(SecretHash),
    /// Any certificate that the site issued.
    SiteCertificate,
    Password(SecretHash),
}

/// A name that is taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    /// Unset while it is revoked.
    pub proof: Option<Proof>,
    /// When `proof` last changed.
    pub since: Timestamp,
    /// The end of the last certificate that the farm issued to it.
    pub expires: Option<Timestamp>,
    /// Its last revocation, which goes on barring the certificates from before it.
    pub revoked: Option<Timestamp>,
}

/// What a join token lets its holders do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Enrol these nodes, or any if there are none.
    Nodes(BTreeSet<NodeName>),
    /// Enrol this viewer or operator.
    Person(Identity),
}

/// A join token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Public, for lists and for the audit log.
    pub id: String,
    pub secret: SecretHash,
    pub grant: Grant,
    /// It may take over a name that was enrolled before the token was made.
    pub replace: bool,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

/// A stored record of access. None is ever deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Member(Member),
    Token(Token),
}

impl Credential {
    /// As in `agent/gpu017` or `token/3fa9c2d1`.
    pub fn key(&self) -> String {
        match self {
            Self::Member(Member { identity, .. }) => format!("{}/{}", identity.role, identity.name),
            Self::Token(token) => format!("token/{}", token.id),
        }
    }
}

/// What a certificate that TLS has verified says of its holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub identity: Identity,
    /// Its public key, if the farm issued it. Unset if the site did.
    pub key: Option<SecretHash>,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// Asks for a join token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenRequest {
    pub grant: Grant,
    pub replace: bool,
    pub lifetime: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Revocation {
    Members {
        role: Role,
        /// A hostlist for agents, and otherwise one name.
        names: String,
        /// Takes in names that the farm has never seen, as it has not an unused certificate.
        unseen: bool,
    },
    /// By its id. Those who have enrolled with it stay.
    Token(String),
}

/// A member or a token, as it is listed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CredentialView {
    /// A role, or `token`.
    pub kind: String,
    /// A member's name, or a token's id.
    pub name: String,
    /// `valid`, `expired` or `revoked`.
    pub state: String,
    /// What it is, or is for.
    pub detail: String,
    pub since: Timestamp,
    pub expires: Option<Timestamp>,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(nodes) if nodes.is_empty() => f.write_str("any node"),
            Self::Nodes(nodes) => write!(f, "agent {}", hostlist::fold(nodes)),
            Self::Person(identity) => identity.fmt(f),
        }
    }
}
