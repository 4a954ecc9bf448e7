//! One survey: its jobs, the members that it has lost, and its end.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use gpufarm_model::{
    Attempt, Component, NodeName, Observation, Outcome, Reason, Scope, ShardEnd, ShardId,
};

use super::groups::Groups;
use super::pairs::Pairs;
use super::roster::{Node, NodeIndex, Roster};
use super::{Method, Seen, Test, View, conclude};
use crate::context::Context;
use crate::index::CaseIndex;
use crate::scheduler::{self, Member};
use crate::signal::{Cells, Signal, SurveyJob};

/// Enough to bisect the largest group twice over. It ends a survey whose jobs keep being lost.
const MAX_ROUNDS: u32 = 32;
const PARTNERS_NAMED: usize = 4;

struct Participant {
    member: Member,
    /// Unset for a node that only lends a hand.
    cells: Option<Cells>,
    /// What is said of it, if it cannot take part.
    disqualified: Option<Observation>,
    is_lost: bool,
    /// It has been away for a round, or a job of its has come to nothing.
    has_missed: bool,
    partners: BTreeSet<NodeIndex>,
}

struct Job {
    test: Test,
    /// In step with the test's nodes.
    seen: Vec<Option<Seen>>,
}

pub(super) struct Survey {
    case: CaseIndex,
    method: Box<dyn Method>,
    roster: Roster,
    /// In step with the roster.
    participants: Vec<Participant>,
    /// Those of the present round.
    jobs: HashMap<ShardId, Job>,
    rounds: u32,
}

impl Survey {
    pub fn new(
        case: CaseIndex,
        subjects: Vec<Cells>,
        helpers: Vec<Member>,
        view: &View<'_>,
        cx: &Context,
    ) -> Self {
        let subjects = subjects.into_iter().map(|cells| (Member::from(cells.clone()), Some(cells)));
        let enter = |(mut member, cells): (Member, Option<Cells>)| {
            member.candidates.clear();
            member.components.push(Component::Host);
            let node = Node::of(view.fleet.record(&member.node), view.run.summary.seed);
            let (disqualified, is_lost, has_missed, partners) = Default::default();
            (node, Participant { member, cells, disqualified, is_lost, has_missed, partners })
        };
        let mut all =
            Vec::from_iter(subjects.chain(helpers.into_iter().map(|it| (it, None))).map(enter));
        all.sort_by_cached_key(|(node, _)| node.order());
        let (nodes, participants): (Vec<_>, Vec<_>) = all.into_iter().unzip();

        let records = Vec::from_iter(nodes.iter().map(|node| view.fleet.record(&node.name)));
        let gap = view.run.plan.criteria.limits.peer_gap;
        let method: Box<dyn Method> = match view.run.plan.cases[case].scope {
            Scope::Pair => {
                let ports = records.iter().map(|record| {
                    let peers = view.knowledge.census.peers(&record.snapshot, &record.labels);
                    (record.snapshot.product.as_deref(), record.judge_parts(peers, cx.now).ports)
                });
                Box::new(Pairs::new(ports.collect(), gap, *cx.wording()))
            }
            _ => {
                let kinds = records.iter().zip(&participants).map(|(record, it)| {
                    let devices =
                        it.member.components.iter().filter_map(|it| record.device(it.device()?));
                    Vec::from_iter(devices.map(|device| &device.model))
                });
                Box::new(Groups::new(kinds, gap, *cx.wording()))
            }
        };
        Self { case, method, roster: Roster(nodes), participants, jobs: HashMap::new(), rounds: 0 }
    }

    pub fn note_job(&mut self, id: ShardId, test: Test) {
        self.jobs.insert(id, Job { seen: vec![None; test.nodes.len()], test });
    }

    fn place_of(&self, id: ShardId, node: &NodeName) -> Option<usize> {
        self.jobs.get(&id)?.test.nodes.iter().position(|&it| self.roster[it].name == *node)
    }

    /// A member has a result for each device. The gravest speaks for it, and of equals the first.
    pub fn take_result(&mut self, id: ShardId, node: &NodeName, attempt: &Attempt) {
        let Some((place, job)) = self.place_of(id, node).zip(self.jobs.get_mut(&id)) else {
            return;
        };
        let gravity = |seen: &Observation| {
            (seen.outcome.is_failure(), seen.outcome == Outcome::Error, seen.outcome.is_problem())
        };
        let seen = &mut job.seen[place];
        if seen.as_ref().is_none_or(|it| gravity(&attempt.observation) > gravity(&it.observation)) {
            *seen = Some(Seen {
                observation: attempt.observation.clone(),
                port_errors: attempt.port_errors.clone(),
            });
        }
    }

    /// The survey goes on without the node. It is charged an attempt, and waits for a later survey.
    pub fn drop_member(&mut self, id: ShardId, node: &NodeName, end: ShardEnd, cx: &mut Context) {
        let Some(place) = self.place_of(id, node) else { return };
        let participant = &mut self.participants[self.jobs[&id].test.nodes[place]];
        participant.is_lost = true;
        if let Some(cells) = participant.cells.clone() {
            cx.emit(Signal::Issued(cells.clone()));
            cx.emit(Signal::Released { cells, end, is_charged: true });
        }
    }

    /// Begins the next round once the last is over. Breaks when the survey is concluded.
    pub fn advance(&mut self, view: &View<'_>, cx: &mut Context) -> ControlFlow<()> {
        if self.jobs.keys().any(|&id| view.scheduler.is_pending(id, view.fleet)) {
            return ControlFlow::Continue(());
        }
        let mut ended = Vec::from_iter(self.jobs.drain());
        ended.sort_by_key(|&(id, _)| id);
        ended.into_iter().for_each(|(_, job)| self.take_job(job));
        for (node, it) in self.roster.0.iter_mut().zip(&self.participants) {
            let can_join = scheduler::can_join(&node.name, view.run, view.fleet);
            let record = view.fleet.record(&node.name);
            let mut devices = it.member.components.iter().filter_map(Component::device);
            let is_whole = devices.all(|id| record.present().any(|device| device.id == *id));
            node.is_available = can_join && is_whole && !it.is_lost && it.disqualified.is_none();
        }
        let roster = &self.roster;
        let fit = |nodes: &[NodeIndex]| {
            scheduler::fit_quotas(nodes.iter().map(|&it| &roster[it].name), view.run, view.fleet)
        };
        let tests = if self.rounds < MAX_ROUNDS {
            self.method.next_round(roster, &fit)
        } else {
            Vec::new()
        };
        if tests.is_empty() {
            self.conclude(view, cx);
            return ControlFlow::Break(());
        }
        self.rounds += 1;
        tracing::debug!(run = %view.run.plan.id, round = self.rounds, jobs = tests.len(), "surveying");
        for (node, participant) in self.roster.0.iter().zip(&mut self.participants) {
            participant.has_missed |= !node.is_available;
        }
        for test in tests {
            let member = |(place, &node): (usize, &NodeIndex)| Member {
                ports: self.method.port_names(&test, place),
                ..self.participants[node].member.clone()
            };
            let members = test.nodes.iter().enumerate().map(member).collect();
            let (run, case) = (view.run.plan.id, self.case);
            cx.emit(Signal::SurveyJobWanted(Box::new(SurveyJob { run, case, test, members })));
        }
        ControlFlow::Continue(())
    }

    /// A job counts only if every member did its part.
    fn take_job(&mut self, Job { test, seen }: Job) {
        let mut usable = Vec::new();
        for (&node, seen) in test.nodes.iter().zip(seen) {
            let Some(seen) = seen.filter(|it| it.observation.outcome != Outcome::NotRun) else {
                continue;
            };
            match self.method.disqualifies(&seen.observation) {
                Some(why) => self.participants[node].disqualified = Some(why),
                None => usable.push(seen),
            }
        }
        let is_whole = usable.len() == test.nodes.len();
        if is_whole {
            self.method.take(&self.roster, &test, &usable);
        }
        for &node in &test.nodes {
            let Participant { partners, has_missed, .. } = &mut self.participants[node];
            let room = PARTNERS_NAMED.saturating_sub(partners.len());
            partners.extend(test.nodes.iter().filter(|&&other| other != node).take(room));
            *has_missed |= !is_whole;
        }
    }

    fn conclude(&mut self, view: &View<'_>, cx: &mut Context) {
        let (observations, bad_paths) = self.method.conclude(&self.roster);
        cx.emit(Signal::PathsBlamed(view.run.plan.id, bad_paths));
        for ((node, it), seen) in
            self.roster.0.iter().zip(self.participants.drain(..)).zip(observations)
        {
            let Some(cells) = it.cells else { continue };
            let is_cut_short = !node.is_available && it.has_missed;
            let unpaired =
                if it.has_missed { Reason::PartnersFailed } else { Reason::NoFabricPartner };
            let observation = match (it.disqualified, seen) {
                (_, Some(seen)) if seen.outcome.is_failure() => seen,
                (Some(own), _) => own,
                _ if is_cut_short => continue,
                (None, seen) => seen.unwrap_or_else(|| unpaired.observation(cx.wording())),
            };
            let names =
                it.partners.iter().map(|&other| &self.roster[other].name).chain([&node.name]);
            conclude(
                cells,
                observation,
                (!it.partners.is_empty()).then(|| names.cloned().collect()),
                cx,
            );
        }
    }
}
