//! Why a run's nodes are not at work on it.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{NodeName, ShardId, Wait, WaitKind};

use super::{Job, JobState, Member, Owner, Progress, Scheduler};
use crate::fleet::Fleet;
use crate::runs::Run;

/// With more causes than this, those of the most nodes are kept.
const MAX_WAITS: usize = 16;

/// A wait, and the job whose late members it is for. Those are listed once for all who wait.
type Cause = (Wait, Option<ShardId>);

fn plain(wait: Wait) -> Option<Cause> {
    Some((wait, None))
}

fn for_members_of(job: &Job) -> Option<Cause> {
    Some((Wait::new(WaitKind::Partner), Some(job.id)))
}

impl Scheduler {
    /// One entry for each cause, with the nodes that wait for it.
    pub fn waits(&self, run: &Run, fleet: &Fleet) -> Vec<Wait> {
        let mut by_cause = BTreeMap::<Cause, BTreeSet<NodeName>>::new();
        for node in run.unfinished_nodes().filter(|_| run.is_open()) {
            if let Some(cause) = self.wait_of(node, run, fleet) {
                by_cause.entry(cause).or_default().insert(node.clone());
            }
        }
        let mut causes = Vec::from_iter(by_cause);
        causes.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
        let wait = |((wait, job), nodes): (Cause, _)| Wait {
            nodes,
            awaited: job.map_or(wait.awaited, |job| self.late_members(job)),
            ..wait
        };
        causes.into_iter().take(MAX_WAITS).map(wait).collect()
    }

    fn late_members(&self, id: ShardId) -> BTreeSet<NodeName> {
        let name = |member: &Member| member.node.clone();
        match self.reservations.get(&id) {
            Some(it) => {
                it.job.members.iter().map(name).filter(|node| !it.granted.contains(node)).collect()
            }
            None => self.jobs[&id]
                .members
                .iter()
                .filter(|it| it.progress != Progress::Claimed)
                .map(name)
                .collect(),
        }
    }

    /// Returns `None` if the node is at work, or has nothing to wait for.
    fn wait_of(&self, node: &NodeName, run: &Run, fleet: &Fleet) -> Option<Cause> {
        if !fleet.is_connected(node) {
            return plain(Wait::new(WaitKind::Node));
        }
        let is_own =
            |job: &Job| job.run == run.plan.id && job.owner == Owner::Run && !job.is_stopping();
        let own: Vec<_> = self.jobs_on(node).filter(|(job, _)| is_own(job)).collect();
        if !own.is_empty() {
            return own.into_iter().find_map(|(job, member)| {
                match (&member.progress, &job.state) {
                    (Progress::Blocked(holder), _) => {
                        plain(Wait { holder: Some(holder.clone()), ..Wait::new(WaitKind::Lock) })
                    }
                    (Progress::Claimed, JobState::Preparing) => for_members_of(job),
                    _ => None,
                }
            });
        }
        if run.is_kept_from(node, fleet) {
            return plain(Wait::new(WaitKind::Occupied));
        }
        if let Some(canaries) = run.targets_on(node).find_map(|target| run.canaries_before(target))
        {
            return plain(Wait { awaited: canaries.clone(), ..Wait::new(WaitKind::Canary) });
        }
        let reservation = self.reservations_on(node).find(|it| is_own(&it.job));
        let needs_others = run.targets_on(node).all(|target| run.is_done_alone(target));
        let queue = self.runs.get(&run.plan.id);
        let lacks_place = match reservation {
            Some(reservation) => !self.is_admitted(run.plan.id, reservation.job.id),
            None if needs_others => return plain(Wait::new(WaitKind::Partner)),
            None => queue.is_some_and(|queue| !queue.has_room_for(node, fleet)),
        };
        if lacks_place {
            let full = queue.and_then(|it| it.slots.full_quotas(&fleet.record(node).labels).next());
            let quota = full.or(run.plan.pacing.max_parallel.first()).cloned();
            return plain(Wait { quota, ..Wait::new(WaitKind::Quota) });
        }
        if let Some(reservation) = reservation.filter(|it| it.granted.contains(node)) {
            return for_members_of(&reservation.job);
        }
        let reserving = self.reservations_on(node).map(|it| &it.job).filter(|job| !is_own(job));
        let in_the_way = self.jobs_on(node).map(|(job, _)| job).chain(reserving).next()?;
        plain(Wait { run: Some(in_the_way.run), ..Wait::new(WaitKind::Job) })
    }
}
