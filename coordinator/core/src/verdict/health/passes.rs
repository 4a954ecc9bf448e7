//! Which of the required cases a device has passed, and since when.

use gpufarm_model::{Advice, Device, Finding, FindingCode, format_duration};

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
    ) -> Option<Finding> {
        let oldest = self.now - self.policy.freshness;
        let lacking = self.required.lacking(device, evidence, oldest);
        let (first, variants) = lacking.first()?;
        let earlier = evidence.pass_sets.iter().filter(|pass_set| pass_set.holds(variants));
        let (missing, all) = (lacking.len(), self.required.count());
        let (code, message) = match earlier.max_by_key(|pass_set| pass_set.since) {
            Some(PassSet { versions, .. }) if versions.driver != device.driver => (
                FindingCode::DriverChanged,
                format!(
                    "it last passed on driver {}, and now has {}",
                    versions.driver, device.driver
                ),
            ),
            Some(PassSet { since, .. }) if since.is_ahead_of(self.now) => (
                FindingCode::EvidenceStale,
                format!(
                    "its last pass is dated {since}, so the coordinator's clock was or is wrong"
                ),
            ),
            Some(pass_set) if pass_set.since <= oldest => {
                let (ago, limit) =
                    (self.ago(pass_set.since), format_duration(self.policy.freshness));
                (
                    FindingCode::EvidenceStale,
                    format!("it last passed {ago}, and a pass counts for {limit}"),
                )
            }
            _ if missing == all => (FindingCode::Untested, "no quick case has passed yet".into()),
            _ => (
                FindingCode::Untested,
                format!("it has yet to pass {missing} of {all} quick cases, such as {first}"),
            ),
        };
        Some(Finding::new(code, message).advising(Advice::RunQuick(node.name.clone())))
    }
}
