//! What results and shards add to their devices' evidence.

use std::time::Duration;

use gpufarm_model::{
    Attempt, Better, Burn, CaseResult, Cause, Device, DeviceId, EventKind, Family, Floor, Gauge,
    NodeName, Outcome, RunId, Scope,
};

use super::Farm;
use crate::evidence::Versions;
use crate::health::Judge;
use crate::knowledge::Series;
use crate::likeness::{likeness, nominal};
use crate::{Evidence, NodeRecord};

impl Farm {
    pub(super) fn take_as_evidence(&mut self, result: &CaseResult) -> Option<()> {
        let (name, attempt) = (result.node.as_ref()?, &result.attempt);
        let device = attempt.device()?;
        let record = self.nodes.get(name)?.facts.record.clone();
        let board = record.device(device)?;
        let known = (self.knowledge.cases.len(), self.knowledge.series.len());
        let criteria =
            self.runs.get(&attempt.run).map(|run| run.plan.criteria.clone()).unwrap_or_default();
        let figures =
            self.figures_of(&record, board, attempt, &criteria.floors).unwrap_or_default();

        let is_partial = attempt.scope == Scope::Node
            && attempt.outcome() == Outcome::Unsupported
            && self.has_left_out(name, device);
        let evidence = self.nodes.get_mut(name)?.facts.evidence_mut(device);
        let mut is_news = false;
        if is_partial {
            evidence.record_partial(result, &mut self.knowledge);
        } else {
            is_news = evidence.record(result, &mut self.knowledge);
        }
        figures.into_iter().for_each(|(series, value)| {
            evidence.measure(series, value, attempt, &criteria.limits, &self.knowledge)
        });
        if !evidence.incidents.is_empty() {
            Judge::new(&self.settings.policy, &self.knowledge, self.now)
                .lift_incidents(board, evidence);
        }
        if !record.strays.is_empty() {
            let judge = Judge::new(&self.settings.policy, &self.knowledge, self.now);
            let standing = judge.standing_strays(&self.nodes[name].facts);
            if standing.len() < record.strays.len() {
                self.record_mut(name).strays = standing;
            }
        }
        self.changes.evidence.insert((name.clone(), device.clone()));
        self.changes.knowledge |=
            known != (self.knowledge.cases.len(), self.knowledge.series.len());
        if is_news {
            let seen = &attempt.observation;
            let message = format!(
                "{} on {}: {}: {}",
                attempt.case, attempt.backend?, seen.outcome, seen.message
            );
            let event = self.record_event(name, device, EventKind::Failed, message);
            (event.run, event.results) = (Some(attempt.run), vec![result.id]);
        }
        Some(())
    }

    /// Keeps an `error` in sight until its case is judged again.
    pub(super) fn note_error(&mut self, result: &CaseResult) {
        let (Some(name), Some(device)) = (&result.node, result.attempt.device()) else { return };
        let Some(node) = self.nodes.get_mut(name) else { return };
        if node.facts.record.device(device).is_some() {
            node.facts.evidence_mut(device).record_error(result, &self.knowledge);
            self.changes.evidence.insert((name.clone(), device.clone()));
        }
    }

    pub(super) fn trace_burn(&mut self, result: &CaseResult) -> Option<()> {
        let attempt = Some(&result.attempt).filter(|a| a.purpose.counts() && !result.late)?;
        let (peak, run) = (Burn::peak_of(attempt)?, self.runs.get(&attempt.run)?);
        let case = &run.plan.cases[run.case_index(&attempt.case)?];
        let new = Burn::new(attempt.run, run.summary.duration.is_some());
        (case.family == Family::Hardware).then_some(())?;
        let held = &mut self.evidence_mut(result.node.as_ref()?, attempt.device()?)?.burn;
        held.take_if(|held| new.outranks(held));
        let burn = Some(held.get_or_insert(new)).filter(|burn| burn.run == attempt.run)?;
        burn.add(peak, attempt.duration, result.at);
        Some(())
    }

    /// Whether the shard that holds `device` lacks a neighbour that could have taken part.
    fn has_left_out(&self, name: &NodeName, device: &DeviceId) -> bool {
        let node = &self.nodes[name];
        node.shards.values().filter(|shard| shard.devices.contains(device)).any(|shard| {
            node.facts
                .record
                .present()
                .any(|other| other.has(shard.backend) && !shard.devices.contains(&other.id))
        })
    }

    /// An attempt's figures that can be compared or have a floor, each with its series.
    fn figures_of(
        &mut self,
        node: &NodeRecord,
        device: &Device,
        attempt: &Attempt,
        floors: &[Floor],
    ) -> Option<Vec<(usize, f64)>> {
        let seen = &attempt.observation;
        let is_right = seen.outcome == Outcome::Pass || seen.cause == Some(Cause::OutOfLimit);
        if !is_right || seen.metrics.is_empty() {
            return None;
        }
        let (setup, backend) = (attempt.setup.as_ref()?, attempt.backend?);
        let metrics = self.catalogue_of(&node.name)?.get(&attempt.case)?.metrics.iter();
        let has_floor =
            |name| floors.iter().any(|floor| floor.applies(device, &attempt.case, name));
        let is_judged = metrics.filter(|it| it.better != Better::Neither || has_floor(&it.name));
        let metrics: Vec<_> = is_judged.cloned().collect();
        let variant = self.knowledge.cases.intern_attempt(attempt);
        let power_limit =
            attempt.telemetry.as_ref().and_then(|trace| trace.levels.get(&Gauge::PowerLimit));
        let figure = |metric: gpufarm_model::MetricSpec| {
            let value = *seen.metrics.get(&metric.name)?;
            let series = Series {
                variant,
                backend,
                likeness: likeness(attempt, node, device),
                nominal: nominal(attempt, &metric, node, device),
                metric: metric.name,
                unit: metric.unit,
                better: metric.better,
                kind: setup.kind,
                model: setup.model.clone(),
                driver: setup.driver.clone(),
                power_limit: power_limit.map(|level| level.max.round() as u32),
            };
            Some((self.knowledge.intern_series(series), value))
        };
        Some(metrics.into_iter().filter_map(figure).collect())
    }

    /// A device's evidence, noted as changed.
    pub(super) fn evidence_mut(
        &mut self,
        name: &NodeName,
        device: &DeviceId,
    ) -> Option<&mut Evidence> {
        let facts = &mut self.nodes.get_mut(name)?.facts;
        self.changes.evidence.insert((name.clone(), device.clone()));
        Some(facts.evidence_mut(device))
    }

    pub(super) fn credit_load(
        &mut self,
        name: &NodeName,
        device: &DeviceId,
        run: RunId,
        family: Family,
        time: Duration,
    ) -> Option<()> {
        let (versions, now) =
            (Versions::of(self.nodes.get(name)?.facts.record.device(device)?), self.now);
        self.evidence_mut(name, device)?.load.add(run, family, versions, time, now);
        Some(())
    }
}
