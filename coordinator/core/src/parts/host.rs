//! What is missing, slow, old or badly set up in a host.

use gpufarm_model::text::counted;
use gpufarm_model::{
    Aspect, Counter, Drive, Finding, FindingCode, Hidden, Host, IommuMode, Port, PortKind, StrEnum,
    format_bytes,
};

use super::census::compare_parts;
use super::fact::{self, Fact, Value};
use super::history::places;
use super::{Parts, finding};
use crate::telemetry::at;

/// NCCL pins less than this.
const LOCKED_BYTES_NEEDED: u64 = 4 << 30;

pub(super) fn judge(parts: &Parts<'_>) -> Vec<Finding> {
    let Some(host) = parts.snapshot.host.as_deref() else {
        let silence =
            || finding(FindingCode::TelemetryBlocked, "a read of the host does not return");
        return parts.snapshot.is_host_silent.then(silence).into_iter().collect();
    };
    let compare = |(fact, own): (Fact, Value)| {
        loss(parts, host, &fact, &own).or_else(|| parts.peers.compare(&fact, &own))
    };
    let mut findings = Vec::from_iter(fact::of_host(host).filter_map(compare));
    if !parts.peers.know(&Fact::Memory) && !host.is_guest {
        findings.extend(uneven_memory(host));
    }
    findings.extend(drives(parts, host));
    findings.extend(memory_errors(host));
    let is_rdma = |port: &Port| port.is_active() && port.kind != Some(PortKind::Ethernet);
    if parts.snapshot.ports.iter().any(is_rdma) {
        findings.extend(settings(host));
    }
    findings.extend(Hidden::ALL.iter().filter_map(|&why| not_checked(host, why)));
    findings
}

/// What the node has had, and now lacks.
fn loss(parts: &Parts<'_>, host: &Host, fact: &Fact, own: &Value) -> Option<Finding> {
    let history = parts.history;
    let (_, most) =
        history.most.iter().find(|(known, most)| known == fact && own.is_behind(most))?;
    let filled = places(host, fact);
    let empty = (history.places.iter())
        .filter(|(known, place)| known == fact && !filled.iter().any(|it| **it == **place));
    let empty = Vec::from_iter(empty.map(|(_, place)| &**place)).join(", ");
    let which = if empty.is_empty() { empty } else { format!(": there is none at {empty}") };
    let message = format!("the node had {}, and now has {own}{which}", fact.phrase(most));
    Some(finding(FindingCode::PartMissing, message))
}

/// With no peers, a lost DIMM shows as a NUMA node that has less than another.
fn uneven_memory(host: &Host) -> Option<Finding> {
    let least = host.numa_nodes.iter().min_by_key(|node| node.bytes)?;
    let most = host.numa_nodes.iter().max_by_key(|node| node.bytes)?;
    let [less, more] = [least, most].map(|node| Value::memory(node.bytes));
    let message = || {
        format!(
            "NUMA node {} has {less} of memory, and node {} has {more}",
            least.number, most.number
        )
    };
    less.is_behind(&more).then(|| finding(FindingCode::FewerParts, message()))
}

fn drives(parts: &Parts<'_>, host: &Host) -> Vec<Finding> {
    let comparisons = compare_parts(parts.peers, "drives", &host.drives, fact::of_drive, |a, b| {
        a.model == b.model
    });
    let judge = |(drive, mut findings): (&Drive, Vec<Finding>)| {
        let code = match drive.state.as_str() {
            "live" => None,
            "new" | "resetting" | "connecting" => Some(FindingCode::HostErrors),
            _ => Some(FindingCode::DriveFailed),
        };
        findings.extend(code.map(|code| finding(code, format!("its state is {}", drive.state))));
        let place = |finding| match drive.pci {
            Some(pci) => at(format_args!("drive {} at {pci}", drive.name), finding),
            None => at(format_args!("drive {}", drive.name), finding),
        };
        Vec::from_iter(findings.into_iter().map(place))
    };
    host.drives.iter().zip(comparisons).flat_map(judge).collect()
}

/// The totals. What rises, and what was not corrected, is in the node's log of errors.
fn memory_errors(host: &Host) -> impl Iterator<Item = Finding> {
    let retired = (host.retired_bytes > 0).then(|| {
        let size = format_bytes(host.retired_bytes);
        finding(FindingCode::HostErrors, format!("the kernel has retired {size} of bad memory"))
    });
    let corrected = host.memory_errors.iter().filter_map(|(part, counters)| {
        let errors =
            counted(*counters.get(&Counter::Corrected).filter(|&&it| it > 0)?, "corrected error");
        Some(finding(
            FindingCode::PastErrors,
            format!("host memory at {part} has counted {errors}"),
        ))
    });
    retired.into_iter().chain(corrected)
}

/// What makes NCCL crawl, on a node that has RDMA.
fn settings(host: &Host) -> impl Iterator<Item = Finding> {
    let notice = |message: String| finding(FindingCode::HostSetting, message);
    let acs = host.acs_bridges.first().map(|first| {
        let bridges = counted(host.acs_bridges.len(), "bridge");
        let message =
            format!("ACS redirects at {bridges} between GPUs and adapters, such as {first}");
        finding(FindingCode::AcsOn, message)
    });
    let iommu = (host.iommu == Some(IommuMode::Translated))
        .then(|| notice("the IOMMU translates the GPUs' addresses; `iommu=pt` spares that".into()));
    let gpudirect = (host.has_gpudirect == Some(false)).then(|| {
        notice("GPUDirect is missing: there is neither a peer-memory module nor DMA-BUF".into())
    });
    let locked = host.locked_bytes.filter(|&bytes| bytes < LOCKED_BYTES_NEEDED).map(|bytes| {
        notice(format!("locked memory is limited to {}, which RDMA outgrows", format_bytes(bytes)))
    });
    [acs, iommu, gpudirect, locked].into_iter().flatten()
}

fn not_checked(host: &Host, why: Hidden) -> Option<Finding> {
    let aspects =
        host.hidden.iter().filter(|(_, hidden)| **hidden == why).map(|(aspect, _)| match aspect {
            Aspect::Ports => "network ports",
            Aspect::Drives => "NVMe drives",
            Aspect::Dimms => "DIMMs",
            Aspect::MemoryErrors => "host memory errors",
            Aspect::PcieErrors => "PCIe errors",
            Aspect::Acs => "ACS",
            Aspect::Serial => "the chassis serial",
        });
    let aspects = Vec::from_iter(aspects).join(", ");
    let why = match why {
        Hidden::ByHypervisor => "a virtual machine cannot see them",
        Hidden::NeedsRoot => "only root may read them",
        Hidden::NotOffered => "no driver offers them, or a container hides them",
    };
    let message = || format!("not checked, since {why}: {aspects}");
    (!aspects.is_empty()).then(|| finding(FindingCode::NotChecked, message()))
}
