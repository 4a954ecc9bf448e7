//! What is said of the failures that stand against a device.

use std::collections::BTreeMap;

use gpufarm_model::text::counted;
use gpufarm_model::{Advice, Class, Finding, FindingCode};

use super::Judge;
use crate::evidence::Fault;
use crate::index::IndexSet;

impl Judge<'_> {
    /// One finding for each kind of failure that stands.
    pub(super) fn faults<'f>(&self, faults: impl Iterator<Item = &'f Fault>) -> Vec<Finding> {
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
            let did = match first.code {
                FindingCode::WrongAnswer => "gave a wrong answer",
                FindingCode::Hang => "hung",
                FindingCode::Crash => "crashed",
                _ => "failed",
            };
            let mut message = format!(
                "{} on {} {did} {}",
                self.case_name(first.case),
                first.backend,
                self.ago(first.at)
            );
            if !first.message.is_empty() {
                message += &format!(": {}", first.message);
            }
            if first.has_lighter_pass {
                let params = self.knowledge.variants.params(first.variant).join(", ");
                message += &format!("; it has passed since, but has yet to with {params}");
            }
            let others: IndexSet<_> =
                faults.iter().map(|fault| fault.case).filter(|&case| case != first.case).collect();
            if !others.is_empty() {
                message += &format!(" (and {} likewise)", counted(others.len(), "more case"));
            }
            let triage = if code == FindingCode::SoftwareFault {
                Some(Class::Software)
            } else {
                first.class
            };
            let finding =
                Finding { result: Some(first.result), triage, ..Finding::new(code, message) };
            // A pass tells nothing of a fault that comes and goes, and lifts one of the software's.
            let has_passed_since = !matches!(triage, Some(Class::Intermittent | Class::Software))
                && faults.iter().all(|fault| fault.has_full_pass);
            finding.advising(Advice::OfFailure { has_passed_since })
        };
        by_code.into_iter().map(describe).collect()
    }
}
