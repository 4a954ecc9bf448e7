//! The health of a node's ports and host.

use std::cmp::Reverse;

use gpufarm_model::PortHealth;

use super::{Detail, Judge, worst};
use crate::parts::{PartFindings, PortFindings};
use crate::{NodeFacts, telemetry};

impl Judge<'_> {
    /// What the readings and the kernel's log say of them, with the site's severities.
    pub(crate) fn parts(&self, facts: &NodeFacts) -> PartFindings {
        let (record, severities) = (&facts.record, &self.policy.severities);
        if !record.has_connected() {
            return PartFindings::default();
        }
        let peers = self.knowledge.census.peers(&record.snapshot, &record.labels);
        let mut parts = record.judge_parts(peers, self.now).map(|it| severities.apply(it, None));
        for incident in facts.evidence.of_host().incidents.iter().filter(|it| it.is_of_part()) {
            parts.lay(incident.slot, telemetry::logged(incident, severities));
        }
        parts
    }

    pub(super) fn port(&self, found: PortFindings, detail: Detail) -> PortHealth {
        let PortFindings { mut port, is_used, findings: mut reasons } = found;
        reasons.retain(|finding| !finding.is_notice());
        reasons.sort_by_key(|reason| (Reverse(reason.state), reason.code));
        if detail == Detail::Brief {
            port.counters.clear();
        }
        PortHealth { port, state: worst(&reasons), is_used, reasons: self.worded(reasons) }
    }
}
