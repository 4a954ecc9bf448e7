//! Why a run's nodes are not at work on it.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{NodeName, Wait, WaitKind};

use super::{Job, JobState, Member, Owner, Progress, Scheduler};
use crate::fleet::Fleet;
use crate::runs::Run;

/// With more causes than this, those of the most nodes are kept.
const MAX_WAITS: usize = 16;

fn for_partners(job: &Job, is_late: impl Fn(&Member) -> bool) -> Wait {
    let late = job.members.iter().filter(|member| is_late(member));
    Wait {
        awaited: late.map(|member| member.node.clone()).collect(),
        ..Wait::new(WaitKind::Partner)
    }
}

impl Scheduler {
    /// One entry for each cause, with the nodes that wait for it.
    pub fn waits(&self, run: &Run, fleet: &Fleet) -> Vec<Wait> {
        let mut by_cause = BTreeMap::<Wait, BTreeSet<NodeName>>::new();
        for node in run.unfinished_nodes().filter(|_| run.is_open()) {
            if let Some(wait) = self.wait_of(node, run, fleet) {
                by_cause.entry(wait).or_default().insert(node.clone());
            }
        }
        let mut waits: Vec<_> =
            by_cause.into_iter().map(|(wait, nodes)| Wait { nodes, ..wait }).collect();
        waits.sort_by_key(|wait| std::cmp::Reverse(wait.nodes.len()));
        waits.truncate(MAX_WAITS);
        waits
    }

    /// Returns `None` if the node is at work, or has nothing to wait for.
    fn wait_of(&self, node: &NodeName, run: &Run, fleet: &Fleet) -> Option<Wait> {
        if !fleet.is_connected(node) {
            return Some(Wait::new(WaitKind::Node));
        }
        let is_own =
            |job: &Job| job.run == run.plan.id && job.owner == Owner::Run && !job.is_stopping();
        let own: Vec<_> = self.jobs_on(node).filter(|(job, _)| is_own(job)).collect();
        if !own.is_empty() {
            return own.into_iter().find_map(|(job, member)| {
                match (&member.progress, &job.state) {
                    (Progress::Blocked(holder), _) => {
                        Some(Wait { holder: Some(holder.clone()), ..Wait::new(WaitKind::Lock) })
                    }
                    (Progress::Claimed, JobState::Preparing) => {
                        Some(for_partners(job, |it| it.progress != Progress::Claimed))
                    }
                    _ => None,
                }
            });
        }
        if run.is_kept_from(node, fleet) {
            return Some(Wait::new(WaitKind::Occupied));
        }
        if let Some(canaries) = run.targets_on(node).find_map(|target| run.canaries_before(target))
        {
            return Some(Wait { awaited: canaries.clone(), ..Wait::new(WaitKind::Canary) });
        }
        let reservation = self.reservations_on(node).find(|it| is_own(&it.job));
        let needs_others = run.targets_on(node).all(|target| run.is_done_alone(target));
        let queue = self.runs.get(&run.plan.id);
        let lacks_place = match reservation {
            Some(reservation) => !self.is_admitted(run.plan.id, reservation.job.id),
            None if needs_others => return Some(Wait::new(WaitKind::Partner)),
            None => queue.is_some_and(|queue| !queue.has_room_for(node, fleet)),
        };
        if lacks_place {
            let full = queue.and_then(|it| it.slots.full_quotas(&fleet.record(node).labels).next());
            let quota = full.or(run.plan.pacing.max_parallel.first()).cloned();
            return Some(Wait { quota, ..Wait::new(WaitKind::Quota) });
        }
        if let Some(reservation) = reservation.filter(|it| it.granted.contains(node)) {
            return Some(for_partners(&reservation.job, |it| {
                !reservation.granted.contains(&it.node)
            }));
        }
        let reserving = self.reservations_on(node).map(|it| &it.job).filter(|job| !is_own(job));
        let in_the_way = self.jobs_on(node).map(|(job, _)| job).chain(reserving).next()?;
        Some(Wait { run: Some(in_the_way.run), ..Wait::new(WaitKind::Job) })
    }
}
