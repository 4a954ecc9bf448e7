//! A job from its launch to its end: its barriers, its members' loss, and its stop.

use gpufarm_model::{
    Component, DeviceId, Hello, Milestone, NodeName, Order, Reason, RunId, ShardEnd, ShardId,
    TelemetrySnapshot,
};

use super::{Job, JobState, Member, Owner, Progress, Scheduler, StopReason};
use crate::context::Context;
use crate::fleet::Fleet;
use crate::runs::Runs;
use crate::signal::{ProbeId, Reboot, Signal};

/// The jobs that an agent was not running when it connected.
pub(super) struct Unclaimed {
    jobs: Vec<ShardId>,
    /// They are lost, unless their ends are among the agent's records up to this number.
    spool_head: u64,
    /// The node's last telemetry from before it went.
    snapshot: TelemetrySnapshot,
}

/// Hands a member's share of a job back to the job's owner.
fn release(job: &Job, member: &Member, end: ShardEnd, is_charged: bool, cx: &mut Context) {
    cx.emit(match job.owner {
        Owner::Run => Signal::Released { cells: job.cells_of(member), end, is_charged },
        Owner::Triage(probe) => Signal::ProbeReleased(probe),
    });
}

impl Scheduler {
    /// To be called before the fleet takes in the hello.
    pub fn handle_hello(&mut self, hello: &Hello, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        let node = &hello.node;
        let is_wanted = |id| self.jobs_on(node).any(|(job, _)| job.id == id && !job.is_stopping());
        for &id in hello.running.iter().filter(|&&id| !is_wanted(id)) {
            cx.order(node, Order::Stop(id));
        }
        // An agent leaves its group when its link drops, whether or not that was noticed here.
        self.leave_groups(node, fleet, runs, cx);
        self.leases.remove(node);
        let mut jobs = self.jobs_by_node.on(node).to_vec();
        jobs.retain(|id| !hello.running.contains(id));
        match fleet.get(node).filter(|_| !jobs.is_empty()) {
            Some(record) => {
                let (spool_head, snapshot) = (hello.spool_head, record.snapshot.clone());
                self.unclaimed.insert(node.clone(), Unclaimed { jobs, spool_head, snapshot });
            }
            None => _ = self.unclaimed.remove(node),
        }
    }

    pub fn handle_disconnect(
        &mut self,
        node: &NodeName,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        self.unclaimed.remove(node);
        self.leave_groups(node, fleet, runs, cx);
        if self.jobs_on(node).next().is_some() || fleet.is_transient(node) {
            self.leases.insert(node.clone(), cx.now + fleet.lease());
        }
    }

    fn leave_groups(&mut self, node: &NodeName, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        for id in self.select_on(node, |job, _| job.needs_every_member()) {
            self.stop(id, StopReason::MemberLost(node.clone()), fleet, runs, cx);
        }
    }

    pub fn stop_groups_after_restart(&mut self, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        for id in self.select(Job::needs_every_member) {
            self.stop(id, StopReason::Restart, fleet, runs, cx);
        }
    }

    pub fn handle_start(&mut self, node: &NodeName, id: ShardId) {
        if let Some(member) = self.jobs.get_mut(&id).and_then(|job| job.member_mut(node)) {
            member.progress = Progress::Started;
        }
    }

    pub fn handle_milestone(
        &mut self,
        node: &NodeName,
        id: ShardId,
        milestone: Milestone,
        cx: &mut Context,
    ) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(member) = job.member_mut(node) else { return };
        match milestone {
            Milestone::Blocked(holder) => {
                tracing::debug!(job = id.0, %node, holder, "waits for a device");
                member.progress = Progress::Blocked(holder);
            }
            Milestone::Claimed => member.progress = Progress::Claimed,
            Milestone::Announced(own) => {
                member.announcement = Some(own.into());
                for (node, introduction) in job.take_introductions() {
                    cx.order(&node, Order::Introduce(id, introduction));
                }
            }
            Milestone::Finished(seen) => {
                member.progress = Progress::Finished;
                let finished = job.members.iter().filter(|it| it.progress == Progress::Finished);
                if job.needs_every_member() && finished.take(2).count() == 1 {
                    job.members.iter().for_each(|it| cx.order(&it.node, Order::Finish(id)));
                }
                if let Some(seen) = seen {
                    job.observe(node, *seen);
                }
            }
        }
        // A member may finish without having claimed its devices, if its worker cannot start.
        // The group then never starts.
        let are_all = |job: &Job, test: fn(&Progress) -> bool| {
            job.members.iter().all(|it| test(&it.progress))
        };
        if job.state == JobState::Preparing && are_all(job, |it| *it == Progress::Claimed) {
            tracing::debug!(job = id.0, "every member holds its devices");
            job.state = JobState::Running;
            job.members.iter().for_each(|member| cx.order(&member.node, Order::Start(id)));
        }
        if job.needs_every_member() && are_all(job, |it| *it == Progress::Finished) {
            let seen = job
                .take_outcome(cx.wording())
                .unwrap_or_else(|| Reason::TestNotDeclared.observation(cx.wording()));
            tracing::debug!(job = id.0, outcome = %seen.outcome, "every member has finished");
            job.state = JobState::Reporting;
            for member in &job.members {
                cx.order(&member.node, Order::Report(id, Box::new(seen.clone())));
            }
        }
    }

    /// Frees a member's components. `end` is `None` if its shard was lost.
    pub fn handle_end(
        &mut self,
        node: &NodeName,
        id: ShardId,
        end: Option<ShardEnd>,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(member) = job.members.extract_if(.., |member| member.node == *node).next() else {
            return;
        };
        tracing::debug!(job = id.0, run = %job.run, %node, is_lost = end.is_none(), "a member has ended");
        let is_charged = end.as_ref().map_or(member.has_started(), |end| !end.deferred);
        if job.is_stopping() {
            cx.emit(Signal::Drained(job.cells_of(&member)));
        } else {
            release(job, &member, end.clone().unwrap_or_default(), is_charged, cx);
        }
        let (run, leaves_group, is_last) =
            (job.run, job.needs_every_member(), job.members.is_empty());
        if leaves_group {
            if is_charged {
                self.note_lost_partner(id, run, &member, end.unwrap_or_default(), cx);
            }
            self.stop(id, StopReason::MemberLost(node.clone()), fleet, runs, cx);
        }
        if is_last {
            self.jobs.remove(&id);
        }
        self.jobs_by_node.remove(node, id);
        cx.emit(Signal::MayVacate(run, node.clone()));
        self.wake(node.clone());
    }

    /// A mere partner has no cell to charge an attempt to, so it is not asked again instead.
    fn note_lost_partner(
        &mut self,
        job: ShardId,
        run: RunId,
        member: &Member,
        end: ShardEnd,
        cx: &mut Context,
    ) {
        if let Some(queue) = self.runs.get_mut(&run).filter(|_| member.candidates.is_empty()) {
            queue.lost_partners.insert(member.node.clone());
            cx.emit(Signal::PartnerLost { run, job, node: member.node.clone(), end });
        }
    }

    /// Ends the jobs that the node's hello did not claim, once its spool is in up to `cursor`.
    pub fn end_lost_jobs(
        &mut self,
        node: &NodeName,
        cursor: u64,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let is_due = self.unclaimed.get(node).is_some_and(|it| it.spool_head <= cursor);
        let Some(Unclaimed { jobs, snapshot, .. }) =
            is_due.then(|| self.unclaimed.remove(node)).flatten()
        else {
            return;
        };
        // An orderly shutdown ends its shards, so one that was lost with its boot was cut off.
        let mut reboot =
            Reboot { node: node.clone(), cases: [].into(), devices: Vec::new(), snapshot };
        for (job, member) in self.jobs_on(node).filter(|(job, _)| jobs.contains(&job.id)) {
            if member.has_started() && member.boot != fleet.record(node).boot {
                reboot
                    .devices
                    .extend(member.components.iter().filter_map(Component::device).cloned());
                reboot.cases.extend(
                    runs.get(job.run).and_then(|run| run.case_in_hand(&job.cells_of(member))),
                );
            }
        }
        if !reboot.devices.is_empty() {
            cx.emit(Signal::Rebooted(Box::new(reboot)));
        }
        jobs.into_iter().for_each(|id| self.handle_end(node, id, None, fleet, runs, cx));
    }

    /// Takes back the `once` work of nodes that have been away too long. Other work can only wait.
    pub fn expire_leases(&mut self, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        let now = cx.now;
        for (node, _) in Vec::from_iter(self.leases.extract_if(.., |_, end| *end <= now)) {
            let is_gone = fleet.is_gone(&node, now);
            let is_shared = |job: &Job| runs.get(job.run).is_some_and(|run| run.is_shared());
            for id in self.select_on(&node, |job, _| is_gone || is_shared(job)) {
                self.stop(id, StopReason::MemberLost(node.clone()), fleet, runs, cx);
            }
            if is_gone {
                self.wake(node);
            }
        }
    }

    /// Stops the jobs that hold any of these devices.
    pub fn withdraw(
        &mut self,
        node: &NodeName,
        devices: &[DeviceId],
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let is_meant =
            |component: &Component| component.device().is_some_and(|id| devices.contains(id));
        for id in self.select_on(node, |_, member| member.components.iter().any(is_meant)) {
            self.stop(id, StopReason::Withdrawn(node.clone()), fleet, runs, cx);
        }
    }

    pub fn stop_run(&mut self, run: RunId, fleet: &Fleet, runs: &Runs, cx: &mut Context) {
        self.drop_reservations(|it| it.job.run == run, cx);
        for id in self.select(|job| job.run == run) {
            self.stop(id, StopReason::Unwanted, fleet, runs, cx);
        }
    }

    pub fn cancel_probe(
        &mut self,
        node: &NodeName,
        probe: ProbeId,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let is_it = |job: &Job| job.owner == Owner::Triage(probe);
        let reserving = self.reservations_on(node).find(|it| is_it(&it.job)).map(|it| it.job.id);
        if let Some(id) = reserving {
            self.drop_reservation(id, cx);
        }
        for id in self.select_on(node, |job, _| is_it(job)) {
            self.stop(id, StopReason::Unwanted, fleet, runs, cx);
        }
    }

    fn select(&self, is_meant: impl Fn(&Job) -> bool) -> Vec<ShardId> {
        self.jobs.values().filter(|job| is_meant(job)).map(|job| job.id).collect()
    }

    fn select_on(&self, node: &NodeName, is_meant: impl Fn(&Job, &Member) -> bool) -> Vec<ShardId> {
        self.jobs_on(node)
            .filter(|(job, member)| is_meant(job, member))
            .map(|(job, _)| job.id)
            .collect()
    }

    /// Tells every member to stop, and hands the job back to its owner unless that is why it stops.
    /// Only a member that was lost is charged an attempt.
    fn stop(
        &mut self,
        id: ShardId,
        reason: StopReason,
        fleet: &Fleet,
        runs: &Runs,
        cx: &mut Context,
    ) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_stopping()) else { return };
        tracing::debug!(job = id.0, run = %job.run, ?reason, "stopping");
        let is_lost = |member: &Member| reason == StopReason::MemberLost(member.node.clone());
        for member in &job.members {
            if fleet.is_connected(&member.node) {
                cx.order(&member.node, Order::Stop(id));
            }
            if reason != StopReason::Unwanted {
                release(
                    job,
                    member,
                    ShardEnd::default(),
                    is_lost(member) && member.has_started(),
                    cx,
                );
            }
        }
        let lost =
            job.members.iter().find(|member| job.group.is_some() && is_lost(member)).cloned();
        let (run, criteria) = (job.run, runs.get(job.run).map(|run| run.plan.criteria.clone()));
        job.state = JobState::Stopping { reason, criteria };
        if let Some(member) = lost {
            self.note_lost_partner(id, run, &member, ShardEnd::default(), cx);
        }
    }
}
