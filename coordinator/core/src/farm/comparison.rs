//! Holds a run's figures against their peers', and has the outliers measured again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::{DeviceId, NodeName, RunId};

use super::Farm;
use crate::evidence::{Mark, Measure};
use crate::health::describe_slowness;
use crate::peers::Baseline;
use crate::run::Run;
use crate::triage::{Probe, Question, Stage};

/// A run's figures are compared this often, and when its last cell is in.
pub(super) const INTERVAL: Duration = Duration::from_secs(600);
/// A figure that was found to be a fluke is left alone for this long.
const RECONFIRM_DELAY: Duration = Duration::from_secs(3600);

impl Farm {
    pub(super) fn compare_figures(&mut self, id: RunId) {
        let now = self.now;
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.compared = now;
        let run = &self.runs[&id];
        let mut fresh = Vec::<(NodeName, DeviceId, Vec<Measure>)>::new();
        for (node, seat) in
            run.seats.iter().flat_map(|(node, seats)| seats.iter().map(move |seat| (node, seat)))
        {
            let measures = self.nodes[node]
                .facts
                .evidence
                .get(&seat.device)
                .into_iter()
                .flat_map(|e| &e.measures);
            let measures: Vec<_> =
                measures.filter(|m| m.run == id && m.mark == Mark::Uncompared).copied().collect();
            fresh.extend(
                (!measures.is_empty()).then(|| (node.clone(), seat.device.clone(), measures)),
            );
        }
        let criteria = run.plan.criteria.clone();
        let limits = &criteria.limits;
        self.renew_baselines(
            fresh.iter().flat_map(|(.., measures)| measures).map(|m| m.series).collect(),
        );

        for (node, device, mut outliers) in fresh {
            let series = &self.knowledge.series;
            outliers.retain(|measure| {
                let baseline = &series[measure.series].1;
                baseline.median_under(limits).is_some() || baseline.is_below_nominal(measure.value)
            });
            let is_typical = |m: &mut Measure| {
                series[m.series].1.is_typical(m.value, series[m.series].0.better, limits)
            };
            let typical: BTreeSet<_> =
                outliers.extract_if(.., is_typical).map(|measure| measure.series).collect();
            outliers.retain(|m| {
                series[m.series].1.is_outlier(m.value, series[m.series].0.better, limits)
            });
            let relative = |m: &Measure| {
                series[m.series].1.relative(m.value, series[m.series].0.better).unwrap_or(1.0)
            };
            // One confirmed figure flags a device, so its worst is tried first.
            outliers.sort_by(|a, b| relative(a).total_cmp(&relative(b)));
            if !typical.is_empty()
                && let Some(evidence) = self.evidence_mut(&node, &device)
            {
                let own = evidence
                    .measures
                    .iter_mut()
                    .filter(|measure| typical.contains(&measure.series));
                own.for_each(|measure| measure.mark = Mark::Compared);
            }
            if !self.runs[&id].plan.selection.no_triage {
                outliers
                    .iter()
                    .for_each(|measure| _ = self.confirm(id, &node, &device, measure.series));
            }
        }
    }

    /// A device's peers are all the others with such a figure, from whichever run.
    pub(super) fn renew_baselines(&mut self, series: BTreeSet<usize>) {
        if series.is_empty() {
            return;
        }
        let mut values: BTreeMap<_, _> =
            series.into_iter().map(|series| (series, Vec::new())).collect();
        for facts in self
            .nodes
            .values()
            .map(|node| &node.facts)
            .filter(|facts| facts.record.retired.is_none())
        {
            let evidence =
                facts.record.present().filter_map(|device| facts.evidence.get(&device.id));
            for measure in evidence.flat_map(|evidence| &evidence.measures) {
                values.entry(measure.series).and_modify(|values| values.push(measure.value));
            }
        }
        for (series, values) in values {
            let (series, baseline) = &mut self.knowledge.series[series];
            *baseline = Baseline::of(values, series.kind);
            baseline.nominal = series.nominal;
        }
        self.changes.knowledge = true;
    }

    fn confirm(
        &mut self,
        id: RunId,
        node: &NodeName,
        device: &DeviceId,
        series: usize,
    ) -> Option<()> {
        let (run, question): (&Run, _) = (&self.runs[&id], Question::Confirm { series });
        let is_recent = |stage| !matches!(stage, Stage::Closed { at, .. } if self.now.since(at) > RECONFIRM_DELAY);
        let mut earlier =
            run.inquiries.iter().filter(|inquiry| inquiry.subject() == (node, device));
        if !earlier.any(|inquiry| inquiry.question == question && is_recent(inquiry.stage)) {
            let series = &self.knowledge.series[series].0;
            let case = run.case_index(self.knowledge.cases.name(series.variant)?)?;
            self.inquire(
                id,
                question,
                (case, series.backend, 1),
                vec![Probe::new(node.clone(), device.clone()); 2],
            );
        }
        Some(())
    }

    /// Marks a figure, and describes it.
    pub(super) fn flag_as_slow(
        &mut self,
        node: &NodeName,
        device: &DeviceId,
        series: usize,
    ) -> Option<String> {
        let measure =
            self.evidence_mut(node, device)?.measures.iter_mut().find(|m| m.series == series)?;
        measure.mark = Mark::Slow;
        let measure = *measure;
        Some(describe_slowness(&measure, &self.knowledge))
    }
}
