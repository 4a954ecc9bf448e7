//! Surveys: the fabric cases between nodes, in which one failed job does not say who is at fault.
//!
//! A survey runs rounds of jobs, each chosen from what the earlier ones found. No job counts for a
//! cell. When no further round would tell more, the survey concludes each node's cells. `pairs` is
//! the method for ports, and `groups` that for collectives. Surveys are not stored: after a restart
//! their cells still wait, and they begin again.

mod groups;
mod pairs;
mod roster;
mod survey;

use std::collections::BTreeMap;

use gpufarm_model::{
    Attempt, Backend, BadPath, Counters, NodeName, Observation, Outcome, Port, PortName, Reason,
    RunId, Scope, ShardEnd, ShardId,
};

use self::roster::{NodeIndex, Roster};
use self::survey::Survey;
use crate::Knowledge;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::CaseIndex;
use crate::runs::Run;
use crate::scheduler::{self, Member, Scheduler};
use crate::signal::{Cells, Signal, Surveyed};

/// Two ports that passed are enough to judge a third. A few more spare a wait.
const MAX_HELPERS: usize = 4;

/// One job of a survey.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Test {
    nodes: Vec<NodeIndex>,
    /// In a pair, the ports that meet, by the method's own numbers.
    ports: Vec<[usize; 2]>,
    /// In a collective, the set that runs, unless a suspect is tried beside a partner.
    set: Option<usize>,
}

/// What one member of a job reported.
#[derive(Debug, Clone)]
struct Seen {
    observation: Observation,
    port_errors: BTreeMap<PortName, Counters>,
}

/// Whether the run's quotas let these nodes work at one time.
type Fit<'a> = &'a dyn Fn(&[NodeIndex]) -> bool;

/// A way to find the culprit. It knows nothing of jobs.
trait Method: Send {
    /// Tests that share no node, among the available ones. None, once more would tell nothing.
    fn next_round(&mut self, roster: &Roster, fit: Fit<'_>) -> Vec<Test>;

    /// The names of the ports that the member at `place` is to test.
    fn port_names(&self, test: &Test, place: usize) -> Vec<PortName>;

    /// What to say of a node that saw this, if it shows that the node cannot take part.
    fn disqualifies(&self, seen: &Observation) -> Option<Observation>;

    /// `seen` is in step with the test's nodes.
    fn take(&mut self, roster: &Roster, test: &Test, seen: &[Seen]);

    /// An observation for each node of which anything is known, and the faults that are no node's.
    fn conclude(&self, roster: &Roster) -> (Vec<Option<Observation>>, Vec<BadPath>);
}

/// What a survey may read of the farm.
pub(crate) struct View<'a> {
    pub run: &'a Run,
    pub fleet: &'a Fleet,
    pub scheduler: &'a Scheduler,
    pub knowledge: &'a Knowledge,
}

/// A run has one survey at a time.
#[derive(Default)]
pub(crate) struct Surveys(BTreeMap<RunId, Survey>);

impl Surveys {
    pub fn tick(&mut self, view: &View<'_>, cx: &mut Context) {
        let (run, id) = (view.run, view.run.plan.id);
        if !run.is_open() || run.has_gates() {
            return;
        }
        let mut cases = run.plan.cases.keys().filter(|&case| run.plan.cases[case].is_surveyed());
        if !self.0.contains_key(&id) {
            self.0.extend(cases.find_map(|case| begin(case, view, cx)).map(|survey| (id, survey)));
        }
        if self.0.get_mut(&id).is_some_and(|survey| survey.advance(view, cx).is_break()) {
            self.0.remove(&id);
        }
    }

    pub fn note_job(&mut self, run: RunId, job: ShardId, test: Test) {
        self.0.entry(run).and_modify(|survey| survey.note_job(job, test));
    }

    pub fn take_result(&mut self, job: ShardId, node: &NodeName, attempt: &Attempt) {
        self.0.entry(attempt.run).and_modify(|survey| survey.take_result(job, node, attempt));
    }

    pub fn drop_member(
        &mut self,
        run: RunId,
        job: ShardId,
        node: &NodeName,
        end: ShardEnd,
        cx: &mut Context,
    ) {
        self.0.entry(run).and_modify(|survey| survey.drop_member(job, node, end, cx));
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.0.remove(&run);
    }
}

/// Begins a survey of the nodes that are ready, unless more of them soon will be.
fn begin(case: CaseIndex, view: &View<'_>, cx: &mut Context) -> Option<Survey> {
    let &View { run, fleet, scheduler, .. } = view;
    let (ready, is_anyone_coming) = scheduler.ready_for(run, case, fleet, cx.now);
    let mut subjects = Vec::new();
    for cells in ready {
        match excuse(&cells.node, cells.backend, case, view) {
            Some(reason) => conclude(cells, reason.observation(cx.wording()), None, cx),
            None => subjects.push(cells),
        }
    }
    if subjects.is_empty() || is_anyone_coming {
        return None;
    }
    let is_subject = |node: &NodeName| subjects.binary_search_by(|it| it.node.cmp(node)).is_ok();
    let mut helpers = scheduler::partners(run, case, &scheduler.lost_partners(run), fleet, cx.now);
    helpers
        .retain(|it| !is_subject(&it.node) && excuse(&it.node, it.backend, case, view).is_none());
    let may_be_joined = !helpers.is_empty();
    helpers.retain(|it: &Member| scheduler::can_join(&it.node, run, fleet));
    helpers.truncate(MAX_HELPERS);
    let must_wait = may_be_joined && subjects.len() + helpers.len() < 2;
    (!must_wait).then(|| Survey::new(case, subjects, helpers, view, cx))
}

/// Why the node has no part in the case, whatever the others do.
fn excuse(node: &NodeName, backend: Backend, case: CaseIndex, view: &View<'_>) -> Option<Reason> {
    let record = view.fleet.record(node);
    let is_pair = view.run.plan.cases[case].scope == Scope::Pair;
    if !record.snapshot.ports.iter().any(Port::is_active)
        && (!is_pair || record.snapshot.ports.is_empty())
    {
        Some(Reason::NoPort)
    } else if is_pair {
        None
    } else if backend != Backend::Hip {
        Some(Reason::NeedsHip)
    } else {
        let mut outcomes = view.run.outcomes_on(node, |case| case.name.is_fabric());
        outcomes.any(Outcome::is_failure).then_some(Reason::FailedEarlier)
    }
}

fn conclude(
    cells: Cells,
    observation: Observation,
    group: Option<gpufarm_model::Group>,
    cx: &mut Context,
) {
    cx.emit(Signal::Surveyed(Box::new(Surveyed {
        cells,
        observation: observation.bounded(),
        group,
    })));
}
