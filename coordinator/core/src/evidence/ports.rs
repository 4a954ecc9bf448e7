//! What the fabric cases have found of a node's ports.

use gpufarm_model::{
    CaseResult, Component, Happening, NodeName, Observation, PortOutcome, PortResult, ResultId,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use super::EvidenceBook;
use crate::context::Context;
use crate::index::VariantIndex;

/// The result that stands for one port in one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortTest {
    pub case: VariantIndex,
    pub variant: VariantIndex,
    pub id: ResultId,
    pub at: Timestamp,
    pub found: PortResult,
}

impl PortTest {
    /// Whether it is held against the port. One that is down has that in its health already.
    pub fn is_fault(&self) -> bool {
        self.found.outcome.outcome().is_failure() && self.found.outcome != PortOutcome::Unfit
    }

    /// Wrong data stands until it is cleared. Any other fault stands until a pass as heavy.
    fn yields_to(&self, later: &Self, is_as_heavy: bool) -> bool {
        match (self.found.outcome, later.found.outcome) {
            _ if !self.is_fault() => later.found.outcome != PortOutcome::Untested,
            (PortOutcome::Corrupt, _) => false,
            (_, PortOutcome::Pass) => is_as_heavy,
            (earlier, outcome) => {
                later.is_fault() && (outcome != PortOutcome::Suspect || earlier == outcome)
            }
        }
    }
}

impl EvidenceBook {
    pub(super) fn take_ports(
        &mut self,
        result: &CaseResult,
        node: &NodeName,
        (case, variant): (VariantIndex, VariantIndex),
        cx: &mut Context,
    ) {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        if let Some(is_direct) = seen.details.get(Observation::GPUDIRECT) {
            self.table.get_mut(node, Component::Host).is_staged = is_direct != "true";
        }
        for found in seen.ports.iter().cloned() {
            let tests = &mut self.table.get_mut(node, Component::Host).port_tests;
            let new = PortTest { case, variant, id: result.id, at: result.at, found };
            if new.is_fault() {
                let failed = Happening::PortFailed { case: &attempt.case, found: &new.found };
                let event = cx.record_event(node, node, failed);
                (event.run, event.results) = (Some(attempt.run), vec![result.id]);
            }
            match tests.iter_mut().find(|it| (it.case, &it.found.port) == (case, &new.found.port)) {
                Some(known)
                    if known.yields_to(
                        &new,
                        self.knowledge.variants.covers(variant, known.variant),
                    ) =>
                {
                    *known = new
                }
                Some(_) => {}
                None => tests.push(new),
            }
            // The faults are the last to make room.
            tests.sort_by_key(|it| !it.is_fault());
            tests.truncate(gpufarm_model::bounds::PORTS_PER_NODE);
        }
    }
}
