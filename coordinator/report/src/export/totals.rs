//! What a run's results add up to.

use std::collections::BTreeMap;

use gpufarm_model::{
    Backend, Better, CaseName, CaseResult, Catalogue, Counts, DeviceId, Diagnosis, MetricSpec,
    NodeName, Outcome, ResultId, RunState, RunSummary, Setup, Verdict,
};

use crate::problems::Problems;

#[derive(Debug)]
pub(super) struct Tested {
    pub setup: Setup,
    pub runtimes: Vec<String>,
    pub counts: Counts,
}

/// Figures are alike if they agree in model, case, back end and name.
pub(super) type Series = (String, CaseName, Option<Backend>, String);

/// What is gathered beyond the totals. Each costs memory for every device, though none for
/// every result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Totals,
    Devices,
    /// Also the problems, and each device's metrics.
    Everything,
}

/// A device's figure is the median of this many of its last rounds.
const ROUNDS_KEPT: usize = 15;

#[derive(Debug)]
pub struct RunTotals {
    depth: Depth,
    pub(super) run: RunSummary,
    catalogue: Catalogue,
    pub(super) counts: Counts,
    pub(super) problems: Problems,
    pub(super) devices: BTreeMap<(NodeName, DeviceId), Tested>,
    pub(super) figures: BTreeMap<Series, BTreeMap<DeviceId, Vec<f64>>>,
    /// The attempts that the run's diagnoses rest on.
    pub(super) attempts: BTreeMap<ResultId, CaseResult>,
    last: Option<ResultId>,
}

impl RunTotals {
    pub fn new(run: RunSummary, catalogue: Catalogue, depth: Depth) -> Self {
        let (counts, problems, devices, figures, attempts, last) = Default::default();
        Self { depth, run, catalogue, counts, problems, devices, figures, attempts, last }
    }

    pub fn add(&mut self, result: &CaseResult) {
        let (attempt, outcome) = (&result.attempt, result.attempt.outcome());
        self.last = self.last.max(Some(result.id));
        if !self.covers(result) {
            if self.run.diagnoses.iter().any(|found| found.attempts.contains(&result.id)) {
                self.attempts.insert(result.id, result.clone());
            }
            return;
        }
        self.counts.add(outcome, 1);
        if outcome.is_problem() && self.depth == Depth::Everything {
            self.problems.add(result);
        }
        let place = result.node.as_ref().zip(attempt.setup.as_ref());
        let Some((node, setup)) = place.filter(|_| self.depth >= Depth::Devices) else { return };
        let new =
            || Tested { setup: setup.clone(), runtimes: [].into(), counts: Counts::default() };
        let tested = self.devices.entry((node.clone(), setup.device.clone())).or_insert_with(new);
        if let Err(place) = tested.runtimes.binary_search(&setup.runtime) {
            tested.runtimes.insert(place, setup.runtime.clone());
        }
        tested.counts.add(outcome, 1);
        let is_compared = |name| {
            let metrics =
                self.catalogue.get(&attempt.case).into_iter().flat_map(|case| &case.metrics);
            metrics
                .filter(|metric| metric.better != Better::Neither)
                .any(|metric| metric.name == name)
        };
        let figures = attempt.observation.metrics.iter();
        for (name, &value) in figures
            .filter(|(name, _)| self.depth == Depth::Everything && is_compared(name.as_str()))
        {
            let series = (setup.model.clone(), attempt.case.clone(), attempt.backend, name.clone());
            let devices = self.figures.entry(series).or_default();
            let rounds = devices.entry(setup.device.clone()).or_default();
            rounds.drain(..rounds.len().saturating_sub(ROUNDS_KEPT - 1));
            rounds.push(value);
        }
    }

    /// Whether the result is one of the cells that were added. A live run may have more by now.
    pub fn covers(&self, result: &CaseResult) -> bool {
        result.attempt.purpose.counts() && !result.late && Some(result.id) <= self.last
    }

    pub(super) fn metric(&self, case: &CaseName, name: &str) -> Option<&MetricSpec> {
        self.catalogue.get(case)?.metrics.iter().find(|metric| metric.name == name)
    }

    pub(super) fn diagnosis(&self, result: &CaseResult) -> Option<&Diagnosis> {
        self.run.diagnoses.iter().find(|found| found.result == Some(result.id))
    }

    /// The verdict, or `unfinished`.
    pub(super) fn standing(&self) -> String {
        self.run.verdict.map_or("unfinished".into(), |verdict| verdict.to_string())
    }

    pub(super) fn count(&self, which: fn(Outcome) -> bool) -> u64 {
        self.counts.iter().filter(|&(outcome, _)| which(outcome)).map(|(_, count)| count).sum()
    }

    /// Why the run is no pass, unless it is one, or its failures say so themselves.
    pub(super) fn caveat(&self) -> Option<String> {
        let run = &self.run;
        let what = match (run.verdict, run.state) {
            (Some(Verdict::Pass), _) => return None,
            (Some(Verdict::Fail), _) if self.count(Outcome::is_failure) > 0 => return None,
            (Some(Verdict::Fail), _) => "the run failed".into(),
            (None, state) => format!("the run is still {state}, and has no verdict yet"),
            (_, RunState::Finished) => "the run is incomplete".into(),
            (_, state) => format!("the run is incomplete ({state})"),
        };
        Some(run.notes.iter().fold(what, |text, note| format!("{text}; {note}")))
    }
}

pub(crate) fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(values.len() / 2)?.midpoint(sorted[(values.len() - 1) / 2]))
}
