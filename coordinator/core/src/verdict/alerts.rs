//! What to tell the site's webhook. It follows from what was last told, so nothing needs a queue.

use std::collections::BTreeSet;

use gpufarm_model::{AlertKind, DeviceId, FindingCode, Health, NodeHealth, Service};
use serde::{Deserialize, Serialize};

/// All about a node that is worth a message when it changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Told {
    faults: BTreeSet<(FindingCode, Option<DeviceId>)>,
    is_away: bool,
    is_undrained: bool,
}

impl Told {
    /// `is_away` is unset while it is too early to say.
    pub fn next(&self, health: &NodeHealth, is_away: Option<bool>) -> Self {
        let faults = health.reasons().into_iter().filter(|(_, it)| it.state > Health::Unknown);
        Self {
            faults: faults.map(|(device, it)| (it.code, device.map(|it| it.id.clone()))).collect(),
            is_away: is_away.unwrap_or(self.is_away),
            is_undrained: health.service.as_ref().is_some_and(Service::is_undrained),
        }
    }

    /// The messages that lead from this to `next`.
    pub fn alerts(&self, next: &Self) -> Vec<AlertKind> {
        let all = [
            (AlertKind::Fault, !next.faults.is_subset(&self.faults)),
            (AlertKind::Recovered, next.faults.is_empty() && !self.faults.is_empty()),
            (AlertKind::NotDrained, next.is_undrained && !self.is_undrained),
            (AlertKind::AgentAway, next.is_away && !self.is_away),
            (AlertKind::AgentBack, self.is_away && !next.is_away),
        ];
        all.into_iter().filter_map(|(kind, is_due)| is_due.then_some(kind)).collect()
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
