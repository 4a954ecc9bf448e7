//! InfiniBand, RoCE and EFA ports, and the Ethernet interfaces that an operator names.

use std::collections::BTreeSet;

use gpufarm_model::{Counter, Counters, LinkRate, LinkState, Port, PortKind, PortName, Unread};
use gpufarm_pipe::PortChoice;

use crate::telemetry::pcie;
use crate::telemetry::sysfs::{Errno, SysPath, entry};

pub const RDMA_CLASS: &str = "sys/class/infiniband";
const NET_CLASS: &str = "sys/class/net";

/// InfiniBand's own, which the port's management agent keeps.
const LINK_COUNTERS: [Counter; 7] = [
    Counter::LinkDowned,
    Counter::LinkErrorRecovery,
    Counter::SymbolError,
    Counter::ReceiveErrors,
    Counter::LinkIntegrity,
    Counter::BufferOverrun,
    Counter::TransmitDiscards,
];
/// Each driver has some of these.
const DRIVER_COUNTERS: [Counter; 4] =
    [Counter::AckTimeout, Counter::SequenceError, Counter::Drops, Counter::RetransmitTimeouts];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adapter {
    Rdma(String),
    Ethernet(PortName),
}

/// The adapters that `named` selects or, if it is empty, every RDMA adapter.
pub fn adapters(root: &SysPath, named: &[PortName]) -> BTreeSet<Adapter> {
    let rdma = root.join(RDMA_CLASS).list().unwrap_or_default();
    if named.is_empty() {
        // A host makes and ends virtual functions as its tenants come and go.
        let is_physical = |name: &String| !root.join(RDMA_CLASS).join(name).has("device/physfn");
        return rdma.into_iter().filter(is_physical).map(Adapter::Rdma).collect();
    }
    let find = |name: &PortName| match rdma.iter().find(|it| *it == name.adapter()) {
        Some(adapter) => Some(Adapter::Rdma(adapter.clone())),
        None => root.join(NET_CLASS).has(name.as_str()).then(|| Adapter::Ethernet(name.clone())),
    };
    named.iter().filter_map(find).collect()
}

impl Adapter {
    pub fn reader(&self, root: SysPath, choice: PortChoice, is_guest: bool) -> Reader {
        Reader { adapter: self.clone(), root, choice, is_guest }
    }

    fn folder(&self, root: &SysPath) -> SysPath {
        match self {
            Self::Rdma(name) => root.join(RDMA_CLASS).join(name),
            Self::Ethernet(name) => root.join(NET_CLASS).join(name.as_str()),
        }
    }

    /// Its ports, as far as they are known without a word to its firmware.
    pub fn unread_ports(&self, root: &SysPath, named: &[PortName]) -> Vec<Port> {
        let folder = self.folder(root);
        let names = match self {
            Self::Rdma(adapter) => (folder.join("ports").list().unwrap_or_default().iter())
                .filter_map(|number| format!("{adapter}:{number}").parse().ok())
                .collect(),
            Self::Ethernet(name) => vec![name.clone()],
        };
        let pci = folder.join("device").resolve().and_then(|device| device.name().parse().ok());
        let port = |name: PortName| {
            let is_named = named.iter().any(|it| it.selects(&name));
            Port { pci, is_named, ..Port::new(name, LinkState::Silent) }
        };
        names.into_iter().map(port).filter(|port| port.is_named || named.is_empty()).collect()
    }
}

pub struct Reader {
    adapter: Adapter,
    root: SysPath,
    choice: PortChoice,
    is_guest: bool,
}

impl Reader {
    pub fn read(&mut self) -> Vec<Port> {
        let folder = self.adapter.folder(&self.root);
        let mut ports = self.adapter.unread_ports(&self.root, &self.choice.named);
        let device = folder.join("device").resolve();
        let pcie = device.and_then(|device| pcie::path_link(&device, self.is_guest));
        for port in &mut ports {
            port.pcie = pcie;
            match self.adapter {
                Adapter::Rdma(_) => self.read_rdma(&folder, port),
                Adapter::Ethernet(_) => read_ethernet(&folder, port),
            }
            port.rate = port.rate.filter(|_| port.is_active());
            if port.counters.is_empty() {
                port.unread.get_or_insert(Unread::Missing);
            }
        }
        ports
    }

    fn read_rdma(&mut self, adapter: &SysPath, port: &mut Port) {
        let folder = adapter.join("ports").join(port.name.number().to_string());
        let uevent = adapter.join("device/uevent").word().unwrap_or_default();
        let kind = match folder.join("link_layer").word().as_deref() {
            _ if entry(&uevent, "DRIVER=") == Some("efa") => PortKind::Efa,
            Some("Ethernet") => PortKind::Roce,
            _ => PortKind::InfiniBand,
        };
        port.kind = Some(kind);
        port.state = link_state(folder.join("state").word(), folder.join("phys_state").word());
        port.rate = folder.join("rate").number().ok().map(|it| LinkRate((it * 1e3) as u32));
        port.firmware = adapter.join("fw_ver").word();
        port.model = adapter.join("board_id").word();
        port.serial = adapter.join("node_guid").word();

        if kind == PortKind::Roce
            && let Some(interface) = self.interface_of(adapter, &folder, port)
        {
            count_ethernet(&interface, port);
        }
        let link_counters = folder.join("counters");
        let refuses = || link_counters.join("link_downed").bytes() == Err(Errno(libc::EINVAL));
        if self.choice.uncounted.contains(&port.name) || refuses() {
            self.choice.uncounted.insert(port.name.clone());
            port.unread = Some(Unread::HostOnly);
            return;
        }
        port.counters.extend(counters(&link_counters, &LINK_COUNTERS));
        port.counters.extend(counters(&folder.join("hw_counters"), &DRIVER_COUNTERS));
        port.has_received |= link_counters.join("port_rcv_data").count().is_some_and(|it| it > 0);
    }

    /// The Ethernet interface beneath a RoCE port, which counts the link's own errors.
    fn interface_of(&self, adapter: &SysPath, folder: &SysPath, port: &Port) -> Option<SysPath> {
        let interfaces = self.root.join(NET_CLASS);
        let is_the_ports = |name: &String| {
            let index = interfaces.join(name).join("dev_port").count().unwrap_or(0);
            index + 1 == u64::from(port.name.number())
        };
        let own = adapter.join("device/net").list().into_iter().flatten().find(is_the_ports);
        Some(interfaces.join(own.or_else(|| folder.join("gid_attrs/ndevs/0").word())?))
    }
}

/// From `state` and `phys_state`, which read like `4: ACTIVE` and `5: LinkUp`.
fn link_state(logical: Option<String>, physical: Option<String>) -> LinkState {
    let number = |text: Option<String>| text?.split(':').next()?.parse::<u8>().ok();
    match (number(logical), number(physical)) {
        (None, _) => LinkState::Silent,
        (Some(4 | 5), _) => LinkState::Active,
        (Some(2 | 3), _) => LinkState::Initializing,
        (_, Some(3)) => LinkState::Disabled,
        _ => LinkState::Down,
    }
}

fn counters(folder: &SysPath, names: &[Counter]) -> Counters {
    names.iter().filter_map(|&it| Some((it, folder.join(it.to_string()).count()?))).collect()
}

fn read_ethernet(interface: &SysPath, port: &mut Port) {
    port.kind = Some(PortKind::Ethernet);
    port.serial = interface.join("address").word();
    port.state = match interface.join("carrier").bytes().as_deref() {
        Ok([b'1', ..]) => LinkState::Active,
        // The kernel has no carrier to tell of an interface that is switched off.
        Err(Errno(libc::EINVAL)) => LinkState::Disabled,
        _ => LinkState::Down,
    };
    if port.is_active() {
        let speed = interface.join("speed").count();
        port.rate = speed.and_then(|it| it.try_into().ok()).map(LinkRate);
    }
    count_ethernet(interface, port);
}

fn count_ethernet(interface: &SysPath, port: &mut Port) {
    let statistics = interface.join("statistics");
    port.counters.extend(counters(interface, &[Counter::CarrierLosses]));
    port.counters.extend(counters(&statistics, &[Counter::CrcErrors]));
    port.has_received |= statistics.join("rx_bytes").count().is_some_and(|bytes| bytes > 0);
}
