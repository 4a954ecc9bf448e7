//! Qualification: every expected device against every required case, from the evidence of any
//! number of runs.

mod metrics;
mod waivers;

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{
    Advice, Backend, CaseName, CaseRequest, Catalogue, Device, DeviceQualification, EvidenceBasis,
    Family, FindingCode, Floor, Health, Limits, NodeQualification, Profile, Qualification,
    QualifyRequest, RawFinding, SelectError, Timestamp, Verdict, WhyOpen, names_model,
};

use self::waivers::Waivers;
use super::health::{Exemptions, Judge};
use crate::evidence::{PassSet, Variant};
use crate::index::{IndexSet, VariantIndex};
use crate::{Evidence, Knowledge, NodeEvidence, NodeFacts, NodeRecord};

struct Requirement {
    case: CaseRequest,
    /// The case's own number, under which `unsupported` is filed.
    key: Option<VariantIndex>,
    /// Every variant of the case, and those that are at least as heavy as required.
    any: IndexSet<VariantIndex>,
    enough: IndexSet<VariantIndex>,
}

/// What a device must have passed.
pub struct Standard {
    requirements: Vec<Requirement>,
    backend: Option<Backend>,
    floors: Vec<metrics::Rule>,
    limits: Limits,
    since: Option<Timestamp>,
    /// The heaviest family among the cases that repeat, of which the time under load must be.
    load: Family,
    heading: Qualification,
}

impl Standard {
    /// `models` are those of the whole farm's devices.
    pub fn new(
        request: &QualifyRequest,
        profiles: &[(&str, &str)],
        catalogue: &Catalogue,
        models: &BTreeSet<String>,
        knowledge: &Knowledge,
        now: Timestamp,
    ) -> Result<Self, SelectError> {
        let selection = &request.selection;
        let profile = selection.read_profile(profiles)?;
        let cases = selection.cases(profile.as_ref(), catalogue)?;
        let Profile { duration, floors, limits, .. } = profile.unwrap_or_default();
        let duration = selection.duration.or(duration);

        let backend = selection.backend.map(|backend| backend.to_string()).unwrap_or_default();
        let mut terms = format!("{backend} {}", duration.unwrap_or_default().as_millis());
        let mut requirements = Vec::new();
        for case in cases {
            let Some(spec) = catalogue.get(&case.name) else { continue };
            let params = spec.resolve(&case.params).unwrap_or_default();
            terms += &format!("\n{} {} {}", case.name, spec.version, case.required);
            params.iter().for_each(|(name, value)| terms += &format!(" {name}={value}"));
            terms.extend(case.only.iter().map(|devices| format!(" for {devices}")));
            let required = Variant::Run { version: spec.version, params };
            let any = knowledge.variants.select(&case.name, |_| true);
            let enough = knowledge.variants.select(&case.name, |own| own.covers(&required));
            requirements.push(Requirement {
                key: knowledge.variants.key(&case.name),
                case,
                any,
                enough,
            });
        }
        for Floor { model, units, cases, metric, min, max } in &floors {
            let [min, max] =
                [min, max].map(|bound| bound.map(|b| b.to_string()).unwrap_or_default());
            terms += &format!("\n{model} {cases} {metric} {min} {max}");
            terms.extend(units.map(|units| format!(" {units}")));
        }
        let usual = Limits::default();
        if (limits.peer_group, limits.peer_gap) != (usual.peer_group, usual.peer_gap) {
            terms += &format!("\npeers {} {}", limits.peer_group, limits.peer_gap);
        }
        let rule = |floor| metrics::Rule::new(floor, &requirements, catalogue, models);
        let floors = floors.into_iter().filter_map(rule).collect();
        let heading = Qualification {
            title: selection.title(),
            hash: blake3::hash(terms.as_bytes()).to_hex()[..16].into(),
            cases: requirements.len() as u32,
            suites: requirements.iter().fold(BTreeMap::new(), |mut suites, it| {
                *suites.entry(it.case.name.suite().into()).or_default() += 1;
                suites
            }),
            peer_gap: limits.peer_gap,
            fabric: requirements
                .iter()
                .filter(|r| r.case.is_surveyed())
                .map(|r| r.case.name.clone())
                .collect(),
            duration,
            at: now,
            floors: Vec::new(),
            models: models.iter().cloned().collect(),
            nodes: Vec::new(),
        };
        Ok(Self {
            load: requirements
                .iter()
                .filter(|r| r.case.repeat)
                .map(|r| r.case.family)
                .max()
                .unwrap_or(Family::Hardware),
            requirements,
            backend: selection.backend,
            floors,
            limits,
            since: request.since,
            heading,
        })
    }

    /// The time since which every device of the node has come through every case, on its present
    /// versions. The beginning of time, if one never has.
    pub(crate) fn oldest_evidence(&self, node: &NodeRecord, evidence: &NodeEvidence) -> Timestamp {
        let of_device = |device: &Device| {
            let pass_sets = &evidence.of(&device.id).pass_sets;
            let of_case = |Requirement { key, enough, .. }: &Requirement| {
                let holds = |pass_set: &&PassSet| {
                    let is_excused = key.is_some_and(|key| pass_set.unsupported.contains(key));
                    pass_set.versions.are_those_of(device)
                        && !pass_set.since.is_ahead_of(self.heading.at)
                        && (pass_set.passed.intersects(enough) || is_excused)
                };
                pass_sets.iter().filter(holds).map(|pass_set| pass_set.since).max()
            };
            self.requirements_of(device).map(of_case).min().flatten()
        };
        node.present().map(of_device).min().flatten().unwrap_or_default()
    }

    fn requirements_of<'a>(&'a self, device: &Device) -> impl Iterator<Item = &'a Requirement> {
        self.requirements.iter().filter(|it| it.case.is_for(device))
    }

    /// An entry of the profile that is for a model which no device of the farm has.
    fn unknown_model(&self) -> Option<RawFinding> {
        let mut wanted =
            self.requirements.iter().flat_map(|it| &it.case.only).flat_map(|it| &it.model);
        let model =
            wanted.find(|it| !self.heading.models.iter().any(|own| names_model(it, own)))?;
        let basis = EvidenceBasis::UnknownProfileModel(model.clone());
        Some(RawFinding::new(FindingCode::Untested, basis).advising(Advice::FixProfileModel))
    }

    /// Qualifies these nodes.
    pub fn apply(&self, judge: &Judge<'_>, nodes: &[NodeFacts]) -> Qualification {
        let floors = self.floors.iter().map(|rule| rule.use_among(nodes)).collect();
        let nodes = nodes.iter().map(|node| self.node(judge, node)).collect();
        Qualification { nodes, floors, ..self.heading.clone() }
    }

    /// Whether evidence of this date counts. A date in the future cannot be shown to follow `--since`.
    fn is_recent(&self, date: Timestamp) -> bool {
        self.since.is_none_or(|since| date >= since && !date.is_ahead_of(self.heading.at))
    }

    fn node(&self, judge: &Judge<'_>, facts: &NodeFacts) -> NodeQualification {
        let record = &facts.record;
        let waivers: Vec<_> =
            record.waivers.iter().filter(|w| w.terms.expires > judge.now).cloned().collect();
        let device = |device: &Device| {
            let applicable = Waivers::of(&waivers, Some(device));
            self.device(judge, facts, device, &applicable)
        };
        let devices: Vec<_> = record.devices().map(device).collect();
        let applicable = Waivers::of(&waivers, None);
        let is_waived = |case: &CaseName| applicable.cover_case(case);
        let exemptions =
            Exemptions { is_waived: Some(&is_waived), broken_backend: self.backend.is_some() };
        let (mut reasons, parts) =
            (judge.node_findings(facts, exemptions), judge.parts(facts, exemptions));
        reasons.extend(parts.iter().filter(|finding| !finding.is_notice()).cloned());
        reasons.extend(self.unknown_model());
        let mut reasons = judge.worded(reasons);
        reasons.retain(|finding| !applicable.cover_code(finding.code));

        let all = reasons.iter().chain(devices.iter().flat_map(|device| &device.reasons));
        let verdict = match all.map(|finding| finding.state).max() {
            Some(Health::Unhealthy | Health::Degraded) => Verdict::Fail,
            Some(_) => Verdict::Incomplete,
            None => Verdict::Pass,
        };
        let notices = judge.notices(facts, &parts);
        let pass_sets = || record.devices().flat_map(|it| &facts.evidence.of(&it.id).pass_sets);
        let has_pass = |it: &Requirement| {
            pass_sets().any(|set| self.is_recent(set.since) && set.passed.intersects(&it.enough))
        };
        let has_fabric_pass =
            self.requirements.iter().filter(|it| it.case.is_surveyed()).any(has_pass);
        NodeQualification {
            name: record.name.clone(),
            verdict,
            reasons,
            devices,
            waivers,
            notices,
            has_fabric_pass,
            is_away: false,
        }
    }

    fn device(
        &self,
        judge: &Judge<'_>,
        facts: &NodeFacts,
        device: &Device,
        applicable: &Waivers<'_>,
    ) -> DeviceQualification {
        let (node, evidence) = (&facts.record, facts.evidence.of(&device.id));
        let knowledge = judge.knowledge;
        let mut evidence = applicable.strike_from(evidence, knowledge);
        self.tolerate_slowness(&mut evidence, knowledge);
        let mut qualified = DeviceQualification {
            id: device.id.clone(),
            kind: device.kind,
            model: device.model.clone(),
            serial: device.serial.clone(),
            passed: 0,
            unsupported: 0,
            waived: 0,
            open: 0,
            load: evidence.load.time(device, self.load, |date| self.is_recent(date)),
            has_baseline: false,
            reasons: Vec::new(),
        };
        let mut reasons = judge.device_findings(node, device, &evidence);
        qualified.has_baseline = self.hold_metrics(&mut reasons, device, &evidence, knowledge);
        let first_open = self.count_cells(&mut qualified, device, &evidence, applicable);
        reasons.extend(self.unjudged_floors(device, &evidence, knowledge, applicable));

        let advice = || Advice::RunProfile(Some(node.name.clone()));
        if let Some((requirement, backend)) = first_open {
            let why =
                self.why_open(requirement, backend, device, &evidence, facts.evidence.of_host());
            let (count, case) = (qualified.open, requirement.case.name.clone());
            let basis = EvidenceBasis::OpenCells { count, case, backend, why };
            reasons.push(RawFinding::new(FindingCode::Untested, basis).advising(advice()));
        } else if qualified.passed + qualified.waived == 0 {
            reasons.push(RawFinding::new(FindingCode::Untested, EvidenceBasis::NoCaseSupported));
        }
        let load = qualified.load;
        if let Some(required) = self.heading.duration.filter(|&required| load < required) {
            let basis = EvidenceBasis::ShortLoad { load, required };
            reasons.push(RawFinding::new(FindingCode::ShortLoad, basis).advising(advice()));
        }
        reasons.retain(|finding| !applicable.cover_code(finding.code));
        DeviceQualification { reasons: judge.worded(reasons), ..qualified }
    }

    /// Returns the first cell that is open.
    fn count_cells(
        &self,
        qualified: &mut DeviceQualification,
        device: &Device,
        evidence: &Evidence,
        applicable: &Waivers<'_>,
    ) -> Option<(&Requirement, Backend)> {
        let backends: Vec<_> =
            device.backends().filter(|&own| self.backend.is_none_or(|only| only == own)).collect();
        let valid = |wanted: &dyn Fn(Backend) -> bool| {
            let (mut passed, mut unsupported) = (IndexSet::default(), IndexSet::default());
            let counts = |s: &&PassSet| {
                wanted(s.backend) && s.versions.are_those_of(device) && self.is_recent(s.since)
            };
            for pass_set in evidence.pass_sets.iter().filter(counts) {
                passed.insert_all(&pass_set.passed);
                unsupported.insert_all(&pass_set.unsupported);
            }
            (passed, unsupported)
        };
        // A hardware case tests the board, so its pass on either back end will do.
        let on_any = valid(&|backend| backends.contains(&backend));
        let mut first_open = None;
        for &backend in &backends {
            let on_this = valid(&|own| own == backend);
            for requirement @ Requirement { case, key, enough, .. } in self.requirements_of(device)
            {
                let (passed, unsupported) = match case.family {
                    Family::Conformance => &on_this,
                    Family::Hardware if backends.iter().min() == Some(&backend) => &on_any,
                    Family::Hardware => continue,
                };
                if passed.intersects(enough) {
                    qualified.passed += 1;
                } else if key.is_some_and(|key| unsupported.contains(key)) && !case.required {
                    qualified.unsupported += 1;
                } else if applicable.cover_case(&case.name) {
                    qualified.waived += 1;
                } else {
                    qualified.open += 1;
                    first_open.get_or_insert((requirement, backend));
                }
            }
        }
        first_open
    }

    fn why_open(
        &self,
        requirement: &Requirement,
        backend: Backend,
        device: &Device,
        evidence: &Evidence,
        host: &Evidence,
    ) -> WhyOpen {
        let pass_sets =
            || evidence.pass_sets.iter().rev().filter(|pass_set| pass_set.backend == backend);
        let passing = |variants| pass_sets().find(|pass_set| pass_set.passed.intersects(variants));
        match passing(&requirement.enough).or_else(|| passing(&requirement.any)) {
            Some(pass_set) if !pass_set.versions.are_those_of(device) => WhyOpen::OtherVersions,
            Some(pass_set) if !self.is_recent(pass_set.since) => WhyOpen::TooOld,
            Some(_) => WhyOpen::TooLight,
            None if evidence
                .faults
                .iter()
                .chain(&host.faults)
                .any(|fault| requirement.any.contains(fault.case)) =>
            {
                WhyOpen::Failed
            }
            None if pass_sets().any(|s| s.unsupported.intersects(&requirement.any)) => {
                match requirement.case.required {
                    true => WhyOpen::Unsupported,
                    false => WhyOpen::UnsupportedBefore,
                }
            }
            None => WhyOpen::NotRun,
        }
    }
}
