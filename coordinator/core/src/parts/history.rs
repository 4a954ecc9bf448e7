//! The parts that a node has had since it was last cleared.

use gpufarm_model::{
    Aspect, Fact, FactValue, Host, LinkRate, LinkState, Port, PortName, Slot, TelemetrySnapshot,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use super::errors::ErrorLog;
use super::fact;

/// A port that has been up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownPort {
    pub slot: Slot,
    pub name: PortName,
    pub best_rate: Option<LinkRate>,
    pub is_named: bool,
}

impl KnownPort {
    /// Whether this is what it is now. A port that is only a name has no slot to go by.
    pub fn is(&self, port: &Port) -> bool {
        match port.state {
            LinkState::Absent => port.name.selects(&self.name),
            _ => port.slot() == self.slot,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartHistory {
    /// The product and the serial of the server that had them.
    server: (Option<String>, Option<String>),
    pub(super) ports: Vec<KnownPort>,
    /// The most that it has had of each kind of part.
    pub(super) most: Vec<(Fact, FactValue)>,
    /// The places of its DIMMs and drives, when it last had them all.
    pub(super) places: Vec<(Fact, Box<str>)>,
    pub errors: ErrorLog,
    sampled: Timestamp,
}

impl PartHistory {
    /// That of a node of which one look is all that is known.
    pub fn of(snapshot: &TelemetrySnapshot, now: Timestamp) -> Self {
        let mut history = Self::default();
        history.add(snapshot, snapshot, now);
        history
    }

    pub fn add(&mut self, before: &TelemetrySnapshot, after: &TelemetrySnapshot, now: Timestamp) {
        let serial = after.host.as_ref().and_then(|host| host.serial.as_ref());
        let differs =
            |known: &Option<String>, new| known.as_ref().zip(new).is_some_and(|(a, b)| a != b);
        // Another server has been given the name.
        if differs(&self.server.0, after.product.as_ref()) || differs(&self.server.1, serial) {
            *self = Self::of(after, now);
            return;
        }
        self.server.0 = self.server.0.take().or_else(|| after.product.clone());
        self.server.1 = self.server.1.take().or_else(|| serial.cloned());
        self.errors.add(before, after, now.since(self.sampled), now);
        self.sampled = now;
        self.add_ports(&after.ports);
        after.host.iter().for_each(|host| self.add_host(host));
    }

    fn add_ports(&mut self, ports: &[Port]) {
        let up = || ports.iter().filter(|port| port.is_active());
        // The operator has chosen other ports.
        let is_choice = ports.iter().any(|port| port.is_named);
        let is_listed = |known: &KnownPort| ports.iter().any(|port| known.is(port));
        self.ports.retain(|it| ports.is_empty() || is_listed(it) || !(is_choice || it.is_named));
        // With as many up as ever, one that is down has had its cable moved.
        let is_whole = up().count() >= self.ports.len();
        self.ports.retain(|known| !is_whole || up().any(|port| known.is(port)));
        for port in up() {
            let place = self.ports.iter().position(|known| known.is(port));
            let earlier = place.map(|place| self.ports.remove(place));
            self.ports.push(KnownPort {
                slot: port.slot(),
                name: port.name.clone(),
                best_rate: port.rate.max(earlier.and_then(|it| it.best_rate)),
                is_named: port.is_named,
            });
        }
        self.ports.sort_by(|a, b| a.slot.cmp(&b.slot));
    }

    fn add_host(&mut self, host: &Host) {
        for (fact, value) in fact::of_parts(host) {
            if self.most.iter().any(|(known, most)| *known == fact && value < *most) {
                continue;
            }
            self.most.retain(|(known, _)| *known != fact);
            self.places.retain(|(known, _)| *known != fact);
            self.places.extend(places(host, &fact).into_iter().map(|it| (fact.clone(), it.into())));
            self.most.push((fact, value));
        }
        self.most.sort();
        self.places.sort();
        self.places.shrink_to_fit();
    }
}

/// Where the parts are that `fact` counts.
pub(super) fn places(host: &Host, fact: &Fact) -> Vec<String> {
    match fact {
        Fact::Dimms if host.shows(Aspect::Dimms) => {
            host.dimms.iter().map(|it| it.slot.clone()).collect()
        }
        Fact::Drives => host.drives.iter().filter_map(|it| Some(it.pci?.to_string())).collect(),
        _ => Vec::new(),
    }
}
