//! The facts by which nodes and their parts are compared.

use std::cmp::Ordering;
use std::fmt;

use gpufarm_model::text::counted;
use gpufarm_model::{Aspect, Drive, FindingCode, Host, Lanes, LinkRate, Port, Slot};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fact {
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
pub(super) enum Value {
    Count(u32),
    Gibibytes(u64),
    Rate(LinkRate),
    Lanes(Lanes),
    Version(String),
    /// No one is better than another.
    Setting(String),
}

impl Value {
    pub fn memory(bytes: u64) -> Self {
        Self::Gibibytes(bytes >> 30)
    }

    /// Whether it is fewer, slower or older.
    pub fn is_behind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Count(own), Self::Count(other)) => own < other,
            // Firmware and the kernel keep some back. One DIMM of 48 is still more than that.
            (Self::Gibibytes(own), Self::Gibibytes(other)) => {
                other.saturating_sub(*own) > (other / 50).max(6)
            }
            (Self::Rate(own), Self::Rate(other)) => own < other,
            (Self::Lanes(own), Self::Lanes(other)) => own.throughput() < other.throughput(),
            (Self::Version(own), Self::Version(other)) => own != other && is_older(own, other),
            _ => false,
        }
    }
}

/// Versions are ordered by their numbers, if all else in them is the same.
fn is_older(own: &str, other: &str) -> bool {
    fn runs(version: &str) -> impl Iterator<Item = Result<u64, &[u8]>> {
        let runs = version.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| str::from_utf8(run).ok().and_then(|it| it.parse().ok()).ok_or(run))
    }
    runs(own).map(Result::err).eq(runs(other).map(Result::err))
        && runs(own).cmp(runs(other)) == Ordering::Less
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Gibibytes(size) => write!(f, "{size} GiB"),
            Self::Rate(rate) => write!(f, "{rate}"),
            Self::Lanes(lanes) => write!(f, "{lanes}"),
            Self::Version(text) | Self::Setting(text) => f.write_str(text),
        }
    }
}

impl Fact {
    /// What something has, when it has `value` of this.
    pub fn phrase(&self, value: &Value) -> String {
        let count = |noun| match value {
            Value::Count(count) => counted(*count, noun),
            other => other.to_string(),
        };
        match self {
            Self::Ports | Self::IsUp(_) => count("port"),
            Self::Cores => count("core"),
            Self::NumaNodes => count("NUMA node"),
            Self::Dimms => count("DIMM"),
            Self::Drives => count("NVMe drive"),
            Self::Rate(_) => format!("a rate of {value}"),
            Self::AdapterLanes(_) | Self::DriveLanes(_) => format!("PCIe {value}"),
            Self::Firmware(_) => format!("firmware {value}"),
            Self::Memory => format!("{value} of memory"),
            Self::DimmSpeed => format!("memory at {value} MT/s"),
            Self::Bios => format!("BIOS {value}"),
            Self::CpuModel | Self::Os => value.to_string(),
            Self::ThreadsPerCore => format!("a thread count per core of {value}"),
            Self::Kernel => format!("kernel {value}"),
            Self::Iommu => format!("the IOMMU mode {value}"),
        }
    }

    /// The finding for a node that is behind in this.
    pub fn code(&self) -> FindingCode {
        match self {
            Self::Rate(_) | Self::AdapterLanes(_) | Self::DriveLanes(_) | Self::DimmSpeed => {
                FindingCode::SlowPart
            }
            Self::Firmware(_) | Self::Bios => FindingCode::OldFirmware,
            _ => FindingCode::FewerParts,
        }
    }
}

fn present<const N: usize>(
    facts: [(Fact, Option<Value>); N],
) -> impl Iterator<Item = (Fact, Value)> {
    facts.into_iter().filter_map(|(fact, value)| Some((fact, value?)))
}

/// The facts that count a host's parts.
pub(super) fn of_parts(host: &Host) -> impl Iterator<Item = (Fact, Value)> {
    let count = |aspect, count: usize| host.shows(aspect).then_some(Value::Count(count as u32));
    present([
        (Fact::Cores, host.cores.map(Value::Count)),
        (Fact::Memory, host.memory_bytes.map(Value::memory)),
        (Fact::Dimms, count(Aspect::Dimms, host.dimms.len())),
        (Fact::Drives, count(Aspect::Drives, host.drives.len())),
    ])
}

pub(super) fn of_host(host: &Host) -> impl Iterator<Item = (Fact, Value)> {
    let numa_nodes = Some(host.numa_nodes.len() as u32).filter(|&count| count > 0);
    of_parts(host).chain(present([
        (Fact::NumaNodes, numa_nodes.map(Value::Count)),
        (Fact::DimmSpeed, host.dimms.iter().filter_map(|it| it.speed).min().map(Value::Count)),
        (Fact::Bios, host.bios.clone().map(Value::Version)),
        (Fact::CpuModel, host.cpu_model.clone().map(Value::Setting)),
        (Fact::ThreadsPerCore, host.threads_per_core.map(|it| Value::Setting(it.to_string()))),
        (Fact::Kernel, host.kernel.clone().map(Value::Setting)),
        (Fact::Os, host.os.clone().map(Value::Setting)),
        (Fact::Iommu, host.iommu.map(|mode| Value::Setting(mode.to_string()))),
    ]))
}

/// Of a port that is up.
pub(super) fn of_port(port: &Port) -> impl Iterator<Item = (Fact, Value)> + use<> {
    let model = port.model.clone().unwrap_or_default();
    present([
        (Fact::Rate(port.slot()), port.rate.map(Value::Rate)),
        (Fact::AdapterLanes(port.slot()), port.pcie.map(|link| Value::Lanes(link.now))),
        (Fact::Firmware(model), port.firmware.clone().map(Value::Version)),
    ])
}

pub(super) fn of_drive(drive: &Drive) -> impl Iterator<Item = (Fact, Value)> + use<> {
    let model = drive.model.clone().unwrap_or_default();
    present([
        (Fact::DriveLanes(model.clone()), drive.pcie.map(|link| Value::Lanes(link.now))),
        (Fact::Firmware(model), drive.firmware.clone().map(Value::Version)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_number_and_only_within_one_scheme() {
        assert!(is_older("28.9.1002", "28.39.1002") && is_older("GDC5302Q", "GDC5602Q"));
        assert!(!is_older("28.39.1002", "28.9.1002") && !is_older("1.02", "1.2"));
        assert!(!is_older("U46", "U58-b") && !is_older("2.1a", "2.4"));
    }

    #[test]
    fn one_dimm_of_48_is_missed_and_a_crash_kernel_is_not() {
        let is_short = |own, other| Value::Gibibytes(own).is_behind(&Value::Gibibytes(other));
        assert!(is_short(2961, 3024) && is_short(47, 62));
        assert!(!is_short(2011, 2015) && !is_short(60, 62));
    }
}
