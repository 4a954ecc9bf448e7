//! What is left of a shard: each task, with the devices that still owe it a result.

use std::collections::VecDeque;
use std::time::Duration;

use gpufarm_model::{Device, DeviceId, Task};

pub struct Agenda {
    items: VecDeque<(Task, Vec<Device>)>,
    pub given_up: Vec<(DeviceId, String)>,
    /// Each task gets a worker of its own.
    pub one_by_one: bool,
}

impl Agenda {
    pub fn new(tasks: &[Task], devices: &[Device], given_up: Vec<(DeviceId, String)>) -> Self {
        let items = tasks.iter().map(|task| (task.clone(), devices.to_vec()));
        Self { items: items.filter(|_| !devices.is_empty()).collect(), given_up, one_by_one: false }
    }

    /// The next worker's share: the first tasks, for as long as they want the same devices. A test
    /// of the site's has a worker to itself, which holds no context on the GPU. So has a fabric
    /// case, whose libraries are set up once for each process.
    pub fn next_batch(&self) -> Option<(Vec<Task>, Vec<Device>)> {
        let (first, devices) = self.items.front()?;
        let shares = |task: &Task| !task.case.is_sites() && !task.case.is_fabric();
        let takes_more = !self.one_by_one && shares(first);
        let more = (self.items.iter().skip(1))
            .take_while(|(task, others)| takes_more && others == devices && shares(task));
        let tasks = [first].into_iter().chain(more.map(|(task, _)| task));
        Some((tasks.cloned().collect(), devices.clone()))
    }

    /// That of the current task.
    pub fn timeout(&self) -> Duration {
        self.items.front().map_or(Duration::ZERO, |(task, _)| task.timeout)
    }

    /// Takes these devices off the current task, which is returned.
    pub fn settle<'a>(&mut self, done: impl Iterator<Item = &'a DeviceId> + Clone) -> Option<Task> {
        let (task, devices) = self.items.front_mut()?;
        let task = task.clone();
        devices.retain(|device| !done.clone().any(|id| *id == device.id));
        self.items.retain(|(_, devices)| !devices.is_empty());
        Some(task)
    }

    pub fn give_up(&mut self, id: &DeviceId, why: &str) {
        tracing::warn!("{id}: {why}");
        self.given_up.push((id.clone(), why.into()));
        self.items.iter_mut().for_each(|(_, devices)| devices.retain(|device| device.id != *id));
        self.items.retain(|(_, devices)| !devices.is_empty());
    }
}
