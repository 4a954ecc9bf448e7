//! What is said of each port, and of the paths between them, when the rounds are over.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpufarm_model::{
    BadPath, Counters, Culprit, Observation, PairFault, PortOutcome, PortResult, Remark,
};

use super::standing::Standings;
use super::{Measurement, PortIndex};
use crate::fabric::roster::Roster;

/// So many ports that are all bad alike have a cause in common.
const MANY: usize = 3;

struct Verdicts<'a> {
    standings: &'a Standings<'a>,
    roster: &'a Roster,
    /// The bad path that each port is on, if it is on one.
    paths: HashMap<PortIndex, BadPath>,
    /// For each rail, how many of its ports were measured.
    measured: Vec<usize>,
}

pub(super) fn conclude(
    standings: &Standings<'_>,
    roster: &Roster,
) -> (Vec<Option<Observation>>, Vec<BadPath>) {
    let pairs = standings.pairs;
    let mut measured = vec![0; pairs.rails.len()];
    pairs
        .ports
        .iter()
        .for_each(|port| measured[port.rail] += usize::from(!port.measurements.is_empty()));
    let paths = bad_paths(standings, roster).chain(bad_leaves(standings, roster)).collect();
    let verdicts = Verdicts { standings, roster, paths, measured };
    let of_node = |ports: &std::ops::Range<PortIndex>| {
        let own = &pairs.ports[ports.clone()];
        let is_unpaired = own.iter().all(|it| it.measurements.is_empty())
            && own.iter().any(|it| it.excluded.is_none());
        let seen =
            Observation::of_ports(ports.clone().map(|port| verdicts.of_port(port)).collect());
        (!is_unpaired || seen.outcome.is_problem()).then_some(seen)
    };
    let observations = pairs.of_node.iter().map(of_node).collect();
    (observations, Vec::from_iter(BTreeSet::from_iter(verdicts.paths.into_values())))
}

/// The paths on which two sound ports were bad twice. A switch that is on several takes the blame.
fn bad_paths(
    standings: &Standings<'_>,
    roster: &Roster,
) -> impl Iterator<Item = (PortIndex, BadPath)> {
    let pairs = standings.pairs;
    let mut counts = BTreeMap::<[PortIndex; 2], Vec<usize>>::new();
    for (number, it) in pairs
        .measurements
        .iter()
        .enumerate()
        .filter(|&(number, _)| standings.is_unexplained(number))
    {
        counts
            .entry([it.ends[0].min(it.ends[1]), it.ends[0].max(it.ends[1])])
            .or_default()
            .push(number);
    }
    let (mut confirmed, mut far_ends) = (Vec::new(), HashMap::<_, BTreeSet<String>>::new());
    for (ends, numbers) in counts.into_iter().filter(|(_, numbers)| numbers.len() >= 2) {
        let (rail, tier) = (pairs.ports[ends[0]].rail, pairs.measurements[numbers[0]].tier);
        let mut names = ends.map(|port| roster.end_of_path(pairs.ports[port].node, tier));
        names.sort();
        for (near, far) in [(0, 1), (1, 0)].into_iter().filter(|_| tier > 0) {
            far_ends.entry((rail, names[near].clone())).or_default().insert(names[far].clone());
        }
        confirmed.extend(
            numbers
                .iter()
                .filter_map(|&it| standings.faults[it])
                .max()
                .map(|outcome| (ends, rail, names, outcome)),
        );
    }
    confirmed.into_iter().flat_map(move |(ends, rail, [a, b], outcome)| {
        let spread = |name: &String| far_ends.get(&(rail, name.clone())).map_or(1, BTreeSet::len);
        let (from, to) = match spread(&a).cmp(&spread(&b)) {
            std::cmp::Ordering::Equal => (a, Some(b)),
            std::cmp::Ordering::Greater => (a, None),
            std::cmp::Ordering::Less => (b, None),
        };
        let path = BadPath { rail: Some(pairs.rails[rail].clone()), from, to, outcome };
        ends.map(|port| (port, path.clone()))
    })
}

/// The leaves all of whose ports on one rail are bad alike.
fn bad_leaves(standings: &Standings<'_>, roster: &Roster) -> Vec<(PortIndex, BadPath)> {
    let pairs = standings.pairs;
    let mut leaves = BTreeMap::<_, Vec<PortIndex>>::new();
    for (index, port) in
        pairs.ports.iter().enumerate().filter(|(_, it)| !it.measurements.is_empty())
    {
        leaves.entry((&roster[port.node].switches, port.rail)).or_default().push(index);
    }
    let blame = |((switches, rail), ports): ((&[Option<String>; 3], usize), Vec<PortIndex>)| {
        let outcome = standings.blamed[ports[0]].filter(|&it| it != PortOutcome::Blocked)?;
        let are_alike =
            ports.len() >= MANY && ports.iter().all(|&it| standings.blamed[it] == Some(outcome));
        let from = switches[0].clone().filter(|_| are_alike)?;
        let path = BadPath { rail: Some(pairs.rails[rail].clone()), from, to: None, outcome };
        Some(ports.into_iter().map(move |port| (port, path.clone())))
    };
    leaves.into_iter().filter_map(blame).flatten().collect()
}

impl Verdicts<'_> {
    fn of_port(&self, index: PortIndex) -> PortResult {
        let Standings { pairs, has_passed, blamed, .. } = self.standings;
        let (port, bad_path) = (&pairs.ports[index], self.paths.get(&index).cloned());
        let result = |outcome, remark| {
            PortResult::new(port.name.clone(), outcome, (pairs.wording.remark)(remark))
        };
        let own = pairs.measurements_of(index);
        let result = match (blamed[index], &port.excluded, &bad_path) {
            (Some(_), _, Some(path)) => result(PortOutcome::Error, Remark::PortOnBadPath(path)),
            (Some(outcome), ..) => PortResult {
                culprit: outcome.outcome().is_failure().then(|| culprit(outcome, &port.errors)),
                ..self.bad(index, outcome, self.standings.evidence_against(index))
            },
            (None, Some(excluded), _) => return excluded.clone(),
            _ if port.measurements.is_empty() => {
                result(PortOutcome::Untested, Remark::PortHadNoPartner)
            }
            _ if self.is_cut_off(index) => result(PortOutcome::Blocked, Remark::RailCutOff),
            _ if !has_passed[index] => self.suspect(index, own.clone()),
            _ => {
                let explained = bad_path.as_ref().map(|path| path.outcome);
                let doubts = own.clone().filter(|&(number, it)| {
                    self.standings.faults[number] != explained && self.is_in_doubt(number, it)
                });
                if doubts.clone().next().is_some() {
                    self.suspect(index, doubts)
                } else {
                    PortResult::new(port.name.clone(), PortOutcome::Pass, "")
                }
            }
        };
        let figures = own.filter_map(|(_, it)| it.found.as_ref().ok());
        PortResult {
            bytes_per_second: figures.clone().map(|it| it.bytes_per_second).reduce(f64::max),
            latency_seconds: figures.map(|it| it.latency_seconds).reduce(f64::min),
            bad_path,
            ..result
        }
    }

    /// Whether nothing connects on the port's rail, and on too many ports for that to be chance.
    fn is_cut_off(&self, port: PortIndex) -> bool {
        let Standings { pairs, faults, works, .. } = self.standings;
        let (rail, own) = (pairs.ports[port].rail, &pairs.ports[port].measurements);
        !works[rail]
            && (self.measured[rail] >= MANY || !works.contains(&true))
            && own
                .iter()
                .all(|&it| matches!(faults[it], Some(PortOutcome::Dead | PortOutcome::Blocked)))
    }

    /// Wrong data is never written off as chance, and a dead path only once it has been seen to work.
    fn is_in_doubt(&self, number: usize, measurement: &Measurement) -> bool {
        self.standings.is_unexplained(number)
            && match self.standings.faults[number] {
                Some(PortOutcome::Slow) => false,
                Some(PortOutcome::Corrupt) => true,
                _ => self.standings.pairs.meetings(measurement.ends) == 1,
            }
    }

    fn suspect<'m>(
        &self,
        port: PortIndex,
        bad: impl Iterator<Item = (usize, &'m Measurement)> + Clone,
    ) -> PortResult {
        let is_blocked =
            |(number, _): (usize, _)| self.standings.faults[number] == Some(PortOutcome::Blocked);
        let outcome =
            if bad.clone().all(is_blocked) { PortOutcome::Blocked } else { PortOutcome::Suspect };
        self.bad(port, outcome, bad)
    }

    /// A result that tells the gravest of a port's bad measurements, and with whom it had them all.
    fn bad<'m>(
        &self,
        port: PortIndex,
        outcome: PortOutcome,
        bad: impl Iterator<Item = (usize, &'m Measurement)> + Clone,
    ) -> PortResult {
        let Standings { pairs, faults, usual, .. } = self.standings;
        let partners =
            &self.roster.hostlist(bad.clone().map(|(_, it)| pairs.ports[it.partner_of(port)].node));
        let (tests, is_either_end) = (bad.clone().count(), outcome == PortOutcome::Suspect);
        let message = bad.max_by_key(|&(number, _)| faults[number]).map(|(number, it)| {
            let gravest = match &it.found {
                Err((PortOutcome::Blocked, why)) => PairFault::Blocked(why),
                Err((_, why)) => PairFault::Failed(why),
                &Ok(own) => PairFault::Slow { own, usual: usual[number].unwrap_or(own) },
            };
            (pairs.wording.remark)(Remark::BadPort { tests, partners, gravest, is_either_end })
        });
        PortResult::new(pairs.ports[port].name.clone(), outcome, message.unwrap_or_default())
    }
}

/// A link's own checksum catches what a cable garbles, and counts it. So with no such count, wrong
/// or slow data is the adapter's doing, and silence on a link that is up is the switch's.
pub(super) fn culprit(outcome: PortOutcome, errors: &Counters) -> Culprit {
    if errors.keys().any(|counter| !counter.is_innocent()) {
        Culprit::Cable
    } else if outcome == PortOutcome::Dead || (outcome == PortOutcome::Slow && !errors.is_empty()) {
        Culprit::Switch
    } else {
        Culprit::Adapter
    }
}
