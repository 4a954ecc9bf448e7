//! Recurring sweeps. Each asks for ordinary runs, a few idle nodes at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{
    Actor, AuditEvent, LabelFilter, Labels, NodeFilter, NodeName, QualifyRequest, RunId,
    RunRequest, RunState, Selection, Timestamp, hostlist,
};

use super::{Farm, Node, Refusal};
use crate::qualify::Standard;
use crate::target::Subject;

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
    /// It tells sweeps apart, in lists and in the store.
    pub fn title(&self) -> String {
        let labels = self.labels.iter().map(|(key, value)| format!(" {key}={value}"));
        format!("sweep of {}{}", self.selection.title(), labels.collect::<String>())
    }
}

impl Node {
    pub(super) fn is_available(&self) -> bool {
        self.takes_work() && !self.facts.contact.occupied
    }
}

impl Farm {
    pub(super) fn sweep(&mut self, sweep: &Sweep, entropy: u64) -> Result<Option<RunId>, Refusal> {
        let names = self.due(sweep)?;
        if names.is_empty() {
            return Ok(None);
        }
        let nodes = NodeFilter::named(names.clone());
        let request =
            RunRequest { selection: sweep.selection.clone(), nodes, ..Default::default() };
        let (id, now, title) = (self.submit(request, None, entropy)?, self.now, sweep.title());
        if let Some(run) = self.runs.get_mut(&id) {
            (run.plan.sweep, run.summary.title) = (Some(title.clone()), title.clone());
        }
        names.iter().for_each(|name| _ = self.record_mut(name).swept.insert(title.clone(), now));
        let detail = format!("{title}, on {}", hostlist::fold(&names));
        self.record(
            now,
            Actor::default(),
            AuditEvent::new("submit", format!("run {id}"), detail),
            vec![],
        );
        Ok(Some(id))
    }

    /// The nodes to take next: those with the oldest evidence.
    fn due(&self, sweep: &Sweep) -> Result<BTreeSet<NodeName>, Refusal> {
        let title = sweep.title();
        let mut begun = BTreeSet::new();
        for run in self.runs.values().filter(|run| run.plan.sweep.as_ref() == Some(&title)) {
            let is_open = |seat: &crate::Candidate| run.unfinished.contains(&seat.target);
            begun.extend(
                run.seats.iter().filter(|(_, seats)| seats.iter().any(is_open)).map(|s| s.0),
            );
        }
        // A node that has gone to other work gives up its place meanwhile.
        let at_work = begun.iter().filter(|&&name| self.nodes[name].is_available()).count();
        // Waiting for half to end makes for fewer runs, with more peers in each.
        if self.now < self.settled || at_work > sweep.at_once / 2 {
            return Ok(BTreeSet::new());
        }

        let mut catalogue = self.settings.catalogue.clone();
        self.catalogues.iter().rev().for_each(|known| catalogue.absorb(known));
        let request = QualifyRequest { selection: sweep.selection.clone(), ..Default::default() };
        let standard = Standard::new(
            &request,
            self.settings.profiles,
            &catalogue,
            &BTreeSet::new(),
            &self.knowledge,
            self.now,
        )?;
        let filter = LabelFilter::from_iter(&sweep.labels);
        let is_old =
            |time: Timestamp| self.now.since(time) >= sweep.every || time.is_ahead_of(self.now);
        let is_free = |(name, node): &(&NodeName, &Node)| {
            let record = &node.facts.record;
            node.is_available()
                && node.shards.is_empty()
                && !begun.contains(name)
                && filter.admits(&record.labels)
                // Or a node that keeps failing would be swept without pause.
                && record.swept.get(&title).copied().is_none_or(is_old)
        };
        let aged = |(name, node): (_, &Node)| {
            let swept = node.facts.record.swept.get(&title).copied();
            (standard.oldest_evidence(&node.facts), swept, name)
        };
        let mut due: Vec<_> = self.nodes.iter().filter(is_free).map(aged).collect();
        due.retain(|&(evidence, ..)| is_old(evidence));
        due.sort();
        Ok(due.into_iter().take(sweep.at_once - at_work).map(|(.., name)| name.clone()).collect())
    }

    /// A node that was away or at other work until its sweep expired is due again.
    pub(super) fn unsweep(&mut self, id: RunId, target: usize) -> Option<()> {
        let run = self.runs.get(&id).filter(|run| run.summary.ending == Some(RunState::Expired))?;
        let Subject::Device { node, .. } = &run.targets[target].subject else { return None };
        let (title, name) = (run.plan.sweep.clone()?, node.clone());
        (!self.nodes[&name].is_available()).then(|| _ = self.record_mut(&name).swept.remove(&title))
    }
}
