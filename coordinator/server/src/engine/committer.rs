//! The thread that writes the store, while the engine works out the next batch. Nothing that a
//! batch led to gets out but through here, after its commit.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gpufarm_core::{Batch, FleetSnapshot};
use gpufarm_model::{Counts, NodeName, Order};
use gpufarm_store::Store;
use gpufarm_wire::{Wire, pb};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::engine::sessions::{Orders, SessionId};
use crate::transport::framing::frame;

/// What waits for the commit.
pub enum Held {
    Order(NodeName, SessionId, Orders, Order),
    Reply(Box<dyn FnOnce() + Send>),
}

/// What has been committed in this term.
#[derive(Debug, Clone, Default)]
pub struct Stats {
    pub results: Counts,
    pub commits: u64,
    pub commit_time: Duration,
    /// How many commits took no longer than each of [`Self::BOUNDS`].
    pub commits_within: [u64; Self::BOUNDS.len()],
}

impl Stats {
    /// In seconds.
    pub const BOUNDS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

    fn count(&mut self, batch: &Batch, took: Duration) {
        batch.results.iter().for_each(|result| self.results.add(result.attempt.outcome(), 1));
        self.commits += 1;
        self.commit_time += took;
        for (count, bound) in self.commits_within.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }
}

/// How far the commits have come. sled shows a batch to readers between these two.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub begun: u64,
    pub ended: u64,
}

pub struct Committer {
    pub store: Arc<Store>,
    pub fleet: Arc<RwLock<FleetSnapshot>>,
    pub stats: Arc<Mutex<Stats>>,
    pub progress: watch::Sender<Progress>,
    /// The sessions that took no order, which the engine must drop.
    pub slow_sessions: Arc<Mutex<Vec<(NodeName, SessionId)>>>,
}

impl Committer {
    /// A failure ends the term, since the scheduler is ahead of the disk from then on.
    pub fn run(self, work: mpsc::Receiver<(Batch, Vec<Held>)>) -> gpufarm_store::Result<()> {
        for (batch, held) in work {
            let epoch = self.store.epoch()?.0;
            if !batch.is_empty() {
                self.commit(&batch)?;
            }
            for held in held {
                match held {
                    Held::Reply(send) => send(),
                    Held::Order(node, id, orders, order) => {
                        let message = pb::CoordinatorMessage { epoch, ..order.to_wire() };
                        if orders.try_send(Ok(frame(&message))).is_err() {
                            self.slow_sessions.lock().push((node, id));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn commit(&self, batch: &Batch) -> gpufarm_store::Result<()> {
        // Nobody is woken for a beginning.
        self.progress.send_if_modified(|progress| {
            progress.begun += 1;
            false
        });
        let began = Instant::now();
        self.store.commit(batch)?;
        self.stats.lock().count(batch, began.elapsed());
        self.fleet.write().apply(&batch.records);
        self.progress.send_modify(|progress| progress.ended += 1);
        crate::engine::log::log(batch);
        Ok(())
    }
}
