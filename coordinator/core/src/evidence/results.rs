//! What results, and triage's conclusions about them, add to the evidence.

use gpufarm_model::{
    Attempt, Backend, Better, Burn, CaseResult, Cause, Class, Component, Device, DeviceId,
    Diagnosis, Family, FindingCode, Gauge, Happening, MetricSpec, NodeName, Outcome, Purpose,
    ResultId, Scope,
};

use super::baselines::Series;
use super::likeness::{likeness, nominal};
use super::{EvidenceBook, Fault, Mark, Variant};
use crate::NodeRecord;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::VariantIndex;
use crate::runs::{Criteria, Run};
use crate::signal::{Conclusion, TriageKind};

impl EvidenceBook {
    /// `is_partial` says whether the result's job left out one of the node's devices.
    pub fn take_result(
        &mut self,
        result: &CaseResult,
        node: &NodeRecord,
        is_partial: impl FnOnce() -> bool,
        fleet: &Fleet,
        run: Option<&Run>,
        cx: &mut Context,
    ) {
        let (attempt, outcome) = (&result.attempt, result.attempt.outcome());
        let device = attempt.device().and_then(|id| node.device(id));
        let Some((device, case)) = device.zip(self.knowledge.variants.key(&attempt.case)) else {
            return;
        };
        if outcome == Outcome::NotRun {
            return;
        }
        let is_partial = attempt.scope != Scope::Device && is_partial();
        let variant = match outcome {
            Outcome::Unsupported if is_partial => {
                self.intern(attempt, |it| *it == Variant::Partial, || Variant::Partial)
            }
            Outcome::Unsupported | Outcome::Error => case,
            _ => {
                let is_it = |it: &Variant| matches!(it, Variant::Run { version, params } if (*version, params) == (attempt.case_version, &attempt.params));
                self.intern(attempt, is_it, || Variant::of(attempt))
            }
        };
        if attempt.purpose.counts() {
            self.take_ports(result, &node.name, (case, variant), cx);
        }
        if outcome == Outcome::Error {
            return self.take_error(result);
        }
        if matches!(attempt.purpose, Purpose::Partner | Purpose::Survey) {
            return self.add_faults(result, node, device, (case, variant), cx);
        }

        let evidence = self.table.get_mut(&node.name, &device.id);
        if outcome == Outcome::Unsupported && is_partial {
            evidence.record_partial(result, variant);
        } else if outcome.is_failure() || attempt.purpose.counts() {
            // So a pass in triage lifts nothing.
            evidence.record(result, case, variant, &self.knowledge);
        }
        if let Some(run) = run.filter(|_| attempt.purpose.counts() && !result.late) {
            trace_burn(&mut evidence.burn, result, run);
        }
        if outcome.is_failure() {
            self.add_faults(result, node, device, (case, variant), cx);
        } else if let Some(backend) = attempt.backend.filter(|_| attempt.scope != Scope::Device) {
            self.lift_host_faults(node, device, (case, variant), backend);
        }
        let metrics = || fleet.catalogue_of(node)?.get(&attempt.case).map(|spec| &spec.metrics[..]);
        let seen = &attempt.observation;
        if !seen.metrics.is_empty()
            && (outcome == Outcome::Pass || seen.cause == Some(Cause::OutOfLimit))
        {
            let lenient = Criteria::default();
            let criteria = run.map_or(&lenient, |run| &run.plan.criteria);
            self.measure(attempt, variant, metrics().unwrap_or_default(), node, device, criteria);
        }
        self.lift_incidents(node, device, cx);
    }

    /// A test's failure took the passes of its devices, and stands until all have passed again.
    fn lift_host_faults(
        &mut self,
        node: &NodeRecord,
        like: &Device,
        (case, variant): (VariantIndex, VariantIndex),
        backend: Backend,
    ) {
        let evidence = self.of(&node.name);
        let has_passed = |device: &Device| {
            let mut pass_sets = evidence.of(&device.id).pass_sets.iter();
            pass_sets.any(|it| it.backend == backend && it.passed.contains(variant))
        };
        let mut devices = node.present().filter(|it| it.kind == like.kind && it.has(backend));
        if !evidence.of_host().faults.is_empty() && devices.all(has_passed) {
            let host = self.table.get_mut(&node.name, Component::Host);
            host.lift_faults(case, variant, backend, &self.knowledge);
        }
    }

    /// Copies the knowledge only for a variant that is new.
    fn intern(
        &mut self,
        attempt: &Attempt,
        is_it: impl Fn(&Variant) -> bool,
        new: impl FnOnce() -> Variant,
    ) -> VariantIndex {
        let known = self.knowledge.variants.find(&attempt.case, is_it);
        known.unwrap_or_else(|| self.knowledge_mut().variants.intern(&attempt.case, new()))
    }

    fn add_faults(
        &mut self,
        result: &CaseResult,
        node: &NodeRecord,
        device: &Device,
        (case, variant): (VariantIndex, VariantIndex),
        cx: &mut Context,
    ) {
        let Attempt { run, backend: Some(backend), case: name, observation: seen, .. } =
            &result.attempt
        else {
            return;
        };
        // A mere partner keeps its own heat and alarms, but not the outcome that its group shares.
        let is_kept = |fault: &Fault| match result.attempt.purpose {
            Purpose::Partner => !fault.is_the_hosts(name),
            Purpose::Survey => fault.signature.is_none() || fault.code == FindingCode::Overheated,
            _ => true,
        };
        let faults = Fault::all_in(result, *backend, case, variant).filter(is_kept);
        let mut is_news = false;
        for fault in faults.filter(|_| seen.outcome.is_failure()) {
            let is_the_hosts = fault.is_the_hosts(name);
            let owner = if is_the_hosts { Component::Host } else { (&device.id).into() };
            // The host has one such fault for all devices, and each device's history shows it.
            is_news |= self.table.get_mut(&node.name, owner).add_fault(fault, &self.knowledge)
                || is_the_hosts;
        }
        if is_news {
            let failed = Happening::Failed { case: name, backend: *backend, seen };
            let event = cx.record_event(&node.name, &device.id, failed);
            (event.run, event.results) = (Some(*run), vec![result.id]);
        }
    }

    /// Keeps an `error` in sight until its case is judged again.
    pub fn take_error(&mut self, result: &CaseResult) {
        if let (Some(node), Some(device)) = (&result.node, result.attempt.device())
            && result.attempt.purpose.counts()
        {
            self.table.get_mut(node, device).record_error(result, &self.knowledge);
        }
    }

    /// Keeps those of an attempt's metrics that can be compared or have a floor.
    fn measure(
        &mut self,
        attempt: &Attempt,
        variant: VariantIndex,
        metrics: &[MetricSpec],
        node: &NodeRecord,
        device: &Device,
        criteria: &Criteria,
    ) {
        let (Some(setup), Some(backend)) = (&attempt.setup, attempt.backend) else { return };
        let has_floor =
            |name| criteria.floors.iter().any(|floor| floor.applies(device, &attempt.case, name));
        let power_limit =
            attempt.telemetry.as_ref().and_then(|trace| trace.levels.get(&Gauge::PowerLimit));
        for metric in
            metrics.iter().filter(|it| it.better != Better::Neither || has_floor(&it.name))
        {
            let Some(&value) = attempt.observation.metrics.get(&metric.name) else { continue };
            let series = Series {
                variant,
                backend,
                likeness: likeness(attempt, node, device),
                nominal: nominal(attempt, metric, node, device),
                metric: metric.name.clone(),
                unit: metric.unit.clone(),
                better: metric.better,
                kind: setup.kind,
                model: setup.model.clone(),
                driver: setup.driver.clone(),
                power_limit: power_limit.map(|level| level.max.round() as u32),
            };
            let series = self
                .knowledge
                .baselines
                .find(&series)
                .unwrap_or_else(|| self.knowledge_mut().baselines.add(series));
            let evidence = self.table.get_mut(&node.name, &device.id);
            evidence.measure(series, value, attempt, &criteria.limits, &self.knowledge);
        }
    }

    pub fn note_triage(&mut self, node: &NodeName, device: &DeviceId, failure: ResultId) {
        let faults = self.table.get_mut(node, device).faults.iter_mut();
        faults
            .filter(|it| it.result == failure && it.signature.is_some())
            .for_each(|it| it.is_for_triage = true);
    }

    /// Returns `None` if the slow value has been replaced meanwhile.
    pub fn take_conclusion(
        &mut self,
        conclusion: Conclusion,
        cx: &mut Context,
    ) -> Option<Diagnosis> {
        let Conclusion { run, node, device, case, kind, reason, attempts } = conclusion;
        let class = reason.class();
        let evidence = self.table.get_mut(&node, &device);
        let (result, slowness) = match kind {
            TriageKind::Slowness { series } => {
                let measure = evidence.measures.iter_mut().find(|it| it.series == series)?;
                measure.mark = Mark::Slow;
                (None, Some(self.knowledge.baselines.slowness(measure)))
            }
            TriageKind::Failure { failure, signature } => {
                let faults =
                    evidence.faults.iter_mut().filter(|it| it.signature == Some(signature));
                faults.for_each(|fault| fault.class = Some(class));
                if class == Class::Software {
                    self.knowledge_mut().software.insert(signature);
                }
                (Some(failure), None)
            }
        };
        let message = (cx.wording().triage)(reason, slowness.as_ref());
        let diagnosed = Happening::Diagnosed { case: &case, class, message: &message };
        let event = cx.record_event(&node, &device, diagnosed);
        (event.run, event.results) = (Some(run), attempts.clone());
        Some(Diagnosis { triage: class, node, device, case, message, result, attempts })
    }
}

/// Adds a hardware case's peak to the chart of the device's latest burn-in.
fn trace_burn(held: &mut Option<Burn>, result: &CaseResult, run: &Run) {
    let attempt = &result.attempt;
    let is_load = run
        .case_index(&attempt.case)
        .is_some_and(|it| run.plan.cases[it].family == Family::Hardware);
    let Some(peak) = Burn::peak_of(attempt).filter(|_| is_load) else { return };
    let new = Burn::new(attempt.run, run.summary.duration.is_some());
    held.take_if(|held| new.outranks(held));
    let burn = held.get_or_insert(new);
    if burn.run == attempt.run {
        burn.add(peak, attempt.duration, result.at);
    }
}
