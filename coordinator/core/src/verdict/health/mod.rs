//! Health: a pure function of what is stored about a node, the policy, and the time.

mod detail;
mod faults;
mod parts;
mod passes;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::{
    Advice, CaseName, Device, DeviceHealth, DeviceId, DeviceKind, EvidenceBasis, Family, Finding,
    FindingCode, Health, Locator, NodeBasis, NodeHealth, PciAddress, RawFinding, Repair, Timestamp,
};

use crate::evidence::{Fault, Incident, Mark, RequiredCases};
use crate::fleet::Absence;
use crate::index::VariantIndex;
use crate::parts::PartFindings;
use crate::{Evidence, Knowledge, NodeEvidence, NodeFacts, NodeRecord, Policy, telemetry};

/// This many separate spells of hanging or crashing within this time is a pattern.
const RECURRING: (usize, Duration) = (3, Duration::from_secs(30 * 86_400));
/// Likewise, of faults that an operator has cleared.
const REPEATED: (usize, Duration) = (3, Duration::from_secs(180 * 86_400));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// States and reasons.
    Brief,
    /// Also each device's suites, telemetry and figures, the ports' counters and the host.
    Full,
}

/// Judges nodes as of one moment.
#[derive(Debug)]
pub struct Judge<'a> {
    pub(crate) knowledge: &'a Knowledge,
    pub(crate) now: Timestamp,
    policy: &'a Policy,
    required: RequiredCases<'a>,
}

/// What a verdict leaves out of a node's own findings.
#[derive(Default, Clone, Copy)]
pub(crate) struct Exemptions<'a> {
    pub is_waived: Option<&'a dyn Fn(&CaseName) -> bool>,
    /// The verdict is on one back end alone, so it is no matter that the other is broken.
    pub broken_backend: bool,
}

fn worst<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Health {
    findings.into_iter().map(|finding| finding.state).max().unwrap_or(Health::Healthy)
}

fn take_notices(findings: &mut Vec<RawFinding>) -> Vec<RawFinding> {
    findings.extract_if(.., |finding| finding.is_notice()).collect()
}

/// With one finding of each code.
fn worst_first(mut reasons: Vec<RawFinding>) -> Vec<RawFinding> {
    reasons.sort_by_key(|reason| (Reverse(reason.state), reason.code));
    reasons.dedup_by_key(|reason| reason.code);
    reasons
}

impl<'a> Judge<'a> {
    pub fn new(policy: &'a Policy, knowledge: &'a Knowledge, now: Timestamp) -> Self {
        Self { knowledge, now, policy, required: RequiredCases::new(policy, knowledge, now) }
    }

    pub(crate) fn worded(&self, findings: Vec<RawFinding>) -> Vec<Finding> {
        findings.into_iter().map(|finding| finding.worded(&self.policy.wording)).collect()
    }

    /// The node's devices that have a finding of their own which a repair could lift.
    pub(crate) fn faulty_devices(
        &self,
        node: &NodeRecord,
        evidence: &NodeEvidence,
    ) -> BTreeMap<DeviceId, Repair> {
        let is_fault =
            |it: &RawFinding| it.state > Health::Unknown && it.code != FindingCode::RepeatOffender;
        let repair = |device: &Device| {
            let findings = self.device_findings(node, device, evidence.of(&device.id));
            let code = findings.into_iter().find(is_fault)?.code;
            Some((device.id.clone(), Repair { at: self.now, code }))
        };
        node.all_devices().filter_map(repair).collect()
    }

    fn recent_repairs(&self, evidence: &Evidence) -> Vec<Repair> {
        evidence.repairs.iter().copied().filter(|it| self.now.since(it.at) <= REPEATED.1).collect()
    }

    fn past_faults(&self, evidence: &Evidence) -> Option<RawFinding> {
        let repairs = self.recent_repairs(evidence);
        let (times, last) = (repairs.len(), repairs.last()?.code);
        let basis = EvidenceBasis::Cleared { times, window: REPEATED.1, last };
        Some(match times >= REPEATED.0 {
            true => RawFinding::new(FindingCode::RepeatOffender, basis)
                .advising(Advice::ReturnRepeatOffender),
            false => RawFinding::new(FindingCode::FailedBefore, basis).advising(Advice::OfSignal),
        })
    }

    pub fn node(&self, facts: &NodeFacts, connected: bool, detail: Detail) -> NodeHealth {
        let record = &facts.record;
        let (mut devices, mut of_devices) = (Vec::new(), Vec::new());
        for device in record.devices() {
            let mut all = self.all_of_device(record, device, facts.evidence.of(&device.id));
            of_devices.push((device, take_notices(&mut all)));
            devices.push(self.device(facts, device, worst_first(all), detail));
        }
        let parts = self.parts(facts, Exemptions::default());
        let mut findings = self.all_of_node(facts, Exemptions::default());
        let notices = self.join_notices(record, take_notices(&mut findings), of_devices, &parts);
        findings.extend(parts.host.into_iter().filter(|finding| !finding.is_notice()));
        let findings = self.worded(findings);
        let ports = Vec::from_iter(parts.ports.into_iter().map(|it| self.port(facts, it, detail)));
        let of_devices = devices.iter().flat_map(|device| &device.reasons);
        let of_ports = ports.iter().flat_map(|port| &port.reasons);
        NodeHealth {
            name: record.name.clone(),
            state: worst(findings.iter().chain(of_devices).chain(of_ports)),
            connected,
            last_seen: facts.last_seen(connected, self.now),
            hold: record.hold.clone(),
            service: None,
            labels: record.labels.clone(),
            findings,
            devices,
            ports,
            product: record.snapshot.product.clone(),
            host: record.snapshot.host.as_ref().filter(|_| detail == Detail::Full).cloned(),
            notices,
        }
    }

    pub(crate) fn notices(&self, facts: &NodeFacts, parts: &PartFindings) -> Vec<Finding> {
        let record = &facts.record;
        let of_devices = record.devices().map(|device| {
            let evidence = facts.evidence.of(&device.id);
            (device, take_notices(&mut self.all_of_device(record, device, evidence)))
        });
        let own = take_notices(&mut self.all_of_node(facts, Exemptions::default()));
        self.join_notices(record, own, of_devices.collect(), parts)
    }

    /// The node's own notices, then its devices', and then its host's and ports'.
    fn join_notices(
        &self,
        record: &NodeRecord,
        mut notices: Vec<RawFinding>,
        of_devices: Vec<(&Device, Vec<RawFinding>)>,
        parts: &PartFindings,
    ) -> Vec<Finding> {
        let place = |device: &Device| match device.pci {
            Some(pci) => Locator::Slot(PciAddress { function: 0, ..pci }),
            None => Locator::Id(device.id.clone()),
        };
        let of_devices = of_devices.into_iter().flat_map(|(device, notices)| {
            notices.into_iter().map(move |notice| (place(device), notice))
        });
        notices.extend(telemetry::merged(of_devices, record.snapshot.boards.len()));
        notices.extend(parts.notices());
        self.worded(notices)
    }

    /// The findings that belong to no one device, but for those of [`Self::parts`].
    pub(crate) fn node_findings(
        &self,
        facts: &NodeFacts,
        exemptions: Exemptions<'_>,
    ) -> Vec<RawFinding> {
        let mut findings = self.all_of_node(facts, exemptions);
        findings.retain(|finding| !finding.is_notice());
        findings
    }

    /// Gives findings the site's severities, and adds those of the kernel's log.
    fn weighed<'i>(
        &self,
        findings: Vec<RawFinding>,
        incidents: impl Iterator<Item = &'i Incident>,
    ) -> Vec<RawFinding> {
        let findings =
            findings.into_iter().map(|finding| self.policy.severities.apply(finding, None));
        findings.chain(incidents.map(|it| telemetry::logged(it, &self.policy.severities))).collect()
    }

    fn all_of_node(&self, facts: &NodeFacts, exemptions: Exemptions<'_>) -> Vec<RawFinding> {
        let record = &facts.record;
        if !record.has_connected() {
            let finding = RawFinding::new(FindingCode::NeverConnected, NodeBasis::NeverConnected);
            return vec![finding.advising(Advice::StartAgent)];
        }
        let host = facts.evidence.of_host();
        let stands = |fault: &&Fault| !self.is_waived(fault.case, exemptions);
        // Both ends of a bad link have its fault, and neither is to blame.
        let of_devices = record.devices().flat_map(|device| &facts.evidence.of(&device.id).faults);
        let bad_link = of_devices.filter(stands).find(|fault| fault.code == FindingCode::BadLink);
        let mut findings =
            self.faults(bad_link.into_iter().chain(host.faults.iter().filter(stands)));
        let is_own = |case: &CaseName| {
            case.is_of_node() && !exemptions.is_waived.is_some_and(|is_waived| is_waived(case))
        };
        let mut slow =
            record.devices().flat_map(|it| self.slowness(facts.evidence.of(&it.id), is_own));
        findings.extend(slow.next());
        findings.extend(record.inventory_check());
        findings.extend(
            record
                .broken_backend()
                .filter(|_| !exemptions.broken_backend)
                .map(|why| RawFinding::new(FindingCode::DeviceUnreachable, why)),
        );
        findings.extend(record.reboot.clone().map(|(at, outage)| {
            let basis = NodeBasis::Rebooted { ago: self.now.since(at), outage };
            RawFinding::new(FindingCode::Rebooted, basis).advising(Advice::InspectAfterReboot)
        }));
        findings.extend(record.silent.map(|at| {
            RawFinding::new(FindingCode::Silent, NodeBasis::FellSilent { ago: self.now.since(at) })
        }));
        findings.extend(telemetry::node_findings(&record.snapshot));
        if record.devices().next().is_none() {
            findings.push(RawFinding::new(FindingCode::NoDevices, record.inventory.why_empty()));
        }
        self.weighed(findings, host.incidents.iter().filter(|incident| !incident.is_of_part()))
    }

    fn device(
        &self,
        facts: &NodeFacts,
        device: &Device,
        mut reasons: Vec<RawFinding>,
        detail: Detail,
    ) -> DeviceHealth {
        let (node, evidence) = (&facts.record, facts.evidence.of(&device.id));
        // What is missing for `healthy` is beside the point while something is known to be wrong.
        let is_blind_spot = |it: &mut RawFinding| {
            it.code == FindingCode::TelemetryMissing && it.state == Health::Unknown
        };
        let blind_spot = reasons.extract_if(.., is_blind_spot).last();
        if reasons.is_empty() {
            reasons.extend(self.gap(node, device, evidence).or(blind_spot));
        }
        let (reasons, is_full) = (self.worded(reasons), detail == Detail::Full);
        DeviceHealth {
            device: device.clone(),
            state: worst(&reasons),
            reasons,
            suites: if is_full {
                self.suites(evidence, facts.evidence.of_host())
            } else {
                Vec::new()
            },
            reading: node.snapshot.of(device).filter(|_| is_full).cloned(),
            figures: evidence
                .measures
                .iter()
                .filter(|_| is_full)
                .filter_map(|m| self.metric_value(m))
                .collect(),
            load: evidence.load.time(device, Family::Hardware, |_| true),
            repairs: self.recent_repairs(evidence),
        }
    }

    /// All that is known to be wrong with a device, worst first.
    pub(crate) fn device_findings(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Vec<RawFinding> {
        let mut reasons = self.all_of_device(node, device, evidence);
        reasons.retain(|reason| !reason.is_notice());
        worst_first(reasons)
    }

    fn all_of_device(
        &self,
        node: &NodeRecord,
        device: &Device,
        evidence: &Evidence,
    ) -> Vec<RawFinding> {
        let mut reasons =
            self.faults(evidence.faults.iter().filter(|f| f.code != FindingCode::BadLink));
        let (presence, board) = (self.presence(node, device), node.snapshot.of(device));
        if presence.is_none() && device.kind == DeviceKind::Gpu {
            reasons.extend(telemetry::blind_spot(board));
        }
        reasons.extend(presence);
        if let Some(board) = board {
            let expected = node.surroundings(&self.knowledge.norms).expected(board);
            reasons.extend(telemetry::board_findings(board, &expected));
        }
        reasons.extend(self.slowness(evidence, |case| !case.is_of_node()));
        for (pci, finding) in node.parts.errors.of_host(self.now) {
            reasons.extend(pci.zip(device.pci).filter(|(a, b)| a.same_board(*b)).map(|_| finding));
        }
        let (spells, window) = RECURRING;
        let is_own = |(at, signature): &&(Timestamp, Option<_>)| {
            self.now.since(*at) <= window
                && !signature.is_some_and(|s| self.knowledge.software.contains(s))
        };
        let recent = evidence.stalls.iter().filter(is_own).count();
        if recent >= spells {
            let basis = EvidenceBasis::Stalled { times: recent, window };
            reasons.push(RawFinding::new(FindingCode::RecurringHangs, basis));
        }
        reasons.extend(self.past_faults(evidence));
        self.weighed(reasons, evidence.incidents.iter())
    }

    /// The figures that were confirmed as slow, of the cases that `is_meant` picks.
    fn slowness(
        &self,
        evidence: &Evidence,
        is_meant: impl Fn(&CaseName) -> bool,
    ) -> impl Iterator<Item = RawFinding> {
        let Knowledge { baselines, variants, .. } = self.knowledge;
        evidence.measures.iter().filter(|it| it.mark == Mark::Slow).filter_map(move |measure| {
            let case =
                variants.name(baselines[measure.series].0.variant).filter(|it| is_meant(it))?;
            let basis =
                EvidenceBasis::Slow { case: case.clone(), slowness: baselines.slowness(measure) };
            Some(RawFinding::new(FindingCode::Slow, basis).advising(Advice::CheckSpeed))
        })
    }

    fn is_waived(&self, case: VariantIndex, exemptions: Exemptions<'_>) -> bool {
        self.knowledge
            .variants
            .name(case)
            .zip(exemptions.is_waived)
            .is_some_and(|(case, is_waived)| is_waived(case))
    }

    fn case_name(&self, key: VariantIndex) -> Option<&CaseName> {
        self.knowledge.variants.name(key)
    }

    /// What keeps the device from being tested, if anything does.
    fn presence(&self, node: &NodeRecord, device: &Device) -> Option<RawFinding> {
        let unreachable = |basis| RawFinding::new(FindingCode::DeviceUnreachable, basis);
        let Some(gone) = node.absent.iter().find(|gone| gone.device.id == device.id) else {
            let why = || NodeBasis::DeviceUnusable(device.unusable_reason.clone());
            return device.access.is_empty().then(|| unreachable(why()));
        };
        let ago = self.now.since(gone.since);
        Some(match node.absence(device) {
            Absence::Missing => {
                RawFinding::new(FindingCode::DeviceMissing, NodeBasis::DeviceVanished { ago })
                    .advising(Advice::ReseatOrRetire)
            }
            Absence::Masked => unreachable(NodeBasis::DeviceMasked(node.inventory.masks.clone()))
                .advising(Advice::StartAgentUnmasked),
            Absence::Unreachable => {
                unreachable(NodeBasis::RuntimeStopped { ago, breakage: node.inventory.breakage() })
            }
        })
    }
}
