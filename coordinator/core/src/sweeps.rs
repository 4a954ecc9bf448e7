//! Recurring sweeps. Each asks for ordinary runs, a few idle nodes at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{
    LabelFilter, Labels, NodeFilter, NodeName, QualifyRequest, Refusal, RunRequest, Selection,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::NodeRecord;
use crate::context::Context;
use crate::evidence::EvidenceBook;
use crate::fleet::Fleet;
use crate::runs::Runs;
use crate::scheduler::Scheduler;
use crate::verdict::qualify::Standard;

/// What a sweep tests, and on which labels. Two sweeps that agree in these are the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SweepId(pub String);

#[derive(Debug, Clone)]
pub struct Sweep {
    pub selection: Selection,
    pub labels: Labels,
    /// A node is due when both its evidence and its last sweep are this old.
    pub every: Duration,
    /// The most nodes that it tests at once.
    pub at_once: usize,
}

impl Sweep {
    pub(crate) fn id(&self) -> SweepId {
        let labels = self.labels.iter().map(|(key, value)| format!(" {key}={value}"));
        SweepId(self.selection.title() + &labels.collect::<String>())
    }

    pub fn title(&self) -> String {
        format!("sweep of {}", self.id().0)
    }

    pub(crate) fn request(&self, nodes: &BTreeSet<NodeName>) -> RunRequest {
        let nodes = NodeFilter::named(nodes.clone());
        RunRequest { selection: self.selection.clone(), nodes, ..RunRequest::default() }
    }

    /// The nodes to test next: those with the oldest evidence.
    pub(crate) fn due(
        &self,
        fleet: &Fleet,
        scheduler: &Scheduler,
        runs: &Runs,
        evidence: &EvidenceBook,
        cx: &Context,
    ) -> Result<BTreeSet<NodeName>, Refusal> {
        let id = self.id();
        let own_runs = runs.iter().filter(|run| run.plan.sweep.as_ref() == Some(&id));
        let begun: BTreeSet<_> = own_runs.flat_map(|run| run.unfinished_nodes()).collect();
        // A node that has gone to other work gives up its place meanwhile.
        let at_work = begun.iter().filter(|node| fleet.is_available(node)).count();
        // Waiting for half to end makes for fewer runs, with more peers in each.
        if cx.now < fleet.settled() || at_work > self.at_once / 2 {
            return Ok(BTreeSet::new());
        }

        let mut catalogue = cx.settings.catalogue.clone();
        fleet.catalogues().rev().for_each(|(_, known)| catalogue.absorb(known));
        let request = QualifyRequest { selection: self.selection.clone(), ..Default::default() };
        let (profiles, knowledge) = (cx.settings.profiles, evidence.knowledge());
        let standard =
            Standard::new(&request, profiles, &catalogue, &[].into(), knowledge, cx.now)?;
        let filter = LabelFilter::from_iter(&self.labels);
        let is_old = |time: Timestamp| cx.now.since(time) >= self.every || time.is_ahead_of(cx.now);
        let is_free = |record: &&NodeRecord| {
            fleet.is_available(&record.name)
                && scheduler.jobs_on(&record.name).next().is_none()
                && !begun.contains(&record.name)
                && filter.admits(&record.labels)
                // Without this, a node that keeps failing would be swept without pause.
                && record.swept.get(&id).copied().is_none_or(is_old)
        };
        let ages = |record: &NodeRecord| {
            let oldest = standard.oldest_evidence(record, evidence.of(&record.name));
            (oldest, record.swept.get(&id).copied(), record.name.clone())
        };
        let mut due: Vec<_> = fleet.records().filter(is_free).map(ages).collect();
        due.retain(|&(oldest, ..)| is_old(oldest));
        due.sort();
        Ok(due.into_iter().take(self.at_once - at_work).map(|(.., name)| name).collect())
    }
}
