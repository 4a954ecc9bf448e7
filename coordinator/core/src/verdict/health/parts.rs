//! The health of a node's ports and host.

use std::cmp::Reverse;

use gpufarm_model::{Advice, Finding, FindingCode, PortHealth, PortOutcome};

use super::{Detail, Exemptions, Judge, worst};
use crate::evidence::PortTest;
use crate::parts::{PartFindings, PortFindings};
use crate::{NodeFacts, telemetry};

impl Judge<'_> {
    /// What the readings, the kernel's log and the fabric cases say of them, with the site's severities.
    pub(crate) fn parts(&self, facts: &NodeFacts, exemptions: Exemptions<'_>) -> PartFindings {
        let (record, severities) = (&facts.record, &self.policy.severities);
        if !record.has_connected() {
            return PartFindings::default();
        }
        let peers = self.knowledge.census.peers(&record.snapshot, &record.labels);
        let mut parts = record.judge_parts(peers, self.now).map(|it| severities.apply(it, None));
        for incident in facts.evidence.of_host().incidents.iter().filter(|it| it.is_of_part()) {
            parts.lay(incident.slot, telemetry::logged(incident, severities));
        }
        let host = facts.evidence.of_host();
        for test in host.port_tests.iter().filter(|it| !self.is_waived(it.case, exemptions)) {
            if let Some(finding) = self.of_port_test(test) {
                parts.lay_on(&test.found.port, severities.apply(finding, None));
            }
        }
        if host.is_staged {
            let message = "its last collective across nodes went through the host's memory, without GPUDirect";
            let notice = Finding::new(FindingCode::HostSetting, message).advising(Advice::OfSignal);
            parts.host.push(severities.apply(notice, None));
        }
        parts
    }

    fn of_port_test(&self, PortTest { case, id, at, found, .. }: &PortTest) -> Option<Finding> {
        let code = match found.outcome {
            PortOutcome::Dead => FindingCode::PortDead,
            PortOutcome::Corrupt => FindingCode::PortCorrupt,
            PortOutcome::Slow => FindingCode::PortSlow,
            PortOutcome::Suspect => FindingCode::FabricSuspect,
            _ => {
                let path = found.bad_path.as_ref()?;
                return Some(
                    Finding::new(FindingCode::BadPath, path.to_string()).advising(Advice::OfSignal),
                );
            }
        };
        let message =
            format!("{} failed {}: {}", self.case_name(*case), self.ago(*at), found.message);
        let advice = found.culprit.map_or(Advice::OfSignal, Advice::OfPort);
        Some(Finding { result: Some(*id), ..Finding::new(code, message) }.advising(advice))
    }

    pub(super) fn port(
        &self,
        facts: &NodeFacts,
        found: PortFindings,
        detail: Detail,
    ) -> PortHealth {
        let PortFindings { mut port, is_used, findings: mut reasons } = found;
        reasons.retain(|finding| !finding.is_notice());
        reasons.sort_by_key(|reason| (Reverse(reason.state), reason.code));
        if detail == Detail::Brief {
            port.counters.clear();
        }
        let is_between_nodes =
            |it: &&PortTest| it.found.port == port.name && self.case_name(it.case) == "fabric/pair";
        let tested_rate = facts
            .evidence
            .of_host()
            .port_tests
            .iter()
            .find(is_between_nodes)
            .and_then(|it| it.found.bytes_per_second);
        PortHealth {
            port,
            state: worst(&reasons),
            is_used,
            tested_rate,
            reasons: self.worded(reasons),
        }
    }
}
