//! Health: a pure function of what is stored about a node, the policy, and the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::text::counted;
use gpufarm_model::{
    CaseName, Class, Device, DeviceHealth, Family, Figure, Finding, FindingCode, Health,
    NodeHealth, Outcome, Remedy, SuiteStanding, Timestamp, format_duration, format_figure,
};

use crate::bitmap::Bitmap;
use crate::evidence::{Fault, Incident, Mark, Measure, Sitting};
use crate::node::Absence;
use crate::{Evidence, Knowledge, NodeFacts, NodeRecord, telemetry};

/// This many separate spells of hanging or crashing within this time is a pattern.
const RECURRING: (usize, Duration) = (3, Duration::from_secs(30 * 86_400));
/// Every device that took part shows these faults, and none is to blame, so they are the node's.
const SHARED: [FindingCode; 2] = [FindingCode::BadLink, FindingCode::SiteNodeTest];

#[derive(Debug, Clone)]
pub struct Policy {
    /// The cases that a healthy device has passed, unless it does not support them.
    pub required: Vec<CaseName>,
    /// How long a pass counts.
    pub freshness: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// States and reasons.
    Brief,
    /// Also each device's suites, telemetry and figures.
    Full,
}

/// Judges nodes as of one moment.
#[derive(Debug)]
pub struct Judge<'a> {
    pub(crate) knowledge: &'a Knowledge,
    pub(crate) now: Timestamp,
    freshness: Duration,
    /// Each required case, with its variants.
    required: Vec<(&'a CaseName, Bitmap)>,
}

fn worst<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Health {
    findings.into_iter().map(|finding| finding.state).max().unwrap_or(Health::Healthy)
}

fn holds(sitting: &Sitting, variants: &Bitmap) -> bool {
    sitting.passed.intersects(variants) || sitting.unsupported.intersects(variants)
}

pub(crate) fn describe_slowness(measure: &Measure, knowledge: &Knowledge) -> String {
    let (series, baseline) = &knowledge.series[measure.series];
    let percent = baseline.relative(measure.value, series.better).unwrap_or(1.0) * 100.0;
    let (value, unit, peers) = (format_figure(measure.value), &series.unit, baseline.peers);
    format!("{value} {unit}, at {percent:.0}% of the median speed of {peers} peers")
}

impl<'a> Judge<'a> {
    pub fn new(policy: &'a Policy, knowledge: &'a Knowledge, now: Timestamp) -> Self {
        let required =
            policy.required.iter().map(|case| (case, knowledge.cases.variants(case, |_| true)));
        Self { knowledge, now, freshness: policy.freshness, required: required.collect() }
    }

    pub fn node(&self, facts: &NodeFacts, connected: bool, detail: Detail) -> NodeHealth {
        let record = &facts.record;
        let judge =
            |device: &Device| self.device(record, device, facts.evidence_of(&device.id), detail);
        let devices: Vec<_> = record.devices().map(judge).collect();
        let findings = self.node_findings(facts, |_| false);
        NodeHealth {
            name: record.name.clone(),
            state: worst(findings.iter().chain(devices.iter().flat_map(|device| &device.reasons))),
            connected,
            last_seen: facts.last_seen(connected, self.now),
            hold: record.hold.clone(),
            labels: record.labels.clone(),
            findings,
            devices,
        }
    }

    /// The findings that belong to no one device.
    pub(crate) fn node_findings(
        &self,
        facts: &NodeFacts,
        is_waived: impl Fn(&CaseName) -> bool,
    ) -> Vec<Finding> {
        let record = &facts.record;
        if !record.has_connected() {
            let finding =
                Finding::new(FindingCode::NeverConnected, "its agent has never connected");
            return vec![finding.advising("start `farmctl agent` on it, under this name")];
        }
        let faults = || {
            record
                .devices()
                .filter_map(|device| facts.evidence.get(&device.id))
                .flat_map(|e| &e.faults)
        };
        let mut findings = Vec::new();
        for code in SHARED {
            let stands = |fault: &&Fault| {
                fault.code == code && !self.knowledge.cases.name(fault.case).is_some_and(&is_waived)
            };
            findings.extend(self.faults(faults().filter(stands).take(1)));
        }
        findings.extend(record.roll_call());
        findings.extend(record.lame().map(|why| Finding::new(FindingCode::DeviceUnreachable, why)));
        findings.extend(record.reboot.iter().map(|(at, what)| {
            let finding = Finding::new(
                FindingCode::Rebooted,
                format!("the node was back from a reboot {}; {what}", self.ago(*at)),
            );
            finding
                .advising("read its BMC's log, check its power and cooling, and `farmctl clear` it")
        }));
        let silence = record
            .silent
            .map(|since| format!("the node fell silent in mid-test {}", self.ago(since)));
        findings.extend(silence.map(|message| Finding::new(FindingCode::Silent, message)));
        findings.extend(record.strays.iter().map(|(_, incident)| logged(incident)));
        findings.extend(
            record
                .vitals
                .trouble
                .iter()
                .map(|why| Finding::new(FindingCode::TelemetryBlocked, why)),
        );
        if record.devices().next().is_none() {
            findings.push(Finding::new(FindingCode::NoDevices, record.inventory.why_empty()));
        }
        findings
    }

    fn device(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
        detail: Detail,
    ) -> DeviceHealth {
        let mut reasons = self.device_findings(node, device, evidence);
        // What is missing for `healthy` is beside the point while something is known to be wrong.
        if reasons.is_empty() {
            reasons.extend(self.gap(node, device, evidence));
        }
        let is_full = detail == Detail::Full;
        DeviceHealth {
            device: device.clone(),
            state: worst(&reasons),
            reasons,
            suites: if is_full { self.standings(evidence) } else { Vec::new() },
            reading: node.vitals.of(device).filter(|_| is_full).cloned(),
            figures: evidence
                .measures
                .iter()
                .filter(|_| is_full)
                .filter_map(|m| self.figure(m))
                .collect(),
            load: evidence.load.time(device, Timestamp::default(), Family::Hardware),
        }
    }

    /// All that is known to be wrong with a device, worst first.
    pub(crate) fn device_findings(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Vec<Finding> {
        let mut reasons = self.faults(evidence.faults.iter().filter(|f| !SHARED.contains(&f.code)));
        reasons.extend(self.presence(node, device));
        if let Some(reading) = node.vitals.of(device) {
            reasons.extend(telemetry::standing_findings(reading, node.usual_links(&device.model)));
        }
        reasons.extend(evidence.incidents.iter().map(logged));
        for measure in evidence.measures.iter().filter(|measure| measure.mark == Mark::Slow) {
            let case = self.case_name(self.knowledge.series[measure.series].0.variant);
            let finding = Finding::new(
                FindingCode::Slow,
                format!("{case}: {}", describe_slowness(measure, self.knowledge)),
            );
            reasons.push(
                finding.advising(
                    "check its cooling, power and clock settings, and run the case again",
                ),
            );
        }
        let (spells, window) = RECURRING;
        let is_own = |(at, signature): &&(Timestamp, Option<_>)| {
            self.now.since(*at) <= window
                && !signature.is_some_and(|s| self.knowledge.is_software(s))
        };
        let recent = evidence.stalls.iter().filter(is_own).count();
        if recent >= spells {
            let message = format!(
                "hung, crashed or was reset on {recent} occasions in {}",
                format_duration(window)
            );
            reasons.push(Finding::new(FindingCode::RecurringHangs, message));
        }
        reasons.sort_by_key(|reason| (Reverse(reason.state), reason.code));
        reasons.dedup_by_key(|reason| reason.code);
        reasons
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

    fn ago(&self, then: Timestamp) -> String {
        format!(
            "{} ago",
            format_duration(Duration::from_secs(self.now.since(then).as_secs().max(1)))
        )
    }

    fn case_name(&self, key: usize) -> &str {
        self.knowledge.cases.name(key).map_or("a case", CaseName::as_str)
    }

    /// One finding for each kind of failure that stands.
    fn faults<'f>(&self, faults: impl Iterator<Item = &'f Fault>) -> Vec<Finding> {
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
            match (code, triage) {
                (_, Some(Class::Software)) => finding.advising("peers fail alike, so mend the driver or the runtime, and test again"),
                (FindingCode::WrongAnswer, Some(Class::Intermittent)) => {
                    finding.advising("drain the node and run a burn-in; return the GPU if that fails, or else `farmctl clear` it")
                }
                (FindingCode::WrongAnswer, Some(Class::Inconclusive) | None) => {
                    finding.advising("drain the node, and replay the case on a peer; if that passes, return this GPU")
                }
                (FindingCode::SiteTest | FindingCode::SiteNodeTest, _) => {
                    finding.advising("drain the node, and run the test's command there to see all that it says")
                }
                _ => finding,
            }
        };
        by_code.into_iter().map(describe).collect()
    }

    /// What keeps the device from being tested, if anything does.
    fn presence(&self, node: &NodeRecord, device: &Device) -> Option<Finding> {
        let unreachable = |message: String| Finding::new(FindingCode::DeviceUnreachable, message);
        let Some(gone) = node.absent.iter().find(|gone| gone.device.id == device.id) else {
            let why = device.obstacle.as_deref().unwrap_or("no runtime can use the device");
            return device.access.is_empty().then(|| unreachable(why.into()));
        };
        let ago = self.ago(gone.since);
        Some(match node.absence(device) {
            Absence::Missing => Finding::new(FindingCode::DeviceMissing, format!("the device vanished {ago}"))
                .advising("drain and reboot the node, and reseat the GPU; if it was taken out, `farmctl retire` it"),
            Absence::Masked => {
                let masks = node.inventory.masks.join(" and ");
                unreachable(format!("the device is not listed while {masks} is set")).advising("start the agent without the mask")
            }
            Absence::Unreachable => {
                let how = node.inventory.breakage().map(|how| format!(": {how}")).unwrap_or_default();
                unreachable(format!("the runtime that listed it stopped working {ago}{how}"))
            },
        })
    }

    /// The required cases that the device has not come through on its driver, later than `after`.
    fn lacking(
        &self,
        device: &Device,
        evidence: &Evidence,
        after: Timestamp,
    ) -> Vec<&(&CaseName, Bitmap)> {
        let counts =
            |sitting: &&Sitting| sitting.versions.driver == device.driver && sitting.since > after;
        let valid: Vec<_> = evidence.sittings.iter().filter(counts).collect();
        let earned = valid.iter().any(|sitting| !sitting.passed.is_empty());
        let is_held = |variants| earned && valid.iter().any(|sitting| holds(sitting, variants));
        self.required.iter().filter(|(_, variants)| !is_held(variants)).collect()
    }

    /// What the device has yet to pass, and the likeliest reason why.
    fn gap(&self, node: &NodeRecord, device: &Device, evidence: &Evidence) -> Option<Finding> {
        let oldest = self.now - self.freshness;
        let lacking = self.lacking(device, evidence, oldest);
        let (first, variants) = lacking.first()?;
        let earlier = evidence.sittings.iter().filter(|sitting| holds(sitting, variants));
        let (missing, all) = (lacking.len(), self.required.len());
        let (code, message) = match earlier.max_by_key(|sitting| sitting.since) {
            Some(Sitting { versions, .. }) if versions.driver != device.driver => (
                FindingCode::DriverChanged,
                format!("last passed on driver {}, and now has {}", versions.driver, device.driver),
            ),
            Some(sitting) if sitting.since <= oldest => {
                let (ago, limit) = (self.ago(sitting.since), format_duration(self.freshness));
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

    fn figure(&self, measure: &Measure) -> Option<Figure> {
        let (series, baseline) = self.knowledge.series.get(measure.series)?;
        Some(Figure {
            case: self.knowledge.cases.name(series.variant)?.clone(),
            backend: series.backend,
            metric: series.metric.clone(),
            unit: series.unit.clone(),
            value: measure.value,
            peers: baseline.peers,
            median: baseline.median,
            relative: baseline.relative(measure.value, series.better),
            slow: measure.mark == Mark::Slow,
        })
    }

    /// For each suite its worst standing failure, or else its latest pass.
    fn standings(&self, evidence: &Evidence) -> Vec<SuiteStanding> {
        let mut suites = BTreeMap::<&str, (Outcome, Timestamp)>::new();
        let mut note = |case: usize, outcome: Outcome, at: Timestamp| {
            let Some(name) = self.knowledge.cases.name(case) else { return };
            let standing = suites.entry(name.suite()).or_insert((outcome, at));
            if outcome == standing.0 {
                standing.1 = standing.1.max(at);
            } else if outcome.worst(standing.0) == outcome {
                *standing = (outcome, at);
            }
        };
        for sitting in &evidence.sittings {
            sitting.passed.iter().for_each(|case| note(case, Outcome::Pass, sitting.since));
            sitting.unsupported.iter().for_each(|c| note(c, Outcome::Unsupported, sitting.since));
        }
        evidence.faults.iter().for_each(|fault| note(fault.case, fault.outcome(), fault.at));
        let standing =
            |(suite, (outcome, at)): (&str, _)| SuiteStanding { suite: suite.into(), outcome, at };
        suites.into_iter().map(standing).collect()
    }
}

fn logged(incident: &Incident) -> Finding {
    Finding::new(incident.code, format!("the kernel logged: {}", incident.line))
}
