//! The nodes: what their agents say of them, whether they are connected, and what operators have
//! declared and decided.

mod contact;
mod decisions;
mod declarations;
mod devices;
pub(crate) mod host;
mod inventory_check;
mod record;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{Catalogue, DeviceId, Hello, LogLine, NodeName, Spooled, Timestamp};

pub use self::contact::Contact;
pub(crate) use self::record::Absence;
pub use self::record::{HookState, NodeRecord};
use crate::context::Context;
use crate::signal::Signal;
use crate::sweeps::SweepId;
use crate::tracked::{TrackedMap, TrackedVec};
use crate::verdict::alerts::Told;
use crate::verdict::drain::Probation;
use crate::{CatalogueId, Records};

pub(crate) struct Fleet {
    records: TrackedMap<NodeName, Arc<NodeRecord>>,
    /// Only the nodes that have ever connected have one.
    contacts: TrackedMap<NodeName, Contact>,
    catalogues: TrackedVec<CatalogueId, Catalogue>,
    connected: HashSet<NodeName>,
    /// The node on which each board was last seen.
    homes: HashMap<DeviceId, NodeName>,
    lease: Duration,
    settled: Timestamp,
}

impl Fleet {
    pub fn restore(stored: &mut Records, cx: &Context) -> Self {
        Self {
            records: take(&mut stored.nodes).into_iter().map(|it| (it.name.clone(), it)).collect(),
            contacts: take(&mut stored.contacts).into_iter().collect(),
            catalogues: TrackedVec::stored(take(&mut stored.catalogues).into_iter().collect()),
            connected: HashSet::new(),
            homes: stored.boards.drain(..).map(|(board, node)| (board.id, node)).collect(),
            lease: cx.settings.lease,
            settled: cx.now + cx.settings.lease,
        }
    }

    pub fn save(&mut self, batch: &mut Records) {
        self.records.take_changed(|_, record| batch.nodes.extend(record.cloned()));
        self.contacts.take_changed(|name, contact| {
            batch.contacts.extend(contact.map(|contact| (name, contact.clone())));
        });
        batch.catalogues.extend(self.catalogues.take_changed());
    }

    pub fn get(&self, name: &NodeName) -> Option<&NodeRecord> {
        self.records.get(name).map(|record| &**record)
    }

    /// For a node that is known to exist. No node is ever removed.
    pub fn record(&self, name: &NodeName) -> &NodeRecord {
        &self.records[name]
    }

    pub fn records(&self) -> impl Iterator<Item = &NodeRecord> + Clone {
        self.records.values().map(|record| &**record)
    }

    /// Makes the record if the node is new.
    fn record_mut(&mut self, name: &NodeName) -> &mut NodeRecord {
        Arc::make_mut(
            self.records.get_or_insert_with(name, || NodeRecord::new(name.clone()).into()),
        )
    }

    pub fn catalogue(&self, id: CatalogueId) -> &Catalogue {
        &self.catalogues[id]
    }

    pub fn catalogues(&self) -> impl DoubleEndedIterator<Item = (CatalogueId, &Catalogue)> {
        self.catalogues.iter_enumerated()
    }

    /// Returns `None` for a node that has never connected.
    pub fn catalogue_of(&self, record: &NodeRecord) -> Option<&Catalogue> {
        self.catalogues.get(record.catalogue?)
    }

    /// No node counts as away before this time, since every agent must first reconnect.
    pub fn settled(&self) -> Timestamp {
        self.settled
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    pub fn is_connected(&self, name: &NodeName) -> bool {
        self.connected.contains(name)
    }

    /// Whether the node has been gone for its lease.
    pub fn is_away(&self, name: &NodeName, now: Timestamp) -> bool {
        let last_seen = || self.contacts.get(name).map(|it| it.last_seen).unwrap_or_default();
        !self.is_connected(name) && now >= self.settled.max(last_seen() + self.lease)
    }

    /// Whether its agent was started for one run, and will not be started again.
    pub fn is_transient(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(|record| record.transient)
    }

    /// Whether it is no use waiting for the node.
    pub fn is_gone(&self, name: &NodeName, now: Timestamp) -> bool {
        self.is_transient(name) && self.is_away(name, now)
    }

    /// Whether the node has users' work, and so takes only forced runs.
    pub fn is_occupied(&self, name: &NodeName) -> bool {
        self.contacts.get(name).is_some_and(|contact| contact.occupied)
    }

    pub fn takes_work(&self, name: &NodeName) -> bool {
        self.is_connected(name) && self.record(name).is_in_service()
    }

    pub fn is_available(&self, name: &NodeName) -> bool {
        self.takes_work(name) && !self.is_occupied(name)
    }

    pub fn lacks_catalogue_for(&self, hello: &Hello) -> bool {
        let is_known = |it: &NodeRecord| it.has_connected() && it.instance == hello.instance;
        hello.catalogue.is_none() && !self.get(&hello.node).is_some_and(is_known)
    }

    pub fn connect(&mut self, hello: Hello, cx: &mut Context) {
        let name = hello.node;
        let mut record = self.get(&name).cloned().unwrap_or_else(|| NodeRecord::new(name.clone()));
        let catalogue = hello.catalogue.map(|catalogue| self.intern(catalogue, cx));
        (record.agent_version, record.instance) = (hello.agent_version, hello.instance);
        record.catalogue = catalogue.or(record.catalogue);
        (record.transient, record.boot, record.silent) = (hello.transient, hello.boot, None);
        record.take_labels(hello.labels);
        cx.emit(Signal::NormsOutdated);
        self.take_devices(&mut record, hello.inventory, cx);
        // After a failover the whole fleet comes back at once, and nearly all of it as it was.
        if self.get(&name) != Some(&record) {
            self.records.insert(name.clone(), record.into());
        }
        self.contacts.get_or_insert_with(&name, Contact::default).switch_to(hello.spool);
        self.connected.insert(name);
    }

    fn intern(&mut self, catalogue: Catalogue, cx: &mut Context) -> CatalogueId {
        self.catalogues.position(|known| *known == catalogue).unwrap_or_else(|| {
            let id = self.catalogues.push(catalogue);
            cx.emit(Signal::CatalogueAdded(id));
            id
        })
    }

    pub fn disconnect(&mut self, name: &NodeName, now: Timestamp) {
        self.connected.remove(name);
        if let Some(contact) = self.contacts.get_mut(name) {
            contact.last_seen = now;
        }
    }

    /// Drops the records that were taken before, and returns the number of the last one taken.
    /// Returns `None` for a node that has never connected.
    pub fn accept(
        &mut self,
        name: &NodeName,
        records: &mut Vec<Spooled>,
        now: Timestamp,
    ) -> Option<u64> {
        let contact = self.contacts.get_mut(name)?;
        records.retain(|spooled| contact.advance(spooled.sequence));
        contact.last_seen = now;
        Some(contact.cursor())
    }

    pub fn is_new_line(&mut self, name: &NodeName, line: &LogLine) -> bool {
        self.contacts.get_mut(name).is_some_and(|contact| contact.advance_log(line))
    }

    pub fn occupy(&mut self, name: &NodeName, is_occupied: bool, cx: &mut Context) {
        if self.is_occupied(name) != is_occupied
            && let Some(contact) = self.contacts.get_mut(name)
        {
            contact.occupied = is_occupied;
            cx.emit(Signal::Wake(name.clone()));
        }
    }

    pub fn note_silence(&mut self, name: &NodeName, now: Timestamp) {
        self.record_mut(name).silent = Some(now);
    }

    pub fn note_hook(&mut self, name: &NodeName, state: HookState) {
        self.record_mut(name).hook = state;
    }

    pub fn note_probation(&mut self, name: &NodeName, probation: Option<Probation>) {
        self.record_mut(name).probation = probation;
    }

    pub fn note_told(&mut self, name: &NodeName, told: Told) {
        self.record_mut(name).told = told;
    }

    pub fn note_sweep(&mut self, names: &BTreeSet<NodeName>, sweep: &SweepId, now: Timestamp) {
        for name in names {
            self.record_mut(name).swept.insert(sweep.clone(), now);
        }
    }

    /// Makes the node due for the sweep again.
    pub fn forget_sweep(&mut self, name: &NodeName, sweep: &SweepId) {
        self.record_mut(name).swept.remove(sweep);
    }
}
