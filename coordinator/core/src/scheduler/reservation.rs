//! A job before its launch, with the shards that its members will be sent.

use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{
    Component, Device, DeviceId, NodeName, Order, Purpose, Safeguards, Scope, Shard, ShardId, Task,
    Timestamp,
};

use super::{Job, JobState, Member, Owner, Scheduler};
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::{CaseIndex, IndexSet};
use crate::runs::{Run, Runs};
use crate::signal::{Cells, ProbeRequest, Signal};

/// A peer was never asked for, so it is hardly waited for.
const PEER_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Reservation {
    pub job: Job,
    /// One for each member.
    shards: Vec<Shard>,
    deadline: Timestamp,
    /// The job's place in the queue. It is the same on every node.
    pub place: Timestamp,
    /// The nodes on which its components are free, and no earlier job wants them.
    pub granted: BTreeSet<NodeName>,
}

fn next_id(cx: &mut Context) -> ShardId {
    cx.counters.shard.0 += 1;
    cx.counters.shard
}

fn shard(job: &Job, member: &Member, run: &Run, round: u32, tasks: Vec<Task>) -> Shard {
    let limits = &run.plan.criteria.limits;
    let first = job.cases.iter().next();
    Shard {
        id: job.id,
        run: job.run,
        round,
        seed: run.summary.seed.for_round(round),
        backend: member.backend,
        scope: first.map_or(Scope::Device, |case| run.plan.cases[case].scope),
        group: job.group.clone(),
        devices: member.components.iter().filter_map(Component::device).cloned().collect(),
        ports: member.ports.clone(),
        tasks,
        safeguards: Safeguards {
            busy_wait: limits.busy_wait,
            force: run.plan.selection.force,
            temperature: limits.temperature,
        },
        time_left: Duration::ZERO,
    }
}

impl From<Cells> for Member {
    fn from(Cells { node, backend, candidates, .. }: Cells) -> Self {
        let components = candidates.iter().map(|it| Component::from(&it.device)).collect();
        Self::new(node, backend, components, candidates)
    }
}

impl Reservation {
    /// For a run's cells. A member with no cell is a partner of the others.
    pub fn of_cells(
        run: &Run,
        cases: IndexSet<CaseIndex>,
        members: Vec<Member>,
        place: Timestamp,
        cx: &mut Context,
    ) -> Self {
        let job = Job::new(next_id(cx), run.plan.id, Owner::Run, cases, members);
        let shard = |member: &Member| {
            let target = member.candidates.first().map(|it| &run.targets[it.target]);
            let task = |case| match target.and_then(|target| target.queue(member.backend)) {
                Some(queue) => {
                    run.task(case, queue.attempt(case), run.purpose_of(queue.attempt(case)))
                }
                None if run.plan.cases[case].is_surveyed() => run.task(case, 1, Purpose::Survey),
                None => run.task(case, 1, Purpose::Partner),
            };
            let tasks = job.cases.iter().map(task).collect();
            shard(&job, member, run, target.map_or(1, |target| target.round), tasks)
        };
        let shards = job.members.iter().map(shard).collect();
        Self { job, shards, deadline: Timestamp(u64::MAX), place, granted: BTreeSet::new() }
    }
}

impl Scheduler {
    pub(super) fn reserve(&mut self, reservation: Reservation) {
        let job = &reservation.job;
        tracing::debug!(job = job.id.0, run = %job.run, nodes = job.members.len(), "reserving");
        self.reservations_by_node.add(job);
        self.awake.extend(job.members.iter().map(|member| member.node.clone()));
        self.reservations.insert(job.id, reservation);
    }

    /// A probe goes before any run's cells.
    pub fn reserve_probe(
        &mut self,
        request: &ProbeRequest,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let &ProbeRequest { id: probe, case, backend, .. } = request;
        let (run, record) = (&runs[probe.run], fleet.record(&request.node));
        let is_node_wide = run.plan.cases[case].scope != Scope::Device;
        let takes_part =
            |it: &&Device| it.id == request.device || (is_node_wide && it.has(backend));
        let devices: Vec<DeviceId> =
            record.present().filter(takes_part).map(|it| it.id.clone()).collect();
        if !devices.contains(&request.device) {
            return cx.emit(Signal::ProbeReleased(probe));
        }
        let held = record.present().filter(|it| request.needs_quiet_node || takes_part(it));
        let member = Member::new(
            record.name.clone(),
            backend,
            held.map(|it| (&it.id).into()).collect(),
            Vec::new(),
        );
        let job = Job::new(
            next_id(cx),
            probe.run,
            Owner::Triage(probe),
            [case].into_iter().collect(),
            vec![member],
        );
        let task = run.task(case, probe.probe.0 + 2, request.purpose);
        let mut shard =
            Shard { devices, ..shard(&job, &job.members[0], run, request.round, vec![task]) };
        if request.is_peer {
            (shard.safeguards.force, shard.safeguards.busy_wait) = (false, PEER_WAIT);
        }
        let (shards, deadline, place) = (vec![shard], request.deadline, Timestamp::default());
        self.reserve(Reservation { job, shards, deadline, place, granted: BTreeSet::new() });
    }

    pub(super) fn take_reservation(&mut self, id: ShardId) -> Option<Reservation> {
        let reservation = self.reservations.remove(&id)?;
        for member in &reservation.job.members {
            self.reservations_by_node.remove(&member.node, id);
        }
        Some(reservation)
    }

    pub(super) fn drop_reservation(&mut self, id: ShardId, cx: &mut Context) {
        let Some(Reservation { job, .. }) = self.take_reservation(id) else { return };
        tracing::debug!(job = id.0, run = %job.run, "no longer reserving");
        if self.runs.get_mut(&job.run).is_some_and(|queue| queue.unadmitted.remove(&id)) {
            self.to_fill.insert(job.run, None);
        }
        for Member { node, .. } in job.members {
            cx.emit(Signal::MayVacate(job.run, node.clone()));
            self.wake(node);
        }
    }

    pub(super) fn drop_reservations(
        &mut self,
        is_meant: impl Fn(&Reservation) -> bool,
        cx: &mut Context,
    ) {
        for id in
            Vec::from_iter(self.reservations.values().filter(|it| is_meant(it)).map(|it| it.job.id))
        {
            self.drop_reservation(id, cx);
        }
    }

    /// Sends each member its shard. The members' components must be free.
    pub(super) fn launch(
        &mut self,
        reservation: Reservation,
        run: &Run,
        fleet: &Fleet,
        cx: &mut Context,
    ) {
        let Reservation { mut job, shards, deadline, .. } = reservation;
        let time_left = deadline.min(run.summary.deadline).since(cx.now);
        job.state = if job.group.is_some() { JobState::Preparing } else { JobState::Running };
        for (member, shard) in job.members.iter_mut().zip(shards) {
            let (node, record) = (&member.node, fleet.record(&member.node));
            tracing::debug!(job = job.id.0, run = %job.run, %node, cases = shard.tasks.len(), "launched");
            member.boot.clone_from(&record.boot);
            cx.order(node, Order::Assign(Shard { time_left, ..shard }));
            if job.owner == Owner::Run {
                let queue = self.queue_of(run);
                queue.served.insert(node.clone(), cx.now);
                queue.slots.take(node, &record.labels);
            }
        }
        match job.owner {
            Owner::Run => {
                job.members.iter().for_each(|it| cx.emit(Signal::Issued(job.cells_of(it))))
            }
            Owner::Triage(probe) => cx.emit(Signal::ProbeIssued(probe, job.id)),
        }
        self.jobs_by_node.add(&job);
        self.jobs.insert(job.id, job);
    }
}
