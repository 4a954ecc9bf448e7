//! The devices on which a failed case can be tried for comparison.

use gpufarm_model::{Device, Outcome, Timestamp};

use super::job::{Probe, TriageJob};
use crate::evidence::EvidenceBook;
use crate::fleet::Fleet;
use crate::runs::Run;
use crate::scheduler::Scheduler;

pub(crate) struct Peers<'a> {
    pub fleet: &'a Fleet,
    pub scheduler: &'a Scheduler,
    pub evidence: &'a EvidenceBook,
}

/// How a peer has fared with the case in this run, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Showing {
    Passed,
    Untried,
    NotPassed,
}

impl Peers<'_> {
    /// Peers of the same model and driver. Those that passed the case come first, so that a failure
    /// is called the software's only where there is none; then other sound ones; then those on
    /// other nodes; then those that are free.
    pub(super) fn best(&self, job: &TriageJob, run: &Run, count: usize) -> Vec<Probe> {
        let (home, device) = job.subject();
        let Some(subject) = self.fleet.record(home).device(device) else { return Vec::new() };
        let is_peer = |peer: &&Device| {
            (&peer.model, &peer.driver) == (&subject.model, &subject.driver)
                && peer.has(job.backend)
                && !job.probes.iter().any(|probe| probe.device == peer.id)
        };
        let mut peers = Vec::new();
        for node in self.fleet.records().filter(|node| self.fleet.takes_work(&node.name)) {
            let name = &node.name;
            for Device { id, .. } in node.present().filter(is_peer) {
                let candidate =
                    run.candidates_on(name).iter().find(|it| it.device == *id && !run.is_shared());
                let queue = candidate.and_then(|it| run.targets[it.target].queue(job.backend));
                let showing = match queue.and_then(|queue| queue.outcome(job.case)) {
                    Some(Outcome::Pass) => Showing::Passed,
                    None => Showing::Untried,
                    Some(_) => Showing::NotPassed,
                };
                let has_faults = !self.evidence.of(name).of(id).faults.is_empty();
                peers.push((
                    (showing, has_faults, name == home, self.scheduler.is_busy(name, id)),
                    name,
                    id,
                ));
            }
        }
        peers.sort_unstable();
        peers
            .into_iter()
            .take(count)
            .map(|(_, node, id)| Probe::new(node.clone(), id.clone()))
            .collect()
    }

    pub(super) fn is_out_of_reach(&self, probe: &Probe, now: Timestamp) -> bool {
        let record = self.fleet.record(&probe.node);
        self.fleet.is_away(&probe.node, now)
            || !record.is_in_service()
            || !record.present().any(|it| it.id == probe.device)
    }
}
