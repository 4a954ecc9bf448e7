//! The health of a node's ports and host.

use std::cmp::Reverse;

use gpufarm_model::{
    Advice, FindingCode, HostBasis, PortBasis, PortHealth, PortOutcome, RawFinding,
};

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
            let notice = RawFinding::new(FindingCode::HostSetting, HostBasis::StagedCollective)
                .advising(Advice::OfSignal);
            parts.host.push(severities.apply(notice, None));
        }
        parts
    }

    fn of_port_test(&self, PortTest { case, id, at, found, .. }: &PortTest) -> Option<RawFinding> {
        let code = match found.outcome {
            PortOutcome::Dead => FindingCode::PortDead,
            PortOutcome::Corrupt => FindingCode::PortCorrupt,
            PortOutcome::Slow => FindingCode::PortSlow,
            PortOutcome::Suspect => FindingCode::FabricSuspect,
            _ => {
                let path = PortBasis::BadPath(found.bad_path.clone()?);
                return Some(
                    RawFinding::new(FindingCode::BadPath, path).advising(Advice::OfSignal),
                );
            }
        };
        let (case, ago) = (self.case_name(*case).cloned(), self.now.since(*at));
        let basis = PortBasis::Failed { case, ago, message: found.message.clone() };
        let advice = found.culprit.map_or(Advice::OfSignal, Advice::OfPort);
        Some(RawFinding { result: Some(*id), ..RawFinding::new(code, basis) }.advising(advice))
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
        let all = &facts.evidence.of_host().port_tests;
        let tests = || all.iter().filter(|it| it.found.port == port.name);
        let is_between_nodes = |it: &&PortTest| {
            self.case_name(it.case).is_some_and(|case| case.as_str() == "fabric/pair")
        };
        let tested_rate = tests().find(is_between_nodes).and_then(|it| it.found.bytes_per_second);
        let is_cleared = |it: &&PortTest| it.found.outcome != PortOutcome::Suspect;
        let bad_path = tests().filter(is_cleared).find_map(|it| it.found.bad_path.clone());
        let reasons = self.worded(reasons);
        PortHealth { port, state: worst(&reasons), is_used, tested_rate, bad_path, reasons }
    }
}
