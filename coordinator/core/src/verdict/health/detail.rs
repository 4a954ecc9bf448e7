//! What a full report adds for each device. No state rests on it.

use std::collections::BTreeMap;

use gpufarm_model::{Limits, MetricValue, Outcome, SuiteStatus, Timestamp};

use super::Judge;
use crate::Evidence;
use crate::evidence::{Mark, Measure};
use crate::index::VariantIndex;

/// Which of a suite's outcomes a report shows.
fn rank(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::NotRun | Outcome::Unsupported => 0,
        Outcome::Pass => 1,
        Outcome::Error => 2,
        Outcome::Timeout => 3,
        Outcome::Crash => 4,
        Outcome::Fail => 5,
    }
}

impl Judge<'_> {
    pub(super) fn metric_value(&self, measure: &Measure) -> Option<MetricValue> {
        let (series, baseline) = self.knowledge.baselines.get(measure.series)?;
        // A run may have asked for fewer peers than the default.
        let is_compared = measure.mark != Mark::Uncompared;
        let median =
            baseline.median_under(&Limits::default()).or(baseline.median.filter(|_| is_compared));
        Some(MetricValue {
            case: self.knowledge.variants.name(series.variant)?.clone(),
            backend: series.backend,
            metric: series.metric.clone(),
            unit: series.unit.clone(),
            value: measure.value,
            peers: baseline.peers,
            median,
            relative: median.and(baseline.relative(measure.value, series.better)),
            slow: measure.mark == Mark::Slow,
        })
    }

    /// For each suite its worst standing failure, or else its latest error, or else its latest pass.
    pub(super) fn suites(&self, evidence: &Evidence, host: &Evidence) -> Vec<SuiteStatus> {
        let mut suites = BTreeMap::<&str, (Outcome, Timestamp)>::new();
        let mut note = |case: VariantIndex, outcome: Outcome, at: Timestamp| {
            let Some(name) = self.knowledge.variants.name(case) else { return };
            let status = suites.entry(name.suite()).or_insert((outcome, at));
            if outcome == status.0 {
                status.1 = status.1.max(at);
            } else if rank(outcome) > rank(status.0) {
                *status = (outcome, at);
            }
        };
        for pass_set in &evidence.pass_sets {
            pass_set.passed.iter().for_each(|case| note(case, Outcome::Pass, pass_set.since));
            pass_set.unsupported.iter().for_each(|c| note(c, Outcome::Unsupported, pass_set.since));
        }
        for errors in &evidence.errors {
            errors.cases.iter().for_each(|case| note(case, Outcome::Error, errors.latest));
        }
        evidence
            .faults
            .iter()
            .chain(&host.faults)
            .for_each(|fault| note(fault.case, fault.outcome(), fault.at));
        for test in host.port_tests.iter().filter(|it| it.is_fault()) {
            note(test.case, Outcome::Fail, test.at);
        }
        let status =
            |(suite, (outcome, at)): (&str, _)| SuiteStatus { suite: suite.into(), outcome, at };
        suites.into_iter().map(status).collect()
    }
}
