//! Which job runs where, and when. The scheduler owns the jobs, and the places under the quotas.
//!
//! `dispatch` gives a node's free components their next jobs, which `offer` cuts from the runs'
//! waiting cells. `groups` matches nodes for the cases that take several. `progress` follows a job
//! from its launch to its end, and `waits` says why a run is not at work.
//!
//! A job takes its quota places before it reserves a component, each all or none, and all nodes
//! serve reservations in one order. So no two jobs wait for each other, and none is passed over.

mod dispatch;
mod groups;
mod job;
mod offer;
mod progress;
mod quotas;
mod reservation;
mod waits;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpufarm_model::{Component, DeviceId, NodeName, RunId, ShardId, Timestamp};

pub(crate) use self::groups::{can_join, fit_quotas, partners};
pub use self::job::Job;
pub(crate) use self::job::{JobState, Member, Owner, Progress, StopReason};
use self::progress::Unclaimed;
use self::quotas::QuotaSlots;
use self::reservation::Reservation;
use crate::context::Context;
use crate::fleet::Fleet;
use crate::runs::{Criteria, Run, Runs};
use crate::signal::{Cells, ProbeId};
use crate::tracked::TrackedMap;
use crate::{Batch, NodeRecord, Records};

pub(crate) struct Scheduler {
    /// The jobs that have been launched.
    jobs: TrackedMap<ShardId, Job>,
    jobs_by_node: ByNode,
    reservations: BTreeMap<ShardId, Reservation>,
    reservations_by_node: ByNode,
    runs: HashMap<RunId, RunQueue>,
    /// When the lease ends, for each node that left with work.
    leases: BTreeMap<NodeName, Timestamp>,
    unclaimed: HashMap<NodeName, Unclaimed>,
    /// The nodes that may have both a free component and work for it.
    awake: BTreeSet<NodeName>,
    /// The runs all of whose nodes are to be woken.
    awake_runs: BTreeSet<RunId>,
    /// The awake nodes whose turn it is. A node that wakes again waits for all of these.
    dispatching: BTreeSet<NodeName>,
    /// The runs in which a place has come free, each with the last node that was offered it.
    to_fill: BTreeMap<RunId, Option<NodeName>>,
}

/// What the scheduler knows of one run.
struct RunQueue {
    slots: QuotaSlots,
    /// When each node last took a job of the run.
    served: HashMap<NodeName, Timestamp>,
    /// The reservations that lack their quota places, oldest first.
    unadmitted: BTreeSet<ShardId>,
    /// The nodes that were lost while they served as mere partners.
    lost_partners: BTreeSet<NodeName>,
}

#[derive(Default)]
struct ByNode(HashMap<NodeName, Vec<ShardId>>);

impl ByNode {
    fn on(&self, node: &NodeName) -> &[ShardId] {
        self.0.get(node).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, job: &Job) {
        for member in &job.members {
            self.0.entry(member.node.clone()).or_default().push(job.id);
        }
    }

    fn remove(&mut self, node: &NodeName, id: ShardId) {
        if let Some(ids) = self.0.get_mut(node) {
            ids.retain(|&other| other != id);
        }
    }
}

impl Scheduler {
    pub fn restore(stored: &mut Records, fleet: &Fleet, runs: &Runs) -> Self {
        let mut scheduler = Self {
            jobs: TrackedMap::from_iter([]),
            jobs_by_node: ByNode::default(),
            reservations: BTreeMap::new(),
            reservations_by_node: ByNode::default(),
            runs: HashMap::new(),
            leases: BTreeMap::new(),
            unclaimed: HashMap::new(),
            awake: BTreeSet::new(),
            awake_runs: BTreeSet::new(),
            dispatching: BTreeSet::new(),
            to_fill: BTreeMap::new(),
        };
        for job in &stored.jobs {
            scheduler.jobs_by_node.add(job);
            let run = runs.get(job.run).filter(|_| job.owner == Owner::Run && !job.is_stopping());
            for Member { node, .. } in &job.members {
                scheduler.leases.insert(node.clone(), fleet.settled());
                if let Some(run) = run {
                    scheduler.queue_of(run).slots.take(node, &fleet.record(node).labels);
                }
            }
        }
        scheduler.jobs =
            std::mem::take(&mut stored.jobs).into_iter().map(|job| (job.id, job)).collect();
        scheduler
    }

    pub fn save(&mut self, batch: &mut Batch) {
        self.jobs.take_changed(|id, job| match job {
            Some(job) => batch.records.jobs.push(job.clone()),
            None => batch.ended_jobs.push(id),
        });
    }

    /// The cells that launched jobs hold.
    pub fn issued_cells(&self) -> impl Iterator<Item = Cells> {
        let jobs = self.jobs.values().filter(|job| !job.is_stopping());
        jobs.flat_map(|job| job.members.iter().map(|member| job.cells_of(member)))
    }

    fn queue_of(&mut self, run: &Run) -> &mut RunQueue {
        self.runs.entry(run.plan.id).or_insert_with(|| RunQueue {
            slots: QuotaSlots::new(&run.plan.pacing.max_parallel),
            served: HashMap::new(),
            unadmitted: BTreeSet::new(),
            lost_partners: BTreeSet::new(),
        })
    }

    /// The launched jobs that have a member on the node, each with that member.
    pub fn jobs_on<'a>(
        &'a self,
        node: &'a NodeName,
    ) -> impl Iterator<Item = (&'a Job, &'a Member)> {
        let jobs = self.jobs_by_node.on(node).iter().map(|id| &self.jobs[id]);
        jobs.filter_map(|job| Some((job, job.member(node)?)))
    }

    fn reservations_on(&self, node: &NodeName) -> impl Iterator<Item = &Reservation> {
        self.reservations_by_node.on(node).iter().map(|id| &self.reservations[id])
    }

    pub fn has_started_job(&self, node: &NodeName) -> bool {
        self.jobs_on(node).any(|(_, member)| member.has_started())
    }

    pub fn is_busy(&self, node: &NodeName, device: &DeviceId) -> bool {
        let component = Component::from(device);
        self.jobs_on(node).any(|(_, member)| member.components.contains(&component))
    }

    /// Whether the job lacks one of the node's devices that could have taken part beside its own.
    pub fn leaves_out_a_device(&self, id: ShardId, node: &NodeRecord) -> bool {
        let Some(member) = self.jobs.get(&id).and_then(|job| job.member(&node.name)) else {
            return false;
        };
        let (own, others): (Vec<_>, Vec<_>) =
            node.present().partition(|it| member.components.contains(&(&it.id).into()));
        others
            .iter()
            .any(|other| other.has(member.backend) && own.iter().any(|it| it.kind == other.kind))
    }

    pub fn probe_of(&self, id: ShardId) -> Option<ProbeId> {
        match self.jobs.get(&id)?.owner {
            Owner::Triage(probe) => Some(probe),
            Owner::Run => None,
        }
    }

    /// The criteria that a stopped job has kept.
    pub fn criteria_of(&self, id: ShardId) -> Option<&Criteria> {
        match &self.jobs.get(&id)?.state {
            JobState::Stopping { criteria, .. } => criteria.as_deref(),
            _ => None,
        }
    }

    pub fn wake(&mut self, node: NodeName) {
        self.awake.insert(node);
    }

    pub fn wake_run(&mut self, run: RunId) {
        self.awake_runs.insert(run);
    }

    /// Whether nodes are left over from the last step.
    pub fn is_behind(&self) -> bool {
        !self.dispatching.is_empty()
    }

    /// Does for one run what only the passing of time calls for.
    pub fn tick(&mut self, run: &Run, fleet: &Fleet, cx: &mut Context) {
        self.drop_stale_groups(run, fleet, cx);
        self.form_groups(run, fleet, cx);
        for node in Vec::from_iter(self.queue_of(run).slots.holders().cloned()) {
            self.vacate_if_done(Some(run), &node, fleet, cx.now);
        }
    }

    pub fn forget_run(&mut self, run: RunId, cx: &mut Context) {
        self.drop_reservations(|it| it.job.run == run, cx);
        self.runs.remove(&run);
        self.to_fill.remove(&run);
    }
}
