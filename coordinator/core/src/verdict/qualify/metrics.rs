//! Holds a device's figures against a profile's floors, and against its peers.

use std::borrow::Cow;
use std::collections::BTreeSet;

use gpufarm_model::{
    Advice, CaseName, Catalogue, Device, DeviceKind, EvidenceBasis, FindingCode, Floor, FloorUse,
    RawFinding, names_model,
};

use super::{Requirement, Standard, Waivers};
use crate::evidence::{Mark, Measure};
use crate::{Evidence, Knowledge, NodeFacts};

/// A floor that bears on a required case.
pub(super) struct Rule {
    floor: Floor,
    /// The required cases that it names, and that report its metric.
    cases: BTreeSet<CaseName>,
    /// Whether any device of the farm has its model. If none has, the name is probably misspelt.
    is_model_known: bool,
}

impl Rule {
    pub fn new(
        floor: Floor,
        requirements: &[Requirement],
        catalogue: &Catalogue,
        models: &BTreeSet<String>,
    ) -> Option<Self> {
        let specs = requirements.iter().filter_map(|it| catalogue.get(&it.case.name));
        let reporting = specs.filter(|spec| spec.metrics.iter().any(|it| it.name == floor.metric));
        let named = reporting.map(|spec| &spec.name).filter(|case| floor.cases.names(case));
        let cases: BTreeSet<_> = named.cloned().collect();
        let is_model_known = models.iter().any(|model| names_model(&floor.model, model));
        (!cases.is_empty()).then_some(Self { floor, cases, is_model_known })
    }

    /// Whether the two bound the same figure, for whichever models.
    fn overlaps(&self, other: &Self) -> bool {
        self.floor.metric == other.floor.metric && !self.cases.is_disjoint(&other.cases)
    }

    pub fn use_among(&self, nodes: &[NodeFacts]) -> FloorUse {
        let devices = nodes.iter().flat_map(|node| node.record.devices());
        let devices = devices.filter(|device| self.floor.is_for(device)).count() as u32;
        FloorUse { floor: self.floor.clone(), devices, is_model_known: self.is_model_known }
    }
}

impl Standard {
    /// The required case of which a figure was measured, if its parameters were heavy enough.
    fn case_of(&self, measure: &Measure, knowledge: &Knowledge) -> Option<&CaseName> {
        let variant = knowledge.baselines[measure.series].0.variant;
        let requirement = self.requirements.iter().find(|it| it.enough.contains(variant))?;
        Some(&requirement.case.name)
    }

    /// A figure that a stricter run has marked as slow is in order if this profile's gap allows it.
    pub(super) fn tolerate_slowness(
        &self,
        evidence: &mut Cow<'_, Evidence>,
        knowledge: &Knowledge,
    ) {
        let is_tolerated = |measure: &Measure| {
            let (series, baseline) = &knowledge.baselines[measure.series];
            let relative = baseline.relative(measure.value, series.better);
            measure.mark == Mark::Slow
                && !baseline.is_below_nominal(measure.value)
                && relative.is_some_and(|relative| relative >= 1.0 - self.limits.peer_gap)
        };
        if evidence.measures.iter().any(is_tolerated) {
            let tolerated = evidence.to_mut().measures.iter_mut().filter(|it| is_tolerated(it));
            tolerated.for_each(|measure| measure.mark = Mark::Compared);
        }
    }

    /// Holds figures against the floors, which the run that took them may not have had, and against
    /// the peers as they are now. Returns whether any figure had a floor or peers.
    pub(super) fn hold_metrics(
        &self,
        reasons: &mut Vec<RawFinding>,
        device: &Device,
        evidence: &Evidence,
        knowledge: &Knowledge,
    ) -> bool {
        let mut has_baseline = false;
        for measure in &evidence.measures {
            let (series, baseline) = &knowledge.baselines[measure.series];
            let Some(case) = self.case_of(measure, knowledge) else { continue };
            has_baseline |= baseline.median_under(&self.limits).is_some();
            let floors = self.floors.iter().map(|rule| &rule.floor);
            for floor in floors.filter(|floor| floor.applies(device, case, &series.metric)) {
                has_baseline = true;
                let is_known =
                    reasons.iter().any(|finding| finding.code == FindingCode::OutOfLimit);
                let breach = floor.breach(measure.value).filter(|_| !is_known);
                reasons.extend(breach.map(|breach| {
                    let basis = EvidenceBasis::OutOfLimit { case: case.clone(), breach };
                    RawFinding::new(FindingCode::OutOfLimit, basis)
                }));
            }
            // A CPU device's speed varies too much from run to run to be doubted afterwards.
            let is_settled = measure.mark == Mark::Slow
                || (measure.mark == Mark::Compared && series.kind == DeviceKind::Cpu);
            if !is_settled && baseline.is_outlier(measure.value, series.better, &self.limits) {
                let finding =
                    RawFinding::new(FindingCode::Untested, EvidenceBasis::LooksSlow(case.clone()));
                reasons.push(finding.advising(Advice::ConfirmSlowness));
            }
        }
        has_baseline
    }

    /// The floors that may have been meant for the device, and that no figure was held against.
    pub(super) fn unjudged_floors(
        &self,
        device: &Device,
        evidence: &Evidence,
        knowledge: &Knowledge,
        waivers: &Waivers<'_>,
    ) -> Vec<RawFinding> {
        let own: Vec<_> = self.floors.iter().filter(|rule| rule.floor.is_for(device)).collect();
        let is_unbounded = |rule: &Rule| !own.iter().any(|it| it.overlaps(rule));
        let lacks_figure = |rule: &Rule| {
            let has_passed = |it: &Requirement| {
                rule.cases.contains(&it.case.name)
                    && !waivers.cover_case(&it.case.name)
                    && evidence
                        .pass_sets
                        .iter()
                        .any(|pass_set| pass_set.passed.intersects(&it.enough))
            };
            let is_figure = |measure: &Measure| {
                knowledge.baselines[measure.series].0.metric == rule.floor.metric
                    && self
                        .case_of(measure, knowledge)
                        .is_some_and(|case| rule.cases.contains(case))
            };
            rule.floor.is_for(device)
                && self.requirements.iter().any(has_passed)
                && !evidence.measures.iter().any(is_figure)
        };
        let finding = |rule: &Rule| {
            let floor = || rule.floor.clone();
            let (basis, advice) = if !rule.is_model_known && is_unbounded(rule) {
                (EvidenceBasis::UnknownFloorModel(floor()), Advice::FixFloorModel)
            } else if names_model(&rule.floor.model, &device.model) && is_unbounded(rule) {
                let units = device.compute_units;
                (EvidenceBasis::NoFloorForUnits { floor: floor(), units }, Advice::AddFloorForUnits)
            } else if lacks_figure(rule) {
                (EvidenceBasis::FloorUnchecked(floor()), Advice::RunProfile(None))
            } else {
                return None;
            };
            Some(RawFinding::new(FindingCode::Untested, basis).advising(advice))
        };
        self.floors.iter().filter_map(finding).collect()
    }
}
