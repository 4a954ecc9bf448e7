//! Opens triage jobs, asks the scheduler for their probes, and closes them.

mod job;
mod peers;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::{CaseResult, Cause, Class, DeviceId, NodeName, Outcome, RunId, Scope, ShardId};
use typed_index_collections::ti_vec;

pub use self::job::TriageJob;
use self::job::{OWN, Probe, ProbeResult, ProbeState, Stage};
pub(crate) use self::peers::Peers;
use self::run::RunTriage;
use crate::context::Context;
use crate::index::SeriesIndex;
use crate::records::by_run;
use crate::runs::{Run, Runs};
use crate::signal::{ProbeId, Signal, TriageKind};
use crate::signature::Signature;
use crate::tracked::TrackedVec;
use crate::{Knowledge, Records};

const MAX_JOBS_PER_RUN: usize = 2000;
/// Until a peer passes, a failure may be the whole fleet's, and one triage job would settle it.
const MAX_ALIKE: usize = 16;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1800);
/// For a peer's present job to end. The time of two attempts is added.
const OPEN_TIMEOUT: Duration = Duration::from_secs(660);
/// A slow value that was found to be a fluke is left alone for this long.
const RECONFIRM_DELAY: Duration = Duration::from_secs(3600);
const PEERS_ASKED: usize = 2;

pub(crate) struct Triage {
    runs: BTreeMap<RunId, RunTriage>,
    /// The runs whose triage jobs may be able to move on, or which may be able to end.
    to_review: BTreeSet<RunId>,
}

impl Triage {
    pub fn restore(
        stored: &mut Records,
        runs: &Runs,
        knowledge: &Knowledge,
        cx: &mut Context,
    ) -> Self {
        let mut stored = by_run(&mut stored.triage_jobs);
        let restore = |run: &Run| {
            let jobs = TrackedVec::stored(stored.remove(&run.plan.id)?);
            let pending =
                jobs.keys().filter(|&it| !matches!(jobs[it].stage, Stage::Closed { .. })).collect();
            let triage = RunTriage { jobs, pending, short_of_peers: Vec::new() };
            // Reservations are not stored, so the probes that were waiting are asked for again.
            for &index in &triage.pending {
                triage.request_probes(index, OWN, run, knowledge, cx);
            }
            Some((run.plan.id, triage))
        };
        Self { runs: runs.iter().filter_map(restore).collect(), to_review: BTreeSet::new() }
    }

    pub fn save(&mut self, batch: &mut Records) {
        for (&run, triage) in &mut self.runs {
            batch
                .triage_jobs
                .extend(triage.jobs.take_changed().map(|(index, job)| (run, index, job)));
        }
    }

    pub fn wake(&mut self, run: RunId) {
        self.to_review.insert(run);
    }

    pub fn next_to_review(&mut self) -> Option<RunId> {
        self.to_review.pop_first()
    }

    pub fn open_count(&self, run: RunId) -> u32 {
        self.runs.get(&run).map_or(0, |triage| triage.pending.len() as u32)
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.runs.remove(&run);
    }

    pub fn consider_failure(
        &mut self,
        node: &NodeName,
        result: &CaseResult,
        run: &Run,
        knowledge: &Knowledge,
        cx: &mut Context,
    ) {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        // Heat, limits and links are no question of which device is at fault.
        let is_puzzle = match seen.cause {
            None | Some(Cause::WrongAnswer | Cause::DeviceFault) => !attempt.scope.is_multi_node(),
            Some(Cause::SiteTest) => attempt.scope == Scope::Device,
            Some(_) => false,
        };
        if !(seen.outcome.is_failure() && is_puzzle && attempt.purpose.counts())
            || run.plan.selection.no_triage
        {
            return;
        }
        let (Some(device), Some(backend), Some(case)) =
            (attempt.device(), attempt.backend, run.case_index(&attempt.case))
        else {
            return;
        };
        let (signature, failure) = (Signature::of(attempt), result.id);
        let jobs = &self.runs.entry(run.plan.id).or_default().jobs;
        let alike = || jobs.iter().filter(|job| job.signature() == Some(signature));
        let is_needless = knowledge.software.contains(signature)
            || alike().any(|job| job.subject() == (node, device))
            || (alike().count() >= MAX_ALIKE && !alike().any(TriageJob::has_sound_peer));
        if !is_needless {
            let (kind, round) = (TriageKind::Failure { failure, signature }, attempt.round);
            let (probes, stage) = (ti_vec![Probe::new(node.clone(), device.clone())], queued(cx));
            self.add(run, TriageJob { kind, case, backend, round, probes, stage });
        }
        cx.emit(Signal::AwaitsTriage { node: node.clone(), device: device.clone(), failure });
    }

    /// Has an outlier measured twice more.
    pub fn confirm_slowness(
        &mut self,
        run: &Run,
        node: NodeName,
        device: DeviceId,
        series: SeriesIndex,
        knowledge: &Knowledge,
        cx: &Context,
    ) {
        let kind = TriageKind::Slowness { series };
        let is_recent = |stage| !matches!(stage, Stage::Closed { at, .. } if cx.now.since(at) > RECONFIRM_DELAY);
        let is_same = |job: &TriageJob| {
            job.kind == kind && job.subject() == (&node, &device) && is_recent(job.stage)
        };
        let is_known = self.runs.get(&run.plan.id).is_some_and(|it| it.jobs.iter().any(is_same));
        let (series, _) = &knowledge.baselines[series];
        let case = knowledge.variants.name(series.variant).and_then(|name| run.case_index(name));
        // One node cannot repeat a case on several, and the slow one of them would be unknown.
        let case = case.filter(|&case| !run.plan.cases[case].scope.is_multi_node());
        if let Some(case) = case.filter(|_| !is_known && !run.plan.selection.no_triage) {
            let (backend, probes) = (series.backend, ti_vec![Probe::new(node, device); 2]);
            self.add(run, TriageJob { kind, case, backend, round: 1, probes, stage: queued(cx) });
        }
    }

    fn add(&mut self, run: &Run, job: TriageJob) {
        let triage = self.runs.entry(run.plan.id).or_default();
        if triage.jobs.len() < MAX_JOBS_PER_RUN && !triage.has_answer_for(&job) {
            tracing::debug!(run = %run.plan.id, device = %job.subject().1, kind = ?job.kind, "triage queued");
            triage.pending.insert(triage.jobs.push(job));
            self.wake(run.plan.id);
        }
    }

    pub fn note_issued(&mut self, id: ProbeId, job: ShardId) {
        if let Some(triage) = self.runs.get_mut(&id.run) {
            triage.jobs.get_mut(id.triage).probes[id.probe].state = ProbeState::Running(job);
        }
    }

    /// The probe's job is over, with or without a result.
    pub fn note_released(&mut self, id: ProbeId, cx: &mut Context) {
        if let Some(triage) = self.runs.get_mut(&id.run) {
            triage.settle(id, ProbeResult::NoResult, None, cx);
            self.wake(id.run);
        }
    }

    pub fn take_probe_result(
        &mut self,
        id: ProbeId,
        result: &CaseResult,
        run: &Run,
        knowledge: &Knowledge,
        cx: &mut Context,
    ) {
        let Some(triage) = self.runs.get_mut(&id.run) else { return };
        let (job, attempt) = (&triage.jobs[id.triage], &result.attempt);
        // A node-wide case reports on the probed device's neighbours too.
        if attempt.device() != Some(&job.probes[id.probe].device) {
            return;
        }
        let is_slow = |series: SeriesIndex| {
            let ((series, baseline), limits) =
                (&knowledge.baselines[series], &run.plan.criteria.limits);
            let value = attempt.observation.metrics.get(&series.metric);
            value.is_some_and(|&value| baseline.is_outlier(value, series.better, limits))
        };
        let shown = match (job.kind, attempt.outcome()) {
            (TriageKind::Slowness { series }, Outcome::Pass) if is_slow(series) => {
                ProbeResult::SameFailure
            }
            (_, Outcome::Pass) => ProbeResult::Passed,
            _ if job.signature() == Some(Signature::of(attempt)) => ProbeResult::SameFailure,
            (_, outcome) if outcome.is_failure() => ProbeResult::OtherFailure,
            _ => ProbeResult::NoResult,
        };
        triage.settle(id, shown, Some(result.id), cx);
        self.wake(id.run);
    }

    /// Closes the run's open jobs that are decided or out of time.
    pub fn close_decided(&mut self, run: &Run, peers: &Peers<'_>, cx: &mut Context) {
        let Some(triage) = self.runs.get_mut(&run.plan.id) else { return };
        for index in triage.pending.clone() {
            let Stage::Open { until } = triage.jobs[index].stage else { continue };
            for probe in triage.jobs[index].probes.keys() {
                if peers.is_out_of_reach(&triage.jobs[index].probes[probe], cx.now) {
                    triage.settle(
                        ProbeId { run: run.plan.id, triage: index, probe },
                        ProbeResult::NoResult,
                        None,
                        cx,
                    );
                }
            }
            let short = triage.short_of_peers.extract_if(.., |it| *it == index).count();
            let job = &triage.jobs[index];
            // Peers that were sound when they were picked may have failed since, as their own
            // results came in. So before the software is blamed, the soundest is asked once more.
            let is_software = job.reason().is_some_and(|it| it.class() == Class::Software);
            let wanted = short.max(usize::from(is_software && job.probes.len() == 1 + PEERS_ASKED));
            triage.add_peers(index, wanted, run, peers, cx);
            if is_over(run, cx) || cx.now >= until || triage.jobs[index].is_decided() {
                triage.close(index, triage.reason(&triage.jobs[index]), run, cx);
            }
        }
    }

    /// Opens the run's queued jobs whose turn has come, and drops those that have become needless.
    pub fn open_queued(&mut self, run: &Run, peers: &Peers<'_>, cx: &mut Context) {
        let Some(triage) = self.runs.get_mut(&run.plan.id) else { return };
        let knowledge = peers.evidence.knowledge();
        for index in triage.pending.clone() {
            let job = &triage.jobs[index];
            let Stage::Queued { until } = job.stage else { continue };
            let is_settled = job.signature().is_some_and(|it| knowledge.software.contains(it));
            if is_over(run, cx) || cx.now >= until || is_settled || triage.has_answer_for(job) {
                triage.close(index, None, run, cx);
            } else if !triage.must_wait(job) {
                let until = cx.now + OPEN_TIMEOUT + run.plan.cases[job.case].timeout * 2;
                triage.jobs.get_mut(index).stage = Stage::Open { until };
                triage.request_probes(index, OWN, run, knowledge, cx);
                triage.add_peers(index, PEERS_ASKED, run, peers, cx);
            }
        }
    }
}

fn queued(cx: &Context) -> Stage {
    Stage::Queued { until: cx.now + QUEUE_TIMEOUT }
}

fn is_over(run: &Run, cx: &Context) -> bool {
    !run.is_open() || cx.now >= run.summary.deadline
}
