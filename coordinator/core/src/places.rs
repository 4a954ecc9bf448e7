//! The places under a run's quotas: which nodes hold one, and which wait for one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpufarm_model::{Labels, NodeName, Quota};

/// The value of the quota's label on a node. Nodes that lack it count as one group.
pub(crate) fn group_of<'a>(quota: &Quota, labels: &'a Labels) -> &'a str {
    quota.label.as_ref().and_then(|label| labels.get(label)).map_or("", String::as_str)
}

#[derive(Debug)]
pub(crate) struct QuotaSlots {
    /// Each quota, with the places that are taken in each of its groups.
    quotas: Vec<(Quota, HashMap<String, u32>)>,
    /// Each with the labels that it had when it took its place.
    holders: BTreeMap<NodeName, Labels>,
    /// The nodes that have been turned away since they last had room.
    pub waiting: BTreeSet<NodeName>,
}

impl QuotaSlots {
    pub fn new(quotas: &[Quota]) -> Self {
        let quotas = quotas.iter().map(|quota| (quota.clone(), HashMap::new())).collect();
        Self { quotas, holders: BTreeMap::new(), waiting: BTreeSet::new() }
    }

    pub fn holders(&self) -> impl Iterator<Item = &NodeName> {
        self.holders.keys()
    }

    pub fn is_held_by(&self, node: &NodeName) -> bool {
        self.holders.contains_key(node)
    }

    /// The quotas that have no place left for a node with these labels.
    fn spent(&self, labels: &Labels) -> impl Iterator<Item = &Quota> {
        let is_spent = |(quota, taken): &&(Quota, HashMap<String, u32>)| {
            taken.get(group_of(quota, labels)).is_some_and(|&taken| taken >= quota.nodes)
        };
        self.quotas.iter().filter(is_spent).map(|(quota, _)| quota)
    }

    /// Whether the node has a place, or could be given one.
    pub fn have_room_for(&self, node: &NodeName, labels: &Labels) -> bool {
        self.spent(labels).next().is_none() || self.is_held_by(node)
    }

    /// Whether no node could be given one, whatever its labels.
    pub fn are_all_taken(&self) -> bool {
        self.spent(&Labels::new()).any(|quota| quota.label.is_none())
    }

    pub fn take(&mut self, node: &NodeName, labels: &Labels) {
        if self.quotas.is_empty() || self.is_held_by(node) {
            return;
        }
        self.holders.insert(node.clone(), labels.clone());
        for (quota, taken) in &mut self.quotas {
            *taken.entry(group_of(quota, labels).into()).or_default() += 1;
        }
    }

    pub fn vacate(&mut self, node: &NodeName) {
        let Some(labels) = self.holders.remove(node) else { return };
        for (quota, taken) in &mut self.quotas {
            taken.entry(group_of(quota, &labels).into()).and_modify(|taken| *taken -= 1);
        }
    }
}
