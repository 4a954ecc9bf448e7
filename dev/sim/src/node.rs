//! The agent's side of the protocol: its shards, its barriers and its spool.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    Attempt, Catalogue, Device, Hello, Labels, Milestone, NodeName, Observation, Order, Outcome,
    Record, Setup, Shard, ShardEnd, ShardId, SpoolId, Task,
};

/// The time under load of a shard that is run to its end.
const LOAD: Duration = Duration::from_secs(100);

/// One thing that a shard has done. [`FakeNode::record`] makes a record of it.
#[derive(Debug, Clone)]
pub struct Step {
    pub shard: Arc<Shard>,
    pub kind: StepKind,
}

#[derive(Debug, Clone)]
pub enum StepKind {
    Started,
    Claimed,
    Finished,
    /// The task and the device are indices into the shard's. A group's outcome overrides a pass.
    Result {
        task: usize,
        device: usize,
        of_group: Option<Arc<Observation>>,
    },
    Ended(ShardEnd),
}

#[derive(Debug)]
struct Running {
    shard: Arc<Shard>,
    /// The number of steps that it has taken.
    done: usize,
    may_start: bool,
    of_group: Option<Arc<Observation>>,
    /// How it ends, if that is early.
    cut: Option<ShardEnd>,
}

impl Running {
    /// Returns `None` while the shard waits at a barrier.
    fn next(&self) -> Option<StepKind> {
        let (shard, first_result) = (&self.shard, if self.shard.group.is_some() { 3 } else { 1 });
        let of_group = self.of_group.clone();
        match (self.done, self.done.checked_sub(first_result), &self.cut) {
            (0, ..) => Some(StepKind::Started),
            (.., Some(end)) => Some(StepKind::Ended(end.clone())),
            (1, None, _) => Some(StepKind::Claimed),
            (_, None, _) => self.may_start.then_some(StepKind::Finished),
            _ if shard.group.is_some() && of_group.is_none() => None,
            (_, Some(index), _) if index < shard.tasks.len() * shard.devices.len() => {
                let devices = shard.devices.len();
                Some(StepKind::Result { task: index / devices, device: index % devices, of_group })
            }
            _ => Some(StepKind::Ended(ShardEnd { elapsed: LOAD, ..ShardEnd::default() })),
        }
    }
}

#[derive(Debug)]
pub struct FakeNode {
    /// What the node says of itself. [`Self::hello`] adds its shards and its spool's head.
    pub identity: Hello,
    running: BTreeMap<ShardId, Running>,
    spool: VecDeque<Step>,
    acknowledged: u64,
}

impl FakeNode {
    pub fn new(node: NodeName, devices: Vec<Device>, catalogue: Option<Catalogue>) -> Self {
        Self::from(Hello {
            node,
            agent_version: "simulated".into(),
            labels: Labels::new(),
            inventory: crate::device_list(devices),
            catalogue,
            transient: false,
            instance: 1,
            boot: "first".into(),
            spool: SpoolId(1),
            spool_head: 0,
            running: Vec::new(),
        })
    }

    pub fn hello(&self) -> Hello {
        let spool_head = if self.spool.is_empty() { 0 } else { self.head() };
        Hello {
            spool_head,
            running: self.running.keys().copied().collect(),
            ..self.identity.clone()
        }
    }

    /// The number of the last step.
    pub fn head(&self) -> u64 {
        self.acknowledged + self.spool.len() as u64
    }

    /// The steps after `sent` that have not been acknowledged, each with its number.
    pub fn spooled_after(&self, sent: u64) -> impl Iterator<Item = (u64, &Step)> {
        let first = sent.clamp(self.acknowledged, self.head());
        (first + 1..).zip(self.spool.range((first - self.acknowledged) as usize..))
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.running.values().map(|running| &*running.shard)
    }

    /// The shards that can take a step, each with the number of steps that it has taken.
    pub fn ready(&self) -> impl Iterator<Item = (&Shard, usize)> {
        self.running.values().filter(|it| it.next().is_some()).map(|it| (&*it.shard, it.done))
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Acknowledge(sequence) => {
                let done = sequence.clamp(self.acknowledged, self.head()) - self.acknowledged;
                self.spool.drain(..done as usize);
                self.acknowledged += done;
            }
            Order::Assign(shard) => {
                let (id, shard) = (shard.id, shard.into());
                let new = Running { shard, done: 0, may_start: false, of_group: None, cut: None };
                self.running.entry(id).or_insert(new);
            }
            Order::Start(id) => _ = self.running.entry(id).and_modify(|it| it.may_start = true),
            Order::Report(id, seen) => {
                _ = self.running.entry(id).and_modify(|it| it.of_group = Some(seen.into()))
            }
            // Every simulated member has a command of its own, and listens nowhere.
            Order::Finish(_) | Order::Introduce(..) => {}
            Order::Stop(id) => self.cut_short(id, ShardEnd::default()),
        }
    }

    /// Makes `end` the shard's next step.
    pub fn cut_short(&mut self, id: ShardId, end: ShardEnd) {
        self.running.entry(id).and_modify(|it| _ = it.cut.get_or_insert(end));
    }

    /// A real agent leaves its groups when its link drops.
    pub fn lose_link(&mut self) {
        let in_group = self
            .running
            .values_mut()
            .filter(|it| it.shard.group.is_some() && it.of_group.is_none());
        in_group.for_each(|running| _ = running.cut.get_or_insert_default());
    }

    /// The agent dies with its shards. Its spool survives.
    pub fn crash(&mut self) {
        self.running.clear();
    }

    /// Spools the shard's next step, and returns it. Returns `None` if the shard cannot take one.
    pub fn work(&mut self, id: ShardId) -> Option<&Step> {
        let running = self.running.get_mut(&id)?;
        let step = Step { shard: running.shard.clone(), kind: running.next()? };
        running.done += 1;
        if matches!(step.kind, StepKind::Ended(_)) {
            self.running.remove(&id);
        }
        self.spool.push_back(step);
        self.spool.back()
    }

    /// The records of a whole shard that runs alone, which this node does not keep.
    pub fn run(
        &self,
        shard: &Shard,
        mut attempt: impl FnMut(&Task, &Device) -> Attempt,
    ) -> Vec<Record> {
        let mut node = Self::from(Hello { catalogue: None, ..self.identity.clone() });
        node.obey(Order::Assign(shard.clone()));
        while node.work(shard.id).is_some() {}
        node.spool.iter().map(|step| self.record(step, &mut attempt)).collect()
    }

    /// An attempt at a task that saw this, with the case as the node's catalogue has it.
    pub fn attempt(
        &self,
        shard: &Shard,
        task: &Task,
        device: &Device,
        seen: Observation,
    ) -> Attempt {
        let spec = self.identity.catalogue.as_ref().and_then(|catalogue| catalogue.get(&task.case));
        let setup = Setup::new(device, shard.backend, &self.identity.agent_version);
        shard.attempt(task, spec, setup, seen)
    }

    /// `attempt` says what a task found on a device.
    pub fn record(
        &self,
        Step { shard, kind }: &Step,
        mut attempt: impl FnMut(&Task, &Device) -> Attempt,
    ) -> Record {
        let mut attempt = |task: usize, device: usize| {
            let id = &shard.devices[device];
            let listed = self.identity.inventory.device(id).cloned();
            attempt(&shard.tasks[task], &listed.unwrap_or_else(|| crate::gpu(id.clone())))
        };
        match kind {
            StepKind::Started => Record::Started(shard.id),
            StepKind::Claimed => Record::Reached(shard.id, Milestone::Claimed),
            StepKind::Finished => Record::Reached(
                shard.id,
                Milestone::Finished(Some(attempt(0, 0).observation.into())),
            ),
            StepKind::Result { task, device, of_group } => {
                let mut attempt = attempt(*task, *device);
                if let Some(seen) = of_group.as_deref().filter(|it| it.outcome != Outcome::Pass) {
                    let details = attempt.observation.details;
                    attempt.observation = Observation { details, ..seen.clone() };
                }
                Record::Result(shard.id, Box::new(attempt))
            }
            StepKind::Ended(end) => Record::Ended(shard.id, end.clone()),
        }
    }
}

impl From<Hello> for FakeNode {
    fn from(identity: Hello) -> Self {
        Self { identity, running: BTreeMap::new(), spool: VecDeque::new(), acknowledged: 0 }
    }
}
