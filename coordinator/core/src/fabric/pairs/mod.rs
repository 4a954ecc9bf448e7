//! Names the bad ports, by measuring each against different partners on its rail.
//!
//! `plan` chooses the pairs, `standing` says what the measurements show so far, and `verdict` draws
//! the conclusions. The number of rounds does not grow with the fleet.

mod plan;
mod rails;
mod standing;
#[cfg(test)]
mod tests;
mod verdict;

use std::ops::Range;

use gpufarm_model::{
    BadPath, Counters, FindingCode, Observation, Outcome, PairSpeed, Port, PortKind, PortName,
    PortOutcome, PortResult, Remark, Wording,
};

use self::standing::Standings;
use super::roster::{NodeIndex, Roster, Tier};
use super::{Fit, Method, Seen, Test};
use crate::parts::PortFindings;

type PortIndex = usize;

/// What decides a port's speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// The lesser of its link's rate and its PCIe link's, in Mb/s.
    capacity: Option<u64>,
    /// An adapter moves the data, and not a CPU. So its figures are steady.
    is_offloaded: bool,
}

impl Class {
    fn of(port: &Port) -> Self {
        // A first-generation lane carries 2 Gb/s.
        let pcie = port.pcie.map(|link| link.now.throughput() * 2000);
        let capacity = port.rate.map(|rate| pcie.unwrap_or(u64::MAX).min(rate.0.into()));
        Self { capacity, is_offloaded: port.pci.is_some() && port.kind != Some(PortKind::Ethernet) }
    }

    fn with(self, other: Self) -> Self {
        let (capacity, is_offloaded) =
            (self.capacity.min(other.capacity), self.is_offloaded && other.is_offloaded);
        Self { capacity, is_offloaded }
    }
}

#[derive(Debug)]
struct RailPort {
    node: NodeIndex,
    name: PortName,
    rail: usize,
    class: Class,
    /// Why it is not measured, or no longer.
    excluded: Option<PortResult>,
    measurements: Vec<usize>,
    /// What its counters rose by in those.
    errors: Counters,
}

#[derive(Debug)]
struct Measurement {
    ends: [PortIndex; 2],
    tier: Tier,
    found: Result<PairSpeed, (PortOutcome, String)>,
}

impl Measurement {
    fn partner_of(&self, port: PortIndex) -> PortIndex {
        self.ends[usize::from(self.ends[0] == port)]
    }
}

pub(super) struct Pairs {
    rails: Vec<PortName>,
    ports: Vec<RailPort>,
    /// Each node's ports.
    of_node: Vec<Range<PortIndex>>,
    measurements: Vec<Measurement>,
    /// The rounds that every port has, and which have been planned.
    screenings: usize,
    /// The least share by which a port must trail its likes to be slow.
    gap: f64,
    wording: Wording,
}

impl Pairs {
    /// Takes each node's product and ports, in the roster's order.
    pub fn new(
        mut nodes: Vec<(Option<&str>, Vec<PortFindings>)>,
        gap: f64,
        wording: Wording,
    ) -> Self {
        nodes.iter_mut().for_each(|(_, ports)| ports.retain(|it| it.is_used));
        let (rails, rail_of) = rails::assign(&nodes);
        let (mut ports, mut of_node) = (Vec::new(), Vec::new());
        for (node, ((_, own), rails)) in nodes.into_iter().zip(rail_of).enumerate() {
            of_node.push(ports.len()..ports.len() + own.len());
            ports.extend(own.into_iter().zip(rails).map(|(found, rail)| RailPort {
                node,
                rail,
                class: Class::of(&found.port),
                excluded: exclusion(&found, &wording),
                name: found.port.name,
                measurements: Vec::new(),
                errors: Counters::new(),
            }));
        }
        Self { rails, ports, of_node, measurements: Vec::new(), screenings: 0, gap, wording }
    }

    fn usable_ports(&self, node: NodeIndex) -> impl Iterator<Item = PortIndex> {
        self.of_node[node].clone().filter(|&port| self.ports[port].excluded.is_none())
    }

    /// The ports of two nodes that are on one rail.
    fn matches(&self, a: NodeIndex, b: NodeIndex) -> impl Iterator<Item = [PortIndex; 2]> {
        self.usable_ports(a).filter_map(move |own| {
            Some([
                own,
                self.usable_ports(b).find(|&it| self.ports[it].rail == self.ports[own].rail)?,
            ])
        })
    }

    /// Each with its number.
    fn measurements_of(
        &self,
        port: PortIndex,
    ) -> impl Iterator<Item = (usize, &Measurement)> + Clone {
        self.ports[port].measurements.iter().map(|&number| (number, &self.measurements[number]))
    }

    fn meetings(&self, [own, other]: [PortIndex; 2]) -> usize {
        self.measurements_of(own).filter(|(_, it)| it.partner_of(own) == other).count()
    }
}

/// What is known without a measurement.
fn exclusion(
    PortFindings { port, findings, .. }: &PortFindings,
    wording: &Wording,
) -> Option<PortResult> {
    let result = |outcome, message| Some(PortResult::new(port.name.clone(), outcome, message));
    let unfit = findings.iter().find(|it| !port.is_active() || it.code == FindingCode::SlowPart);
    match unfit.map(|it| (it.code, (wording.basis)(&it.basis))) {
        Some((FindingCode::PortsUnseen, why)) => result(PortOutcome::Error, why),
        Some((_, why)) => result(PortOutcome::Unfit, why),
        None if port.kind == Some(PortKind::Efa) => {
            result(PortOutcome::Untested, (wording.remark)(Remark::PortIsEfa))
        }
        None => None,
    }
}

/// What the two ends' views come to. Returns `None` if an end could not take part.
fn merge(ends: [&PortResult; 2]) -> Option<Result<PairSpeed, (PortOutcome, String)>> {
    let [a, b] = ends;
    if ends.iter().any(|it| matches!(it.outcome, PortOutcome::Error | PortOutcome::Untested)) {
        return None;
    }
    // An end that is turned away knows more than one that waits in vain.
    let telling = [PortOutcome::Corrupt, PortOutcome::Blocked, PortOutcome::Dead];
    if let Some(end) =
        telling.iter().find_map(|&outcome| ends.iter().find(|it| it.outcome == outcome))
    {
        return Some(Err((end.outcome, end.message.clone())));
    }
    Some(Ok(PairSpeed {
        bytes_per_second: a.bytes_per_second?.min(b.bytes_per_second?),
        latency_seconds: a.latency_seconds?.max(b.latency_seconds?),
    }))
}

impl Method for Pairs {
    fn next_round(&mut self, roster: &Roster, fit: Fit<'_>) -> Vec<Test> {
        while self.screenings < plan::SCREENINGS {
            self.screenings += 1;
            let tests = plan::screening(self, self.screenings - 1, roster, fit);
            if !tests.is_empty() {
                return tests;
            }
        }
        plan::retests(&Standings::of(self), roster, fit)
    }

    fn port_names(&self, test: &Test, place: usize) -> Vec<PortName> {
        test.ports.iter().map(|ends| self.ports[ends[place]].name.clone()).collect()
    }

    /// Its worker did not get as far as the ports.
    fn disqualifies(&self, seen: &Observation) -> Option<Observation> {
        let why = || match seen.message.as_str() {
            "" => (self.wording.remark)(Remark::NoPortTested),
            own => own.into(),
        };
        seen.ports.is_empty().then(|| Observation::new(Outcome::Error, why()))
    }

    fn take(&mut self, roster: &Roster, test: &Test, seen: &[Seen]) {
        let tier = roster.tier(test.nodes[0], test.nodes[1]);
        for &ends in &test.ports {
            let view = |place: usize| {
                seen[place]
                    .observation
                    .ports
                    .iter()
                    .find(|it| it.port == self.ports[ends[place]].name)
            };
            let (Some(first), Some(second)) = (view(0), view(1)) else { continue };
            let found = merge([first, second]);
            for ((port, view), seen) in ends.into_iter().zip([first, second]).zip(seen) {
                let port = &mut self.ports[port];
                port.excluded = (view.outcome == PortOutcome::Error).then(|| view.clone());
                port.measurements.extend(found.is_some().then_some(self.measurements.len()));
                port.errors.extend(seen.port_errors.get(&port.name).into_iter().flatten());
            }
            self.measurements.extend(found.map(|found| Measurement { ends, tier, found }));
        }
    }

    fn conclude(&self, roster: &Roster) -> (Vec<Option<Observation>>, Vec<BadPath>) {
        verdict::conclude(&Standings::of(self), roster)
    }
}
