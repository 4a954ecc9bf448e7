//! Makes records that were salvaged from a damaged store agree with each other again.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpufarm_model::{Catalogue, RunState, RunSummary, ShardId, Timestamp, Verdict};

use super::{Counters, Records};
use crate::{CatalogueId, Evidence, Knowledge};

impl Records {
    /// Afterwards no record refers to one that is missing. The runs that had not ended are
    /// cancelled, since it is no longer known which of their cells are open.
    pub fn mend(&mut self, runs: &mut [RunSummary], now: Timestamp) {
        (self.seats, self.targets, self.inquiries, self.assignments) = Default::default();
        for run in runs.iter_mut().filter(|run| !run.state.has_ended()) {
            let has_failed = run.counts.iter().any(|(outcome, _)| outcome.is_failure());
            run.verdict = Some(if has_failed { Verdict::Fail } else { Verdict::Incomplete });
            (run.state, run.ending, run.ended) = (RunState::Cancelled, None, Some(now));
            run.notes.push("damage in the store cut it short".into());
        }

        let knowledge = Arc::make_mut(self.knowledge.get_or_insert_default());
        self.evidence.retain(|(.., evidence)| is_explained(evidence, knowledge));
        let cases = self.catalogues.iter().flat_map(|(_, catalogue)| &catalogue.cases);
        cases.for_each(|case| knowledge.cases.add(&case.name));
        self.fill_catalogues();

        // No id that the evidence cites may be given out again.
        let counters = self.counters.get_or_insert(Counters::new(ShardId(now.0)));
        for (.., evidence) in &self.evidence {
            let runs = evidence.sittings.iter().map(|pass_set| pass_set.run);
            counters.run = runs.fold(counters.run, Ord::max);
            let results = evidence.faults.iter().map(|fault| fault.result);
            counters.result = results.fold(counters.result, Ord::max);
        }
    }

    /// A catalogue that is lost becomes an empty one, and its nodes' agents are asked for theirs.
    fn fill_catalogues(&mut self) {
        let mut catalogues: BTreeMap<_, _> = self.catalogues.drain(..).collect();
        let mut last = catalogues.keys().last().copied();
        for node in &mut self.nodes {
            last = last.max(node.catalogue);
            if node.catalogue.is_some_and(|id| !catalogues.contains_key(&id)) {
                Arc::make_mut(node).instance = 0;
            }
        }
        for id in last.into_iter().flat_map(|last| 0..=last.0) {
            catalogues.entry(CatalogueId(id)).or_insert_with(Catalogue::default);
        }
        self.catalogues.extend(catalogues);
    }
}

/// Whether the knowledge has every case and series that the evidence refers to by number.
fn is_explained(evidence: &Evidence, knowledge: &Knowledge) -> bool {
    let sittings = evidence.sittings.iter();
    let passes =
        sittings.flat_map(|pass_set| pass_set.passed.iter().chain(pass_set.unsupported.iter()));
    let faults = evidence.faults.iter().flat_map(|fault| [fault.case, fault.variant]);
    passes.chain(faults).all(|variant| variant < knowledge.cases.len())
        && evidence.measures.iter().all(|measure| measure.series < knowledge.series.len())
}
