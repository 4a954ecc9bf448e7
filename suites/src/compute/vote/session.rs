//! The launches of one workload on one device, and what they have shown so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use gpufarm_kernels::{Arg, Event, Grid, Kernel, args};
use gpufarm_model::{Cause, Mismatch, Mismatches};

use super::{
    Step, Trace, Workload,
    ballot::{Answer, Ballot, QUORUM, Voter},
    digest::Digest,
    replay::{self, Dissent},
};
use crate::{
    compute::{
        isa::{self, Isa},
        load,
    },
    framework::{Guarded, Result, Stop, Trial, mix},
};

/// While a launch misses some unit, the next has one more group for each unit, up to this many.
const MAX_GROUPS_PER_UNIT: usize = 6;
/// Lets a CPU with few cores outvote two bad groups.
const MIN_GROUPS: usize = 2 * QUORUM;
/// Leaves room for a result's other details.
const MAX_UNITS_IN_DETAILS: usize = 48;

/// Which rounds a launch runs, and which work-items trace the last of them.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub first_round: u64,
    pub rounds: u32,
    pub first_traced: usize,
}

pub struct Running {
    launch: Launch,
    started: Event,
    ended: Event,
}

pub struct Finished {
    pub(super) launch: Launch,
    pub(super) ballot: Ballot,
    /// By the device's clock.
    pub took: Duration,
    pub operations: f64,
}

impl Finished {
    pub fn rounds(&self) -> u32 {
        self.launch.rounds
    }

    /// The words of the traces that the majority gave.
    pub fn agreed_trace(&self) -> Option<&[u32]> {
        self.ballot.majority().map(|answer| answer.traces)
    }
}

pub struct Session {
    pub(super) workload: Box<dyn Workload>,
    kernel: Kernel,
    /// The kernel's argument after `VOTE_PARAMETERS`.
    buffer: Option<Guarded<u32>>,
    reports: Guarded<u32>,
    key: u64,
    groups: usize,
    next_round: u64,
    began: Instant,
    units: BTreeSet<u32>,
    /// The latest run of rounds that no unit missed.
    unbroken_rounds: u64,
    /// When each outvoted voter was first wrong, and how.
    dissents: BTreeMap<Voter, (Duration, Dissent)>,
    wrong_digests: u64,
}

impl Session {
    pub fn new(
        trial: &mut Trial<'_>,
        workload: Box<dyn Workload>,
        kernel: Kernel,
        buffer: Option<Guarded<u32>>,
    ) -> Result<Self> {
        // NVIDIA deals groups out evenly, and a second one on a unit would only repeat the operands.
        let is_even = trial.is_cpu() || Isa::of(trial.target()).ptx() > 0;
        let report_words = Ballot::report_words(workload.layout());
        Ok(Self {
            reports: trial.output("reports", Self::most_groups(trial) * report_words)?,
            groups: group_count(trial, if is_even { 1 } else { 4 }),
            key: trial.random.u64(),
            workload,
            kernel,
            buffer,
            next_round: 0,
            began: Instant::now(),
            units: BTreeSet::new(),
            unbroken_rounds: 0,
            dissents: BTreeMap::new(),
            wrong_digests: 0,
        })
    }

    /// The most groups that any launch has.
    pub fn most_groups(trial: &Trial<'_>) -> usize {
        group_count(trial, if trial.is_cpu() { 1 } else { MAX_GROUPS_PER_UNIT })
    }

    /// The units that have done work.
    pub fn units(&self) -> &BTreeSet<u32> {
        &self.units
    }

    /// How many consecutive rounds every unit has run.
    pub fn unbroken_rounds(&self) -> u64 {
        self.unbroken_rounds
    }

    /// Whether the host has found a wrong value, or a voter was first outvoted this long ago.
    pub fn has_failed_for(&self, trial: &Trial<'_>, time: Duration) -> bool {
        let now = self.began.elapsed();
        !trial.check.mismatches.is_empty()
            || self.dissents.values().any(|&(when, _)| now >= when + time)
    }

    /// Queues rounds that have not run before.
    pub fn start(&mut self, trial: &Trial<'_>, rounds: u32) -> Result<Running> {
        let layout = self.workload.layout();
        let window =
            mix(self.key ^ self.next_round) as usize % (layout.group / layout.traced_items);
        let launch = Launch {
            first_round: self.next_round,
            rounds,
            first_traced: window * layout.traced_items,
        };
        self.next_round += u64::from(rounds);
        self.queue(trial, launch)
    }

    pub(super) fn queue(&mut self, trial: &Trial<'_>, launch: Launch) -> Result<Running> {
        let (layout, stream) = (self.workload.layout(), trial.device.stream());
        self.reports.reset(self.groups * Ballot::report_words(layout))?;
        let Launch { first_round, rounds, first_traced } = launch;
        let mut arguments =
            args![&self.reports, self.key, first_round, rounds, first_traced as u32].to_vec();
        arguments.extend(self.buffer.as_ref().map(Arg::from));
        let started = stream.record()?;
        trial.launch(&self.kernel, Grid::groups(self.groups, layout.group), &arguments)?;
        Ok(Running { launch, started, ended: stream.record()? })
    }

    pub(super) fn collect(&self, trial: &mut Trial<'_>, running: Running) -> Result<Finished> {
        let (launch, took) = (running.launch, running.ended.since(&running.started)?);
        let ballot = Ballot::new(self.workload.layout(), self.reports.read(&mut trial.check)?);
        let operations =
            (self.groups * self.workload.operations()) as f64 * f64::from(launch.rounds);
        Ok(Finished { launch, ballot, took, operations })
    }

    /// Waits for a launch, and notes which units it reached.
    pub fn wait(&mut self, trial: &mut Trial<'_>, running: Running) -> Result<Finished> {
        let finished = self.collect(trial, running)?;
        let units: Vec<_> = finished.ballot.voters().into_iter().filter_map(Voter::unit).collect();
        if (1..trial.device.info().compute_units as usize).contains(&units.len()) {
            self.groups = (self.groups + group_count(trial, 1)).min(Self::most_groups(trial));
            self.unbroken_rounds = 0;
        } else {
            self.unbroken_rounds += u64::from(finished.rounds());
        }
        self.units.extend(units);
        Ok(finished)
    }

    /// Counts the votes, and holds the majority's trace to the host's answers.
    pub fn judge(&mut self, trial: &mut Trial<'_>, finished: &Finished) -> Result {
        let Finished { launch, ballot, .. } = finished;
        let Some(majority) = ballot.majority() else {
            return Err(self.without_majority(trial, finished));
        };
        self.check_trace(trial, "most units", *launch, majority);
        for (voter, answer) in ballot.answers().filter(|&(_, answer)| answer != majority) {
            self.wrong_digests += answer.differing_items(majority).count().max(1) as u64;
            if !self.dissents.contains_key(&voter) {
                let dissent = Dissent::new(self, trial, voter, *launch, [majority, answer]);
                self.dissents.insert(voter, (self.began.elapsed(), dissent));
            }
        }
        Ok(())
    }

    fn check_trace(&self, trial: &mut Trial<'_>, whose: &str, launch: Launch, answer: Answer<'_>) {
        let trace = self.trace(launch, answer);
        let steps = self.workload.steps(trace);
        for step in &steps {
            if step.expected.admits(step.actual) {
                trial.check.compared += 1;
                continue;
            }
            let (at, details) = self.locate(trial, whose, trace, step);
            if trial.check.mismatches.is_empty() {
                details.into_iter().for_each(|(name, value)| trial.detail(name, value));
            }
            trial.check.that(false, || step.expected.mismatch(at, step.actual, step.bytes));
        }
        // A trace holds all of such a launch, so it also shows that the digests are made of the results.
        if launch.rounds == 1 {
            for own in steps.chunk_by(|step, next| step.item == next.item) {
                let (item, digest) =
                    (own[0].item, Digest::of(own, self.workload.layout().channels));
                let at = format_args!("{whose}, work-item {item}, round {}, digest", trace.round);
                trial.check.equal(at, digest.bits(), answer.digest(item).bits());
            }
        }
    }

    fn without_majority(
        &self,
        trial: &mut Trial<'_>,
        Finished { launch, ballot, .. }: &Finished,
    ) -> Stop {
        let answers: Vec<_> = ballot.answers().collect();
        let (first_voter, first) = answers[0];
        self.check_trace(trial, &first_voter.to_string(), *launch, first);
        let Some(&(voter, other)) = answers.iter().find(|&&(_, answer)| answer != first) else {
            return Stop::Error(format!(
                "a vote needs {QUORUM} compute units, and fewer were given work; remove any limit on them"
            ));
        };
        let item = other.differing_items(first).next().unwrap_or(launch.first_traced);
        let at = format_args!("{voter} against {first_voter}, work-item {item}, digest");
        trial.check.that(false, || {
            Mismatch::bits(
                at,
                first.digest(item).bits().into(),
                other.digest(item).bits().into(),
                8,
            )
        });
        Stop::Fail(
            Cause::WrongAnswer,
            "the compute units disagree, and no answer has a majority".into(),
        )
    }

    pub(super) fn trace<'a>(&self, launch: Launch, answer: Answer<'a>) -> Trace<'a> {
        let round = launch.first_round + u64::from(launch.rounds) - 1;
        Trace { key: self.key, round, first_item: launch.first_traced, words: answer.traces }
    }

    /// Where a step was taken and what it was, and the operands that do not fit in that text.
    pub(super) fn locate(
        &self,
        trial: &Trial<'_>,
        whose: &str,
        trace: Trace<'_>,
        step: &Step,
    ) -> (String, Vec<(&'static str, String)>) {
        let description = self.workload.describe(trace, step);
        let (item, round) = (name_item(trial, step.item), trace.round);
        (format!("{whose}, {item}, round {round}, {}", description.operation), description.details)
    }

    /// Gives the outcome of a session that `ended` so. A wrong answer outranks whatever followed it.
    pub fn conclude(&mut self, trial: &mut Trial<'_>, ended: Result) -> Result {
        let mut dissents: Vec<_> = std::mem::take(&mut self.dissents).into_values().collect();
        dissents.sort_by_key(|&(when, _)| when);
        let mut bad_units = BTreeSet::new();
        for (when, dissent) in &dissents {
            let Some(unit) = dissent.voter.unit() else { continue };
            if bad_units.insert(unit) && bad_units.len() <= MAX_UNITS_IN_DETAILS {
                trial.detail(
                    &format!("wrong_unit.{unit}"),
                    format_args!("after {:.3} s", when.as_secs_f64()),
                );
            }
        }
        let mut evidence = Mismatches { count: self.wrong_digests, first: Vec::new() };
        for (_, dissent) in dissents.into_iter().take(Mismatches::KEPT) {
            // A replay that fails leaves the evidence that there already is.
            let found =
                replay::pinpoint(self, trial, &dissent).ok().flatten().unwrap_or(dissent.evidence);
            if evidence.first.is_empty() && trial.check.mismatches.is_empty() {
                found.details.into_iter().for_each(|(name, value)| trial.detail(name, value));
            }
            evidence.first.push(found.mismatch);
        }
        trial.check.mismatches.merge(evidence);
        if !bad_units.is_empty() {
            return Err(Stop::Fail(Cause::WrongAnswer, load::name_units(&bad_units)));
        }
        ended?;
        self.buffer.iter().try_for_each(|buffer| buffer.check_guards(&mut trial.check))?;
        load::require_all_units(trial, &self.units)
    }
}

/// Even, since a cluster is a pair of groups.
fn group_count(trial: &Trial<'_>, per_unit: usize) -> usize {
    (trial.device.info().compute_units as usize * per_unit).max(MIN_GROUPS).next_multiple_of(2)
}

pub(super) fn name_item(trial: &Trial<'_>, item: usize) -> String {
    match isa::lanes(trial.target()) {
        Some(lanes) => format!("lane {} (work-item {item})", item % lanes),
        None => format!("work-item {item}"),
    }
}
