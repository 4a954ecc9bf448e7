//! The facts that each kind of part has, and which of two values is behind.

use std::cmp::Ordering;

use gpufarm_model::{Aspect, Drive, Fact, FactValue, FindingCode, Host, Port};

/// Whether `own` is fewer, slower or older.
pub(super) fn is_behind(own: &FactValue, other: &FactValue) -> bool {
    match (own, other) {
        (FactValue::Count(own), FactValue::Count(other)) => own < other,
        // Firmware and the kernel keep some back. One DIMM of 48 is still more than that.
        (FactValue::Gibibytes(own), FactValue::Gibibytes(other)) => {
            other.saturating_sub(*own) > (other / 50).max(6)
        }
        (FactValue::Rate(own), FactValue::Rate(other)) => own < other,
        (FactValue::Lanes(own), FactValue::Lanes(other)) => own.throughput() < other.throughput(),
        (FactValue::Version(own), FactValue::Version(other)) => {
            own != other && is_older(own, other)
        }
        _ => false,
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

/// The finding for a node that is behind in this.
pub(super) fn code(fact: &Fact) -> FindingCode {
    match fact {
        Fact::Rate(_) | Fact::AdapterLanes(_) | Fact::DriveLanes(_) | Fact::DimmSpeed => {
            FindingCode::SlowPart
        }
        Fact::Firmware(_) | Fact::Bios => FindingCode::OldFirmware,
        _ => FindingCode::FewerParts,
    }
}

fn present<const N: usize>(
    facts: [(Fact, Option<FactValue>); N],
) -> impl Iterator<Item = (Fact, FactValue)> {
    facts.into_iter().filter_map(|(fact, value)| Some((fact, value?)))
}

/// The facts that count a host's parts.
pub(super) fn of_parts(host: &Host) -> impl Iterator<Item = (Fact, FactValue)> {
    let count = |aspect, count: usize| host.shows(aspect).then_some(FactValue::Count(count as u32));
    present([
        (Fact::Cores, host.cores.map(FactValue::Count)),
        (Fact::Memory, host.memory_bytes.map(FactValue::memory)),
        (Fact::Dimms, count(Aspect::Dimms, host.dimms.len())),
        (Fact::Drives, count(Aspect::Drives, host.drives.len())),
    ])
}

pub(super) fn of_host(host: &Host) -> impl Iterator<Item = (Fact, FactValue)> {
    let numa_nodes = Some(host.numa_nodes.len() as u32).filter(|&count| count > 0);
    of_parts(host).chain(present([
        (Fact::NumaNodes, numa_nodes.map(FactValue::Count)),
        (Fact::DimmSpeed, host.dimms.iter().filter_map(|it| it.speed).min().map(FactValue::Count)),
        (Fact::Bios, host.bios.clone().map(FactValue::Version)),
        (Fact::CpuModel, host.cpu_model.clone().map(FactValue::Setting)),
        (Fact::ThreadsPerCore, host.threads_per_core.map(|it| FactValue::Setting(it.to_string()))),
        (Fact::Kernel, host.kernel.clone().map(FactValue::Setting)),
        (Fact::Os, host.os.clone().map(FactValue::Setting)),
        (Fact::Iommu, host.iommu.map(|mode| FactValue::Setting(mode.to_string()))),
    ]))
}

/// Of a port that is up.
pub(super) fn of_port(port: &Port) -> impl Iterator<Item = (Fact, FactValue)> + use<> {
    let model = port.model.clone().unwrap_or_default();
    present([
        (Fact::Rate(port.slot()), port.rate.map(FactValue::Rate)),
        (Fact::AdapterLanes(port.slot()), port.pcie.map(|link| FactValue::Lanes(link.now))),
        (Fact::Firmware(model), port.firmware.clone().map(FactValue::Version)),
    ])
}

pub(super) fn of_drive(drive: &Drive) -> impl Iterator<Item = (Fact, FactValue)> + use<> {
    let model = drive.model.clone().unwrap_or_default();
    present([
        (Fact::DriveLanes(model.clone()), drive.pcie.map(|link| FactValue::Lanes(link.now))),
        (Fact::Firmware(model), drive.firmware.clone().map(FactValue::Version)),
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
        let is_short =
            |own, other| is_behind(&FactValue::Gibibytes(own), &FactValue::Gibibytes(other));
        assert!(is_short(2961, 3024) && is_short(47, 62));
        assert!(!is_short(2011, 2015) && !is_short(60, 62));
    }
}
