//! Holds a run's metrics against their peers', and signals the outliers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{EvidenceBook, Mark, Measure};
use crate::context::Context;
use crate::fleet::Fleet;
use crate::runs::Run;
use crate::signal::Signal;

/// A run's metrics are compared this often, and when its last cell is in.
pub(super) const INTERVAL: Duration = Duration::from_secs(600);

impl EvidenceBook {
    pub fn compare_metrics(&mut self, run: &Run, fleet: &Fleet, cx: &mut Context) {
        let (id, limits) = (run.plan.id, &run.plan.criteria.limits);
        self.compared.insert(id, cx.now);
        let is_fresh = |measure: &&Measure| measure.run == id && measure.mark == Mark::Uncompared;
        let devices = || {
            run.candidates
                .iter()
                .flat_map(|(node, all)| all.iter().map(move |it| (node, &it.device)))
        };
        let measures = devices().flat_map(|(node, device)| &self.of(node).of(device).measures);
        let mut series = BTreeSet::new();
        // Collecting would list every measure of the fleet first.
        series.extend(measures.filter(is_fresh).map(|measure| measure.series));
        if series.is_empty() {
            return;
        }
        // A device's peers are all the others with such a metric, from whichever run.
        let all = fleet.records().filter(|node| !node.is_retired()).flat_map(|node| {
            let evidence = self.table.of(&node.name);
            node.present().flat_map(|device| &evidence.of(&device.id).measures)
        });
        Arc::make_mut(&mut self.knowledge).baselines.renew(series, all);

        let baselines = &self.knowledge.baselines;
        let of =
            |measure: &Measure| (baselines[measure.series].1, baselines[measure.series].0.better);
        for (node, device) in devices() {
            let own = &self.table.of(node).of(device).measures;
            let mut measures = Vec::from_iter(own.iter().filter(is_fresh).copied());
            measures.retain(|it| {
                of(it).0.median_under(limits).is_some() || of(it).0.is_below_nominal(it.value)
            });
            let typical =
                measures.extract_if(.., |it| of(it).0.is_typical(it.value, of(it).1, limits));
            let typical: BTreeSet<_> = typical.map(|measure| measure.series).collect();
            if !typical.is_empty() {
                let own = self.table.get_mut(node, device).measures.iter_mut();
                own.filter(|it| typical.contains(&it.series))
                    .for_each(|it| it.mark = Mark::Compared);
            }
            measures.retain(|it| of(it).0.is_outlier(it.value, of(it).1, limits));
            // One confirmed metric flags a device, so its worst is tried first.
            let relative = |it: &Measure| of(it).0.relative(it.value, of(it).1).unwrap_or(1.0);
            measures.sort_by(|a, b| relative(a).total_cmp(&relative(b)));
            for Measure { series, .. } in measures {
                cx.emit(Signal::Outlier {
                    run: id,
                    node: node.clone(),
                    device: device.clone(),
                    series,
                });
            }
        }
    }
}
