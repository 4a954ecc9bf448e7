//! Which of the required cases a device has passed, and since when.

use gpufarm_model::{
    CaseName, Device, Finding, FindingCode, Health, PciAddress, Remedy, Timestamp, format_duration,
};

use super::Judge;
use crate::bitmap::Bitmap;
use crate::evidence::{Incident, PassSet};
use crate::{Evidence, NodeFacts, NodeRecord};

fn holds(pass_set: &PassSet, variants: &Bitmap) -> bool {
    pass_set.passed.intersects(variants) || pass_set.unsupported.intersects(variants)
}

impl Judge<'_> {
    /// What the device has yet to pass, and the likeliest reason why.
    pub(super) fn gap(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Option<Finding> {
        let oldest = self.now - self.freshness;
        let lacking = self.lacking(device, evidence, oldest);
        let (first, variants) = lacking.first()?;
        let earlier = evidence.sittings.iter().filter(|pass_set| holds(pass_set, variants));
        let (missing, all) = (lacking.len(), self.required.len());
        let (code, message) = match earlier.max_by_key(|pass_set| pass_set.since) {
            Some(PassSet { versions, .. }) if versions.driver != device.driver => (
                FindingCode::DriverChanged,
                format!("last passed on driver {}, and now has {}", versions.driver, device.driver),
            ),
            Some(PassSet { since, .. }) if since.is_ahead_of(self.now) => (
                FindingCode::EvidenceStale,
                format!(
                    "its last pass is dated {since}, so the coordinator's clock was or is wrong"
                ),
            ),
            Some(pass_set) if pass_set.since <= oldest => {
                let (ago, limit) = (self.ago(pass_set.since), format_duration(self.freshness));
                (
                    FindingCode::EvidenceStale,
                    format!("last passed {ago}, and a pass counts for {limit}"),
                )
            }
            _ if missing == all => (FindingCode::Untested, "has passed no quick case yet".into()),
            _ => (
                FindingCode::Untested,
                format!("has yet to pass {missing} of {all} quick cases, such as {first}"),
            ),
        };
        Some(
            Finding::new(code, message)
                .advising(format!("run `farmctl submit --nodes {}`", node.name)),
        )
    }

    /// Drops the incidents after which the device has passed again, which shows that the reset or
    /// the reboot has worked.
    pub(crate) fn lift_incidents(&self, device: &Device, evidence: &mut Evidence) {
        let mut incidents = std::mem::take(&mut evidence.incidents);
        incidents.retain(|incident| {
            incident.code.remedy() == Remedy::ReturnToVendor
                || !self.lacking(device, evidence, incident.at).is_empty()
        });
        evidence.incidents = incidents;
    }

    /// The node's own incidents, less those after which all its devices have passed again. A GPU
    /// that could not be listed is not among those devices, so what it logged stands.
    pub(crate) fn standing_strays(&self, facts: &NodeFacts) -> Vec<(PciAddress, Incident)> {
        let stands = |(_, incident): &&(_, Incident)| {
            let is_liftable =
                incident.code.is_of_node() || incident.code.state() == Health::Healthy;
            let lacks =
                |it: &Device| !self.lacking(it, facts.evidence_of(&it.id), incident.at).is_empty();
            !is_liftable || facts.record.present().any(lacks)
        };
        facts.record.strays.iter().filter(stands).cloned().collect()
    }

    /// The required cases that the device has not come through on its driver, later than `after`.
    fn lacking(
        &self,
        device: &Device,
        evidence: &Evidence,
        after: Timestamp,
    ) -> Vec<&(&CaseName, Bitmap)> {
        let counts = |pass_set: &&PassSet| {
            pass_set.versions.driver == device.driver
                && pass_set.since > after
                && !pass_set.since.is_ahead_of(self.now)
        };
        let valid: Vec<_> = evidence.sittings.iter().filter(counts).collect();
        let earned = valid.iter().any(|pass_set| !pass_set.passed.is_empty());
        let is_held = |variants| earned && valid.iter().any(|pass_set| holds(pass_set, variants));
        self.required.iter().filter(|(_, variants)| !is_held(variants)).collect()
    }
}
