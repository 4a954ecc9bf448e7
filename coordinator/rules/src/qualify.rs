//! Qualification: every expected device against every required case, from the evidence of any
//! number of runs.

use std::borrow::Cow;
use std::time::Duration;

use gpufarm_model::text::counted;
use gpufarm_model::{
    Backend, CaseName, CaseRequest, Catalogue, Device, DeviceKind, DeviceStanding, Family, Finding,
    FindingCode, Floor, Health, NodeStanding, Profile, Qualification, QualifyRequest, SelectError,
    Timestamp, Verdict, Waiver, format_duration,
};

use crate::bitmap::Bitmap;
use crate::evidence::{Mark, Sitting};
use crate::health::Judge;
use crate::knowledge::weight;
use crate::{Evidence, Knowledge, NodeFacts, NodeRecord};

struct Requirement {
    case: CaseRequest,
    /// The case's own number, under which `unsupported` is filed.
    key: Option<usize>,
    /// Every variant of the case, and those that are at least as heavy as required.
    any: Bitmap,
    enough: Bitmap,
}

/// What a device must have passed.
pub struct Standard {
    requirements: Vec<Requirement>,
    backend: Option<Backend>,
    floors: Vec<Floor>,
    since: Timestamp,
    /// The heaviest family among the cases that repeat, of which the time under load must be.
    load: Family,
    heading: Qualification,
}

impl Standard {
    pub fn new(
        request: &QualifyRequest,
        profiles: &[(&str, &str)],
        catalogue: &Catalogue,
        knowledge: &Knowledge,
        now: Timestamp,
    ) -> Result<Self, SelectError> {
        let selection = &request.selection;
        let profile = selection.read_profile(profiles)?;
        let cases = selection.cases(profile.as_ref(), catalogue)?;
        let Profile { duration, floors, .. } = profile.unwrap_or_default();
        let duration = selection.duration.or(duration);

        let backend = selection.backend.map(|backend| backend.to_string()).unwrap_or_default();
        let mut terms = format!("{backend} {}", duration.unwrap_or_default().as_millis());
        let mut requirements = Vec::new();
        for case in cases {
            let Some(spec) = catalogue.get(&case.name) else { continue };
            let params = spec.resolve(&case.params).unwrap_or_default();
            terms += &format!("\n{} {} {}", case.name, spec.version, case.required);
            params.iter().for_each(|(name, value)| terms += &format!(" {name}={value}"));
            let any = knowledge.cases.variants(&case.name, |_| true);
            let enough = knowledge
                .cases
                .variants(&case.name, |own| own.covers(&weight(&params, spec.version)));
            requirements.push(Requirement {
                key: knowledge.cases.key(&case.name),
                case,
                any,
                enough,
            });
        }
        for Floor { model, cases, metric, least, most } in &floors {
            let [least, most] =
                [least, most].map(|bound| bound.map(|b| b.to_string()).unwrap_or_default());
            terms += &format!("\n{model} {cases} {metric} {least} {most}");
        }
        let heading = Qualification {
            title: selection.title(),
            hash: blake3::hash(terms.as_bytes()).to_hex()[..16].into(),
            cases: requirements.len() as u32,
            fabric: requirements
                .iter()
                .map(|r| r.case.name.clone())
                .filter(CaseName::covers_fabric)
                .collect(),
            duration,
            at: now,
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
            since: request.since.unwrap_or_default(),
            heading,
        })
    }

    /// The time since which every device of the node has come through every case, on its present
    /// versions. The beginning of time, if one never has.
    pub(crate) fn oldest_evidence(&self, facts: &NodeFacts) -> Timestamp {
        let of_device = |device: &Device| {
            let sittings = &facts.evidence_of(&device.id).sittings;
            let of_case = |Requirement { key, enough, .. }: &Requirement| {
                let holds = |sitting: &&Sitting| {
                    let is_excused = key.is_some_and(|key| sitting.unsupported.contains(key));
                    sitting.versions.are_those_of(device)
                        && (sitting.passed.intersects(enough) || is_excused)
                };
                sittings.iter().filter(holds).map(|sitting| sitting.since).max()
            };
            self.requirements.iter().map(of_case).min().flatten()
        };
        facts.record.present().map(of_device).min().flatten().unwrap_or_default()
    }

    /// The standings of these nodes.
    pub fn apply(&self, judge: &Judge<'_>, nodes: &[NodeFacts]) -> Qualification {
        Qualification {
            nodes: nodes.iter().map(|node| self.node(judge, node)).collect(),
            ..self.heading.clone()
        }
    }

    fn node(&self, judge: &Judge<'_>, facts: &NodeFacts) -> NodeStanding {
        let record = &facts.record;
        let waivers: Vec<_> =
            record.waivers.iter().filter(|w| w.terms.expires > judge.now).cloned().collect();
        let device = |device: &Device| {
            let excuses = Excuses::of(&waivers, Some(device));
            self.device(judge, record, device, facts.evidence_of(&device.id), &excuses)
        };
        let devices: Vec<_> = record.devices().map(device).collect();
        let excuses = Excuses::of(&waivers, None);
        let mut reasons = judge.node_findings(facts, |case| excuses.cover_case(case));
        let beside_the_point = record.lame().filter(|_| self.backend.is_some());
        reasons.retain(|finding| {
            !excuses.cover_code(finding.code) && Some(&finding.message) != beside_the_point.as_ref()
        });

        let all = reasons.iter().chain(devices.iter().flat_map(|device| &device.reasons));
        let verdict = match all.map(|finding| finding.state).max() {
            Some(Health::Unhealthy | Health::Degraded) => Verdict::Fail,
            Some(_) => Verdict::Incomplete,
            None => Verdict::Pass,
        };
        let notices = judge.notices(facts);
        NodeStanding { name: record.name.clone(), verdict, reasons, devices, waivers, notices }
    }

    fn device(
        &self,
        judge: &Judge<'_>,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
        excuses: &Excuses<'_>,
    ) -> DeviceStanding {
        let knowledge = judge.knowledge;
        let evidence = excuses.strike_from(evidence, knowledge);
        let mut standing = DeviceStanding {
            id: device.id.clone(),
            kind: device.kind,
            model: device.model.clone(),
            serial: device.serial.clone(),
            passed: 0,
            unsupported: 0,
            waived: 0,
            open: 0,
            load: evidence.load.time(device, self.since, self.load),
            has_baseline: false,
            reasons: judge.device_findings(node, device, &evidence),
        };
        self.hold_figures(&mut standing, &evidence, knowledge);
        let first_open = self.count_cells(&mut standing, device, &evidence, excuses);

        let advice = || format!("run `farmctl submit` with this profile and --nodes {}", node.name);
        if let Some((requirement, backend)) = first_open {
            let why = self.why_open(requirement, backend, device, &evidence);
            let cells = counted(standing.open, "cell");
            let message = format!(
                "{cells} without a pass, such as {} on {backend}, which {why}",
                requirement.case.name
            );
            standing.reasons.push(Finding::new(FindingCode::Untested, message).advising(advice()));
        } else if standing.passed + standing.waived == 0 {
            standing
                .reasons
                .push(Finding::new(FindingCode::Untested, "it can run none of the required cases"));
        }
        if let Some(required) = self.heading.duration.filter(|&required| standing.load < required) {
            let [load, required] =
                [standing.load, required].map(|time: Duration| format_duration(time));
            let message = format!("under load for {load} of the required {required}");
            standing.reasons.push(Finding::new(FindingCode::ShortLoad, message).advising(advice()));
        }
        standing.reasons.retain(|finding| !excuses.cover_code(finding.code));
        standing
    }

    /// Returns the first cell that is open.
    fn count_cells(
        &self,
        standing: &mut DeviceStanding,
        device: &Device,
        evidence: &Evidence,
        excuses: &Excuses<'_>,
    ) -> Option<(&Requirement, Backend)> {
        let backends: Vec<_> =
            device.backends().filter(|&own| self.backend.is_none_or(|only| only == own)).collect();
        let valid = |wanted: &dyn Fn(Backend) -> bool| {
            let (mut passed, mut unsupported) = (Bitmap::default(), Bitmap::default());
            let counts = |s: &&Sitting| {
                wanted(s.backend) && s.versions.are_those_of(device) && s.since >= self.since
            };
            for sitting in evidence.sittings.iter().filter(counts) {
                passed.insert_all(&sitting.passed);
                unsupported.insert_all(&sitting.unsupported);
            }
            (passed, unsupported)
        };
        // A hardware case tests the board, so its pass on either back end will do.
        let on_any = valid(&|backend| backends.contains(&backend));
        let mut first_open = None;
        for &backend in &backends {
            let on_this = valid(&|own| own == backend);
            for requirement @ Requirement { case, key, enough, .. } in &self.requirements {
                let (passed, unsupported) = match case.family {
                    Family::Conformance => &on_this,
                    Family::Hardware if backends.iter().min() == Some(&backend) => &on_any,
                    Family::Hardware => continue,
                };
                if passed.intersects(enough) {
                    standing.passed += 1;
                } else if key.is_some_and(|key| unsupported.contains(key)) && !case.required {
                    standing.unsupported += 1;
                } else if excuses.cover_case(&case.name) {
                    standing.waived += 1;
                } else {
                    standing.open += 1;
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
    ) -> &'static str {
        let sittings =
            || evidence.sittings.iter().rev().filter(|sitting| sitting.backend == backend);
        let passing = |variants| sittings().find(|sitting| sitting.passed.intersects(variants));
        match passing(&requirement.enough).or_else(|| passing(&requirement.any)) {
            Some(sitting) if !sitting.versions.are_those_of(device) => {
                "passed on another driver or VBIOS"
            }
            Some(sitting) if sitting.since < self.since => "passed before --since",
            Some(_) => "passed only with lighter parameters, or in an older version",
            None if evidence.faults.iter().any(|fault| requirement.any.contains(fault.case)) => {
                "failed"
            }
            None if sittings().any(|s| s.unsupported.intersects(&requirement.any)) => {
                match requirement.case.required {
                    true => "the device does not support",
                    false => "has not run on these versions with all of the node's devices",
                }
            }
            None => "has not run",
        }
    }

    /// Holds figures against the floors, which the run that took them may not have had, and against
    /// the peers as they are now.
    fn hold_figures(
        &self,
        standing: &mut DeviceStanding,
        evidence: &Evidence,
        knowledge: &Knowledge,
    ) {
        for measure in &evidence.measures {
            let (series, baseline) = &knowledge.series[measure.series];
            let Some(Requirement { case, .. }) =
                self.requirements.iter().find(|r| r.enough.contains(series.variant))
            else {
                continue;
            };
            standing.has_baseline |= baseline.median.is_some();
            for floor in self
                .floors
                .iter()
                .filter(|floor| floor.applies(&series.model, &case.name, &series.metric))
            {
                standing.has_baseline = true;
                let is_known =
                    standing.reasons.iter().any(|finding| finding.code == FindingCode::OutOfLimit);
                let breach = floor.breach(measure.value).filter(|_| !is_known);
                standing.reasons.extend(breach.map(|why| {
                    Finding::new(FindingCode::OutOfLimit, format!("{}: {why}", case.name))
                }));
            }
            // A CPU device's speed varies too much from run to run to be doubted afterwards.
            let is_settled = measure.mark == Mark::Slow
                || (measure.mark == Mark::Compared && series.kind == DeviceKind::Cpu);
            if !is_settled && baseline.is_outlier(measure.value, series.better) {
                let message = format!(
                    "{} looks slow beside its peers, which has not been confirmed",
                    case.name
                );
                standing.reasons.push(
                    Finding::new(FindingCode::Untested, message)
                        .advising("run the case again, to confirm it"),
                );
            }
        }
    }
}

/// The waivers that bear on one device, or on the node itself.
struct Excuses<'a>(Vec<&'a Waiver>);

impl<'a> Excuses<'a> {
    fn of(waivers: &'a [Waiver], device: Option<&Device>) -> Self {
        let bears = |waiver: &&Waiver| {
            waiver.device.is_none() || waiver.device.as_ref() == device.map(|d| &d.id)
        };
        Self(waivers.iter().filter(bears).collect())
    }

    fn cover_all(&self) -> bool {
        self.0.iter().any(|waiver| waiver.terms.suites.is_empty() && waiver.terms.codes.is_empty())
    }

    fn cover_case(&self, case: &CaseName) -> bool {
        self.cover_all()
            || self
                .0
                .iter()
                .flat_map(|waiver| &waiver.terms.suites)
                .any(|pattern| pattern.names(case))
    }

    fn cover_code(&self, code: FindingCode) -> bool {
        self.cover_all() || self.0.iter().any(|waiver| waiver.terms.codes.contains(&code))
    }

    /// The evidence, less the faults and figures of the cases that are waived.
    fn strike_from<'e>(&self, evidence: &'e Evidence, knowledge: &Knowledge) -> Cow<'e, Evidence> {
        let mut evidence = Cow::Borrowed(evidence);
        if !self.0.is_empty() {
            let is_waived =
                |key| knowledge.cases.name(key).is_some_and(|case| self.cover_case(case));
            evidence.to_mut().faults.retain(|fault| !is_waived(fault.case));
            evidence
                .to_mut()
                .measures
                .retain(|measure| !is_waived(knowledge.series[measure.series].0.variant));
        }
        evidence
    }
}
