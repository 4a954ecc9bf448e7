//! The facts by which nodes and their parts are compared.

use serde::{Deserialize, Serialize};

use crate::{Lanes, LinkRate, Slot};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// Those that are up.
    Ports,
    /// By slot, since a product's storage ports may be slower than the rest.
    IsUp(Slot),
    Rate(Slot),
    AdapterLanes(Slot),
    /// By the part's model.
    Firmware(String),
    DriveLanes(String),
    Cores,
    NumaNodes,
    Memory,
    Dimms,
    DimmSpeed,
    Drives,
    Bios,
    CpuModel,
    ThreadsPerCore,
    Kernel,
    Os,
    Iommu,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactValue {
    Count(u32),
    Gibibytes(u64),
    Rate(LinkRate),
    Lanes(Lanes),
    Version(String),
    /// No one is better than another.
    Setting(String),
}

impl FactValue {
    pub fn memory(bytes: u64) -> Self {
        Self::Gibibytes(bytes >> 30)
    }
}
