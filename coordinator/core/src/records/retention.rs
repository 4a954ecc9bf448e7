//! Which results may go with age. Failures never do, nor does what a device's standing rests on.

use std::collections::{HashMap, HashSet};

use gpufarm_model::{CaseResult, DeviceId, Pruning, RunId, RunSummary, Timestamp};

use crate::{Batch, NodeFacts};

#[derive(Debug)]
pub struct Retention {
    /// Runs that ended before this are old.
    horizon: Timestamp,
    /// For each run, the devices whose passes, load or figures in it still count.
    cited: HashMap<RunId, HashSet<DeviceId>>,
}

impl Retention {
    pub fn new(horizon: Timestamp) -> Self {
        Self { horizon, cited: HashMap::new() }
    }

    /// To be called for every node before anything is asked. A run that has ended can only lose
    /// citations, so they may be gathered while results come in.
    pub fn spare(&mut self, node: &NodeFacts) {
        for (device, evidence) in node.evidence.of_devices() {
            let passes = evidence.pass_sets.iter().map(|pass_set| pass_set.run);
            let figures = evidence.measures.iter().map(|metric_value| metric_value.run);
            for run in passes.chain(evidence.load.runs()).chain(figures) {
                self.cited.entry(run).or_default().insert(device.clone());
            }
        }
    }

    fn spared(&self, run: RunId) -> u32 {
        self.cited.get(&run).map_or(0, |devices| devices.len() as u32)
    }

    /// Whether a run's results are worth going through. They are again each time that half of the
    /// devices which were spared have been tested anew, so no run is read more than a few times.
    pub fn is_due(&self, run: &RunSummary) -> bool {
        let is_old = run.ended.is_some_and(|ended| ended < self.horizon);
        let spared = run.pruning.and_then(|pruning| pruning.spared);
        is_old && spared.is_none_or(|spared| spared > 0 && self.spared(run.id) <= spared / 2)
    }

    fn keeps(&self, result: &CaseResult) -> bool {
        let attempt = &result.attempt;
        let cited = self.cited.get(&attempt.run).zip(attempt.device());
        attempt.outcome().is_failure()
            // Diagnoses rest on these.
            || !attempt.purpose.counts()
            || result.at >= self.horizon
            || cited.is_some_and(|(devices, device)| devices.contains(device))
    }

    /// The batch that thins out a stretch of a due run's results, and notes that in its summary.
    pub fn prune(&self, run: &mut RunSummary, results: &[CaseResult], is_last: bool) -> Batch {
        let mut batch = Batch::default();
        batch.forgotten.extend(results.iter().filter(|r| !self.keeps(r)).map(|result| result.id));
        if is_last || !batch.forgotten.is_empty() {
            let removed = run.pruned() + batch.forgotten.len() as u64;
            run.pruning = Some(Pruning { removed, spared: is_last.then(|| self.spared(run.id)) });
            batch.records.summaries.push(run.clone());
        }
        batch
    }
}
