//! Which ports are down, slow, flapping or collecting errors, and which are merely unused.

use gpufarm_model::text::counted;
use gpufarm_model::{Advice, Aspect, Counter, Finding, FindingCode, LinkState, Port, Slot, Unread};

use super::census::compare_parts;
use super::fact::{self, Fact, Value};
use super::{PartFindings, Parts, PortFindings, errors, finding};

pub(super) fn judge(parts: &Parts<'_>) -> PartFindings {
    let (snapshot, history) = (parts.snapshot, parts.history);
    let is_shown = snapshot.host.as_ref().is_some_and(|host| host.shows(Aspect::Ports));
    if snapshot.ports.is_empty() && !is_shown {
        let expected = parts.ports_expected.unwrap_or(history.ports.len() as u32);
        let message =
            || format!("it should have {}, and none can be seen", counted(expected, "port"));
        let unseen = (expected > 0).then(|| finding(FindingCode::PortsUnseen, message()));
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
    let comparisons = compare_parts(parts.peers, "ports", &up, fact::of_port, are_alike);
    for (port, comparisons) in up.into_iter().zip(comparisons) {
        let mut findings = comparisons;
        for slowness in slowness(parts, &port) {
            if findings.iter().all(|known| known.code != slowness.code) {
                findings.push(slowness);
            }
        }
        findings.extend(errors::notices(&port.counters));
        findings.extend(port.unread.map(uncounted));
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
fn shortage(parts: &Parts<'_>, up: u32) -> Option<Finding> {
    let Some(expected) = parts.ports_expected else {
        return parts.peers.compare(&Fact::Ports, &Value::Count(up));
    };
    let message = || format!("the node has {} up, and should have {expected}", counted(up, "port"));
    (up < expected).then(|| finding(FindingCode::PartMissing, message()))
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
            *verdict = shortage.as_ref().map(|it| (FindingCode::PortDown, it.message.clone()));
        }
    }

    let mut found = PartFindings::default();
    for (port, verdict) in down.into_iter().zip(verdicts) {
        let mut port = PortFindings { port, is_used: verdict.is_some(), findings: Vec::new() };
        if let Some((code, why)) = verdict {
            port.add(finding(code, format!("{}; {why}", state(&port.port))));
        }
        // One that is gone and no longer wanted is no part of the node.
        if port.is_used || port.port.state != LinkState::Absent {
            found.ports.push(port);
        }
    }
    let is_told = |it: &Finding| found.iter().any(|told| told.message.ends_with(&it.message));
    let shortage = shortage.filter(|it| !is_told(it));
    found.host.extend(shortage);
    match parts.ports_expected {
        Some(expected) if count > expected => {
            let message =
                format!("the node has {} up, and should have {expected}", counted(count, "port"));
            let excess = Finding::new(FindingCode::InventoryMismatch, message);
            found.host.push(excess.advising(Advice::FixNodeOrInventory));
        }
        None if count == 0 && !found.ports.is_empty() && found.iter().next().is_none() => {
            let message = "no network port is up, and nothing says that one should be";
            found.host.push(finding(FindingCode::NotChecked, message));
        }
        _ => {}
    }
    found
}

fn state(port: &Port) -> String {
    match (port.state, port.pci) {
        (LinkState::Absent, Some(pci)) => format!("its adapter at {pci} is gone"),
        (LinkState::Absent, None) => "the node has no such port".into(),
        (LinkState::Silent, _) => "its adapter does not answer".into(),
        (LinkState::Initializing, _) => "it waits for a subnet manager".into(),
        (state, _) => format!("it is {state}"),
    }
}

/// Why a port that is not up should be, if it should.
fn why_wanted(
    parts: &Parts<'_>,
    port: &Port,
    shortage: Option<&Finding>,
) -> Option<(FindingCode, String)> {
    use FindingCode::{FewerParts, PortDown, PortsUnseen};
    let was_up = parts.history.ports.iter().any(|known| known.is(port));
    if port.is_named {
        let is_misspelt = port.state == LinkState::Absent && !was_up;
        return Some((
            if is_misspelt { PortsUnseen } else { PortDown },
            "the agent is set to use it".into(),
        ));
    }
    let is_declared = parts.ports_expected.is_some();
    let is_up_on_peers =
        || parts.peers.compare(&Fact::IsUp(port.slot()), &Value::Count(0)).is_some();
    let is_mixed = || {
        let mut up = parts.snapshot.ports.iter().filter(|it| it.is_active());
        up.next().is_some_and(|first| up.any(|other| !are_alike(first, other)))
    };
    match shortage {
        // A count says little where it adds up ports of several kinds.
        None if is_declared && !(was_up && is_mixed()) => None,
        Some(shortage) if was_up || (is_declared && (is_up_on_peers() || has_had_link(port))) => {
            Some((PortDown, shortage.message.clone()))
        }
        None if was_up => Some((PortDown, "it was up before".into())),
        Some(shortage) if is_up_on_peers() => Some((FewerParts, shortage.message.clone())),
        _ if is_declared => None,
        _ if port.state == LinkState::Silent => Some((FewerParts, "it may be in use".into())),
        _ if parts.peers.know(&Fact::Ports) => None,
        _ if has_had_link(port) => Some((FewerParts, "it has had a cable since the boot".into())),
        _ => {
            // Fabrics are built of 4, 8 or 16 ports a node. A ninth like port is a spare.
            let likes = || parts.snapshot.ports.iter().filter(|other| are_alike(port, other));
            let (all, up) = (likes().count(), likes().filter(|it| it.is_active()).count());
            let is_gap = all >= 4 && all.is_power_of_two() && up * 4 >= all * 3;
            is_gap.then(|| (FewerParts, format!("{up} of {all} like ports of the node are up")))
        }
    }
}

fn has_had_link(port: &Port) -> bool {
    port.has_received
        || port.state == LinkState::Initializing
        || port.counters.get(&Counter::LinkDowned).is_some_and(|&count| count > 0)
}

/// What is slow about a port by its own measure, whatever others have.
fn slowness(parts: &Parts<'_>, port: &Port) -> impl Iterator<Item = Finding> {
    let known = parts.history.ports.iter().find(|known| known.is(port));
    let rates = port.rate.zip(known.and_then(|known| known.best_rate));
    let slowed = rates.filter(|(now, best)| now < best).map(|(now, best)| {
        finding(FindingCode::SlowPart, format!("it runs at {now}, and has run at {best}"))
    });
    let narrowed = port.pcie.and_then(|link| {
        let best = link.best.filter(|best| link.now.throughput() < best.throughput())?;
        // A first-generation lane carries 2 Gb/s.
        let is_enough =
            port.rate.is_none_or(|it| link.now.throughput() as f64 * 2.0 >= it.gigabits());
        // A product's slot may be wired with fewer lanes than its bridge has.
        let is_by_design = is_enough && parts.peers.know(&Fact::AdapterLanes(port.slot()));
        let message = format!("its PCIe link is {}, and is capable of {best}", link.now);
        (!is_by_design).then(|| finding(FindingCode::SlowPart, message))
    });
    slowed.into_iter().chain(narrowed)
}

fn uncounted(why: Unread) -> Finding {
    let why = match why {
        Unread::HostOnly => "its adapter refuses to tell them",
        _ => "its driver offers none",
    };
    finding(FindingCode::NotChecked, format!("its error counters are not checked: {why}"))
}
