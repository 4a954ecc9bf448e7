//! Makes records that were salvaged from a damaged store agree with each other again.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpufarm_model::{
    Catalogue, RunState, RunSummary, ShardId, Shortfall, Timestamp, Verdict, Wording,
};

use super::{Counters, Records};
use crate::evidence::Variant;
use crate::{CatalogueId, Evidence, Knowledge};

impl Records {
    /// Afterwards no record refers to one that is missing. The runs that had not ended are
    /// cancelled, since it is no longer known which of their cells are open.
    pub fn mend(&mut self, runs: &mut [RunSummary], now: Timestamp, wording: &Wording) {
        self.candidates.clear();
        self.targets.clear();
        self.triage_jobs.clear();
        self.jobs.clear();
        for run in runs.iter_mut().filter(|run| !run.state.has_ended()) {
            let has_failed = run.counts.iter().any(|(outcome, _)| outcome.is_failure());
            run.verdict = Some(if has_failed { Verdict::Fail } else { Verdict::Incomplete });
            (run.state, run.ending, run.ended) = (RunState::Cancelled, None, Some(now));
            run.add_shortfall(&Shortfall::StoreDamaged, wording);
        }

        let knowledge = Arc::make_mut(self.knowledge.get_or_insert_default());
        self.evidence.retain(|(.., evidence)| is_explained(evidence, knowledge));
        let cases = self.catalogues.iter().flat_map(|(_, catalogue)| &catalogue.cases);
        cases.for_each(|case| _ = knowledge.variants.intern(&case.name, Variant::Case));
        self.fill_catalogues();

        // No id that the evidence cites may be given out again.
        let of_unknown_format = Counters { format: 0, ..Counters::new(ShardId(now.0)) };
        let counters = self.counters.get_or_insert(of_unknown_format);
        for (.., evidence) in &self.evidence {
            let runs = evidence.pass_sets.iter().map(|pass_set| pass_set.run);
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
    let pass_sets = evidence.pass_sets.iter();
    let passes =
        pass_sets.flat_map(|pass_set| pass_set.passed.iter().chain(pass_set.unsupported.iter()));
    let faults = evidence.faults.iter().flat_map(|fault| [fault.case, fault.variant]);
    passes.chain(faults).all(|variant| knowledge.variants.name(variant).is_some())
        && evidence.measures.iter().all(|measure| knowledge.baselines.get(measure.series).is_some())
}
