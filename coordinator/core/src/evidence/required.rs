//! The cases that a healthy device has passed.

use gpufarm_model::{CaseName, Device, Timestamp};

use super::{Evidence, Knowledge, PassSet};
use crate::Policy;
use crate::index::{IndexSet, VariantIndex};

/// A required case, with all of its variants.
pub(crate) type RequiredCase<'a> = (&'a CaseName, IndexSet<VariantIndex>);

#[derive(Debug)]
pub(crate) struct RequiredCases<'a> {
    cases: Vec<RequiredCase<'a>>,
    now: Timestamp,
}

impl PassSet {
    /// Whether any of the variants has passed here, or is not supported.
    pub fn holds(&self, variants: &IndexSet<VariantIndex>) -> bool {
        self.passed.intersects(variants) || self.unsupported.intersects(variants)
    }
}

impl<'a> RequiredCases<'a> {
    pub fn new(policy: &'a Policy, knowledge: &Knowledge, now: Timestamp) -> Self {
        let cases =
            policy.required.iter().map(|case| (case, knowledge.variants.select(case, |_| true)));
        Self { cases: cases.collect(), now }
    }

    pub fn count(&self) -> usize {
        self.cases.len()
    }

    /// The required cases that the device has not come through on its driver, later than `after`.
    pub fn lacking(
        &self,
        device: &Device,
        evidence: &Evidence,
        after: Timestamp,
    ) -> Vec<&RequiredCase<'a>> {
        let counts = |pass_set: &&PassSet| {
            pass_set.versions.driver == device.driver
                && pass_set.since > after
                && !pass_set.since.is_ahead_of(self.now)
        };
        let valid: Vec<_> = evidence.pass_sets.iter().filter(counts).collect();
        let is_earned = valid.iter().any(|pass_set| !pass_set.passed.is_empty());
        let is_held = |variants| is_earned && valid.iter().any(|pass_set| pass_set.holds(variants));
        self.cases.iter().filter(|(_, variants)| !is_held(variants)).collect()
    }
}
