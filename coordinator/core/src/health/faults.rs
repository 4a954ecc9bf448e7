//! What is said of the failures that stand against a device.

use std::collections::BTreeMap;

use gpufarm_model::text::counted;
use gpufarm_model::{Class, Finding, FindingCode};

use super::Judge;
use crate::bitmap::Bitmap;
use crate::evidence::Fault;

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
                let params = self.knowledge.cases.params(first.variant).join(", ");
                message += &format!("; it has passed since, but has yet to with {params}");
            }
            let others: Bitmap =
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
            let finding = match (code, triage) {
                (_, Some(Class::Software)) => finding.advising("peers fail alike, so mend the driver or the runtime, and test again"),
                (FindingCode::WrongAnswer, Some(Class::Intermittent)) => {
                    finding.advising("drain the node and run a burn-in; return the GPU if that fails, or else `farmctl clear` it")
                }
                (FindingCode::WrongAnswer, Some(Class::Inconclusive) | None) => {
                    finding.advising("drain the node, and replay the case on a peer; if that passes, return this GPU")
                }
                (FindingCode::SiteTest | FindingCode::SiteNodeTest, _) => {
                    finding.advising("drain the node, and read the test's output in its result")
                }
                _ => finding,
            };
            // A pass tells nothing of a fault that comes and goes, and lifts one of the software's.
            let may_be_mended = !matches!(triage, Some(Class::Intermittent | Class::Software))
                && faults.iter().all(|fault| fault.has_full_pass);
            if !may_be_mended {
                return finding;
            }
            let mended = "it has passed since: if it was repaired, `farmctl clear` it";
            let action = format!("{mended}, and if not, {}", finding.action);
            finding.advising(action)
        };
        by_code.into_iter().map(describe).collect()
    }
}
