//! The simulated agents as a whole: how fast they work, and how many are connected.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use gpufarm_model::{Hello, TelemetrySnapshot};
use gpufarm_sim::{FakeNode, News, Script, Step};
use gpufarm_wire::Dialler;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::node::{self, Common, Preambles};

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

    pub fn launch(self: &Arc<Self>, node: FakeNode, dialler: Dialler) {
        let preambles = Preambles::default();
        let script = Sound { shared: self.clone(), preambles, is_in: false, has_worked: false };
        tokio::spawn(gpufarm_sim::serve(node, script, dialler));
    }

    /// How long a case takes.
    pub fn pace(&self) -> Duration {
        Duration::from_millis(self.pace_millis.load(Relaxed))
    }

    pub fn set_pace(&self, pace: Duration) {
        self.pace_millis.store(pace.as_millis() as u64, Relaxed);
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

/// A node on which every case passes, and its present connection's part in the counters.
struct Sound {
    shared: Arc<Shared>,
    preambles: Preambles,
    is_in: bool,
    has_worked: bool,
}

impl Script for Sound {
    fn snapshot(&self, node: &FakeNode) -> TelemetrySnapshot {
        node::snapshot(node)
    }

    fn introduce(&self, hello: Hello) -> Hello {
        Hello { catalogue: Some(self.shared.common.catalogue.clone()), ..hello }
    }

    fn encode(&mut self, node: &FakeNode, sequence: u64, step: &Step) -> Vec<u8> {
        node::encode(&self.shared.common, &mut self.preambles, node, sequence, step)
    }

    fn pace(&self) -> Duration {
        self.shared.pace()
    }

    fn hear(&mut self, news: News<'_>) -> bool {
        let shared = &self.shared;
        match news {
            News::Connected => {
                (self.is_in, self.has_worked) = (true, false);
                shared.connections.fetch_add(1, Relaxed);
            }
            News::Assigned => _ = shared.assigned.send_replace(Instant::now()),
            News::Acknowledged if !self.has_worked => {
                self.has_worked = true;
                shared.workers.fetch_add(1, Relaxed);
            }
            News::Acknowledged => {}
            News::Failed(why) => {
                if std::mem::take(&mut self.is_in) && shared.losses.fetch_add(1, Relaxed) == 0 {
                    eprintln!("the first connection to be lost: {why:#}");
                }
            }
        }
        true
    }
}
