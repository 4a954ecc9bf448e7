//! Which of the required cases a device has passed, and since when.

use gpufarm_model::{Advice, Device, EvidenceBasis, FindingCode, RawFinding};

use super::Judge;
use crate::evidence::PassSet;
use crate::{Evidence, NodeRecord};

impl Judge<'_> {
    /// What the device has yet to pass, and the likeliest reason why.
    pub(super) fn gap(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Option<RawFinding> {
        let oldest = self.now - self.policy.freshness;
        let lacking = self.required.lacking(device, evidence, oldest);
        let (first, variants) = lacking.first()?;
        let earlier = evidence.pass_sets.iter().filter(|pass_set| pass_set.holds(variants));
        let (missing, all) = (lacking.len(), self.required.count());
        let (code, basis) = match earlier.max_by_key(|pass_set| pass_set.since) {
            Some(PassSet { versions, .. }) if versions.driver != device.driver => {
                let (then, now) = (versions.driver.to_string(), device.driver.clone());
                (FindingCode::DriverChanged, EvidenceBasis::PassedOnOtherDriver { then, now })
            }
            Some(&PassSet { since, .. }) if since.is_ahead_of(self.now) => {
                (FindingCode::EvidenceStale, EvidenceBasis::PassedInFuture(since))
            }
            Some(&PassSet { since, .. }) if since <= oldest => {
                let (ago, freshness) = (self.now.since(since), self.policy.freshness);
                (FindingCode::EvidenceStale, EvidenceBasis::PassedLongAgo { ago, freshness })
            }
            _ if missing == all => (FindingCode::Untested, EvidenceBasis::NoQuickPass),
            _ => {
                let first = (*first).clone();
                (FindingCode::Untested, EvidenceBasis::LacksQuickPasses { missing, all, first })
            }
        };
        Some(RawFinding::new(code, basis).advising(Advice::RunQuick(node.name.clone())))
    }
}
