//! How the coordinator's orders reach a running shard.

use gpufarm_model::{Observation, Outcome, Shard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The last barrier that the shard's group has passed.
#[derive(Debug, Clone, PartialEq)]
pub enum Barrier {
    None,
    Start,
    /// With the group's outcome.
    Report(Box<Observation>),
}

#[derive(Debug, Clone)]
pub struct Control {
    pub stop: CancellationToken,
    /// Absent for a shard that runs alone.
    barrier: Option<watch::Sender<Barrier>>,
}

impl Control {
    pub fn new(shard: &Shard) -> Self {
        let barrier = shard.group.as_ref().map(|_| watch::Sender::new(Barrier::None));
        Self { stop: CancellationToken::new(), barrier }
    }

    pub fn pass(&self, passed: Barrier) {
        if let Some(barrier) = &self.barrier {
            barrier.send_replace(passed);
        }
    }

    /// The coordinator stops a group that has lost a member, and cannot say so to that member.
    pub fn handle_lost_link(&self) {
        if self.barrier.as_ref().is_some_and(|it| !matches!(*it.borrow(), Barrier::Report(_))) {
            self.stop.cancel();
        }
    }

    /// Returns at once for a shard that runs alone.
    pub async fn start(&self) {
        if let Some(barrier) = &self.barrier {
            barrier.subscribe().wait_for(|it| *it != Barrier::None).await.ok();
        }
    }

    /// The group's outcome. Returns `None` for a shard that runs alone.
    pub async fn report(&self) -> Option<Observation> {
        let mut barrier = self.barrier.as_ref()?.subscribe();
        let passed = barrier.wait_for(|it| matches!(it, Barrier::Report(_))).await.ok()?;
        if let Barrier::Report(seen) = &*passed { Some((**seen).clone()) } else { None }
    }
}

/// What a member reports. A group passes only as a whole, and each member keeps its own output.
pub fn merge(own: Option<Observation>, of_group: Observation) -> Observation {
    match own {
        Some(own) if of_group.outcome == Outcome::Pass => own,
        Some(own) => of_group.with_output(own.output().unwrap_or_default().into()),
        None => of_group,
    }
}
