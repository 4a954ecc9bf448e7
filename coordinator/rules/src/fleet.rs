//! The nodes as of the last commit, which is what reports are made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpufarm_model::NodeName;

use crate::{Knowledge, NodeFacts, Records};

#[derive(Debug, Default)]
pub struct Fleet {
    pub knowledge: Arc<Knowledge>,
    pub nodes: BTreeMap<NodeName, NodeFacts>,
}

impl Fleet {
    /// Takes in the records that were loaded, or those of a batch once it is committed.
    pub fn apply(&mut self, records: &Records) {
        if let Some(knowledge) = &records.knowledge {
            self.knowledge = knowledge.clone();
        }
        for record in &records.nodes {
            let name = &record.name;
            let node =
                self.nodes.entry(name.clone()).or_insert_with(|| NodeFacts::new(name.clone()));
            node.record = record.clone();
        }
        for (name, contact) in &records.contacts {
            if let Some(node) = self.nodes.get_mut(name) {
                node.contact.clone_from(contact);
            }
        }
        for (name, device, evidence) in &records.evidence {
            if let Some(node) = self.nodes.get_mut(name) {
                node.evidence.insert(device.clone(), evidence.clone());
            }
        }
    }
}
