//! The thread that writes the store, while the engine works out the next batch. Nothing that a
//! batch led to gets out but through here, after its commit.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use gpufarm_core::{Batch, FleetSnapshot};
use gpufarm_model::{NodeName, Order};
use gpufarm_report::web::metrics::Commits;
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

/// How far the commits have come. sled shows a batch to readers between these two.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub begun: u64,
    pub ended: u64,
}

pub struct Committer {
    pub store: Arc<Store>,
    pub fleet: Arc<RwLock<FleetSnapshot>>,
    pub commits: Commits,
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
        self.commits.count(&batch.results, began.elapsed());
        self.fleet.write().apply(&batch.records);
        self.progress.send_modify(|progress| progress.ended += 1);
        crate::engine::log::log(batch);
        Ok(())
    }
}
