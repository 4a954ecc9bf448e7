//! A node's verdict on itself, from one look at its telemetry. Schedulers drain on `fail`, so
//! whatever may be the tool's or the set-up's fault is `incomplete`.

use std::cmp::Reverse;

use gpufarm_model::{
    Advice, Class, Declared, DeviceHealth, EvidenceBasis, Finding, FindingCode, GpuCount, Health,
    Locator, LogLine, NodeBasis, NodeHealth, RawFinding, ResultId, RunSummary, Severities, Subject,
    TelemetrySnapshot, Timestamp, Verdict, Wording,
};

use crate::evidence::Incident;
use crate::parts::{PartHistory, Parts};
use crate::telemetry::{self, Surroundings};

/// What the node's own config says that it has.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    pub gpus: Option<u32>,
    pub ports: Option<u32>,
    pub declared: Declared,
}

/// Worst first, and so the notices last. Each message begins with the slots that it is about.
pub fn findings(
    snapshot: &TelemetrySnapshot,
    log: &[LogLine],
    wanted: Wanted,
    site: &Severities,
    wording: &Wording,
) -> Vec<Finding> {
    let Wanted { gpus, ports, declared } = wanted;
    let surroundings = Surroundings { declared, ..Surroundings::alone(snapshot) };
    let of_boards = snapshot.boards.iter().flat_map(|board| {
        let own = telemetry::board_findings(board, &surroundings.expected(board));
        let all = own.into_iter().chain(telemetry::blind_spot(Some(board)));
        all.map(|finding| (Locator::Slot(board.pci), finding))
    });
    let mut findings = telemetry::merged(of_boards, snapshot.boards.len());
    findings.extend(telemetry::node_findings(snapshot));
    findings.extend(count(snapshot, gpus));
    findings.extend(of_parts(snapshot, ports));
    let findings = findings.into_iter().map(|finding| site.apply(finding, None).worded(wording));
    let mut findings: Vec<_> = findings.chain(logged(log, snapshot, site, wording)).collect();
    findings.sort_by_key(|finding| Reverse(finding.state));
    findings
}

/// The findings of the ports and the host, with no history and no peers to go by.
fn of_parts(snapshot: &TelemetrySnapshot, ports_expected: Option<u32>) -> Vec<RawFinding> {
    let (now, peers) = Default::default();
    let history = &PartHistory::of(snapshot, now);
    let parts = Parts { snapshot, history, peers, ports_expected, now }.judge(|_| false);
    parts.iter().filter(|finding| !finding.is_notice()).cloned().chain(parts.notices()).collect()
}

/// The findings in the kernel's log.
pub fn logged(
    log: &[LogLine],
    snapshot: &TelemetrySnapshot,
    site: &Severities,
    wording: &Wording,
) -> Vec<Finding> {
    let finding = |line: &LogLine| {
        let incident =
            Incident::of(line, telemetry::meaning(line, snapshot, site)?, Timestamp::default());
        let port = snapshot.ports.iter().find(|port| port.pci.is_some() && port.pci == line.pci);
        let subject = port.map(|port| Subject::from(&port.name));
        let subject = subject.or(line.pci.map(|pci| Locator::Slot(pci).into()));
        Some(RawFinding { subject, ..telemetry::logged(&incident, site) }.worded(wording))
    };
    log.iter().filter_map(finding).collect()
}

fn count(snapshot: &TelemetrySnapshot, expected: Option<u32>) -> Option<RawFinding> {
    let present = snapshot.boards.len() + snapshot.unnamed.len();
    match expected {
        _ if snapshot.read_error.is_some() => None,
        _ if present == 0 => Some(RawFinding::new(FindingCode::NoDevices, NodeBasis::NoGpuListed)),
        Some(expected) if present != expected as usize => {
            let is_short = present < expected as usize;
            let code =
                if is_short { FindingCode::DeviceMissing } else { FindingCode::InventoryMismatch };
            Some(RawFinding::new(code, NodeBasis::GpuCount(GpuCount { present, expected })))
        }
        _ => None,
    }
}

/// Takes in a run on the node, and the node's health after it. Of that only what the run's own
/// results show is new, and triage has already set the software's faults apart.
///
/// `conformance` are the results in which a conformance case gave a wrong answer, hung or crashed.
/// A bug of the runtime does that too, so each counts only if its case has passed on another GPU.
pub fn add_tests(
    findings: &mut Vec<Finding>,
    run: &RunSummary,
    health: Vec<NodeHealth>,
    conformance: &[ResultId],
    wording: &Wording,
) {
    let unless_unproven = |finding: Finding| {
        let is_proven = matches!(finding.triage, Some(Class::Hardware | Class::Intermittent));
        let is_conformance = finding.result.is_some_and(|id| conformance.contains(&id));
        if is_proven || !is_conformance || finding.state == Health::Unknown {
            return finding;
        }
        let action = (wording.action)(&Advice::RunOnWholeNode, finding.code, finding.triage);
        Finding { state: Health::Unknown, action, ..finding }
    };
    for node in health {
        let of_devices =
            node.devices.into_iter().flat_map(|DeviceHealth { device, reasons, .. }| {
                let subject = Locator::from(&device).into();
                reasons.into_iter().map(move |reason| Finding {
                    message: (wording.subject)(&subject, &reason.message),
                    ..reason
                })
            });
        let all = node.findings.into_iter().chain(of_devices);
        findings.extend(all.filter(|finding| finding.result.is_some()).map(unless_unproven));
    }
    if run.verdict != Some(Verdict::Pass) && verdict(findings, false) != Verdict::Fail {
        let finding = RawFinding::new(FindingCode::Untested, EvidenceBasis::NotAllPassed);
        findings.push(finding.advising(Advice::SeeLocalRun).worded(wording));
    }
    findings.sort_by_key(|finding| Reverse(finding.state));
}

/// With `strict`, what would make the node `degraded` fails it too.
pub fn verdict(findings: &[Finding], strict: bool) -> Verdict {
    let of = |finding: &Finding| match (finding.code, finding.state) {
        (FindingCode::TelemetryBlocked, Health::Degraded) | (_, Health::Unknown) => {
            Verdict::Incomplete
        }
        (_, Health::Unhealthy) => Verdict::Fail,
        (_, Health::Degraded) if strict => Verdict::Fail,
        (_, Health::Degraded | Health::Healthy) => Verdict::Pass,
    };
    findings.iter().map(of).max().unwrap_or(Verdict::Pass)
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{BoardReading, Gauge};

    use super::*;

    #[test]
    fn only_what_is_certainly_the_hardwares_fails() {
        use Verdict::*;
        for (boards, gauge, read_error, verdicts) in [
            (2, None, None, [Pass, Pass]),
            (1, None, None, [Fail, Fail]),
            (3, None, None, [Pass, Fail]),
            (0, None, None, [Incomplete, Incomplete]),
            (1, None, Some("NVML failed"), [Incomplete, Incomplete]),
            (2, Some(Gauge::PersistenceOff), None, [Pass, Pass]),
            (2, Some(Gauge::RemapPending), None, [Pass, Fail]),
            (1, Some(Gauge::UncorrectedErrors), Some("NVML failed"), [Fail, Fail]),
        ] {
            let gauges = gauge.map(|gauge| (gauge, 1.0)).into_iter().collect();
            let board = BoardReading { gauges, ..BoardReading::new("3b:00.0".parse().unwrap()) };
            let snapshot = TelemetrySnapshot {
                read_error: read_error.map(Into::into),
                ..TelemetrySnapshot::new(vec![board; boards])
            };
            let found = findings(
                &snapshot,
                &[],
                Wanted { gpus: Some(2), ..Wanted::default() },
                &Severities::default(),
                &gpufarm_report::wording::ENGLISH,
            );
            assert_eq!([false, true].map(|strict| verdict(&found, strict)), verdicts, "{found:?}");
        }
    }
}
