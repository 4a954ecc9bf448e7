//! Reads the node around the boards: its network ports and its host.

mod bus;
mod host;
mod memory;
mod ports;
mod probe;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpufarm_model::{Host, LinkState, Port, TelemetrySnapshot};
use gpufarm_pipe::PortChoice;

use self::ports::Adapter;
use self::probe::{Heard, Probe};
use super::pcie;
use super::sysfs::SysPath;

/// The host takes a thousand reads, and little of it changes within a case.
const HOST_INTERVAL: Duration = Duration::from_secs(2);

/// Each adapter has a thread, since one whose firmware has hung blocks whoever reads it.
pub struct NodeSampler {
    root: SysPath,
    choice: PortChoice,
    is_guest: bool,
    host: Probe<Option<Host>>,
    adapters: BTreeMap<Adapter, Probe<Vec<Port>>>,
}

impl NodeSampler {
    pub fn start(root: &SysPath, choice: PortChoice) -> Self {
        let (is_guest, private) = (pcie::is_guest(root), root.unrecorded());
        let host = Probe::start(HOST_INTERVAL, move || host::read(&private, is_guest));
        Self { root: root.clone(), choice, is_guest, host, adapters: BTreeMap::new() }
    }

    pub fn ask(&mut self, now: Instant) {
        let present = ports::adapters(&self.root, &self.choice.named);
        self.adapters.retain(|adapter, _| present.contains(adapter));
        for adapter in present {
            let start = |adapter: &Adapter| {
                let mut reader =
                    adapter.reader(self.root.clone(), self.choice.clone(), self.is_guest);
                Probe::start(Duration::ZERO, move || reader.read())
            };
            self.adapters.entry(adapter).or_insert_with_key(start).ask(now);
        }
        self.host.ask(now);
    }

    pub fn listen(&mut self, patience: Duration) {
        self.host.listen(patience);
        self.adapters.values_mut().for_each(|probe| probe.listen(patience));
    }

    pub fn is_waiting(&self) -> bool {
        self.host.is_waiting() || self.adapters.values().any(Probe::is_waiting)
    }

    pub fn report(&self, now: Instant, snapshot: &mut TelemetrySnapshot) {
        match self.host.heard(now) {
            Heard::Answer(host) => snapshot.host = host.clone().map(Box::new),
            Heard::Silence(_) => snapshot.is_host_silent = true,
        }
        for (adapter, probe) in &self.adapters {
            let silent = |port: &Port| Port {
                state: LinkState::Silent,
                rate: None,
                counters: [].into(),
                ..port.clone()
            };
            match probe.heard(now) {
                Heard::Answer(ports) => snapshot.ports.extend(ports.iter().cloned()),
                Heard::Silence(Some(last)) => snapshot.ports.extend(last.iter().map(silent)),
                Heard::Silence(None) => {
                    snapshot.ports.extend(adapter.unread_ports(&self.root, &self.choice.named));
                }
            }
        }
        for name in &self.choice.named {
            if !snapshot.ports.iter().any(|port| name.selects(&port.name)) {
                let absent = Port::new(name.clone(), LinkState::Absent);
                snapshot.ports.push(Port { is_named: true, ..absent });
            }
        }
    }
}
