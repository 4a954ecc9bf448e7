//! Who meets whom. A node has one partner in a round.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use gpufarm_model::PortOutcome;
use gpufarm_model::topology::TIERS;

use super::standing::Standings;
use super::{Measurement, Pairs, PortIndex};
use crate::fabric::roster::{NodeIndex, Roster};
use crate::fabric::{Fit, Test};

/// Two rounds under each leaf, and one across each tier above.
pub(super) const SCREENINGS: usize = 2 + TIERS.len();
/// A port that is still in doubt after this many measurements stays so.
const MAX_MEASUREMENTS: usize = 8;
/// The same on a rail where nothing has passed.
const MAX_MEASUREMENTS_UNAIDED: usize = 3;
/// Screening loads all of a leaf's uplinks at once, so many pairs may be slow for that alone. Only
/// the slowest few are measured again, each with the uplinks to itself.
const SLOW_REPEATS_PER_LEAF: usize = 2;
/// Where the switches are unknown, any two pairs may share an uplink. This many nodes count as a leaf.
const NODES_PER_UNKNOWN_LEAF: usize = 32;

pub(super) fn screening(pairs: &Pairs, round: usize, roster: &Roster, fit: Fit<'_>) -> Vec<Test> {
    let tier = round.saturating_sub(1);
    let nodes = Vec::from_iter(
        roster.available().filter(|&node| pairs.usable_ports(node).next().is_some()),
    );
    let under_one_switch = nodes.chunk_by(|&a, &b| roster.tier(a, b) <= tier);
    let couples = under_one_switch.flat_map(|nodes| match round {
        0 => neighbours(nodes.iter()),
        1 if nodes.len() > 2 => neighbours(nodes[1..].iter().chain(&nodes[..1])),
        1 => Vec::new(),
        _ => strangers(nodes, |a, b| roster.tier(a, b) == tier, roster),
    });
    let test = |[a, b]: [NodeIndex; 2]| Test {
        nodes: vec![a, b],
        ports: pairs.matches(a, b).collect(),
        set: None,
    };
    couples.map(test).filter(|test| !test.ports.is_empty() && fit(&test.nodes)).collect()
}

fn neighbours<'a>(nodes: impl Iterator<Item = &'a NodeIndex>) -> Vec<[NodeIndex; 2]> {
    Vec::from_iter(nodes.copied()).as_chunks().0.to_vec()
}

/// Pairs nodes that are far apart, by lot, so that many different paths are taken.
fn strangers(
    nodes: &[NodeIndex],
    are_apart: impl Fn(NodeIndex, NodeIndex) -> bool,
    roster: &Roster,
) -> Vec<[NodeIndex; 2]> {
    let (mut nodes, mut waiting, mut couples) = (nodes.to_vec(), Vec::new(), Vec::new());
    nodes.sort_by_key(|&node| roster[node].lot);
    for node in nodes {
        match waiting.pop_if(|other| are_apart(*other, node)) {
            Some(other) => couples.push([other, node]),
            None => waiting.push(node),
        }
    }
    couples
}

struct Round<'a> {
    standings: &'a Standings<'a>,
    roster: &'a Roster,
    fit: Fit<'a>,
    is_free: Vec<bool>,
    tests: Vec<Test>,
}

/// The round that settles most of what is in doubt.
pub(super) fn retests(standings: &Standings<'_>, roster: &Roster, fit: Fit<'_>) -> Vec<Test> {
    let is_free = roster.0.iter().map(|node| node.is_available).collect();
    let mut round = Round { standings, roster, fit, is_free, tests: Vec::new() };
    round.find_partners();
    round.repeat_unexplained();
    round.tests
}

impl Round<'_> {
    fn add(&mut self, nodes: [NodeIndex; 2], ports: Vec<[PortIndex; 2]>) {
        nodes.iter().for_each(|&node| self.is_free[node] = false);
        self.tests.push(Test { nodes: nodes.into(), ports, set: None });
    }

    fn wants_partner(&self, port: PortIndex) -> bool {
        let Standings { pairs, faults, has_passed, blamed, works, .. } = self.standings;
        let own = pairs.measurements_of(port);
        let max =
            if works[pairs.ports[port].rail] { MAX_MEASUREMENTS } else { MAX_MEASUREMENTS_UNAIDED };
        let has_one_partner =
            || BTreeSet::from_iter(own.clone().map(|(_, it)| it.partner_of(port))).len() < 2;
        let may_corrupt = |(number, _)| {
            faults[number] == Some(PortOutcome::Corrupt) && self.standings.is_unexplained(number)
        };
        blamed[port].is_none()
            && own.clone().count() < max
            && (!has_passed[port]
                || has_one_partner()
                || self.may_have_failed(port)
                || own.clone().any(may_corrupt))
    }

    /// Whether it may have gone bad since it passed. Only a pass with another partner clears it.
    fn may_have_failed(&self, port: PortIndex) -> bool {
        let Standings { pairs, faults, .. } = self.standings;
        let mut own = pairs.measurements_of(port);
        let has_recurred = |(number, it): (usize, &Measurement)| {
            self.standings.is_unexplained(number) && pairs.meetings(it.ends) > 1
        };
        own.clone().last().is_some_and(|(last, _)| faults[last].is_some()) && own.any(has_recurred)
    }

    /// How much a meeting would tell of the first port.
    fn worth(&self, ends @ [own, other]: [PortIndex; 2]) -> usize {
        let Standings { pairs, faults, has_passed, blamed, works, .. } = self.standings;
        let (meetings, is_sound) =
            (pairs.meetings(ends), has_passed[other] && blamed[other].is_none());
        let is_unaided = !works[pairs.ports[own].rail];
        let was_good = || {
            let mut own_measurements = pairs.measurements_of(own);
            own_measurements
                .all(|(number, it)| it.partner_of(own) != other || faults[number].is_none())
        };
        match meetings {
            0 if is_sound || is_unaided => 2,
            // A small leaf has no new partners to offer.
            _ if is_sound && was_good() && self.may_have_failed(own) => 2,
            1 if !has_passed[own] && (is_sound || is_unaided) => 1,
            _ => 0,
        }
    }

    fn find_partners(&mut self) {
        let (pairs, roster) = (self.standings.pairs, self.roster);
        let wants = Vec::from_iter((0..pairs.ports.len()).map(|port| self.wants_partner(port)));
        let is_needy = Vec::from_iter(
            (0..roster.len()).map(|node| pairs.usable_ports(node).any(|port| wants[port])),
        );
        for node in (0..roster.len()).filter(|&node| is_needy[node]) {
            let worth = |ends: [PortIndex; 2]| if wants[ends[0]] { self.worth(ends) } else { 0 };
            let others =
                roster.around(node).filter(|&other| self.is_free[node] && self.is_free[other]);
            let others =
                others.map(|other| (other, pairs.matches(node, other).map(worth).sum::<usize>()));
            let best = others
                .filter(|&(other, worth)| worth > 0 && (self.fit)(&[node, other]))
                .min_by_key(|&(other, worth)| {
                    (Reverse(worth), roster.tier(node, other), is_needy[other])
                });
            if let Some((other, _)) = best {
                let telling =
                    pairs.matches(node, other).filter(|&[a, b]| worth([a, b]) + worth([b, a]) > 0);
                self.add([node, other], telling.collect());
            }
        }
    }

    /// A bad measurement between two sound ports is the path's, if it comes again.
    fn repeat_unexplained(&mut self) {
        let (standings, pairs, roster) = (self.standings, self.standings.pairs, self.roster);
        let nodes = |it: &Measurement| it.ends.map(|port| pairs.ports[port].node);
        let leaves = |it: &Measurement| nodes(it).map(|node| &roster[node].switches);
        let is_crowded = |number: usize| {
            standings.faults[number] == Some(PortOutcome::Slow)
                && pairs.measurements[number].tier > 0
        };
        let unexplained = pairs
            .measurements
            .iter()
            .enumerate()
            .filter(|&(number, _)| standings.is_unexplained(number));
        let (mut once, repeated): (Vec<_>, Vec<_>) =
            unexplained.partition(|(_, it)| pairs.meetings(it.ends) == 1);

        let is_unplaced = |number: usize, it: &Measurement| {
            standings.faults[number] == Some(PortOutcome::Slow) && leaves(it)[0][0].is_none()
        };
        let unplaced = repeated.iter().filter(|&&(number, it)| is_unplaced(number, it));
        let mut unplaced = BTreeSet::from_iter(unplaced.map(|(_, it)| nodes(it)));
        let max_unplaced = roster.len().div_ceil(NODES_PER_UNKNOWN_LEAF) * SLOW_REPEATS_PER_LEAF;

        let mut repeats = HashMap::<_, BTreeSet<[NodeIndex; 2]>>::new();
        for (_, it) in repeated.into_iter().filter(|&(number, _)| is_crowded(number)) {
            leaves(it)
                .into_iter()
                .for_each(|leaf| _ = repeats.entry(leaf).or_default().insert(nodes(it)));
        }
        let mut loaded = BTreeSet::new();
        once.sort_by_key(|(_, it)| {
            it.found.as_ref().map_or(0, |figures| figures.bytes_per_second as u64)
        });
        for &(number, it) in &once {
            let is_spent = |leaf| {
                loaded.contains(leaf)
                    || repeats.get(leaf).is_some_and(|it| it.len() >= SLOW_REPEATS_PER_LEAF)
            };
            if !nodes(it).iter().all(|&node| self.is_free[node])
                || (is_crowded(number) && leaves(it).into_iter().any(is_spent))
                || (is_unplaced(number, it) && unplaced.len() >= max_unplaced)
            {
                continue;
            }
            unplaced.extend(is_unplaced(number, it).then(|| nodes(it)));
            loaded.extend(leaves(it).into_iter().filter(|_| it.tier > 0));
            let [a, b] = nodes(it);
            let is_due = |&[own, other]: &[PortIndex; 2]| {
                let mut both =
                    pairs.measurements_of(own).filter(|(_, it)| it.partner_of(own) == other);
                both.next().is_some_and(|(number, _)| standings.is_unexplained(number))
                    && both.next().is_none()
            };
            let ports = Vec::from_iter(pairs.matches(a, b).filter(is_due));
            if !ports.is_empty() {
                self.add([a, b], ports);
            }
        }
    }
}
