//! The findings for the failures that stand against a device.

use std::collections::BTreeMap;

use gpufarm_model::{Advice, Class, EvidenceBasis, FindingCode, RawFinding, StandingFailure};

use super::Judge;
use crate::evidence::Fault;
use crate::index::IndexSet;

impl Judge<'_> {
    /// One finding for each kind of failure that stands.
    pub(super) fn faults<'f>(&self, faults: impl Iterator<Item = &'f Fault>) -> Vec<RawFinding> {
        let mut by_code = BTreeMap::<FindingCode, Vec<&Fault>>::new();
        for fault in faults {
            let code = if fault.is_software(self.knowledge) {
                FindingCode::SoftwareFault
            } else {
                fault.code
            };
            by_code.entry(code).or_default().push(fault);
        }
        let describe = |(code, faults): (FindingCode, Vec<&Fault>)| {
            let first = faults.iter().find(|fault| fault.class.is_some()).unwrap_or(&faults[0]);
            let others: IndexSet<_> =
                faults.iter().map(|fault| fault.case).filter(|&case| case != first.case).collect();
            let basis = EvidenceBasis::Failed(StandingFailure {
                case: self.case_name(first.case).cloned(),
                backend: first.backend,
                code: first.code,
                ago: self.now.since(first.at),
                message: first.message.clone(),
                unmet_params: first
                    .has_lighter_pass
                    .then(|| self.knowledge.variants.params(first.variant)),
                more_cases: others.len(),
            });
            let triage = if code == FindingCode::SoftwareFault {
                Some(Class::Software)
            } else {
                first.class
            };
            let finding =
                RawFinding { result: Some(first.result), triage, ..RawFinding::new(code, basis) };
            // A pass tells nothing of a fault that comes and goes, and lifts one of the software's.
            let has_passed_since = !matches!(triage, Some(Class::Intermittent | Class::Software))
                && faults.iter().all(|fault| fault.has_full_pass);
            finding.advising(Advice::OfFailure { has_passed_since })
        };
        by_code.into_iter().map(describe).collect()
    }
}
