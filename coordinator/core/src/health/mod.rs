//! Health: a pure function of what is stored about a node, the policy, and the time.

mod detail;
mod faults;
mod passes;

use std::cmp::Reverse;
use std::time::Duration;

use gpufarm_model::{
    CaseName, Device, DeviceHealth, DeviceKind, Family, Finding, FindingCode, Health, NodeHealth,
    PciAddress, Severities, Timestamp, format_duration, format_number,
};

use crate::bitmap::Bitmap;
use crate::evidence::{Fault, Incident, Mark, Measure};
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
    pub severities: Severities,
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
    severities: &'a Severities,
    /// Each required case, with its variants.
    required: Vec<(&'a CaseName, Bitmap)>,
}

fn worst<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Health {
    findings.into_iter().map(|finding| finding.state).max().unwrap_or(Health::Healthy)
}

pub(crate) fn describe_slowness(measure: &Measure, knowledge: &Knowledge) -> String {
    let (series, baseline) = &knowledge.series[measure.series];
    let (value, unit, peers) = (format_number(measure.value), &series.unit, baseline.peers);
    if let Some(nominal) = baseline.nominal.filter(|_| baseline.is_below_nominal(measure.value)) {
        let percent = measure.value / nominal * 100.0;
        return format!("{value} {unit}, at {percent:.0}% of the board's nominal rate");
    }
    let percent = baseline.relative(measure.value, series.better).unwrap_or(1.0) * 100.0;
    format!("{value} {unit}, at {percent:.0}% of the median speed of {peers} peers")
}

impl<'a> Judge<'a> {
    pub fn new(policy: &'a Policy, knowledge: &'a Knowledge, now: Timestamp) -> Self {
        let required =
            policy.required.iter().map(|case| (case, knowledge.cases.variants(case, |_| true)));
        let (freshness, severities) = (policy.freshness, &policy.severities);
        Self { knowledge, now, freshness, severities, required: required.collect() }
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
            notices: self.notices(facts),
        }
    }

    /// The node's own notices, and then its devices'.
    pub(crate) fn notices(&self, facts: &NodeFacts) -> Vec<Finding> {
        let record = &facts.record;
        let of_devices = record.devices().flat_map(|device| {
            let slot = device.pci.map(|pci| PciAddress { function: 0, ..pci }.to_string());
            let place = slot.unwrap_or_else(|| device.id.to_string());
            let all = self.all_of_device(record, device, facts.evidence_of(&device.id));
            all.into_iter().filter(Finding::is_notice).map(move |notice| (place.clone(), notice))
        });
        let mut notices = self.all_of_node(facts, |_| false);
        notices.retain(Finding::is_notice);
        notices.extend(telemetry::merged(of_devices, record.snapshot.boards.len()));
        notices
    }

    /// The findings that belong to no one device.
    pub(crate) fn node_findings(
        &self,
        facts: &NodeFacts,
        is_waived: impl Fn(&CaseName) -> bool,
    ) -> Vec<Finding> {
        let mut findings = self.all_of_node(facts, is_waived);
        findings.retain(|finding| !finding.is_notice());
        findings
    }

    /// Gives findings the site's severities, and adds those of the kernel's log.
    fn weighed<'i>(
        &self,
        findings: Vec<Finding>,
        incidents: impl Iterator<Item = &'i Incident>,
    ) -> Vec<Finding> {
        let findings = findings.into_iter().map(|finding| self.severities.apply(finding, None));
        findings.chain(incidents.map(|it| telemetry::logged(it, self.severities))).collect()
    }

    fn all_of_node(
        &self,
        facts: &NodeFacts,
        is_waived: impl Fn(&CaseName) -> bool,
    ) -> Vec<Finding> {
        let record = &facts.record;
        if !record.has_connected() {
            let finding =
                Finding::new(FindingCode::NeverConnected, "its agent has never connected");
            return vec![finding.advising("start the agent on it, under this name")];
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
        findings.extend(record.inventory_check());
        findings.extend(
            record.broken_backend().map(|why| Finding::new(FindingCode::DeviceUnreachable, why)),
        );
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
        findings.extend(telemetry::node_findings(&record.snapshot));
        if record.devices().next().is_none() {
            findings.push(Finding::new(FindingCode::NoDevices, record.inventory.why_empty()));
        }
        self.weighed(findings, record.strays.iter().map(|(_, incident)| incident))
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
        let is_blind_spot = |it: &mut Finding| {
            it.code == FindingCode::TelemetryMissing && it.state == Health::Unknown
        };
        let blind_spot = reasons.extract_if(.., is_blind_spot).last();
        if reasons.is_empty() {
            reasons.extend(self.gap(node, device, evidence).or(blind_spot));
        }
        let is_full = detail == Detail::Full;
        DeviceHealth {
            device: device.clone(),
            state: worst(&reasons),
            reasons,
            suites: if is_full { self.standings(evidence) } else { Vec::new() },
            reading: node.snapshot.of(device).filter(|_| is_full).cloned(),
            figures: evidence
                .measures
                .iter()
                .filter(|_| is_full)
                .filter_map(|m| self.figure(m))
                .collect(),
            load: evidence.load.time(device, Family::Hardware, |_| true),
        }
    }

    /// All that is known to be wrong with a device, worst first.
    pub(crate) fn device_findings(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Vec<Finding> {
        let mut reasons = self.all_of_device(node, device, evidence);
        reasons.retain(|reason| !reason.is_notice());
        reasons.sort_by_key(|reason| (Reverse(reason.state), reason.code));
        reasons.dedup_by_key(|reason| reason.code);
        reasons
    }

    fn all_of_device(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Vec<Finding> {
        let mut reasons = self.faults(evidence.faults.iter().filter(|f| !SHARED.contains(&f.code)));
        let (presence, board) = (self.presence(node, device), node.snapshot.of(device));
        if presence.is_none() && device.kind == DeviceKind::Gpu {
            reasons.extend(telemetry::blind_spot(board));
        }
        reasons.extend(presence);
        if let Some(board) = board {
            let expected = node.surroundings(self.knowledge).expected(board);
            reasons.extend(telemetry::board_findings(board, &expected));
        }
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
        self.weighed(reasons, evidence.incidents.iter())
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

    /// What keeps the device from being tested, if anything does.
    fn presence(&self, node: &NodeRecord, device: &Device) -> Option<Finding> {
        let unreachable = |message: String| Finding::new(FindingCode::DeviceUnreachable, message);
        let Some(gone) = node.absent.iter().find(|gone| gone.device.id == device.id) else {
            let why = device.unusable_reason.as_deref().unwrap_or("no runtime can use the device");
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
}
