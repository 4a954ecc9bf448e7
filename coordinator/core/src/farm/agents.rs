//! Agents as they come and go, and the devices that they bring.

use std::sync::Arc;

use gpufarm_model::{Catalogue, Device, DeviceList, EventKind, Hello, NodeName, Order};

use super::{Farm, Node, Unclaimed};
use crate::{CatalogueId, NodeFacts, NodeRecord};

impl Farm {
    /// Nothing, for a node that has never connected.
    pub(super) fn catalogue_of(&self, node: &NodeName) -> Option<&Catalogue> {
        self.catalogues.get(self.nodes.get(node)?.facts.record.catalogue?.0 as usize)
    }

    fn intern(&mut self, catalogue: Catalogue) -> CatalogueId {
        if let Some(index) = self.catalogues.iter().position(|known| *known == catalogue) {
            return CatalogueId(index as u32);
        }
        let id = CatalogueId(self.catalogues.len() as u32);
        catalogue.cases.iter().for_each(|case| self.knowledge.cases.add(&case.name));
        self.catalogues.push(catalogue);
        self.changes.catalogues.push(id);
        self.changes.knowledge = true;
        id
    }

    /// A node, noted as changed. It is made if it is new.
    fn node_mut(&mut self, name: &NodeName) -> &mut Node {
        self.changes.nodes.insert(name.clone());
        self.nodes.entry(name.clone()).or_insert_with(|| Node::new(NodeFacts::new(name.clone())))
    }

    pub(super) fn record_mut(&mut self, name: &NodeName) -> &mut NodeRecord {
        Arc::make_mut(&mut self.node_mut(name).facts.record)
    }

    /// Whether the node has been gone for its lease.
    pub(super) fn is_away(&self, name: &NodeName) -> bool {
        let node = &self.nodes[name];
        !node.connected
            && self.now >= self.settled.max(node.facts.contact.last_seen + self.settings.lease)
    }

    /// Whether the hello leaves out a catalogue that is not on record. It must not be stepped.
    pub fn lacks_catalogue_for(&self, hello: &Hello) -> bool {
        let record = self.nodes.get(&hello.node).map(|node| &node.facts.record);
        let is_known = record.is_some_and(|r| r.has_connected() && r.instance == hello.instance);
        hello.catalogue.is_none() && !is_known
    }

    pub(super) fn connect(&mut self, hello: Hello) {
        let name = hello.node;
        let catalogue = hello.catalogue.map(|catalogue| self.intern(catalogue));
        let stored = self.nodes.get(&name).filter(|_| !self.changes.nodes.contains(&name));
        let stored = stored.map(|node| node.facts.record.clone());
        let node = self.node_mut(&name);
        let record = Arc::make_mut(&mut node.facts.record);
        (record.agent_version, record.instance) = (hello.agent_version, hello.instance);
        record.catalogue = catalogue.or(record.catalogue);
        (record.transient, record.boot, record.silent) = (hello.transient, hello.boot, None);
        let snapshot = record.snapshot.clone();
        record.take_labels(hello.labels);
        node.facts.contact.switch_to(hello.spool);
        node.connected = true;
        let unclaimed = node.shards.keys().filter(|id| !hello.running.contains(id));
        node.unclaimed = Some(Unclaimed {
            shards: unclaimed.copied().collect(),
            spool_head: hello.spool_head,
            snapshot,
        });
        let is_unwanted = |id: &_| node.shards.get(id).is_none_or(|shard| shard.revoked);
        let unwanted: Vec<_> = hello.running.into_iter().filter(is_unwanted).collect();

        self.leases.remove(&name);
        for (&id, run) in &mut self.runs {
            let seats = run.seats_on(&name).iter().map(|seat| seat.target);
            for target in seats.filter(|t| run.awaited.contains(t)).collect::<Vec<_>>() {
                run.awaited.remove(&target);
                run.target_mut(target).awaited = false;
                self.changes.runs.insert(id);
            }
        }
        self.enumerate(&name, hello.inventory);
        self.deliver(&name, Vec::new());
        self.orders.extend(unwanted.into_iter().map(|id| (name.clone(), Order::Stop(id))));

        // After a failover the whole fleet comes back at once, and nearly all of it as it was.
        if let Some((node, stored)) = self.nodes.get_mut(&name).zip(stored)
            && node.facts.record == stored
        {
            node.facts.record = stored;
            self.changes.nodes.remove(&name);
        }
    }

    pub(super) fn enumerate(&mut self, name: &NodeName, inventory: DeviceList) {
        let now = self.now;
        let record = self.record_mut(name);
        let before = record.inventory.devices.clone();
        record.take_inventory(inventory.clone(), now);
        for gone in before.iter().filter(|device| inventory.device(&device.id).is_none()) {
            let reading = self.nodes[name].facts.record.snapshot.of(gone).cloned();
            self.record_event(
                name,
                &gone.id,
                EventKind::Vanished,
                "no runtime lists it any longer".into(),
            )
            .reading = reading;
        }
        for device in inventory.devices {
            match before.iter().find(|known| known.id == device.id) {
                None => self.welcome(name, device),
                Some(known) if describe(known) != describe(&device) => {
                    self.record_event(
                        name,
                        &device.id,
                        EventKind::Changed,
                        format!("now {}", describe(&device)),
                    );
                    self.changes.boards.push((device, name.clone()));
                }
                Some(_) => {}
            }
        }
        self.to_dispatch.insert(name.clone());
    }

    /// Takes in a board that the node did not have a moment ago.
    fn welcome(&mut self, name: &NodeName, device: Device) {
        let left = self.homes.insert(device.id.clone(), name.clone()).filter(|home| home != name);
        let brought = left
            .and_then(|home| Some(self.nodes.get(&home)?.facts.evidence.get(&device.id)?.moved()));
        if let Some(brought) = brought
            && let Some(evidence) = self.evidence_mut(name, &device.id)
        {
            *evidence = brought;
        }
        self.record_event(name, &device.id, EventKind::Arrived, describe(&device));
        self.changes.boards.push((device, name.clone()));
    }

    pub(super) fn occupy(&mut self, name: &NodeName, occupied: bool) {
        let Some(Node { facts, .. }) = self.nodes.get_mut(name) else { return };
        if std::mem::replace(&mut facts.contact.occupied, occupied) != occupied {
            self.changes.contacts.insert(name.clone());
            self.to_dispatch.insert(name.clone());
        }
    }

    pub(super) fn disconnect(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.connected = false;
        node.unclaimed = None;
        node.facts.contact.last_seen = self.now;
        self.changes.contacts.insert(name.clone());
        if !node.shards.is_empty() {
            self.leases.insert(name.clone(), self.now + self.settings.lease);
        }
    }
}

/// What a history says of a board's place and versions.
fn describe(device: &Device) -> String {
    let slot = device.pci.map(|pci| format!("in slot {pci} ")).unwrap_or_default();
    let vbios =
        device.vbios.as_ref().map(|vbios| format!(" and VBIOS {vbios}")).unwrap_or_default();
    format!("{slot}with driver {}{vbios}", device.driver)
}
