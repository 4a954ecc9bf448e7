//! One run's triage jobs, and what each means for the others.

use std::collections::BTreeSet;

use gpufarm_model::{Class, Purpose, ResultId, TriageReason};

use super::job::{OWN, Probe, ProbeResult, ProbeState, Stage};
use super::{Peers, TriageJob};
use crate::context::Context;
use crate::index::ProbeIndex;
use crate::runs::Run;
use crate::signal::{Conclusion, ProbeId, ProbeRequest, Signal, TriageKind};
use crate::signature::Signature;
use crate::tracked::TrackedVec;
use crate::{Knowledge, TriageIndex};

const MAX_PROBES: usize = 6;

#[derive(Default)]
pub(super) struct RunTriage {
    pub jobs: TrackedVec<TriageIndex, TriageJob>,
    /// The jobs that are not closed.
    pub pending: BTreeSet<TriageIndex>,
    /// One entry for each peer that gave no result, and is to be replaced.
    pub short_of_peers: Vec<TriageIndex>,
}

impl RunTriage {
    /// Asks for a job for each waiting probe of an open triage job, from the probe `first` on.
    pub fn request_probes(
        &self,
        index: TriageIndex,
        first: ProbeIndex,
        run: &Run,
        knowledge: &Knowledge,
        cx: &mut Context,
    ) {
        let job = &self.jobs[index];
        let Stage::Open { until } = job.stage else { return };
        let (purpose, needs_quiet_node) = match job.kind {
            TriageKind::Failure { .. } => (Purpose::Triage, false),
            // Neighbours that share a PCIe switch would slow a copy with the host.
            TriageKind::Slowness { series } => {
                (Purpose::Confirm, knowledge.baselines[series].0.likeness.host.is_some())
            }
        };
        let probes = job.probes.iter_enumerated().skip(first.into());
        for (probe, Probe { node, device, .. }) in
            probes.filter(|(_, it)| it.state == ProbeState::Waiting)
        {
            cx.emit(Signal::ProbeWanted(Box::new(ProbeRequest {
                id: ProbeId { run: run.plan.id, triage: index, probe },
                node: node.clone(),
                device: device.clone(),
                case: job.case,
                backend: job.backend,
                round: job.round,
                purpose,
                is_peer: device != job.subject().1,
                needs_quiet_node,
                deadline: until,
            })));
        }
    }

    pub fn add_peers(
        &mut self,
        index: TriageIndex,
        count: usize,
        run: &Run,
        peers: &Peers<'_>,
        cx: &mut Context,
    ) {
        let job = &self.jobs[index];
        let (first, count) =
            (job.probes.next_key(), count.min(MAX_PROBES.saturating_sub(job.probes.len())));
        if count > 0 && job.signature().is_some() {
            let probes = peers.best(job, run, count);
            self.jobs.get_mut(index).probes.extend(probes);
            self.request_probes(index, first, run, peers.evidence.knowledge(), cx);
        }
    }

    /// Ends a probe, unless it or its triage job has ended already.
    pub fn settle(
        &mut self,
        id: ProbeId,
        shown: ProbeResult,
        result: Option<ResultId>,
        cx: &mut Context,
    ) {
        let job = &self.jobs[id.triage];
        if !matches!(job.stage, Stage::Open { .. })
            || matches!(job.probes[id.probe].state, ProbeState::Done(_))
        {
            return;
        }
        let probe = &mut self.jobs.get_mut(id.triage).probes[id.probe];
        if probe.state == ProbeState::Waiting {
            cx.emit(Signal::ProbeUnwanted(probe.node.clone(), id));
        }
        (probe.state, probe.result) = (ProbeState::Done(shown), result);
        if shown == ProbeResult::NoResult && id.probe != OWN {
            self.short_of_peers.push(id.triage);
        }
    }

    pub fn close(
        &mut self,
        index: TriageIndex,
        reason: Option<TriageReason>,
        run: &Run,
        cx: &mut Context,
    ) {
        self.pending.remove(&index);
        let job = self.jobs.get_mut(index);
        tracing::debug!(run = %run.plan.id, device = %job.subject().1, ?reason, "triage closed");
        job.stage = Stage::Closed { at: cx.now, class: reason.map(TriageReason::class) };
        for (probe, Probe { node, state, .. }) in job.probes.iter_enumerated() {
            if !matches!(state, ProbeState::Done(_)) {
                cx.emit(Signal::ProbeUnwanted(
                    node.clone(),
                    ProbeId { run: run.plan.id, triage: index, probe },
                ));
            }
        }
        if let Some(reason) = reason {
            cx.emit(Signal::Diagnosed(Box::new(Conclusion {
                run: run.plan.id,
                node: job.subject().0.clone(),
                device: job.subject().1.clone(),
                case: run.plan.cases[job.case].name.clone(),
                kind: job.kind,
                reason,
                attempts: job.probes.iter().filter_map(|probe| probe.result).collect(),
            })));
        }
    }

    /// Whether a peer has passed in any triage job with this signature.
    fn has_sound_peer(&self, signature: Option<Signature>) -> bool {
        self.jobs.iter().any(|job| job.signature() == signature && job.has_sound_peer())
    }

    /// What a job comes to. A failure that any peer has been spared is not the software's.
    pub fn reason(&self, job: &TriageJob) -> Option<TriageReason> {
        let reason = job.reason()?;
        let is_spared = reason.class() == Class::Software && self.has_sound_peer(job.signature());
        Some(if is_spared { TriageReason::AnotherPeerPassed } else { reason })
    }

    /// Whether an earlier job has already found fault with the same device.
    pub fn has_answer_for(&self, job: &TriageJob) -> bool {
        let is_answer = |earlier: &TriageJob| match earlier.class() {
            None | Some(Class::Software) => false,
            Some(Class::Slow) => job.signature().is_none(),
            Some(_) => true,
        };
        self.jobs.iter().any(|earlier| is_answer(earlier) && earlier.subject() == job.subject())
    }

    /// Whether an open job may yet make this one needless.
    pub fn must_wait(&self, job: &TriageJob) -> bool {
        let is_alike =
            |other: &TriageJob| job.signature().is_some() && other.signature() == job.signature();
        let mut open = self
            .pending
            .iter()
            .map(|&it| &self.jobs[it])
            .filter(|it| matches!(it.stage, Stage::Open { .. }));
        open.any(|other| {
            other.subject() == job.subject()
                || (is_alike(other) && !self.has_sound_peer(job.signature()))
        })
    }
}
