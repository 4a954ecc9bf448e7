//! The simulated agents as a whole: how fast they work, and how many are connected.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use gpufarm_wire::Dialler;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::agent::Agent;
use crate::node::{Common, Node};

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Shared {
    pub common: Common,
    /// When an agent was last given a shard.
    pub assigned: watch::Sender<Instant>,
    pace_millis: AtomicU64,
    /// These three only ever rise.
    pub connections: AtomicUsize,
    pub losses: AtomicUsize,
    /// The connections on which a record has been acknowledged.
    pub workers: AtomicUsize,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        let (pace_millis, connections, losses, workers) = Default::default();
        let assigned = watch::Sender::new(Instant::now());
        Arc::new(Self {
            common: Common::new(),
            assigned,
            pace_millis,
            connections,
            losses,
            workers,
        })
    }

    pub fn launch(self: &Arc<Self>, node: Node, dialler: Dialler) {
        tokio::spawn(Agent::new(node, self.clone()).live(dialler));
    }

    /// How long a case takes.
    pub fn pace(&self) -> Duration {
        Duration::from_millis(self.pace_millis.load(Relaxed))
    }

    pub fn set_pace(&self, pace: Duration) {
        self.pace_millis.store(pace.as_millis() as u64, Relaxed);
    }

    pub fn presence(self: &Arc<Self>) -> Presence {
        Presence { shared: self.clone(), is_in: false, has_worked: false }
    }
}

/// Waits for one of the counters to reach `goal`.
pub async fn reach(counter: &AtomicUsize, goal: usize) -> Result<()> {
    let began = Instant::now();
    while counter.load(Relaxed) < goal {
        ensure!(began.elapsed() < TIMEOUT, "only {} of {goal} came", counter.load(Relaxed));
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// One connection's part in the counters.
pub struct Presence {
    shared: Arc<Shared>,
    is_in: bool,
    has_worked: bool,
}

impl Presence {
    pub fn enter(&mut self) {
        self.is_in = true;
        self.shared.connections.fetch_add(1, Relaxed);
    }

    pub fn work(&mut self) {
        if !std::mem::replace(&mut self.has_worked, true) {
            self.shared.workers.fetch_add(1, Relaxed);
        }
    }

    /// Returns whether it had got in.
    pub fn leave(self, why: &anyhow::Error) -> bool {
        if self.is_in && self.shared.losses.fetch_add(1, Relaxed) == 0 {
            eprintln!("the first connection to be lost: {why:#}");
        }
        self.is_in
    }
}
