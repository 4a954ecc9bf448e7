//! What is known of each component: its passes, faults, incidents, metrics and time under load.

mod baselines;
mod comparison;
mod component;
mod incidents;
mod knowledge;
mod likeness;
mod load;
mod peers;
mod ports;
mod required;
mod results;
mod variants;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gpufarm_model::{
    Catalogue, Component, DeviceId, Family, Happening, NodeName, Repair, RunId, Timestamp,
};

pub use self::component::Evidence;
pub(crate) use self::component::{Fault, Incident, Mark, Measure, PassSet, Versions};
pub use self::knowledge::Knowledge;
pub(crate) use self::ports::PortTest;
pub(crate) use self::required::RequiredCases;
pub(crate) use self::variants::Variant;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::parts::{Census, ballot};
use crate::runs::Runs;
use crate::telemetry::Norms;
use crate::{NodeRecord, Records};

/// The evidence about one node's components.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeEvidence(BTreeMap<Component, Arc<Evidence>>);

impl NodeEvidence {
    fn get(&self, component: &Component) -> &Evidence {
        static NONE: LazyLock<Evidence> = LazyLock::new(Evidence::default);
        self.0.get(component).map_or(&NONE, |evidence| evidence)
    }

    pub(crate) fn of(&self, device: &DeviceId) -> &Evidence {
        self.get(&device.into())
    }

    pub(crate) fn of_host(&self) -> &Evidence {
        self.get(&Component::Host)
    }

    pub(crate) fn of_devices(&self) -> impl Iterator<Item = (&DeviceId, &Evidence)> {
        self.0.iter().filter_map(|(component, evidence)| Some((component.device()?, &**evidence)))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Evidence> {
        self.0.values().map(|evidence| &**evidence)
    }

    pub(crate) fn insert(&mut self, component: Component, evidence: Arc<Evidence>) {
        self.0.insert(component, evidence);
    }
}

/// Every node's evidence. It notes what is borrowed mutably, so that no change misses the store.
#[derive(Default)]
struct Table {
    nodes: HashMap<NodeName, NodeEvidence>,
    changed: BTreeSet<(NodeName, Component)>,
}

impl Table {
    fn of(&self, node: &NodeName) -> &NodeEvidence {
        static NONE: NodeEvidence = NodeEvidence(BTreeMap::new());
        self.nodes.get(node).unwrap_or(&NONE)
    }

    fn get_mut(&mut self, node: &NodeName, component: impl Into<Component>) -> &mut Evidence {
        let component = component.into();
        self.changed.insert((node.clone(), component.clone()));
        Arc::make_mut(self.nodes.entry(node.clone()).or_default().0.entry(component).or_default())
    }
}

pub(crate) struct EvidenceBook {
    table: Table,
    knowledge: Arc<Knowledge>,
    /// The knowledge as the store has it. Any change makes `knowledge` a copy.
    stored: Arc<Knowledge>,
    /// When each run's metrics were last compared with their peers'.
    compared: HashMap<RunId, Timestamp>,
    are_norms_outdated: bool,
    norms_counted: Timestamp,
}

impl EvidenceBook {
    pub fn restore(stored: &mut Records) -> Self {
        let mut table = Table::default();
        for (node, component, evidence) in std::mem::take(&mut stored.evidence) {
            table.nodes.entry(node).or_default().insert(component, evidence);
        }
        let knowledge = stored.knowledge.take().unwrap_or_default();
        let (stored, compared) = (knowledge.clone(), HashMap::new());
        Self {
            table,
            knowledge,
            stored,
            compared,
            are_norms_outdated: true,
            norms_counted: Timestamp::default(),
        }
    }

    pub fn save(&mut self, batch: &mut Records) {
        for (node, component) in std::mem::take(&mut self.table.changed) {
            let evidence = self.table.of(&node).0[&component].clone();
            batch.evidence.push((node, component, evidence));
        }
        if !Arc::ptr_eq(&self.knowledge, &self.stored) {
            self.stored = self.knowledge.clone();
            batch.knowledge = Some(self.knowledge.clone());
        }
    }

    pub fn of(&self, node: &NodeName) -> &NodeEvidence {
        self.table.of(node)
    }

    pub fn knowledge(&self) -> &Knowledge {
        &self.knowledge
    }

    fn knowledge_mut(&mut self) -> &mut Knowledge {
        Arc::make_mut(&mut self.knowledge)
    }

    pub fn add_cases(&mut self, catalogue: &Catalogue) {
        for case in &catalogue.cases {
            self.knowledge_mut().variants.intern(&case.name, Variant::Case);
        }
    }

    pub fn move_board(&mut self, device: &DeviceId, from: &NodeName, to: &NodeName) {
        *self.table.get_mut(to, device) = self.of(from).of(device).moved();
    }

    pub fn add_load(
        &mut self,
        node: &NodeRecord,
        device: &DeviceId,
        run: RunId,
        family: Family,
        time: Duration,
        now: Timestamp,
    ) {
        if let Some(versions) = node.device(device).map(Versions::of) {
            self.table.get_mut(&node.name, device).load.add(run, family, versions, time, now);
        }
    }

    /// Puts the end of a device's part in a run into its history, with the metrics that it reached.
    pub fn note_tested(
        &self,
        run: RunId,
        node: &NodeName,
        device: &DeviceId,
        tested: Happening<'_>,
        cx: &mut Context,
    ) {
        let measures = self.of(node).of(device).measures.iter().filter(|it| it.run == run);
        let event = cx.record_event(node, device, tested);
        event.run = Some(run);
        event.measures = measures.map(|it| (it.series.0, it.value as f32)).collect();
    }

    /// Forgets all about one device, or else about the host and the node's `faulty` devices. Returns
    /// the devices that have lost their passes.
    pub fn clear(
        &mut self,
        node: &NodeRecord,
        only: Option<&DeviceId>,
        faulty: &BTreeMap<DeviceId, Repair>,
    ) -> Vec<DeviceId> {
        if only.is_none() {
            *self.table.get_mut(&node.name, Component::Host) = Evidence::default();
        }
        let mut cleared = Vec::new();
        for id in node.all_devices().map(|it| &it.id).filter(|&id| only.is_none_or(|it| it == id)) {
            let evidence = self.table.get_mut(&node.name, id);
            if only.is_some() || faulty.contains_key(id) {
                evidence.clear(faulty.get(id).copied());
                cleared.push(id.clone());
            } else {
                // These are a link's or the software's, and take none of the device's passes.
                evidence.faults.clear();
                evidence.incidents.clear();
            }
        }
        cleared
    }

    pub fn outdate_norms(&mut self) {
        self.are_norms_outdated = true;
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.compared.remove(&run);
    }

    /// Does what only the passing of time calls for.
    pub fn tick(&mut self, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        // A count takes a pass over the fleet, so a large one that is enrolling is counted less often.
        let pause = || Duration::from_secs(fleet.records().count() as u64 / 1000);
        if self.are_norms_outdated
            && !(self.norms_counted..self.norms_counted + pause()).contains(&cx.now)
        {
            (self.are_norms_outdated, self.norms_counted) = (false, cx.now);
            let nodes = || fleet.records().filter(|it| !it.is_retired());
            let norms = Norms::of(nodes().map(|it| &it.snapshot));
            let census = Census::of(nodes().map(|it| ballot(&it.snapshot, &it.labels)));
            if norms != self.knowledge.norms || census != self.knowledge.census {
                let knowledge = self.knowledge_mut();
                (knowledge.norms, knowledge.census) = (norms, census);
            }
        }
        for run in runs.iter() {
            let compared = self.compared.get(&run.plan.id).unwrap_or(&run.summary.created);
            if cx.now.since(*compared) >= comparison::INTERVAL {
                self.compare_metrics(run, fleet, cx);
            }
        }
    }
}
