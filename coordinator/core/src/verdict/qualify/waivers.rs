//! What waivers excuse.

use std::borrow::Cow;

use gpufarm_model::{CaseName, Device, FindingCode, Waiver};

use crate::{Evidence, Knowledge};

/// The waivers that bear on one device, or on the node itself.
pub(super) struct Waivers<'a>(Vec<&'a Waiver>);

impl<'a> Waivers<'a> {
    pub fn of(waivers: &'a [Waiver], device: Option<&Device>) -> Self {
        let bears = |waiver: &&Waiver| {
            waiver.device.is_none() || waiver.device.as_ref() == device.map(|d| &d.id)
        };
        Self(waivers.iter().filter(bears).collect())
    }

    fn cover_all(&self) -> bool {
        self.0.iter().any(|waiver| waiver.terms.suites.is_empty() && waiver.terms.codes.is_empty())
    }

    pub fn cover_case(&self, case: &CaseName) -> bool {
        self.cover_all()
            || self
                .0
                .iter()
                .flat_map(|waiver| &waiver.terms.suites)
                .any(|pattern| pattern.names(case))
    }

    pub fn cover_code(&self, code: FindingCode) -> bool {
        self.cover_all() || self.0.iter().any(|waiver| waiver.terms.codes.contains(&code))
    }

    /// The evidence, less the faults and figures of the cases that are waived.
    pub fn strike_from<'e>(
        &self,
        evidence: &'e Evidence,
        knowledge: &Knowledge,
    ) -> Cow<'e, Evidence> {
        let mut evidence = Cow::Borrowed(evidence);
        if !self.0.is_empty() {
            let is_waived =
                |key| knowledge.variants.name(key).is_some_and(|case| self.cover_case(case));
            evidence.to_mut().faults.retain(|fault| !is_waived(fault.case));
            evidence
                .to_mut()
                .measures
                .retain(|measure| !is_waived(knowledge.baselines[measure.series].0.variant));
        }
        evidence
    }
}
