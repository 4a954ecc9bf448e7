//! The waiting cells that one run offers one node. Jobs are cut as they are needed, never ahead.

use std::time::Duration;

use gpufarm_model::{Backend, Catalogue, NodeName, Scope};

use crate::Candidate;
use crate::fleet::Fleet;
use crate::index::{CaseIndex, IndexSet};
use crate::runs::{BackendQueue, Run};
use crate::signal::Cells;

const MAX_SHARD_TIME: Duration = Duration::from_secs(600);

pub(super) struct NodeOffer<'a> {
    run: &'a Run,
    node: &'a NodeName,
    catalogue: Option<&'a Catalogue>,
}

impl<'a> NodeOffer<'a> {
    pub fn new(run: &'a Run, node: &'a NodeName, fleet: &'a Fleet) -> Self {
        Self { run, node, catalogue: fleet.catalogue_of(fleet.record(node)) }
    }

    fn cells(
        &self,
        backend: Backend,
        candidates: Vec<Candidate>,
        cases: IndexSet<CaseIndex>,
    ) -> Cells {
        Cells { run: self.run.plan.id, node: self.node.clone(), backend, candidates, cases }
    }

    fn queues<'s>(&'s self, candidate: &'s Candidate) -> impl Iterator<Item = &'s BackendQueue> {
        let target = &self.run.targets[candidate.target];
        let is_let_in = self.run.canaries_before(target).is_none();
        target
            .queues
            .iter()
            .filter(move |queue| is_let_in && !queue.bars(self.node, &candidate.device))
    }

    /// An agent answers `not_run` to a case that it lacks, where another might have run it.
    fn may_take(&self, case: CaseIndex) -> bool {
        !self.run.is_shared()
            || self.catalogue.is_some_and(|it| it.get(&self.run.plan.cases[case].name).is_some())
    }

    fn waiting<'s>(
        &'s self,
        queue: &'s BackendQueue,
        scope: Scope,
    ) -> impl Iterator<Item = CaseIndex> {
        queue
            .waiting
            .iter()
            .filter(move |&case| self.run.plan.cases[case].scope == scope && self.may_take(case))
    }

    /// The first of `cases`, and as many more as fit in a shard.
    fn first_shard(&self, cases: impl Iterator<Item = CaseIndex>) -> IndexSet<CaseIndex> {
        let mut length = Duration::ZERO;
        let fits = |&(count, case): &(usize, CaseIndex)| {
            length += self.run.plan.cases[case].estimate;
            count == 0 || length <= MAX_SHARD_TIME
        };
        cases.enumerate().take_while(fits).map(|(_, case)| case).collect()
    }

    pub fn for_device(&self, candidate: &Candidate) -> Option<Cells> {
        self.queues(candidate).find_map(|queue| {
            let share = queue.planned.len().div_ceil(self.run.candidate_count(candidate.target));
            let cases = self.first_shard(self.waiting(queue, Scope::Device).take(share));
            (!cases.is_empty()).then(|| self.cells(queue.backend, vec![candidate.clone()], cases))
        })
    }

    /// The node-wide cells, once every other cell of their round has been given out.
    pub fn for_node(&self) -> Option<Cells> {
        let candidates = self.run.candidates_on(self.node);
        let round = |candidate: &Candidate| self.run.targets[candidate.target].round;
        let cells = |candidate| {
            self.queues(candidate).flat_map(move |queue| {
                self.waiting(queue, Scope::Node)
                    .map(move |case| (round(candidate), queue.backend, case))
            })
        };
        let (first_round, backend, first) = candidates.iter().flat_map(cells).min()?;
        let mut others = candidates.iter().filter(|candidate| round(candidate) <= first_round);
        if others.any(|candidate| self.for_device(candidate).is_some()) {
            return None;
        }
        let has =
            |candidate, case| cells(candidate).any(|cell| cell == (first_round, backend, case));
        let takers: Vec<&Candidate> = candidates.iter().filter(|it| has(it, first)).collect();
        let is_common =
            |&case: &CaseIndex| candidates.iter().all(|it| has(it, case) == takers.contains(&it));
        let later = self.run.plan.cases.keys().skip(first.into());
        let cases = self.first_shard(later.filter(is_common));
        Some(self.cells(backend, takers.into_iter().cloned().collect(), cases))
    }

    /// The node's share of a case on several nodes.
    pub fn for_group(&self, case: CaseIndex) -> Option<Cells> {
        let candidates = self.run.candidates_on(self.node);
        let backends = |candidate| {
            self.queues(candidate).filter(|it| it.waiting.contains(case)).map(|it| it.backend)
        };
        let backend = candidates.iter().flat_map(backends).min().filter(|_| self.may_take(case))?;
        let takers = candidates.iter().filter(|it| backends(it).any(|own| own == backend));
        Some(self.cells(backend, takers.cloned().collect(), [case].into_iter().collect()))
    }

    /// Whether cells of the first round wait that need no other node.
    pub fn has_own_cells_waiting(&self) -> bool {
        let candidates = self.run.candidates_on(self.node).iter();
        let first_round =
            candidates.filter(|candidate| self.run.targets[candidate.target].round == 1);
        first_round.flat_map(|candidate| self.queues(candidate)).any(|queue| {
            [Scope::Device, Scope::Node]
                .into_iter()
                .any(|scope| self.waiting(queue, scope).next().is_some())
        })
    }
}
