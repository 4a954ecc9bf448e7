//! Names the nodes that spoil a collective.
//!
//! Like nodes run it in small groups, and those that pass then all together. A set that fails is cut
//! in halves until it has three nodes or fewer. Each of those is then tried beside sound nodes. A
//! set that fails again, although all its parts pass, blames the path between them.

#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{BadPath, Cause, Group, Observation, Outcome, PortName, Wording};

use super::roster::{NodeIndex, Roster, Tier};
use super::{Fit, Method, Seen, Test};

const FIRST_GROUP_SIZE: usize = 8;
/// The largest set that is not cut further.
const SMALL: usize = 3;
const FAILURES_TO_BLAME: usize = 2;
/// Groups share the switches, so their figures scatter more than ports' do.
const MIN_GAP: f64 = 0.3;
/// What is expected of a group, as a share of the rate of one with a node fewer.
const SHARE_OF_SMALLER: f64 = 0.7;
const RATE: &str = "all_reduce_bytes_per_second";

/// One collective.
struct Trial {
    nodes: Vec<NodeIndex>,
    shape: Shape,
    /// In step with the nodes.
    seen: Vec<Observation>,
}

/// What decides a collective's speed, where nothing is broken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    kind: usize,
    size: usize,
    tier: Tier,
    leaves_nvlink: bool,
}

impl Shape {
    /// The share of the other's rate that this should reach.
    fn share_of(self, other: Self) -> f64 {
        let is_no_easier = other.kind == self.kind
            && other.tier >= self.tier
            && other.leaves_nvlink >= self.leaves_nvlink;
        match self.size.saturating_sub(other.size) {
            0 if is_no_easier => 1.0,
            1 if is_no_easier => SHARE_OF_SMALLER,
            _ => 0.0,
        }
    }
}

impl Trial {
    fn rate(&self) -> Option<f64> {
        self.seen
            .iter()
            .map(|seen| seen.metrics.get(RATE).copied())
            .reduce(|a, b| Some(a?.min(b?)))?
    }
}

/// Nodes that are to run together, and their trials by number.
struct Set {
    nodes: Vec<NodeIndex>,
    trials: Vec<usize>,
    halves: Option<[usize; 2]>,
}

pub(super) struct Groups {
    /// For each node. Only nodes of one kind run together.
    kinds: Vec<usize>,
    trials: Vec<Trial>,
    /// Those that are no set's: each has a suspect, and then its partner.
    probes: Vec<usize>,
    sets: Vec<Set>,
    has_gathered_all: bool,
    gap: f64,
    wording: Wording,
}

/// What the trials show so far.
struct Standings {
    /// For each trial, why it failed.
    faults: Vec<Option<Cause>>,
    /// The nodes that have passed, and are in no doubt.
    sound: BTreeSet<NodeIndex>,
    /// The nodes of small sets that failed, each with its probes, unless one of those has passed.
    suspects: BTreeMap<NodeIndex, Vec<usize>>,
}

impl Groups {
    /// Takes what decides each node's kind, in the roster's order.
    pub fn new<K: Ord>(kinds: impl Iterator<Item = K>, gap: f64, wording: Wording) -> Self {
        let mut numbers = BTreeMap::new();
        let number = |kind| {
            let next = numbers.len();
            *numbers.entry(kind).or_insert(next)
        };
        let (trials, probes, sets, has_gathered_all) = Default::default();
        Self {
            kinds: kinds.map(number).collect(),
            trials,
            probes,
            sets,
            has_gathered_all,
            wording,
            gap: gap.max(MIN_GAP),
        }
    }

    fn standings(&self) -> Standings {
        let mut best = BTreeMap::<Shape, f64>::new();
        for (trial, rate) in self.trials.iter().filter_map(|it| Some((it, it.rate()?))) {
            best.entry(trial.shape).and_modify(|best| *best = best.max(rate)).or_insert(rate);
        }
        let expected = |shape: Shape| {
            best.iter().map(|(&other, rate)| rate * shape.share_of(other)).fold(0.0, f64::max)
        };
        let fault = |trial: &Trial| {
            let has = |cause| trial.seen.iter().any(|seen| seen.cause == Some(cause));
            match trial.rate() {
                _ if has(Cause::BadLink) => Some(Cause::BadLink),
                _ if has(Cause::NotJoined) => Some(Cause::NotJoined),
                None => Some(Cause::Collective),
                Some(rate) => (rate < expected(trial.shape) * (1.0 - self.gap))
                    .then_some(Cause::SlowCollective),
            }
        };
        let faults = Vec::from_iter(self.trials.iter().map(fault));

        let is_doubtful = |set: &&Set| {
            set.nodes.len() == 1
                || (set.nodes.len() <= SMALL
                    && set.trials.first().is_some_and(|&it| faults[it].is_some()))
        };
        let doubtful = self.sets.iter().filter(is_doubtful).flat_map(|set| &set.nodes);
        let mut suspects = BTreeMap::from_iter(doubtful.map(|&node| (node, Vec::new())));
        for &probe in &self.probes {
            for node in &self.trials[probe].nodes {
                match faults[probe] {
                    None => _ = suspects.remove(node),
                    Some(_) => suspects.get_mut(node).into_iter().for_each(|own| own.push(probe)),
                }
            }
        }
        let passed = self.trials.iter().zip(&faults).filter(|(_, fault)| fault.is_none());
        let sound = passed
            .flat_map(|(trial, _)| &trial.nodes)
            .copied()
            .filter(|it| !suspects.contains_key(it));
        Standings { sound: sound.collect(), faults, suspects }
    }

    /// Makes sets of like nodes, which are about equally large where the quotas allow it. `max` gives
    /// the largest for so many nodes.
    fn add_sets(
        &mut self,
        nodes: impl Iterator<Item = NodeIndex>,
        max: fn(usize) -> usize,
        fit: Fit<'_>,
    ) {
        const OPEN_SETS: usize = 16;
        let mut by_kind = BTreeMap::<usize, Vec<NodeIndex>>::new();
        nodes.for_each(|node| by_kind.entry(self.kinds[node]).or_default().push(node));
        for nodes in by_kind.into_values() {
            let (size, mut sets) = (
                nodes.len().div_ceil(nodes.len().div_ceil(max(nodes.len()))),
                Vec::<Vec<_>>::new(),
            );
            for node in nodes {
                let has_room =
                    |set: &&mut Vec<_>| set.len() < size && fit(&[&set[..], &[node]].concat());
                let oldest_open = sets.len().saturating_sub(OPEN_SETS);
                match sets[oldest_open..].iter_mut().find(has_room) {
                    Some(set) => set.push(node),
                    None => sets.push(vec![node]),
                }
            }
            sets.retain(|nodes| !self.sets.iter().any(|known| known.nodes == *nodes));
            self.sets.extend(sets.into_iter().map(Set::new));
        }
    }

    /// Whether a set has failed although all of its parts pass.
    fn is_unexplained(&self, set: &Set, standings: &Standings) -> bool {
        let has_passed = |set: &Set| set.trials.iter().any(|&it| standings.faults[it].is_none());
        set.trials.first().is_some_and(|&it| standings.faults[it].is_some())
            && set.nodes.iter().all(|node| standings.sound.contains(node))
            && set.halves.map_or(set.nodes.len() <= SMALL, |halves| {
                halves.iter().all(|&it| has_passed(&self.sets[it]))
            })
    }

    /// The failed probes that speak against a suspect: those beside a sound node.
    fn evidence_against(&self, node: NodeIndex, standings: &Standings) -> Vec<usize> {
        let is_beside_sound =
            |probe: &usize| self.trials[*probe].nodes.iter().any(|it| standings.sound.contains(it));
        standings.suspects[&node].iter().copied().filter(is_beside_sound).collect()
    }

    /// The partner for a suspect's next probe: a sound node or, if there is none, another suspect.
    fn partner_for(
        &self,
        node: NodeIndex,
        standings: &Standings,
        others: impl Iterator<Item = NodeIndex> + Clone,
    ) -> Option<NodeIndex> {
        let probes = &standings.suspects[&node];
        let is_new = |other: &NodeIndex| {
            probes.iter().all(|&probe| !self.trials[probe].nodes.contains(other))
        };
        let likes = others.filter(|&other| self.kinds[other] == self.kinds[node]);
        if standings.sound.iter().any(|&other| self.kinds[other] == self.kinds[node]) {
            let mut sound = likes.filter(|other| standings.sound.contains(other));
            let is_settled = self.evidence_against(node, standings).len() >= FAILURES_TO_BLAME;
            return sound.clone().find(is_new).or_else(|| sound.next()).filter(|_| !is_settled);
        }
        let mut suspects = likes.filter(|other| standings.suspects.contains_key(other));
        suspects.find(is_new).filter(|_| probes.len() < FAILURES_TO_BLAME)
    }

    fn plan(&mut self, roster: &Roster, fit: Fit<'_>) -> Vec<Test> {
        for set in self.sets.iter_mut().filter(|set| set.trials.is_empty()) {
            set.nodes.retain(|&node| roster[node].is_available);
        }
        let standings = self.standings();
        for index in 0..self.sets.len() {
            let Set { nodes, trials, halves } = &self.sets[index];
            if halves.is_none()
                && nodes.len() > SMALL
                && trials.first().is_some_and(|&it| standings.faults[it].is_some())
            {
                let (first, second) = nodes.split_at(nodes.len() / 2);
                let halves = [first, second].map(|half| Set::new(half.into()));
                self.sets[index].halves = Some([self.sets.len(), self.sets.len() + 1]);
                self.sets.extend(halves);
            }
        }
        let (mut free, mut tests) = (BTreeSet::from_iter(roster.available()), Vec::new());
        let is_due = |set: &&Set| match set.trials.len() {
            0 => set.nodes.len() > 1,
            tried => tried == 1 && self.is_unexplained(set, &standings),
        };
        for (set, Set { nodes, .. }) in self.sets.iter().enumerate().filter(|(_, set)| is_due(set))
        {
            if nodes.iter().all(|node| free.contains(node)) {
                nodes.iter().for_each(|node| _ = free.remove(node));
                tests.push(Test { nodes: nodes.clone(), set: Some(set), ..Test::default() });
            }
        }
        for &node in standings.suspects.keys() {
            let others = Vec::from_iter(
                roster.around(node).filter(|other| free.contains(other) && fit(&[node, *other])),
            );
            if let Some(other) = self
                .partner_for(node, &standings, others.into_iter())
                .filter(|_| free.contains(&node))
            {
                [node, other].iter().for_each(|it| _ = free.remove(it));
                tests.push(Test { nodes: vec![node, other], ..Test::default() });
            }
        }
        tests
    }
}

impl Set {
    fn new(nodes: Vec<NodeIndex>) -> Self {
        Self { nodes, trials: Vec::new(), halves: None }
    }
}

impl Method for Groups {
    fn next_round(&mut self, roster: &Roster, fit: Fit<'_>) -> Vec<Test> {
        if self.sets.is_empty() {
            // Two groups at least, so that each has another to be held against.
            let max = |all: usize| {
                if all > SMALL { all.div_ceil(2).min(FIRST_GROUP_SIZE) } else { SMALL }
            };
            self.add_sets(roster.available(), max, fit);
        }
        let tests = self.plan(roster, fit);
        if !tests.is_empty() || std::mem::replace(&mut self.has_gathered_all, true) {
            return tests;
        }
        let (sound, known) = (self.standings().sound, self.sets.len());
        self.add_sets(
            sound.into_iter().filter(|&node| roster[node].is_available),
            |_| Group::MAX_NODES as usize,
            fit,
        );
        let all = self.sets.split_off(known);
        self.sets.extend(all.into_iter().filter(|set| set.nodes.len() > 2));
        self.plan(roster, fit)
    }

    fn port_names(&self, _: &Test, _: usize) -> Vec<PortName> {
        Vec::new()
    }

    fn disqualifies(&self, seen: &Observation) -> Option<Observation> {
        let is_own = matches!(seen.outcome, Outcome::Error | Outcome::Unsupported)
            || seen.cause == Some(Cause::SocketFallback);
        is_own.then(|| seen.clone())
    }

    fn take(&mut self, roster: &Roster, test: &Test, seen: &[Seen]) {
        let seen = seen.iter().map(|it| it.observation.clone()).collect();
        match test.set {
            Some(set) => self.sets[set].trials.push(self.trials.len()),
            None => self.probes.push(self.trials.len()),
        }
        let (nodes, first) = (test.nodes.clone(), test.nodes[0]);
        let shape = Shape {
            kind: self.kinds[first],
            size: nodes.len(),
            tier: nodes.iter().map(|&node| roster.tier(first, node)).max().unwrap_or(0),
            leaves_nvlink: nodes
                .iter()
                .any(|&it| roster[it].nvlink_domain != roster[first].nvlink_domain),
        };
        self.trials.push(Trial { nodes, shape, seen });
    }

    fn conclude(&self, roster: &Roster) -> (Vec<Option<Observation>>, Vec<BadPath>) {
        verdict::conclude(self, &self.standings(), roster)
    }
}
