//! Runs one shard to its end, with as many workers as that takes.

mod agenda;
mod blame;
mod control;
mod fabric;
mod group;
mod site;
mod trace;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    Attempt, Backend, Cause, Device, DeviceId, Milestone, Observation, Outcome, Record, RunId,
    Setup, Shard, ShardEnd, Task,
};
use gpufarm_pipe::{Progress, VACATED, Work, WorkerRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout_at};

use self::agenda::Agenda;
use self::blame::{Ending, Watchdog};
pub use self::control::{Control, GroupNews};
use self::trace::Recorder;
use crate::child::Worker;
use crate::discovery::mask_of;
use crate::{Node, VERSION};

/// The workers that a device may cost in a row before the agent gives up on it.
const MAX_STRIKES: u32 = 2;

/// For each device and back end, the workers that it has cost in a row in its latest run.
#[derive(Default)]
pub struct Strikes(Mutex<HashMap<(DeviceId, Backend), (RunId, u32)>>);

impl Strikes {
    /// Counts a lost worker, or starts the count again, and returns it.
    fn update(&self, shard: &Shard, device: &DeviceId, lost: bool) -> u32 {
        let mut all = self.0.lock();
        let (run, count) = all.entry((device.clone(), shard.backend)).or_default();
        let before = if *run == shard.run { *count } else { 0 };
        (*run, *count) = (shard.run, if lost { before + 1 } else { 0 });
        *count
    }
}

pub async fn run(node: Arc<Node>, mut shard: Shard, control: Control) {
    for task in &mut shard.tasks {
        task.timeout = site::declared(&node, task).map_or(task.timeout, |test| test.timeout);
    }
    let began = Instant::now();
    tracing::debug!(cases = shard.tasks.len(), devices = shard.devices.len(), "started");
    node.outbox.push(Record::Started(shard.id)).await;
    let inventory = &node.monitor.discovery().inventory;
    let (mut devices, mut given_up) = (Vec::new(), Vec::new());
    for id in &shard.devices {
        match inventory.device(id) {
            Some(device) => devices.push(device.clone()),
            None => given_up.push((id.clone(), "the node no longer lists the device".into())),
        }
    }
    let mut runner = Runner {
        agenda: Agenda::new(&shard.tasks, &devices, given_up),
        recorder: Recorder::new(&node, shard.id, &devices),
        node: &node,
        shard: &shard,
        deadline: began + shard.time_left,
        control,
        load: Duration::ZERO,
        deferred: false,
        has_finished: false,
    };
    while let Some((tasks, devices)) = runner.next_batch().await {
        if runner.run_worker(tasks, &devices).await.is_break() {
            break;
        }
    }
    runner.recorder.finish().await;
    let end = ShardEnd {
        elapsed: runner.load,
        given_up: runner.agenda.given_up,
        deferred: runner.deferred,
    };
    tracing::debug!(load = ?end.elapsed, end.deferred, "ended");
    node.outbox.push(Record::Ended(shard.id, end)).await;
}

struct Runner<'a> {
    node: &'a Node,
    shard: &'a Shard,
    agenda: Agenda,
    recorder: Recorder,
    /// The run's, which holds even when the coordinator cannot be reached.
    deadline: Instant,
    control: Control,
    /// The time for which the devices have been at work, by the workers' own clocks.
    load: Duration,
    deferred: bool,
    /// The shard is one of a group, and has had its one attempt.
    has_finished: bool,
}

/// Why a worker is no longer listened to.
enum Halt {
    /// It has said all that it will, or all that the spool has room for.
    Done,
    Stopped,
    /// The node has other work, for this reason.
    Occupied(String),
    Overheated {
        device: usize,
        why: String,
    },
    Lost(Ending),
}

impl Runner<'_> {
    /// The next worker's share, once the spool has room for what it will find.
    async fn next_batch(&mut self) -> Option<(Vec<Task>, Vec<Device>)> {
        loop {
            // A member of a group has one attempt, with all of its devices.
            if self.shard.group.is_some() && (self.has_finished || !self.agenda.given_up.is_empty())
            {
                return None;
            }
            let (tasks, devices) = self.agenda.next_batch()?;
            let occupancy = &self.node.occupancy;
            let reason = occupancy.reason().borrow().clone();
            if let Some(why) = reason.filter(|_| !self.shard.safeguards.force) {
                self.make_way(&why);
                return None;
            }
            let ready = async { tokio::join!(self.node.outbox.room(), occupancy.respite()) };
            timeout_at(self.deadline, self.control.stop.run_until_cancelled(ready))
                .await
                .ok()??;
            let stuck = |device: &Device| {
                Some((device.id.clone(), self.node.spawner.device_unusable_reason(&device.id)?))
            };
            match devices.iter().find_map(stuck) {
                Some((device, why)) => self.agenda.give_up(&device, &why),
                None => return Some((tasks, devices)),
            }
        }
    }

    /// Hands what is left of the shard back.
    fn make_way(&mut self, why: &str) {
        self.deferred = !self.node.config.transient;
        if !self.deferred {
            self.shard.devices.iter().for_each(|device| self.agenda.give_up(device, why));
        }
    }

    /// Why the shard must make way, as of now.
    async fn occupant(&self) -> Option<String> {
        if self.shard.safeguards.force { None } else { self.node.occupancy.ask().await }
    }

    /// Runs one worker until it ends. Breaks if the whole shard is to stop.
    async fn run_worker(
        &mut self,
        tasks: Vec<Task>,
        devices: &[Device],
    ) -> std::ops::ControlFlow<()> {
        let (config, shard) = (&self.node.config, self.shard);
        let mut watchdog =
            Watchdog::new(shard.safeguards.busy_wait, tasks[0].timeout, devices.len());
        let (count, case) = (tasks.len(), tasks[0].case.clone());
        let site_test = site::declared(self.node, &tasks[0]);
        if let Some(why) = site::unusable_reason(site_test, &tasks[0], shard, &config.name) {
            self.conclude(devices, vec![Some(why); devices.len()], Duration::ZERO, false).await;
            return std::ops::ControlFlow::Continue(());
        }
        let job = WorkerRequest::Run(Work {
            node: config.name.clone(),
            backend: shard.backend,
            devices: devices.to_vec(),
            seed: shard.seed,
            tasks,
            safeguards: shard.safeguards,
            kernel_cache: config.kernel_cache.clone(),
            site: site_test
                .map(|test| site::work(test, shard, devices, &self.node.monitor.latest().snapshot)),
            fabric: (case.is_fabric())
                .then(|| fabric::work(shard, &config.name, &self.node.monitor.latest().snapshot)),
        });
        let mask = mask_of(devices, &self.node.monitor.latest().snapshot);
        let mut worker = match self.node.spawner.spawn(&job, mask.as_deref()).await {
            Ok(worker) => worker,
            Err(error) => {
                let why = Observation::new(
                    Outcome::Error,
                    format!("a worker cannot be started: {error}"),
                );
                self.conclude(devices, vec![Some(why); devices.len()], Duration::ZERO, true).await;
                return std::ops::ControlFlow::Continue(());
            }
        };
        let began = Instant::now();
        let rank = shard.group.as_ref().and_then(|group| group.rank_of(&config.name)).unwrap_or(0);
        let only_holds = site_test.is_some_and(|test| !test.has_command(rank));
        let halt = self.listen(&mut worker, &mut watchdog, count, devices, only_holds).await;
        self.node.monitor.hurry();
        let exit = worker.end().await;
        let has_vacated = exit.status.is_some_and(|status| status.code() == Some(VACATED));
        let halt = match (has_vacated.then(|| self.node.occupancy.vacated()), halt) {
            (Some(why), Halt::Lost(_)) => Halt::Occupied(why),
            (_, halt) => halt,
        };
        let mut verdicts = vec![None; devices.len()];
        match halt {
            Halt::Occupied(why) => {
                self.make_way(&why);
                return std::ops::ControlFlow::Break(());
            }
            Halt::Done => {}
            Halt::Stopped => return std::ops::ControlFlow::Break(()),
            Halt::Overheated { device, why } => {
                verdicts[device] = Some(Observation::fail(Cause::Overheated, why));
                // Heat is this device's own, so no group shares it.
                self.has_finished = true;
                self.report(devices, verdicts, watchdog.task_time(), false).await;
                self.agenda
                    .give_up(&devices[device].id, "the device was too hot to be loaded again");
            }
            // Any case's program may have stopped the compiler, and only that case should suffer.
            Halt::Lost(_) if count > 1 && watchdog.is_compiling_ahead() => {
                tracing::warn!("the compiler hung or died ({exit}); trying the cases one by one");
                self.agenda.one_by_one = true;
            }
            Halt::Lost(ending) => {
                let (blamed, mut why) = watchdog.judge(ending, &exit);
                // ROCm ends every process on a hive's GPUs with these words, whichever is at fault.
                if let Some(device) = blamed.filter(|_| exit.last_line.contains("HW Exception"))
                    && self.node.monitor.hive_was_upset(began, devices[device].pci).await
                {
                    why = Observation::new(
                        Outcome::NotRun,
                        "a fault among the linked GPUs ended the test",
                    );
                }
                match (blamed, site_test) {
                    (_, Some(test)) => {
                        let seen = site::lost(test, why).with_output(exit.tail);
                        verdicts = seen.for_each_of(devices.len()).into_iter().map(Some).collect();
                    }
                    _ if case.is_collective() && watchdog.is_ready() => {
                        verdicts.fill(Some(fabric::lost_collective(why)));
                    }
                    (Some(device), None) => verdicts[device] = Some(why),
                    (None, None) => verdicts.fill(Some(why)),
                }
                self.conclude(devices, verdicts, watchdog.task_time(), true).await;
            }
        }
        std::ops::ControlFlow::Continue(())
    }

    /// With `only_holds`, the worker holds the devices for another node's command, and runs none.
    async fn listen(
        &mut self,
        worker: &mut Worker,
        watchdog: &mut Watchdog,
        mut tasks: usize,
        devices: &[Device],
        only_holds: bool,
    ) -> Halt {
        let mut ticks = interval_at(Instant::now() + Watchdog::TICK, Watchdog::TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_claimed, mut occupancy) = (false, self.node.occupancy.reason());
        let mut was_blocked = false;
        loop {
            let progress = tokio::select! {
                () = self.control.stop.cancelled() => return Halt::Stopped,
                Ok(()) = occupancy.changed(), if !self.shard.safeguards.force => {
                    match occupancy.borrow().clone() {
                        Some(why) => return Halt::Occupied(why),
                        None => continue,
                    }
                }
                () = self.recorder.sample() => {
                    self.recorder.flush().await;
                    match self.recorder.overheated(devices, self.shard.safeguards) {
                        Some((device, why)) if is_claimed => return Halt::Overheated { device, why },
                        _ => continue,
                    }
                }
                now = ticks.tick() => match watchdog.tick(worker.is_stopped()) {
                    _ if now >= self.deadline => return Halt::Stopped,
                    Some(ending) => return Halt::Lost(ending),
                    None => continue,
                },
                progress = worker.next() => progress,
            };
            match progress {
                None => return Halt::Lost(Ending::Died),
                Some(Progress::Phase(phase)) => watchdog.enter(phase),
                Some(Progress::Blocked(holder)) => {
                    was_blocked = true;
                    self.reach(Milestone::Blocked(holder)).await;
                }
                Some(Progress::Claimed) => {
                    if let Some(why) = self.occupant().await {
                        return Halt::Occupied(why);
                    }
                    if was_blocked || self.shard.group.is_some() {
                        self.reach(Milestone::Claimed).await;
                    }
                    match self.wait_holding(worker, self.control.start()).await {
                        Ok(true) if !only_holds => {}
                        Ok(_) => return self.hold_for_others(worker, devices).await,
                        Err(halt) => return halt,
                    }
                    // A worker that has gone shows that by the end of its pipe.
                    worker.send(Vec::new()).await.ok();
                    watchdog.claimed();
                    self.recorder.begin();
                    is_claimed = true;
                }
                Some(Progress::Ready) => watchdog.start_task(self.agenda.timeout()),
                Some(Progress::Announced(own)) => {
                    if let Err(halt) = self.meet(worker, own).await {
                        return halt;
                    }
                }
                Some(Progress::Unavailable { device, why }) => {
                    if let Some(why) = self.occupant().await {
                        return Halt::Occupied(why);
                    }
                    // It had its claim, so the device is not busy but gone from its runtime's list.
                    if is_claimed {
                        self.node.monitor.enumerate();
                    }
                    let devices = devices.get(device..=device).unwrap_or(devices);
                    devices.iter().for_each(|device| self.agenda.give_up(&device.id, &why));
                    return Halt::Done;
                }
                Some(Progress::Finished { observations, duration, load, spent }) => {
                    self.load += load;
                    // A worker that could not open a device has done no work, and is lost with it.
                    let lost = spent && !watchdog.is_ready();
                    let blames_one =
                        spent && observations.iter().any(|seen| seen.outcome != Outcome::NotRun);
                    let verdict = |seen: Observation| {
                        (!blames_one || seen.outcome != Outcome::NotRun).then_some(seen)
                    };
                    self.conclude(
                        devices,
                        observations.into_iter().map(verdict).collect(),
                        duration,
                        lost,
                    )
                    .await;
                    tasks -= 1;
                    if spent || tasks == 0 || self.node.outbox.is_full() {
                        return Halt::Done;
                    }
                    watchdog.start_task(self.agenda.timeout());
                }
            }
        }
    }

    async fn report(
        &mut self,
        devices: &[Device],
        verdicts: Vec<Option<Observation>>,
        duration: Duration,
        lost: bool,
    ) {
        let judged: Vec<_> =
            devices.iter().zip(verdicts).filter_map(|(d, seen)| Some((d, seen?))).collect();
        let Some(task) = self.agenda.settle(judged.iter().map(|(device, _)| &device.id)) else {
            return;
        };
        for (device, observation) in judged {
            let outcome = observation.outcome;
            if outcome.is_problem() {
                tracing::warn!(
                    "{} on {}: {outcome}: {:?}",
                    task.case,
                    device.id,
                    observation.message
                );
            }
            self.recorder.report(self.attempt(&task, device, observation, duration)).await;
            if self.node.strikes.update(self.shard, &device.id, lost) >= MAX_STRIKES {
                let backend = self.shard.backend;
                let why = format!(
                    "the agent gave up on the device's {backend} back end after losing two workers in a row"
                );
                self.agenda.give_up(&device.id, &why);
            }
        }
    }

    fn attempt(
        &self,
        task: &Task,
        device: &Device,
        seen: Observation,
        duration: Duration,
    ) -> Attempt {
        let spec = self.node.config.catalogue.get(&task.case);
        let setup = Setup::new(device, self.shard.backend, VERSION);
        Attempt { duration, ..self.shard.attempt(task, spec, setup, seen) }
    }
}
