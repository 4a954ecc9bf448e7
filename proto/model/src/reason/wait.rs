//! Why some of a run's nodes are not at work on it.

use std::collections::BTreeSet;

use crate::{NodeName, Quota, RunId, str_enum};

str_enum! {
    pub enum WaitKind as "kind of wait" {
        /// The nodes are not connected.
        Node = "node",
        /// The nodes have users' work.
        Occupied = "occupied",
        /// Another process on each node holds a device.
        Lock = "lock",
        Quota = "quota",
        Canary = "canary",
        /// A job of another run, or one of triage, holds the nodes' devices.
        Job = "job",
        /// A job on several nodes lacks its other members.
        Partner = "partner",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub kind: WaitKind,
    /// The nodes that wait.
    pub nodes: BTreeSet<NodeName>,
    /// The canaries or the partners that they wait for.
    pub awaited: BTreeSet<NodeName>,
    /// The run whose job is in the way.
    pub run: Option<RunId>,
    /// The quota that is full.
    pub quota: Option<Quota>,
    /// Who holds the lock, in the agent's words.
    pub holder: Option<String>,
}

impl Wait {
    pub fn new(kind: WaitKind) -> Self {
        Self { kind, nodes: [].into(), awaited: [].into(), run: None, quota: None, holder: None }
    }
}
