//! Opens inquiries, finds peers for them, and closes them. A run ends when its last one has.

use std::time::Duration;

use gpufarm_model::{
    Attempt, Cause, Class, Device, DeviceId, Diagnosis, EventKind, NodeName, Outcome, Purpose,
    ResultId, RunId, Scope, ShardId,
};

use super::Farm;
use crate::evidence::Fault;
use crate::triage::{Probe, ProbeState, Question, Reply, Signature, Stage, TriageJob};

const MAX_INQUIRIES: usize = 2000;
/// Until a peer passes, a failure may be the whole fleet's, and one inquiry would settle it.
const MAX_ALIKE: usize = 16;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1800);
/// For a peer's present shard to end. The time of two attempts is added.
const OPEN_TIMEOUT: Duration = Duration::from_secs(660);
const PEERS_ASKED: usize = 2;
const MAX_PROBES: usize = 6;
const DIAGNOSES_KEPT: usize = 100;

impl Farm {
    pub(super) fn consider_triage(
        &mut self,
        node: &NodeName,
        attempt: &Attempt,
        failure: ResultId,
    ) -> Option<()> {
        let seen = &attempt.observation;
        // Heat, limits and links are no question of which device is at fault.
        let is_puzzle = seen.outcome.is_failure()
            && match seen.cause {
                None | Some(Cause::WrongAnswer | Cause::DeviceFault) => true,
                Some(Cause::SiteTest) => attempt.scope == Scope::Device,
                Some(_) => false,
            };
        let run =
            self.runs.get(&attempt.run).filter(|run| is_puzzle && !run.plan.selection.no_triage)?;
        let (signature, device) = (Signature::of(attempt), attempt.device()?);
        let alike =
            || run.inquiries.iter().filter(|inquiry| inquiry.signature() == Some(signature));
        let is_needless = self.knowledge.is_software(signature)
            || alike().any(|inquiry| inquiry.subject() == (node, device))
            || (alike().count() >= MAX_ALIKE && !alike().any(TriageJob::has_sound_peer));
        if !is_needless {
            let probes = vec![Probe::new(node.clone(), device.clone())];
            let cell = (run.case_index(&attempt.case)?, attempt.backend?, attempt.round);
            self.inquire(attempt.run, Question::Triage { failure, signature }, cell, probes);
        }
        let is_it =
            |fault: &&mut Fault| (fault.result, fault.signature) == (failure, Some(signature));
        self.evidence_mut(node, device)?.faults.iter_mut().find(is_it)?.is_for_triage = true;
        Some(())
    }

    pub(super) fn inquire(
        &mut self,
        id: RunId,
        question: Question,
        (case, backend, round): (usize, gpufarm_model::Backend, u32),
        probes: Vec<Probe>,
    ) {
        let stage = Stage::Queued { until: self.now + QUEUE_TIMEOUT };
        let Some(run) = self.run_mut(id).filter(|run| run.inquiries.len() < MAX_INQUIRIES) else {
            return;
        };
        let inquiry = TriageJob { question, case, backend, round, probes, stage };
        if !run.has_answer_for(&inquiry) {
            run.add_inquiry(inquiry);
            self.to_review.insert(id);
        }
    }

    /// Takes the result of a probe.
    pub(super) fn take_reply(
        &mut self,
        node: &NodeName,
        shard: ShardId,
        attempt: &Attempt,
        result: ResultId,
    ) -> Option<()> {
        let (index, probe) = self.nodes.get(node)?.shards.get(&shard)?.probe?;
        let inquiry = self.runs.get(&attempt.run)?.inquiries.get(index)?;
        // A node-wide case reports on the probed device's neighbours too.
        attempt.device().filter(|device| **device == inquiry.probes[probe].device)?;
        let reply = match (inquiry.question, attempt.outcome()) {
            (Question::Triage { .. }, Outcome::Pass) => Reply::Sound,
            (Question::Triage { signature, .. }, _) if signature == Signature::of(attempt) => {
                Reply::Alike
            }
            (Question::Confirm { series }, Outcome::Pass) => {
                let (series, baseline) = &self.knowledge.series[series];
                let value = attempt.observation.metrics.get(&series.metric);
                let limits = &self.runs.get(&attempt.run)?.plan.criteria.limits;
                if value.is_some_and(|&value| baseline.is_outlier(value, series.better, limits)) {
                    Reply::Alike
                } else {
                    Reply::Sound
                }
            }
            (_, outcome) if outcome.is_failure() => Reply::Otherwise,
            _ => Reply::Nothing,
        };
        self.settle_probe(attempt.run, index, probe, reply, Some(result));
        Some(())
    }

    /// Ends a probe that has not ended yet. A peer that had nothing to say is replaced.
    pub(super) fn settle_probe(
        &mut self,
        id: RunId,
        index: usize,
        probe: usize,
        reply: Reply,
        result: Option<ResultId>,
    ) {
        let is_open = |run: &crate::run::Run| {
            let inquiry = &run.inquiries[index];
            matches!(inquiry.stage, Stage::Open { .. })
                && !matches!(inquiry.probes[probe].state, ProbeState::Done(_))
        };
        let Some(run) = self.run_mut(id).filter(|run| is_open(run)) else { return };
        let inquiry = run.inquiry_mut(index);
        (inquiry.probes[probe].state, inquiry.probes[probe].result) =
            (ProbeState::Done(reply), result);
        if reply == Reply::Nothing && probe > 0 && inquiry.probes.len() < MAX_PROBES {
            self.add_peers(id, index, 1);
        }
        self.to_review.insert(id);
    }

    /// Asks peers of the same model and driver. Those that passed the case come first, so that a
    /// failure is called the software's only where there is none; then other sound ones; then
    /// those on other nodes; then those that are free.
    fn add_peers(&mut self, id: RunId, index: usize, count: usize) -> Option<()> {
        let run = self.runs.get(&id)?;
        let inquiry = run.inquiries.get(index).filter(|inquiry| inquiry.signature().is_some())?;
        let (home, device) = inquiry.subject();
        let subject = self.nodes.get(home)?.facts.record.device(device)?;
        let mut peers = Vec::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.takes_work()) {
            let is_peer = |peer: &&Device| {
                (&peer.model, &peer.driver) == (&subject.model, &subject.driver)
                    && peer.has(inquiry.backend)
                    && !inquiry.probes.iter().any(|probe| probe.device == peer.id)
            };
            for peer in node.facts.record.present().filter(is_peer) {
                let has_faults =
                    node.facts.evidence.get(&peer.id).is_some_and(|e| !e.faults.is_empty());
                let is_busy = node.shards.values().any(|shard| shard.devices.contains(&peer.id));
                let seat = run
                    .seats_on(name)
                    .iter()
                    .find(|seat| seat.device == peer.id && !run.is_shared());
                let outcome = seat.and_then(|seat| {
                    run.targets[seat.target].lane(inquiry.backend)?.outcome(inquiry.case)
                });
                let has_failed =
                    outcome.map_or(1, |outcome| if outcome == Outcome::Pass { 0 } else { 2 });
                peers.push(((has_failed, has_faults, name == home, is_busy), name, &peer.id));
            }
        }
        peers.sort_unstable();
        let probes: Vec<_> = peers
            .into_iter()
            .take(count)
            .map(|(_, n, d)| Probe::new(n.clone(), d.clone()))
            .collect();
        self.to_dispatch.extend(probes.iter().map(|probe| probe.node.clone()));
        self.run_mut(id)?.inquiry_mut(index).probes.extend(probes);
        Some(())
    }

    /// Closes the inquiries that are decided or out of time, and opens those whose turn has come.
    pub(super) fn review_inquiries(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id) else { return };
        let is_over = run.summary.ending.is_some() || self.now >= run.summary.deadline;
        let pending: Vec<_> = run.pending.iter().copied().collect();
        for &index in &pending {
            let Stage::Open { until } = self.runs[&id].inquiries[index].stage else { continue };
            for probe in 0..self.runs[&id].inquiries[index].probes.len() {
                if self.is_out_of_reach(&self.runs[&id].inquiries[index].probes[probe]) {
                    self.settle_probe(id, index, probe, Reply::Nothing, None);
                }
            }
            // Peers that were sound when they were picked may have failed since, as their own
            // results came in. So before the software is blamed, the soundest is asked once more.
            let inquiry = &self.runs[&id].inquiries[index];
            if inquiry.probes.len() == 1 + PEERS_ASKED
                && matches!(inquiry.finding(), Some((Class::Software, _)))
            {
                self.add_peers(id, index, 1);
            }
            let inquiry = &self.runs[&id].inquiries[index];
            if is_over || self.now >= until || inquiry.is_decided() {
                self.close_inquiry(id, index, self.runs[&id].finding(inquiry));
            }
        }
        for &index in &pending {
            let (run, inquiry) = (&self.runs[&id], &self.runs[&id].inquiries[index]);
            let Stage::Queued { until } = inquiry.stage else { continue };
            let is_settled =
                inquiry.signature().is_some_and(|signature| self.knowledge.is_software(signature));
            if is_over || self.now >= until || is_settled || run.has_answer_for(inquiry) {
                self.close_inquiry(id, index, None);
            } else if !run.must_wait(inquiry) {
                let until = self.now + OPEN_TIMEOUT + run.plan.cases[inquiry.case].timeout * 2;
                self.to_dispatch.insert(inquiry.subject().0.clone());
                self.run_mut(id)
                    .into_iter()
                    .for_each(|run| run.inquiry_mut(index).stage = Stage::Open { until });
                self.add_peers(id, index, PEERS_ASKED);
            }
        }
        self.end_if_done(id);
    }

    fn is_out_of_reach(&self, probe: &Probe) -> bool {
        let record = &self.nodes[&probe.node].facts.record;
        self.is_away(&probe.node)
            || !record.is_in_service()
            || !record.present().any(|device| device.id == probe.device)
    }

    fn close_inquiry(
        &mut self,
        id: RunId,
        index: usize,
        finding: Option<(Class, String)>,
    ) -> Option<()> {
        let stage =
            Stage::Closed { at: self.now, class: finding.as_ref().map(|&(class, _)| class) };
        let run = self.run_mut(id)?;
        let inquiry = run.close_inquiry(index, stage).clone();
        let case = run.plan.cases[inquiry.case].name.clone();
        for probe in &inquiry.probes {
            // A device may have been reserved for it.
            self.to_dispatch.insert(probe.node.clone());
            self.revoke(&probe.node, |shard| probe.state == ProbeState::Running(shard.id));
        }

        let (class, how) = finding?;
        let (node, device): (NodeName, DeviceId) =
            (inquiry.subject().0.clone(), inquiry.subject().1.clone());
        let (result, message) = match inquiry.question {
            Question::Confirm { series } => {
                (None, format!("{} {how}", self.flag_as_slow(&node, &device, series)?))
            }
            Question::Triage { failure, signature } => {
                if class == Class::Software {
                    self.knowledge.note_software(signature);
                    self.changes.knowledge = true;
                }
                let faults = &mut self.evidence_mut(&node, &device)?.faults;
                faults
                    .iter_mut()
                    .filter(|f| f.signature == Some(signature))
                    .for_each(|f| f.class = Some(class));
                (Some(failure), how)
            }
        };
        let attempts: Vec<_> = inquiry.probes.iter().filter_map(|probe| probe.result).collect();
        let event = self.record_event(
            &node,
            &device,
            EventKind::Diagnosed,
            format!("{case}: {class}: {message}"),
        );
        (event.run, event.results) = (Some(id), attempts.clone());
        let diagnoses = &mut self.run_mut(id)?.summary.diagnoses;
        if diagnoses.len() < DIAGNOSES_KEPT {
            diagnoses.push(Diagnosis {
                triage: class,
                node,
                device,
                case,
                message,
                result,
                attempts,
            });
        }
        Some(())
    }
}

impl Question {
    pub(super) fn purpose(self) -> Purpose {
        match self {
            Self::Triage { .. } => Purpose::Triage,
            Self::Confirm { .. } => Purpose::Confirm,
        }
    }
}
