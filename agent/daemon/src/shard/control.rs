//! How the coordinator's orders reach a running shard.

use gpufarm_model::{Introduction, Observation, Outcome, Shard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// What the coordinator has said of the shard's group.
#[derive(Debug, Default)]
pub struct GroupNews {
    /// Every member holds its devices.
    pub may_start: bool,
    /// Every member has said where it listens.
    pub introduction: Option<Introduction>,
    /// Some member has finished.
    pub is_finishing: bool,
    /// Every member has finished, with this outcome.
    pub outcome: Option<Observation>,
}

#[derive(Debug, Clone)]
pub struct Control {
    pub stop: CancellationToken,
    /// Absent for a shard that runs alone.
    group: Option<watch::Sender<GroupNews>>,
}

impl Control {
    pub fn new(shard: &Shard) -> Self {
        let group = shard.group.as_ref().map(|_| watch::Sender::default());
        Self { stop: CancellationToken::new(), group }
    }

    pub fn tell(&self, news: impl FnOnce(&mut GroupNews)) {
        if let Some(group) = &self.group {
            group.send_modify(news);
        }
    }

    /// The coordinator stops a group that has lost a member, and cannot say so to that member.
    pub fn handle_lost_link(&self) {
        if self.group.as_ref().is_some_and(|group| group.borrow().outcome.is_none()) {
            self.stop.cancel();
        }
    }

    /// Waits until `read` finds what it wants. Returns `None` for a shard that runs alone.
    async fn wait<T>(&self, read: impl Fn(&GroupNews) -> Option<T>) -> Option<T> {
        let mut group = self.group.as_ref()?.subscribe();
        read(&*group.wait_for(|news| read(news).is_some()).await.ok()?)
    }

    /// Returns whether to start. A group does not if a member finished before it had its devices.
    pub async fn start(&self) -> bool {
        let decided =
            |news: &GroupNews| (news.may_start || news.is_finishing).then_some(news.may_start);
        self.wait(decided).await.unwrap_or(true)
    }

    /// Returns `None` if a member has finished without saying where it listens.
    pub async fn introduction(&self) -> Option<Introduction> {
        let decided = |news: &GroupNews| {
            (news.introduction.is_some() || news.is_finishing).then(|| news.introduction.clone())
        };
        self.wait(decided).await.flatten()
    }

    pub async fn finishing(&self) {
        self.wait(|news| news.is_finishing.then_some(())).await;
    }

    pub async fn outcome(&self) -> Option<Observation> {
        self.wait(|news| news.outcome.clone()).await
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
