//! What the coordinator and an agent say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Announcement, Attempt, Backend, CaseName, CaseSpec, Catalogue, DeviceId, DeviceList, Group,
    Introduction, Labels, LogLine, NodeName, Observation, Params, PortName, Purpose, RunId, Scope,
    Seed, Setup, ShardId, SpoolId,
};

/// What an agent says first, on every connection.
#[derive(Debug, Clone, PartialEq)]
pub struct Hello {
    pub node: NodeName,
    pub agent_version: String,
    pub labels: Labels,
    pub inventory: DeviceList,
    /// Left out by a process that has been let in before, since it is most of the message.
    pub catalogue: Option<Catalogue>,
    /// The agent lives for one `farmctl run`, so nobody should wait for it to return.
    pub transient: bool,
    /// Drawn at random by each agent process, which tells a reconnection from a namesake.
    pub instance: u64,
    /// The kernel's boot id, which tells a reboot from the agent's own restart.
    pub boot: String,
    pub spool: SpoolId,
    /// The number of the last record that waits in the spool, or zero. Once that is in, a shard
    /// that has not ended and is not in `running` is known to be lost.
    pub spool_head: u64,
    pub running: Vec<ShardId>,
}

/// One case of a shard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub case: CaseName,
    pub params: Params,
    /// The time that the device may take before it counts as hung.
    pub timeout: Duration,
    pub attempt: u32,
    pub purpose: Purpose,
}

/// What keeps a test from harming a GPU, or a job on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Safeguards {
    /// How long to wait for a device that is in use.
    pub busy_wait: Duration,
    /// Goes ahead beside other processes, though never beside another test.
    pub force: bool,
    /// In degrees Celsius. The board's own slowdown temperature applies too.
    pub temperature: Option<u32>,
}

/// Cases to run in order, in one worker.
#[derive(Debug, Clone, PartialEq)]
pub struct Shard {
    pub id: ShardId,
    pub run: RunId,
    pub round: u32,
    pub seed: Seed,
    pub backend: Backend,
    pub scope: Scope,
    /// The nodes of the job, if it has several. Each gets a shard with this id and the one task.
    pub group: Option<Group>,
    /// One device, if that is the scope.
    pub devices: Vec<DeviceId>,
    /// The ports to test, each against the partner's at the same place in its list.
    pub ports: Vec<PortName>,
    pub tasks: Vec<Task>,
    pub safeguards: Safeguards,
    /// Until the run's deadline. It is relative, since clocks differ.
    pub time_left: Duration,
}

impl Shard {
    /// An attempt at one of its tasks, as yet without a duration or telemetry. `spec` is the case
    /// as the node has it.
    pub fn attempt(
        &self,
        task: &Task,
        spec: Option<&CaseSpec>,
        setup: Setup,
        observation: Observation,
    ) -> Attempt {
        let resolved = spec.and_then(|spec| spec.resolve(&task.params).ok());
        Attempt {
            run: self.run,
            setup: Some(setup),
            backend: Some(self.backend),
            case: task.case.clone(),
            scope: self.scope,
            group: self.group.clone(),
            case_version: spec.map_or(0, |spec| spec.version),
            round: self.round,
            number: task.attempt,
            purpose: task.purpose,
            seed: self.seed,
            params: resolved.unwrap_or_else(|| task.params.clone()),
            duration: Duration::ZERO,
            observation,
            telemetry: None,
            port_errors: [].into(),
        }
    }
}

/// The last word on a shard.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ShardEnd {
    /// The time under load: how long its devices were at work on its cases.
    pub elapsed: Duration,
    /// Devices that the agent will not use again on this back end in this run, each with why.
    pub given_up: Vec<(DeviceId, String)>,
    /// It made way for a job, so what is left of it is owed no attempt.
    pub deferred: bool,
}

/// A point that a shard has reached between its start and its end.
#[derive(Debug, Clone, PartialEq)]
pub enum Milestone {
    /// Another process holds a device. The text says which.
    Blocked(String),
    /// The worker holds its devices. A member of a group now waits for [`Order::Start`].
    Claimed,
    /// A member of a fabric case listens here, and waits for [`Order::Introduce`].
    Announced(Announcement),
    /// A member's command has ended, with this observation if the member has a command. It now
    /// waits for [`Order::Report`].
    Finished(Option<Box<Observation>>),
}

/// What an agent has to tell, in order and exactly once.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Started(ShardId),
    Reached(ShardId, Milestone),
    Result(ShardId, Box<Attempt>),
    Ended(ShardId, ShardEnd),
    Logged(LogLine),
    /// Holds the number of a record that this version cannot read, so that it is acknowledged.
    Unreadable,
}

/// A record with its number in the spool, from 1.
#[derive(Debug, Clone, PartialEq)]
pub struct Spooled {
    pub sequence: u64,
    pub record: Record,
}

/// What the coordinator tells an agent.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Every record up to this number is on disk. The first of these accepts the connection.
    Acknowledge(u64),
    Assign(Shard),
    /// Every member of the group holds its devices.
    Start(ShardId),
    /// Every member of the group has said where it listens.
    Introduce(ShardId, Introduction),
    /// A member of the group has finished. Those that run no command of their own answer with
    /// [`Milestone::Finished`], which shows that they have held their devices until now.
    Finish(ShardId),
    /// Every member of the group has finished, and this is the group's outcome.
    Report(ShardId, Box<Observation>),
    Stop(ShardId),
}
