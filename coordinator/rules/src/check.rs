//! A node's verdict on itself, from one look at its telemetry. Schedulers drain on `fail`, so
//! whatever may be the tool's or the set-up's fault is `incomplete`.

use std::cmp::Reverse;
use std::fmt::Display;

use gpufarm_model::text::counted;
use gpufarm_model::{
    DeviceHealth, Finding, FindingCode, Gauge, Health, LogLine, NodeHealth, RunSummary, Verdict,
    Vitals,
};

use crate::telemetry::{meaning, standing_findings, usual_links};

/// Worst first. Each message begins with the slot that it is about, if there is one.
pub fn findings(vitals: &Vitals, log: &[LogLine], expected: Option<u32>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for board in &vitals.boards {
        let peers = vitals.boards.iter().filter(|peer| peer.model == board.model);
        let links = usual_links(&Vec::from_iter(peers.filter_map(|peer| peer.get(Gauge::LinksUp))));
        findings.extend(standing_findings(board, links).into_iter().map(|it| at(board.pci, it)));
    }
    findings.extend(log.iter().filter_map(|line| {
        Some(Finding::new(
            meaning(line)?,
            format!("{}: the kernel logged: {}", line.pci, line.text),
        ))
    }));
    let present = vitals.boards.len();
    findings.extend(match (&vitals.trouble, expected) {
        (Some(trouble), _) => Some(Finding::new(FindingCode::TelemetryBlocked, trouble)),
        _ if present == 0 => {
            Some(Finding::new(FindingCode::NoDevices, "no source of telemetry lists a GPU"))
        }
        (None, Some(expected)) if present != expected as usize => {
            let is_short = present < expected as usize;
            let code =
                if is_short { FindingCode::DeviceMissing } else { FindingCode::InventoryMismatch };
            let has = counted(present, "GPU");
            Some(Finding::new(code, format!("the node has {has}, and should have {expected}")))
        }
        _ => None,
    });
    findings.sort_by_key(|finding| Reverse(finding.state));
    findings
}

/// Takes in a run on the node, and the node's health after it. Of that only what the run's own
/// results show is new, and triage has already set the software's faults apart.
pub fn add_tests(findings: &mut Vec<Finding>, run: &RunSummary, health: Vec<NodeHealth>) {
    for node in health {
        let of_devices =
            node.devices.into_iter().flat_map(|DeviceHealth { device, reasons, .. }| {
                let place = device.pci.map_or(device.id.to_string(), |pci| pci.to_string());
                reasons.into_iter().map(move |reason| at(&place, reason))
            });
        let all = node.findings.into_iter().chain(of_devices);
        findings.extend(all.filter(|finding| finding.result.is_some()));
    }
    if run.verdict != Some(Verdict::Pass) && verdict(findings, false) != Verdict::Fail {
        let finding = Finding::new(FindingCode::Untested, "the tests did not all pass");
        findings.push(finding.advising("see why with `farmctl run`"));
    }
    findings.sort_by_key(|finding| Reverse(finding.state));
}

fn at(place: impl Display, finding: Finding) -> Finding {
    Finding { message: format!("{place}: {}", finding.message), ..finding }
}

/// With `strict`, what would make the node `degraded` fails it too.
pub fn verdict(findings: &[Finding], strict: bool) -> Verdict {
    let of = |finding: &Finding| match (finding.code, finding.state) {
        (FindingCode::TelemetryBlocked, _) | (_, Health::Unknown) => Verdict::Incomplete,
        (_, Health::Unhealthy) => Verdict::Fail,
        (_, Health::Degraded) if strict => Verdict::Fail,
        (_, Health::Degraded | Health::Healthy) => Verdict::Pass,
    };
    findings.iter().map(of).max().unwrap_or(Verdict::Pass)
}

#[cfg(test)]
mod tests {
    use gpufarm_model::Reading;

    use super::*;

    #[test]
    fn only_what_is_certainly_the_hardwares_fails() {
        use Verdict::*;
        for (boards, gauge, trouble, verdicts) in [
            (2, None, None, [Pass, Pass]),
            (1, None, None, [Fail, Fail]),
            (3, None, None, [Pass, Fail]),
            (0, None, None, [Incomplete, Incomplete]),
            (1, None, Some("NVML failed"), [Incomplete, Incomplete]),
            (2, Some(Gauge::RemapPending), None, [Pass, Fail]),
            (1, Some(Gauge::UncorrectedErrors), Some("NVML failed"), [Fail, Fail]),
        ] {
            let gauges = gauge.map(|gauge| (gauge, 1.0)).into_iter().collect();
            let board = Reading { gauges, ..Reading::new("3b:00.0".parse().unwrap()) };
            let vitals = Vitals { boards: vec![board; boards], trouble: trouble.map(Into::into) };
            let found = findings(&vitals, &[], Some(2));
            assert_eq!([false, true].map(|strict| verdict(&found, strict)), verdicts, "{found:?}");
        }
    }
}
