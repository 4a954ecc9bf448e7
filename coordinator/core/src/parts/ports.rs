//! Which ports are down, slow, flapping or collecting errors, and which are merely unused.

use gpufarm_model::{
    Advice, Aspect, Counter, Fact, FactValue, FindingCode, Likes, LinkState, Port, PortBasis,
    RawFinding, Slot, WhyWanted,
};

use super::census::compare_parts;
use super::fact;
use super::{PartFindings, Parts, PortFindings, errors, finding};

pub(super) fn judge(parts: &Parts<'_>) -> PartFindings {
    let (snapshot, history) = (parts.snapshot, parts.history);
    let is_shown = snapshot.host.as_ref().is_some_and(|host| host.shows(Aspect::Ports));
    if snapshot.ports.is_empty() && !is_shown {
        let expected = parts.ports_expected.unwrap_or(history.ports.len() as u32);
        let unseen = (expected > 0)
            .then(|| finding(FindingCode::PortsUnseen, PortBasis::NoneSeen { expected }));
        return PartFindings { ports: Vec::new(), host: unseen.into_iter().collect() };
    }
    let (up, mut down): (Vec<_>, Vec<_>) =
        snapshot.ports.iter().cloned().partition(Port::is_active);
    let gone = history.ports.iter().filter(|known| !snapshot.ports.iter().any(|it| known.is(it)));
    down.extend(gone.map(|known| {
        let pci = if let Slot::Pci(pci, _) = known.slot { Some(pci) } else { None };
        Port { pci, ..Port::new(known.name.clone(), LinkState::Absent) }
    }));

    let mut found = judge_down(parts, &up, down);
    let comparisons = compare_parts(parts.peers, Likes::PortsOfNode, &up, fact::of_port, are_alike);
    for (port, comparisons) in up.into_iter().zip(comparisons) {
        let mut findings = comparisons;
        for slowness in slowness(parts, &port) {
            if findings.iter().all(|known| known.code != slowness.code) {
                findings.push(slowness);
            }
        }
        findings.extend(errors::notices(&port.counters));
        findings.extend(
            port.unread.map(|why| finding(FindingCode::NotChecked, PortBasis::Uncounted(why))),
        );
        let port = found.ports.push_mut(PortFindings { port, is_used: true, findings: Vec::new() });
        findings.into_iter().for_each(|finding| port.add(finding));
    }
    for port in found.ports.iter_mut().filter(|port| port.is_used) {
        history.errors.of_port(&port.port.slot(), parts.now).for_each(|finding| port.add(finding));
    }
    found.ports.sort_by(|a, b| order(&a.port).cmp(&order(&b.port)));
    found
}

/// So that `mlx5_10` follows `mlx5_9`.
fn order(port: &Port) -> impl Ord {
    (port.name.as_str().len(), &port.name)
}

fn are_alike(a: &Port, b: &Port) -> bool {
    a.kind == b.kind && a.model == b.model
}

/// What says that the node has too few ports up, if anything does.
fn shortage(parts: &Parts<'_>, up: u32) -> Option<RawFinding> {
    let Some(expected) = parts.ports_expected else {
        return parts.peers.compare(&Fact::Ports, &FactValue::Count(up));
    };
    (up < expected).then(|| finding(FindingCode::PartMissing, PortBasis::Count { up, expected }))
}

/// A declared count that is the size of one set of like ports means that set. A port for storage or
/// management then neither adds to it, nor makes up for a dead one.
fn count_up(parts: &Parts<'_>, up: &[Port]) -> u32 {
    let likes =
        |port: &Port, among: &[Port]| among.iter().filter(|it| are_alike(port, it)).count() as u32;
    let all = &parts.snapshot.ports;
    let meant = up.iter().find(|port| Some(likes(port, all)) == parts.ports_expected);
    meant.map_or(up.len() as u32, |port| likes(port, up))
}

fn judge_down(parts: &Parts<'_>, up: &[Port], down: Vec<Port>) -> PartFindings {
    let count = count_up(parts, up);
    let shortage = shortage(parts, count);
    let mut verdicts =
        Vec::from_iter(down.iter().map(|it| why_wanted(parts, it, shortage.as_ref())));
    let unexplained = verdicts.iter().filter(|verdict| verdict.is_none()).count() as u32;
    let explained = down.len() as u32 - unexplained;
    // If the inventory takes every one of them, none can be a spare.
    if parts.ports_expected.is_some_and(|expected| expected >= count + explained + unexplained) {
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.is_none()) {
            *verdict = shortage.as_ref().map(|it| (FindingCode::PortDown, because_of(it)));
        }
    }

    let is_shortage_told =
        verdicts.iter().flatten().any(|(_, why)| matches!(why, WhyWanted::Shortage(_)));
    let mut found = PartFindings::default();
    for (port, verdict) in down.into_iter().zip(verdicts) {
        let mut port = PortFindings { port, is_used: verdict.is_some(), findings: Vec::new() };
        if let Some((code, wanted)) = verdict {
            let Port { state, pci, .. } = port.port;
            port.add(finding(code, PortBasis::Down { state, pci, wanted }));
        }
        // One that is gone and no longer wanted is no part of the node.
        if port.is_used || port.port.state != LinkState::Absent {
            found.ports.push(port);
        }
    }
    found.host.extend(shortage.filter(|_| !is_shortage_told));
    match parts.ports_expected {
        Some(expected) if count > expected => {
            let basis = PortBasis::Count { up: count, expected };
            let excess = RawFinding::new(FindingCode::InventoryMismatch, basis);
            found.host.push(excess.advising(Advice::FixNodeOrInventory));
        }
        None if count == 0 && !found.ports.is_empty() && found.iter().next().is_none() => {
            found.host.push(finding(FindingCode::NotChecked, PortBasis::NoneUp));
        }
        _ => {}
    }
    found
}

fn because_of(shortage: &RawFinding) -> WhyWanted {
    WhyWanted::Shortage(Box::new(shortage.basis.clone()))
}

/// Why a port that is not up should be, if it should.
fn why_wanted(
    parts: &Parts<'_>,
    port: &Port,
    shortage: Option<&RawFinding>,
) -> Option<(FindingCode, WhyWanted)> {
    use FindingCode::{FewerParts, PortDown, PortsUnseen};
    let was_up = parts.history.ports.iter().any(|known| known.is(port));
    if port.is_named {
        let is_misspelt = port.state == LinkState::Absent && !was_up;
        return Some((if is_misspelt { PortsUnseen } else { PortDown }, WhyWanted::Named));
    }
    let is_declared = parts.ports_expected.is_some();
    let is_up_on_peers =
        || parts.peers.compare(&Fact::IsUp(port.slot()), &FactValue::Count(0)).is_some();
    let is_mixed = || {
        let mut up = parts.snapshot.ports.iter().filter(|it| it.is_active());
        up.next().is_some_and(|first| up.any(|other| !are_alike(first, other)))
    };
    match shortage {
        // A count says little where it adds up ports of several kinds.
        None if is_declared && !(was_up && is_mixed()) => None,
        Some(shortage) if was_up || (is_declared && (is_up_on_peers() || has_had_link(port))) => {
            Some((PortDown, because_of(shortage)))
        }
        None if was_up => Some((PortDown, WhyWanted::WasUp)),
        Some(shortage) if is_up_on_peers() => Some((FewerParts, because_of(shortage))),
        _ if is_declared => None,
        _ if port.state == LinkState::Silent => Some((FewerParts, WhyWanted::MayBeInUse)),
        _ if parts.peers.know(&Fact::Ports) => None,
        _ if has_had_link(port) => Some((FewerParts, WhyWanted::HadCable)),
        _ => {
            // Fabrics are built of 4, 8 or 16 ports a node. A ninth like port is a spare.
            let likes = || parts.snapshot.ports.iter().filter(|other| are_alike(port, other));
            let (all, up) = (likes().count(), likes().filter(|it| it.is_active()).count());
            let is_gap = all >= 4 && all.is_power_of_two() && up * 4 >= all * 3;
            is_gap.then_some((FewerParts, WhyWanted::LikesAreUp { up, all }))
        }
    }
}

fn has_had_link(port: &Port) -> bool {
    port.has_received
        || port.state == LinkState::Initializing
        || port.counters.get(&Counter::LinkDowned).is_some_and(|&count| count > 0)
}

/// What is slow about a port by its own measure, whatever others have.
fn slowness(parts: &Parts<'_>, port: &Port) -> impl Iterator<Item = RawFinding> {
    let known = parts.history.ports.iter().find(|known| known.is(port));
    let rates = port.rate.zip(known.and_then(|known| known.best_rate));
    let slowed = rates
        .filter(|(now, best)| now < best)
        .map(|(now, best)| finding(FindingCode::SlowPart, PortBasis::Slowed { now, best }));
    let narrowed = port.pcie.and_then(|link| {
        let best = link.best.filter(|best| link.now.throughput() < best.throughput())?;
        // A first-generation lane carries 2 Gb/s.
        let is_enough =
            port.rate.is_none_or(|it| link.now.throughput() as f64 * 2.0 >= it.gigabits());
        // A product's slot may be wired with fewer lanes than its bridge has.
        let is_by_design = is_enough && parts.peers.know(&Fact::AdapterLanes(port.slot()));
        let basis = PortBasis::NarrowPcie { now: link.now, best };
        (!is_by_design).then(|| finding(FindingCode::SlowPart, basis))
    });
    slowed.into_iter().chain(narrowed)
}
