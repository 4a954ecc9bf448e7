//! The nodes as of the last commit, which is what reports are made from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpufarm_model::{CaseSpec, Catalogue, NodeName, NodeView, Timestamp};

use crate::{CatalogueId, Contact, Knowledge, NodeEvidence, NodeRecord, Records};

#[derive(Debug, Default)]
pub struct FleetSnapshot {
    pub knowledge: Arc<Knowledge>,
    pub nodes: BTreeMap<NodeName, NodeFacts>,
    site_cases: BTreeMap<CatalogueId, Vec<CaseSpec>>,
}

impl FleetSnapshot {
    /// `built_in`, and the latest version of each test that a node of the fleet declares.
    pub fn catalogue(&self, built_in: &Catalogue) -> Catalogue {
        let records = self.nodes.values().map(|node| &node.record).filter(|r| r.is_expected());
        let used: BTreeSet<_> = records.filter_map(|record| record.catalogue).collect();
        let mut cases: Vec<_> =
            used.iter().filter_map(|id| self.site_cases.get(id)).flatten().cloned().collect();
        cases.sort_by(|a, b| a.name.cmp(&b.name).then(b.version.cmp(&a.version)));
        let mut catalogue = built_in.clone();
        catalogue.absorb(&Catalogue { cases });
        catalogue
    }

    /// `built_in`, and every test that a node has ever declared, with every metric that it has had.
    /// So the results of any run can be read with it.
    pub fn all_cases(&self, built_in: &Catalogue) -> Catalogue {
        let mut cases = BTreeMap::<_, CaseSpec>::new();
        for case in self.site_cases.values().rev().flatten() {
            let metrics = &mut cases.entry(&case.name).or_insert_with(|| case.clone()).metrics;
            for metric in &case.metrics {
                if !metrics.iter().any(|known| known.name == metric.name) {
                    metrics.push(metric.clone());
                }
            }
        }
        let mut catalogue = built_in.clone();
        catalogue.cases.extend(cases.into_values());
        catalogue
    }

    /// The models of the devices that the fleet should have.
    pub fn models(&self) -> BTreeSet<String> {
        let records = self.nodes.values().map(|node| &node.record).filter(|it| it.is_expected());
        let models: BTreeSet<_> = records.flat_map(|it| it.devices()).map(|it| &it.model).collect();
        models.into_iter().cloned().collect()
    }

    /// Takes in the records that were loaded, or those of a batch once it is committed.
    pub fn apply(&mut self, records: &Records) {
        if let Some(knowledge) = &records.knowledge {
            self.knowledge = knowledge.clone();
        }
        for (id, catalogue) in &records.catalogues {
            let cases = catalogue.cases.iter().filter(|case| case.name.is_sites());
            self.site_cases.insert(*id, cases.cloned().collect());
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
        for (name, component, evidence) in &records.evidence {
            if let Some(node) = self.nodes.get_mut(name) {
                node.evidence.insert(component.clone(), evidence.clone());
            }
        }
    }
}

/// All that is stored of one node, and all that its health is judged from. The farm, its batches
/// and the readers share the parts, which are copied when they change.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeFacts {
    pub record: Arc<NodeRecord>,
    pub contact: Contact,
    pub evidence: NodeEvidence,
}

impl NodeFacts {
    /// Of a node that nothing is known of yet.
    pub fn new(name: NodeName) -> Self {
        Self {
            record: NodeRecord::new(name).into(),
            contact: Contact::default(),
            evidence: NodeEvidence::default(),
        }
    }

    pub(crate) fn last_seen(&self, connected: bool, now: Timestamp) -> Option<Timestamp> {
        self.record.has_connected().then_some(if connected { now } else { self.contact.last_seen })
    }

    pub fn into_view(self, connected: bool, now: Timestamp) -> NodeView {
        let (last_seen, record) =
            (self.last_seen(connected, now), Arc::unwrap_or_clone(self.record));
        NodeView {
            occupied: self.contact.occupied,
            ports_up: record.snapshot.ports.iter().filter(|port| port.is_active()).count() as u32,
            name: record.name,
            connected,
            last_seen,
            agent_version: record.agent_version,
            labels: record.labels,
            inventory: record.inventory,
            expected: record.expected,
            hold: record.hold,
            retired: record.retired,
            retired_devices: record.retired_devices.into_iter().collect(),
            waivers: record.waivers,
        }
    }
}
