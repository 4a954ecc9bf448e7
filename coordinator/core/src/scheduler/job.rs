//! A job: work that holds components, on one node or on several.
//!
//! A job on one node goes from `Reserving` straight to `Running`. A job on several has a barrier
//! after `Preparing` and another after `Running`. Any job may go to `Stopping`.

use std::sync::Arc;

use gpufarm_model::{
    Announcement, Backend, Component, Group, Introduction, NodeName, Observation, Outcome,
    PortName, Remark, RunId, ShardId, Wording,
};
use serde::{Deserialize, Serialize};

use crate::Candidate;
use crate::index::{CaseIndex, IndexSet};
use crate::runs::Criteria;
use crate::signal::{Cells, ProbeId};

/// `records::upgrade` has the serde traits, since it reads format 1 too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Job {
    /// Each member gets a shard with this id.
    pub id: ShardId,
    pub(crate) run: RunId,
    pub(crate) owner: Owner,
    pub(crate) cases: IndexSet<CaseIndex>,
    pub(crate) state: JobState,
    /// The members that have not ended. Their components stay taken until they have.
    pub(crate) members: Vec<Member>,
    /// All of the job's nodes, if it has several.
    pub(crate) group: Option<Group>,
    /// The gravest observation of the members that have finished, and whose it is.
    #[serde(skip)]
    gravest: Option<Box<(NodeName, Observation)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Owner {
    /// The job works on the run's cells.
    Run,
    Triage(ProbeId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum JobState {
    /// The job waits for its quota places and its components. Only the scheduler's memory has it.
    Reserving,
    /// The members' workers are claiming their devices.
    Preparing,
    Running,
    /// The members have the group's outcome, and no longer depend on each other.
    Reporting,
    /// The job's cells were taken back. It keeps its run's criteria, since results may still come
    /// when the run is gone.
    Stopping {
        reason: StopReason,
        criteria: Option<Arc<Criteria>>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum StopReason {
    /// The job's run or triage job is over.
    Unwanted,
    /// An operator took this node, or one of its devices, out of service.
    Withdrawn(NodeName),
    /// This node went away, or left its group.
    MemberLost(NodeName),
    /// The coordinator started again, and so lost every member's connection.
    Restart,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub node: NodeName,
    pub backend: Backend,
    pub components: Vec<Component>,
    /// The devices whose cells the member works on. A probe has none, nor has a mere partner.
    pub candidates: Vec<Candidate>,
    /// The node's boot when the job was launched.
    pub boot: String,
    pub progress: Progress,
    /// The ports that it tests, in a pair. No group outlasts a restart, so neither of these is stored.
    #[serde(skip)]
    pub ports: Vec<PortName>,
    #[serde(skip)]
    pub announcement: Option<Box<Announcement>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Assigned,
    Started,
    /// Another process holds a device. The text says which.
    Blocked(String),
    Claimed,
    Finished,
}

impl Member {
    pub fn new(
        node: NodeName,
        backend: Backend,
        components: Vec<Component>,
        candidates: Vec<Candidate>,
    ) -> Self {
        Self {
            node,
            backend,
            components,
            candidates,
            boot: String::new(),
            progress: Progress::Assigned,
            ports: Vec::new(),
            announcement: None,
        }
    }

    pub fn cells(&self, run: RunId, cases: IndexSet<CaseIndex>) -> Cells {
        let (node, candidates) = (self.node.clone(), self.candidates.clone());
        Cells { run, node, backend: self.backend, candidates, cases }
    }

    pub fn has_started(&self) -> bool {
        self.progress != Progress::Assigned
    }
}

impl Job {
    pub(crate) fn new(
        id: ShardId,
        run: RunId,
        owner: Owner,
        cases: IndexSet<CaseIndex>,
        members: Vec<Member>,
    ) -> Self {
        let group = (members.len() > 1).then(|| members.iter().map(|it| it.node.clone()).collect());
        Self { id, run, owner, cases, state: JobState::Reserving, members, group, gravest: None }
    }

    pub(crate) fn member(&self, node: &NodeName) -> Option<&Member> {
        self.members.iter().find(|member| member.node == *node)
    }

    pub(super) fn member_mut(&mut self, node: &NodeName) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.node == *node)
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.state, JobState::Stopping { .. })
    }

    /// Whether the loss of one member leaves the others nothing to do.
    pub(super) fn needs_every_member(&self) -> bool {
        self.group.is_some() && matches!(self.state, JobState::Preparing | JobState::Running)
    }

    pub(super) fn cells_of(&self, member: &Member) -> Cells {
        member.cells(self.run, self.cases.clone())
    }

    /// What each member must be told, once all have said where they listen. It holds no address but
    /// those that the job's own members have announced.
    pub(super) fn take_introductions(&mut self) -> Vec<(NodeName, Introduction)> {
        if self.state != JobState::Running
            || self.members.iter().any(|it| it.announcement.is_none())
        {
            return Vec::new();
        }
        self.members.sort_by(|a, b| a.node.cmp(&b.node));
        let announced =
            Vec::from_iter(self.members.iter_mut().filter_map(|it| it.announcement.take()));
        let devices =
            |member: &Member| member.components.iter().filter_map(Component::device).count() as u32;
        let (ranks, mut next_rank) = (self.members.iter().map(devices).sum(), 0);
        let introduce = |(place, member): (usize, &Member)| {
            let first_rank = next_rank;
            next_rank += devices(member);
            let endpoints = match &announced[..] {
                both @ [_, _] => both[1 - place].endpoints.clone(),
                _ => Vec::new(),
            };
            let bootstrap = announced[0].bootstrap.clone();
            (member.node.clone(), Introduction { endpoints, bootstrap, first_rank, ranks })
        };
        self.members.iter().enumerate().map(introduce).collect()
    }

    /// An error outweighs a failure, since a member that could not run makes its partners fail.
    /// Among equals, the lower rank's counts.
    pub(super) fn observe(&mut self, node: &NodeName, seen: Observation) {
        let gravity = |seen: &Observation| match seen.outcome {
            Outcome::Pass => 0,
            Outcome::Unsupported => 1,
            Outcome::Fail | Outcome::Timeout | Outcome::Crash => 2,
            Outcome::Error | Outcome::NotRun => 3,
        };
        let is_graver = |(other, known): &(NodeName, Observation)| {
            (gravity(&seen), other) > (gravity(known), node)
        };
        if self.gravest.as_deref().is_none_or(is_graver) {
            self.gravest = Some(Box::new((node.clone(), seen)));
        }
    }

    /// The outcome that all members share. Returns `None` if none of them ran a command.
    pub(super) fn take_outcome(&mut self, wording: &Wording) -> Option<Observation> {
        let (node, mut seen) = *self.gravest.take()?;
        if seen.outcome != Outcome::Pass {
            seen.message =
                (wording.remark)(Remark::OfMember { node: &node, message: &seen.message });
        }
        Some(seen)
    }
}
