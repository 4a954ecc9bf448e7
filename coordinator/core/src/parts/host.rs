//! What is missing, slow, old or badly set up in a host.

use gpufarm_model::{
    Counter, Drive, Fact, FactValue, FindingCode, Hidden, Host, HostBasis, IommuMode, Likes, Port,
    PortKind, RawFinding, StrEnum, Subject,
};

use super::census::compare_parts;
use super::fact::{self, is_behind};
use super::history::places;
use super::{Parts, finding};

/// NCCL pins less than this.
const LOCKED_BYTES_NEEDED: u64 = 4 << 30;

pub(super) fn judge(parts: &Parts<'_>) -> Vec<RawFinding> {
    let Some(host) = parts.snapshot.host.as_deref() else {
        let silence = || finding(FindingCode::TelemetryBlocked, HostBasis::Silent);
        return parts.snapshot.is_host_silent.then(silence).into_iter().collect();
    };
    let compare = |(fact, own): (Fact, FactValue)| {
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
fn loss(parts: &Parts<'_>, host: &Host, fact: &Fact, own: &FactValue) -> Option<RawFinding> {
    let history = parts.history;
    let (_, most) =
        history.most.iter().find(|(known, most)| known == fact && is_behind(own, most))?;
    let filled = places(host, fact);
    let empty = (history.places.iter())
        .filter(|(known, place)| known == fact && !filled.iter().any(|it| **it == **place));
    let empty = empty.map(|(_, place)| place.to_string()).collect();
    let (fact, had, has) = (fact.clone(), most.clone(), own.clone());
    Some(finding(FindingCode::PartMissing, HostBasis::Lost { fact, had, has, empty }))
}

/// With no peers, a lost DIMM shows as a NUMA node that has less than another.
fn uneven_memory(host: &Host) -> Option<RawFinding> {
    let least = host.numa_nodes.iter().min_by_key(|node| node.bytes)?;
    let most = host.numa_nodes.iter().max_by_key(|node| node.bytes)?;
    let [less, more] = [least, most].map(|node| FactValue::memory(node.bytes));
    let basis = || HostBasis::UnevenMemory { least: *least, most: *most };
    is_behind(&less, &more).then(|| finding(FindingCode::FewerParts, basis()))
}

fn drives(parts: &Parts<'_>, host: &Host) -> Vec<RawFinding> {
    let are_alike = |a: &Drive, b: &Drive| a.model == b.model;
    let comparisons =
        compare_parts(parts.peers, Likes::DrivesOfNode, &host.drives, fact::of_drive, are_alike);
    let judge = |(drive, mut findings): (&Drive, Vec<RawFinding>)| {
        let code = match drive.state.as_str() {
            "live" => None,
            "new" | "resetting" | "connecting" => Some(FindingCode::HostErrors),
            _ => Some(FindingCode::DriveFailed),
        };
        findings.extend(code.map(|code| finding(code, HostBasis::DriveState(drive.state.clone()))));
        let subject = || Subject::Drive { name: drive.name.clone(), pci: drive.pci };
        Vec::from_iter(findings.into_iter().map(|finding| finding.about(subject())))
    };
    host.drives.iter().zip(comparisons).flat_map(judge).collect()
}

/// The totals. What rises, and what was not corrected, is in the node's log of errors.
fn memory_errors(host: &Host) -> impl Iterator<Item = RawFinding> {
    let bytes = host.retired_bytes;
    let retired =
        (bytes > 0).then(|| finding(FindingCode::HostErrors, HostBasis::RetiredMemory { bytes }));
    let corrected = host.memory_errors.iter().filter_map(|(part, counters)| {
        let count = *counters.get(&Counter::Corrected).filter(|&&it| it > 0)?;
        let basis = HostBasis::PastMemoryErrors { part: part.clone(), count };
        Some(finding(FindingCode::PastErrors, basis))
    });
    retired.into_iter().chain(corrected)
}

/// What makes NCCL crawl, on a node that has RDMA.
fn settings(host: &Host) -> impl Iterator<Item = RawFinding> {
    let acs = host.acs_bridges.first().map(|&first| {
        finding(FindingCode::AcsOn, HostBasis::Acs { bridges: host.acs_bridges.len(), first })
    });
    let locked = host.locked_bytes.filter(|&bytes| bytes < LOCKED_BYTES_NEEDED);
    let notices = [
        (host.iommu == Some(IommuMode::Translated)).then_some(HostBasis::IommuTranslates),
        (host.has_gpudirect == Some(false)).then_some(HostBasis::NoGpuDirect),
        locked.map(|bytes| HostBasis::LockedMemoryLimit { bytes }),
    ];
    let notices = notices.into_iter().flatten().map(|it| finding(FindingCode::HostSetting, it));
    acs.into_iter().chain(notices)
}

fn not_checked(host: &Host, why: Hidden) -> Option<RawFinding> {
    let hidden = host.hidden.iter().filter(|(_, hidden)| **hidden == why);
    let aspects = Vec::from_iter(hidden.map(|(&aspect, _)| aspect));
    (!aspects.is_empty())
        .then(|| finding(FindingCode::NotChecked, HostBasis::Hidden { aspects, why }))
}
