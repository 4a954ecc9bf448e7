//! A network port, as its node's kernel describes it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{Counters, PciAddress, PcieLink, PortName, Unread};

str_enum! {
    pub enum PortKind as "kind of port" {
        InfiniBand = "infiniband",
        Roce = "roce",
        Efa = "efa",
        Ethernet = "ethernet",
    }
}

str_enum! {
    pub enum LinkState as "link state" {
        Active = "active",
        /// The cable is up, but no subnet manager has taken the port on.
        Initializing = "initializing",
        Down = "down",
        /// Someone switched it off.
        Disabled = "disabled",
        /// It was named, or was there before, and the kernel does not have it.
        Absent = "absent",
        /// A read of it has not returned.
        Silent = "silent",
    }
}

/// A link's rate, in Mb/s.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkRate(pub u32);

impl LinkRate {
    pub fn gigabits(self) -> f64 {
        f64::from(self.0) / 1e3
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Gb/s", self.gigabits())
    }
}

/// One port at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub name: PortName,
    pub state: LinkState,
    pub kind: Option<PortKind>,
    pub pci: Option<PciAddress>,
    /// The adapter's board id.
    pub model: Option<String>,
    pub firmware: Option<String>,
    /// The adapter's GUID, or an Ethernet interface's address, as on its label.
    #[serde(default)]
    pub serial: Option<String>,
    /// Unset while the link is not up.
    pub rate: Option<LinkRate>,
    pub pcie: Option<PcieLink>,
    /// The operator chose it with `--port`, so it is meant to be up.
    pub is_named: bool,
    /// It has received data since its counters were reset, so it had a cable.
    pub has_received: bool,
    pub counters: Counters,
    /// Why it has no counters.
    pub unread: Option<Unread>,
}

impl Port {
    pub fn new(name: PortName, state: LinkState) -> Self {
        Self {
            name,
            state,
            kind: None,
            pci: None,
            model: None,
            firmware: None,
            serial: None,
            rate: None,
            pcie: None,
            is_named: false,
            has_received: false,
            counters: Counters::new(),
            unread: None,
        }
    }

    pub fn is_active(&self) -> bool {
        self.state == LinkState::Active
    }

    pub fn slot(&self) -> Slot {
        match self.pci {
            Some(pci) => Slot::Pci(pci, self.name.number()),
            None => Slot::Named(self.name.clone()),
        }
    }
}

/// Where a port is. The kernel numbers adapters as it finds them, so names shift when one goes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// The adapter's address, and the port's number on it.
    Pci(PciAddress, u8),
    /// A port of software, such as a bond's.
    Named(PortName),
}

impl PortName {
    /// `mlx5_0` of `mlx5_0:1`, and the whole name of an Ethernet interface.
    pub fn adapter(&self) -> &str {
        self.as_str().split_once(':').map_or(self.as_str(), |(adapter, _)| adapter)
    }

    /// The port's number on its adapter.
    pub fn number(&self) -> u8 {
        self.as_str().split_once(':').and_then(|(_, number)| number.parse().ok()).unwrap_or(1)
    }

    /// Whether this is `port`, or the adapter that has it.
    pub fn selects(&self, port: &Self) -> bool {
        self == port || self.as_str() == port.adapter()
    }
}
