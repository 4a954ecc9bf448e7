//! The nodes of a survey, and where they are in the network.

use std::ops::Index;

use gpufarm_model::topology::{self, TIERS};
use gpufarm_model::{Labels, NodeName, Seed, hostlist};

use crate::NodeRecord;

/// Many times the nodes under one leaf.
const REACH: usize = 512;

/// A node's place in its roster.
pub(super) type NodeIndex = usize;

/// How far up the switches two nodes meet: 0 under one leaf.
pub(super) type Tier = usize;

#[derive(Debug)]
pub(super) struct Node {
    pub name: NodeName,
    /// From the leaf up.
    pub switches: [Option<String>; TIERS.len()],
    /// Set where NVLink joins several nodes, whose collectives are then faster than others.
    pub nvlink_domain: Option<String>,
    /// Drawn from the run's seed. It decides what the topology does not.
    pub lot: [u8; 8],
    pub is_available: bool,
}

impl Node {
    pub fn new(name: NodeName, labels: &Labels, seed: Seed) -> Self {
        let hash = blake3::hash(format!("{seed} {name}").as_bytes());
        let lot = std::array::from_fn(|byte| hash.as_bytes()[byte]);
        let switches = topology::switches(labels).map(|switch| switch.map(String::from));
        Self { name, switches, nvlink_domain: None, lot, is_available: true }
    }

    pub fn of(record: &NodeRecord, seed: Seed) -> Self {
        let nvlink_domain = record.snapshot.boards.iter().find_map(|it| it.nvlink_domain.clone());
        Self { nvlink_domain, ..Self::new(record.name.clone(), &record.labels, seed) }
    }

    /// Sorts nodes so that those under one switch are together.
    pub fn order(&self) -> impl Ord + use<> {
        (Vec::from_iter(self.switches.iter().rev().cloned()), self.nvlink_domain.clone(), self.lot)
    }
}

/// In the nodes' [`order`](Node::order).
#[derive(Debug)]
pub(super) struct Roster(pub Vec<Node>);

impl Index<NodeIndex> for Roster {
    type Output = Node;

    fn index(&self, node: NodeIndex) -> &Node {
        &self.0[node]
    }
}

impl Roster {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn available(&self) -> impl Iterator<Item = NodeIndex> {
        (0..self.len()).filter(|&node| self[node].is_available)
    }

    pub fn tier(&self, a: NodeIndex, b: NodeIndex) -> Tier {
        let differs = |&tier: &Tier| self[a].switches[tier] != self[b].switches[tier];
        (0..TIERS.len()).rfind(differs).map_or(0, |highest| highest + 1)
    }

    /// The neighbours among which a partner is looked for, nearest first.
    pub fn around(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> + use<> {
        let count = self.len();
        let both_sides = move |distance| {
            [Some(node + distance).filter(|&it| it < count), node.checked_sub(distance)]
        };
        (1..count).flat_map(both_sides).flatten().take(REACH)
    }

    /// The last switch that is the node's own on a path of this tier, or else the node itself.
    pub fn end_of_path(&self, node: NodeIndex, tier: Tier) -> String {
        let switch = self[node].switches[..tier].iter().flatten().last();
        switch.cloned().unwrap_or_else(|| self[node].name.to_string())
    }

    pub fn hostlist(&self, nodes: impl IntoIterator<Item = NodeIndex>) -> String {
        hostlist::fold(nodes.into_iter().map(|node| &self[node].name))
    }
}
