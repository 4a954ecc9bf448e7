//! What the measurements show so far: which were bad, and which ports are to blame for that.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::PortOutcome;

use super::{Class, Measurement, PairSpeed, Pairs, PortIndex};

/// The least gap where a CPU moves the data, whose speed varies with its other work.
const GAP_WITHOUT_OFFLOAD: f64 = 0.3;
/// An adapter under this share of its capacity is slow, even if all are.
const MIN_SHARE_OF_CAPACITY: f64 = 0.5;
const MAX_TIMES_USUAL_LATENCY: f64 = 3.0;
/// A rail with fewer measurements than this borrows those of like rails.
const RAIL_QUORUM: usize = 8;
/// To be blamed, a port must be bad with this many partners that have passed,
const PARTNERS_TO_BLAME: usize = 2;
/// and in this many measurements, unless they were of wrong data.
const MEASUREMENTS_TO_BLAME: usize = 3;
/// A rail is several separate fabrics if this share of its near pairs is dead between working ports.
const SHARE_DEAD_IF_SPLIT: f64 = 0.1;

pub(super) struct Standings<'a> {
    pub pairs: &'a Pairs,
    /// For each measurement, what like ones achieve.
    pub usual: Vec<Option<PairSpeed>>,
    /// For each measurement, what was wrong in it.
    pub faults: Vec<Option<PortOutcome>>,
    /// For each port.
    pub has_passed: Vec<bool>,
    pub blamed: Vec<Option<PortOutcome>>,
    /// For each rail, whether any of its ports has passed.
    pub works: Vec<bool>,
}

impl<'a> Standings<'a> {
    pub fn of(pairs: &'a Pairs) -> Self {
        let usual = usual_figures(pairs);
        let faults = Vec::from_iter(
            pairs.measurements.iter().zip(&usual).map(|(it, &usual)| fault(pairs, it, usual)),
        );
        let has_passed = Vec::from_iter(
            pairs.ports.iter().map(|port| port.measurements.iter().any(|&it| faults[it].is_none())),
        );
        let mut works = vec![false; pairs.rails.len()];
        pairs
            .ports
            .iter()
            .zip(&has_passed)
            .for_each(|(port, has_passed)| works[port.rail] |= has_passed);
        let mut standings = Self { pairs, usual, faults, has_passed, blamed: Vec::new(), works };
        let is_split = Vec::from_iter((0..pairs.rails.len()).map(|rail| standings.is_split(rail)));
        let blame = |port: PortIndex| {
            let may_be_elsewhere = is_split[pairs.ports[port].rail];
            standings.blame(port).filter(|&it| it != PortOutcome::Dead || !may_be_elsewhere)
        };
        standings.blamed = (0..pairs.ports.len()).map(blame).collect();
        standings
    }

    /// Whether like-named ports are on networks that do not meet, so that silence proves nothing.
    fn is_split(&self, rail: usize) -> bool {
        let near = self.pairs.measurements.iter().zip(&self.faults);
        let near = near.filter(|(it, _)| it.tier == 0 && self.pairs.ports[it.ends[0]].rail == rail);
        let dead = near.clone().filter(|(it, fault)| {
            **fault == Some(PortOutcome::Dead) && it.ends.iter().all(|&port| self.has_passed[port])
        });
        let dead = Vec::from_iter(dead.map(|(it, _)| it.ends));
        let explains_all = |port: &PortIndex| dead.iter().all(|ends| ends.contains(port));
        dead.first().is_some_and(|ends| !ends.iter().any(explains_all))
            && dead.len() as f64 >= SHARE_DEAD_IF_SPLIT * near.count() as f64
    }

    /// The bad measurements that speak against a port: those with a partner that has passed, over a
    /// path that is no longer than one on which the port has. A longer one may itself be at fault.
    pub fn evidence_against(
        &self,
        port: PortIndex,
    ) -> impl Iterator<Item = (usize, &'a Measurement)> + Clone {
        let own = self.pairs.measurements_of(port);
        let nearest_pass = own
            .clone()
            .filter(|&(number, _)| self.faults[number].is_none())
            .map(|(_, it)| it.tier)
            .min();
        own.filter(move |&(number, it)| {
            self.faults[number].is_some()
                && self.has_passed[it.partner_of(port)]
                && nearest_pass.is_none_or(|tier| it.tier <= tier)
        })
    }

    fn blame(&self, port: PortIndex) -> Option<PortOutcome> {
        let against = self.evidence_against(port);
        let has_partners = |is_meant: &dyn Fn(usize) -> bool| {
            let meant = against.clone().filter(|&(number, _)| is_meant(number));
            BTreeSet::from_iter(meant.map(|(_, it)| it.partner_of(port))).len() >= PARTNERS_TO_BLAME
        };
        // Wrong data is often rare, so no pass speaks for the port.
        if has_partners(&|number| self.faults[number] == Some(PortOutcome::Corrupt)) {
            return Some(PortOutcome::Corrupt);
        }
        // What it passed before it went bad does not speak for it.
        let (first, _) = against.clone().next()?;
        let is_later_pass = |&&it: &&usize| it > first && self.faults[it].is_none();
        let passes = self.pairs.ports[port].measurements.iter().filter(is_later_pass).count();
        if against.clone().count() < MEASUREMENTS_TO_BLAME.max(2 * passes) {
            return None;
        }
        // What it had with one partner alone may be that partner's.
        let outcomes = against.clone().filter_map(|(number, _)| self.faults[number]);
        outcomes.filter(|&it| has_partners(&|number| self.faults[number] >= Some(it))).max()
    }

    /// Whether a measurement was bad although both of its ports seem sound.
    pub fn is_unexplained(&self, number: usize) -> bool {
        let seems_sound = |&port: &PortIndex| self.has_passed[port] && self.blamed[port].is_none();
        self.faults[number].is_some()
            && self.pairs.measurements[number].ends.iter().all(seems_sound)
    }
}

fn class(pairs: &Pairs, measurement: &Measurement) -> Class {
    let [a, b] = measurement.ends.map(|port| pairs.ports[port].class);
    a.with(b)
}

/// For each key, the value that a quarter of the measurements beat, and how many there are. One bad
/// port among three spoils two of their three pairs, so the median would not do.
fn quartiles<K: Ord>(values: impl Iterator<Item = (K, f64)>) -> BTreeMap<K, (f64, usize)> {
    let mut all = BTreeMap::<K, Vec<f64>>::new();
    values.for_each(|(key, value)| all.entry(key).or_default().push(value));
    let quartile = |(key, mut values): (K, Vec<f64>)| {
        let count = values.len();
        (key, (*values.select_nth_unstable_by(count * 3 / 4, f64::total_cmp).1, count))
    };
    all.into_iter().map(quartile).collect()
}

fn usual_figures(pairs: &Pairs) -> Vec<Option<PairSpeed>> {
    let rail = |it: &Measurement| pairs.ports[it.ends[0]].rail;
    let timed = || {
        pairs
            .measurements
            .iter()
            .filter_map(|it| Some((it, class(pairs, it), *it.found.as_ref().ok()?)))
    };
    let of_rail = quartiles(
        timed().map(|(it, class, figures)| ((class, rail(it)), figures.bytes_per_second)),
    );
    let of_class = quartiles(timed().map(|(_, class, figures)| (class, figures.bytes_per_second)));
    let promptness =
        quartiles(timed().map(|(it, class, figures)| ((class, it.tier), -figures.latency_seconds)));
    let usual = |it: &Measurement| {
        let class = class(pairs, it);
        let own = of_rail.get(&(class, rail(it))).filter(|&&(_, count)| count >= RAIL_QUORUM);
        let (bytes_per_second, _) = *own.or(of_class.get(&class))?;
        Some(PairSpeed { bytes_per_second, latency_seconds: -promptness.get(&(class, it.tier))?.0 })
    };
    pairs.measurements.iter().map(usual).collect()
}

fn fault(
    pairs: &Pairs,
    measurement: &Measurement,
    usual: Option<PairSpeed>,
) -> Option<PortOutcome> {
    let (own, usual) = match &measurement.found {
        Ok(own) => (own, usual?),
        Err((outcome, _)) => return Some(*outcome),
    };
    let Class { capacity, is_offloaded } = class(pairs, measurement);
    let trails = |gap: f64| own.bytes_per_second < usual.bytes_per_second * (1.0 - gap);
    let is_slow = if is_offloaded {
        let floor = capacity.unwrap_or(0) as f64 * 1e6 / 8.0 * MIN_SHARE_OF_CAPACITY;
        trails(pairs.gap)
            || own.bytes_per_second < floor
            || own.latency_seconds > usual.latency_seconds * MAX_TIMES_USUAL_LATENCY
    } else {
        trails(pairs.gap.max(GAP_WITHOUT_OFFLOAD))
    };
    is_slow.then_some(PortOutcome::Slow)
}
