//! The server around the GPUs.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{Counters, PciAddress};

/// How wide and how fast a PCIe link is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lanes {
    pub generation: u8,
    pub width: u8,
}

impl Lanes {
    /// In lanes of the first generation. Each generation about doubles the one before.
    pub fn throughput(self) -> u64 {
        u64::from(self.width) << self.generation.saturating_sub(1).min(32)
    }
}

impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.width)
    }
}

/// The narrowest and slowest link between a part and the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieLink {
    pub now: Lanes,
    /// What every end on the path is capable of. Unset if the slot is hidden.
    pub best: Option<Lanes>,
}

/// A NUMA node that has CPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumaNode {
    pub number: u32,
    pub cpus: u32,
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimm {
    /// As it is printed on the board.
    pub slot: String,
    pub bytes: u64,
    /// What it runs at, in MT/s.
    pub speed: Option<u32>,
}

/// An NVMe controller on the node's own bus.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drive {
    pub name: String,
    pub pci: Option<PciAddress>,
    pub model: Option<String>,
    pub firmware: Option<String>,
    /// The driver's word, which is `live` for one that works.
    pub state: String,
    pub pcie: Option<PcieLink>,
}

str_enum! {
    pub enum IommuMode as "IOMMU mode" {
        Off = "off",
        Passthrough = "passthrough",
        Translated = "translated",
    }
}

str_enum! {
    /// What a host can keep from being checked.
    pub enum Aspect as "aspect of a host" {
        Ports = "ports",
        Drives = "drives",
        Dimms = "dimms",
        MemoryErrors = "memory_errors",
        PcieErrors = "pcie_errors",
        Acs = "acs",
        Serial = "serial",
    }
}

str_enum! {
    pub enum Hidden as "reason for being hidden" {
        ByHypervisor = "by_hypervisor",
        NeedsRoot = "needs_root",
        /// No driver offers it, or a container masks its files.
        NotOffered = "not_offered",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The chassis's.
    pub serial: Option<String>,
    pub bios: Option<String>,
    pub kernel: Option<String>,
    pub os: Option<String>,
    /// Changes with every boot, at which all counters start again.
    pub boot: Option<String>,
    pub is_guest: bool,
    pub cpu_model: Option<String>,
    /// Those that are online.
    pub cores: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub numa_nodes: Vec<NumaNode>,
    pub dimms: Vec<Dimm>,
    pub drives: Vec<Drive>,
    /// The PCIe devices that have counted an error.
    pub pcie_errors: BTreeMap<PciAddress, Counters>,
    /// The DIMMs, or failing that the memory controllers, that have counted an error.
    pub memory_errors: BTreeMap<String, Counters>,
    /// The memory that the kernel has taken out of use.
    pub retired_bytes: u64,
    /// The bridges between a GPU and an adapter that send their traffic round by the CPU.
    pub acs_bridges: Vec<PciAddress>,
    pub iommu: Option<IommuMode>,
    /// Whether an adapter can reach a GPU's memory. Unset unless the node has both.
    pub has_gpudirect: Option<bool>,
    /// The agent's own limit. `u64::MAX` stands for none.
    pub locked_bytes: Option<u64>,
    pub hidden: BTreeMap<Aspect, Hidden>,
}

impl Host {
    pub fn shows(&self, aspect: Aspect) -> bool {
        !self.hidden.contains_key(&aspect)
    }
}
