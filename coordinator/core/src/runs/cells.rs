//! A cell's way: from the queue to a job, and from there to its outcome or back to the queue.

use std::time::Duration;

use gpufarm_model::{
    Attempt, Backend, CaseName, CaseRequest, Family, NodeName, Observation, Outcome, Reason,
    RunState, Setup, ShardEnd, Shortfall, TargetSubject, Timestamp,
};

use super::run::DEADLINE_MARGIN;
use super::target::Gate;
use super::{BackendQueue, Candidate, Run};
use crate::TargetIndex;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::CaseIndex;
use crate::signal::{Cells, Signal};
use crate::signature::Signature;

/// The first attempt and two retries. A case that takes its node down must not do so for ever.
const MAX_ATTEMPTS: u32 = 3;

impl Run {
    fn queue_mut(&mut self, target: TargetIndex, backend: Backend) -> Option<&mut BackendQueue> {
        self.targets.get_mut(target).queue_mut(backend)
    }

    pub(super) fn hand_out(&mut self, cells: &Cells) {
        self.summary.state = RunState::Running;
        for candidate in &cells.candidates {
            self.in_flight[candidate.target] += 1;
            if let Some(queue) = self.queue_mut(candidate.target, cells.backend) {
                queue.waiting.remove_all(&cells.cases);
            }
        }
    }

    /// The first of a job's cases that has no result. Without cells of its own, that is its first.
    pub fn case_in_hand(&self, cells: &Cells) -> Option<CaseName> {
        let queue =
            cells.candidates.first().and_then(|it| self.targets[it.target].queue(cells.backend));
        let case =
            cells.cases.iter().find(|&case| queue.is_none_or(|it| it.outcome(case).is_none()))?;
        Some(self.plan.cases[case].name.clone())
    }

    /// The cell that an attempt on `node` was at, unless it is not one of the present round's.
    fn cell_of(
        &self,
        node: &NodeName,
        attempt: &Attempt,
    ) -> Option<(TargetIndex, Backend, CaseIndex)> {
        let device = attempt.device()?;
        let index = self.candidates_on(node).iter().find(|it| it.device == *device)?.target;
        let (target, backend, case) =
            (&self.targets[index], attempt.backend?, self.case_index(&attempt.case)?);
        // Under `once`, the device that lost a job may still report on a round that is over.
        let is_current =
            target.round == attempt.round && target.queue(backend)?.planned.contains(case);
        is_current.then_some((index, backend, case))
    }

    /// Returns whether the attempt counted for a cell.
    pub(super) fn count(&mut self, node: &NodeName, attempt: &Attempt, cx: &Context) -> bool {
        let Some((target, backend, case)) = self.cell_of(node, attempt) else { return false };
        let had_fabric_test = self.has_fabric_test(node, case);
        self.close(target, backend, case, attempt.outcome(), cx);
        if self.in_flight[target] > 0 {
            self.provisional_load[target] += attempt.duration;
        }
        if !had_fabric_test && self.has_fabric_test(node, case) {
            *self.summary.fabric_nodes.get_or_insert(0) += 1;
        }
        if attempt.round == 1
            && attempt.outcome().is_failure()
            && let Gate::Canary { failures, .. } = &mut self.targets.get_mut(target).gate
        {
            failures.push(Signature::of(attempt));
        }
        true
    }

    /// Whether `case` tests the fabric between nodes, and any such case has tested it on this one.
    fn has_fabric_test(&self, node: &NodeName, case: CaseIndex) -> bool {
        self.plan.cases[case].is_surveyed()
            && self.outcomes_on(node, |it| it.is_surveyed()).any(Outcome::is_tested)
    }

    /// The node's outcomes in its present round, of the cases that `is_meant` picks.
    pub fn outcomes_on<'a>(
        &'a self,
        node: &NodeName,
        is_meant: fn(&CaseRequest) -> bool,
    ) -> impl Iterator<Item = Outcome> + use<'a> {
        let cases =
            Vec::from_iter(self.plan.cases.keys().filter(|&it| is_meant(&self.plan.cases[it])));
        let queues = self.candidates_on(node).iter().flat_map(|it| &self.targets[it.target].queues);
        queues
            .flat_map(move |queue| cases.clone().into_iter().filter_map(|case| queue.outcome(case)))
    }

    /// The attempts that give a survey's conclusion to those of the cells that are still open.
    pub fn concluding_attempts(
        &self,
        cells: &Cells,
        seen: Observation,
        fleet: &Fleet,
    ) -> Vec<Attempt> {
        let (record, backend) = (fleet.record(&cells.node), cells.backend);
        let Some(case) = cells.cases.iter().next() else { return Vec::new() };
        let is_open = |it: &&Candidate| {
            self.targets[it.target].queue(backend).is_some_and(|it| it.waiting.contains(case))
        };
        let open = Vec::from_iter(cells.candidates.iter().filter(is_open));
        let request = &self.plan.cases[case];
        let spec = fleet.catalogue_of(record).and_then(|catalogue| catalogue.get(&request.name));
        let attempt = |(candidate, observation): (&&Candidate, Observation)| {
            let setup = record
                .device(&candidate.device)
                .map(|it| Setup::new(it, backend, &record.agent_version));
            let attempt = self.stand_in(candidate.target, backend, case, setup, observation);
            let params = spec.and_then(|spec| spec.resolve(&request.params).ok());
            let case_version = spec.map_or(0, |spec| spec.version);
            Attempt { case_version, params: params.unwrap_or_default(), ..attempt }
        };
        open.iter().zip(seen.for_each_of(open.len())).map(attempt).collect()
    }

    /// An attempt that no agent made.
    fn stand_in(
        &self,
        target: TargetIndex,
        backend: Backend,
        case: CaseIndex,
        setup: Option<Setup>,
        observation: Observation,
    ) -> Attempt {
        let (target, request) = (&self.targets[target], &self.plan.cases[case]);
        let number = target.queue(backend).map_or(1, |queue| queue.attempt(case));
        Attempt {
            run: self.plan.id,
            setup,
            backend: Some(backend),
            case: request.name.clone(),
            scope: request.scope,
            group: None,
            case_version: 0,
            round: target.round,
            number,
            purpose: self.purpose_of(number),
            seed: self.summary.seed.for_round(target.round),
            params: request.params.clone(),
            duration: Duration::ZERO,
            observation,
            telemetry: None,
            port_errors: [].into(),
        }
    }

    fn close(
        &mut self,
        target: TargetIndex,
        backend: Backend,
        case: CaseIndex,
        outcome: Outcome,
        cx: &Context,
    ) {
        let Some(queue) = self.queue_mut(target, backend) else { return };
        let (before, after) = queue.close(case, outcome);
        if let Some(before) = before {
            self.summary.counts.remove(before);
        }
        self.summary.counts.add(after, 1);
        let case = &self.plan.cases[case];
        if after == Outcome::Unsupported && case.required {
            let shortfall = Shortfall::RequiredCaseUnsupported(case.name.clone());
            self.summary.add_shortfall(&shortfall, cx.wording());
        }
    }

    /// Closes those of a target's open cells that `is_meant` picks, each with a result that says why.
    pub(super) fn skip(
        &mut self,
        index: TargetIndex,
        is_meant: impl Fn(Backend, CaseIndex) -> bool,
        reason: &Reason,
        fleet: &Fleet,
        cx: &mut Context,
    ) {
        let observation = reason.observation(cx.wording());
        let open = self.targets[index].open().filter(|&(backend, case)| is_meant(backend, case));
        for (backend, case) in Vec::from_iter(open) {
            let target = &self.targets[index];
            let setup = match &target.subject {
                TargetSubject::Device { node, device } => {
                    let record = fleet.record(node);
                    record.device(device).map(|it| Setup::new(it, backend, &record.agent_version))
                }
                TargetSubject::Model { .. } => None,
            };
            let attempt = self.stand_in(index, backend, case, setup, observation.clone());
            cx.log_skipped(target.node().cloned(), attempt);
            self.close(index, backend, case, observation.outcome, cx);
        }
    }

    /// Puts a job's open cells back in the queue.
    pub(super) fn take_back(
        &mut self,
        cells: &Cells,
        end: &ShardEnd,
        is_charged: bool,
        fleet: &Fleet,
        cx: &mut Context,
    ) {
        self.credit_load(cells, end.elapsed, cx);
        let given_up =
            |it: &Candidate| end.given_up.iter().find(|(device, _)| *device == it.device);
        for (place, candidate) in cells.candidates.iter().enumerate() {
            let target = candidate.target;
            self.in_flight[target] -= 1;
            self.provisional_load[target] = Duration::ZERO;
            let is_repeat =
                cells.candidates[..place].iter().any(|earlier| earlier.target == target);
            let Some(queue) = self.queue_mut(target, cells.backend).filter(|_| !is_repeat) else {
                continue;
            };
            let open: Vec<_> = queue.open().filter(|&case| cells.cases.contains(case)).collect();
            open.iter().for_each(|&case| queue.waiting.insert(case));
            // Cases run in order, so the first that has no result is the one that was cut off.
            let Some(&cut_off) = open.first() else {
                // A job that was cut short earns no load, so it must not shorten the run either.
                self.add_load(target, end.elapsed, cx.now);
                continue;
            };
            if is_charged && given_up(candidate).is_none() {
                if queue.attempt(cut_off) < MAX_ATTEMPTS {
                    queue.note_cut_off(cut_off);
                } else {
                    let is_it = |backend, case| (backend, case) == (cells.backend, cut_off);
                    self.skip(target, is_it, &Reason::OutOfAttempts, fleet, cx);
                }
            }
            self.wake(cx);
        }
        for candidate in &cells.candidates {
            if let Some((_, why)) = given_up(candidate) {
                self.bar(
                    &cells.node,
                    candidate,
                    cells.backend,
                    &Reason::GivenUp(why.clone()),
                    fleet,
                    cx,
                );
            }
        }
    }

    /// The jobs that count towards a run's duration are those that count as verified load, if
    /// nothing in them went wrong, so a burn-in that passes has earned its whole duration.
    fn credit_load(&self, cells: &Cells, time: Duration, cx: &mut Context) {
        let cases = &self.plan.cases;
        let family = match self.summary.duration {
            Some(_) => cases.iter().filter(|case| case.repeat).map(|case| case.family).max(),
            None => {
                cells.cases.iter().map(|case| cases[case].family).find(|&it| it == Family::Hardware)
            }
        };
        let Some(family) = family else { return };
        for Candidate { device, target } in &cells.candidates {
            if self.targets[*target]
                .queue(cells.backend)
                .is_some_and(|it| it.is_clean(&cells.cases))
            {
                let (node, device) = (cells.node.clone(), device.clone());
                cx.emit(Signal::LoadEarned { node, device, run: cells.run, family, time });
            }
        }
    }

    /// Counts time under load towards the run's duration. Earning it takes longer by the wall clock,
    /// so a run that is making progress has its default deadline put off.
    fn add_load(&mut self, target: TargetIndex, load: Duration, now: Timestamp) {
        self.targets.get_mut(target).spent += load;
        let duration = self.summary.duration.filter(|_| !self.plan.has_fixed_deadline);
        if let Some(duration) = duration.filter(|_| !load.is_zero()) {
            let left = duration.saturating_sub(self.targets[target].spent);
            self.summary.deadline = self.summary.deadline.max(now + left + DEADLINE_MARGIN);
        }
    }

    /// The node's devices that have cells waiting on a back end on which they can take no test.
    pub(super) fn lost_devices(
        &self,
        node: &NodeName,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Vec<(Candidate, Backend, Reason)> {
        let mut lost = Vec::new();
        for candidate in self.candidates_on(node) {
            let record = fleet.record(node);
            let device = record.inventory.device(&candidate.device);
            for queue in
                self.targets[candidate.target].queues.iter().filter(|it| !it.waiting.is_empty())
            {
                let backend = queue.backend;
                let reason = if record.retired_devices.contains(&candidate.device) {
                    Some(Reason::DeviceRetired)
                } else if !device.is_some_and(|it| it.has(backend)) && fleet.is_connected(node) {
                    Some(record.inventory.breakage().unwrap_or(Reason::NotListed(backend)))
                } else {
                    let is_lost = !self.awaits(node) && fleet.is_gone(node, now);
                    record.out_of_service().or(is_lost.then_some(Reason::AgentLost))
                };
                lost.extend(reason.map(|reason| (candidate.clone(), backend, reason)));
            }
        }
        lost
    }

    /// Keeps a device from a target's cells on one back end. If it was the last that could take
    /// them, the waiting ones are skipped.
    pub(super) fn bar(
        &mut self,
        node: &NodeName,
        candidate: &Candidate,
        backend: Backend,
        reason: &Reason,
        fleet: &Fleet,
        cx: &mut Context,
    ) {
        let candidates = self.candidate_count(candidate.target);
        let Some(queue) = self.queue_mut(candidate.target, backend) else { return };
        if !queue.bars(node, &candidate.device) {
            queue.barred.push((node.clone(), candidate.device.clone()));
        }
        if queue.barred.len() >= candidates {
            let waiting = queue.waiting.clone();
            self.skip(
                candidate.target,
                |own, case| own == backend && waiting.contains(case),
                reason,
                fleet,
                cx,
            );
        }
    }
}
