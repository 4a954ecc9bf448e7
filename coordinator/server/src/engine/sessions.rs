//! The agents' connections: at most one for each name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gpufarm_model::NodeName;
use parking_lot::RwLock;
use tokio::sync::{mpsc, watch};

use crate::transport::framing::Reply;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionId(pub u64);

pub type Orders = mpsc::Sender<Reply>;

/// One connection of one agent.
#[derive(Debug, Clone)]
pub struct Session {
    pub id: SessionId,
    pub node: NodeName,
    /// The agent's process.
    pub instance: u64,
    pub orders: Orders,
    /// Changes with each message from the agent, and closes with the connection.
    pub heard: watch::Receiver<()>,
}

/// The names of the connected nodes, for readers.
#[derive(Debug, Clone, Default)]
pub struct ConnectedNodes(Arc<RwLock<HashSet<NodeName>>>);

impl ConnectedNodes {
    pub fn contains(&self, node: &NodeName) -> bool {
        self.0.read().contains(node)
    }
}

#[derive(Debug, Default)]
pub struct Sessions {
    by_node: HashMap<NodeName, Session>,
    pub connected: ConnectedNodes,
}

impl Sessions {
    pub fn of(&self, node: &NodeName) -> Option<&Session> {
        self.by_node.get(node)
    }

    pub fn is_current(&self, node: &NodeName, id: SessionId) -> bool {
        self.of(node).is_some_and(|session| session.id == id)
    }

    pub fn insert(&mut self, session: Session) {
        self.connected.0.write().insert(session.node.clone());
        self.by_node.insert(session.node.clone(), session);
    }

    pub fn remove(&mut self, node: &NodeName) {
        self.connected.0.write().remove(node);
        self.by_node.remove(node);
    }
}
