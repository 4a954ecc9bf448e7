//! The spool and the running shards, under one lock: at every moment a shard is either running or
//! has its end in the spool, which is what lets the coordinator tell that one was lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{Record, ShardId};
use tokio::sync::{Mutex, MutexGuard, mpsc, watch};

use crate::shard::{Control, GroupNews};
use crate::spool::Spool;

const QUEUE: usize = 256;
/// How soon a write that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct State {
    pub spool: Spool,
    pub running: HashMap<ShardId, Control>,
}

impl State {
    pub fn tell_group(&self, id: ShardId, news: impl FnOnce(&mut GroupNews)) {
        if let Some(shard) = self.running.get(&id) {
            shard.tell(news);
        }
    }
}

#[derive(Debug, Clone)]
pub struct Outbox {
    state: Arc<Mutex<State>>,
    queue: mpsc::Sender<Record>,
    appended: watch::Receiver<()>,
    fullness: watch::Receiver<bool>,
}

impl Outbox {
    pub fn start(spool: Spool) -> Self {
        let fullness = spool.fullness();
        let state = Arc::new(Mutex::new(State { spool, running: HashMap::new() }));
        let (queue, records) = mpsc::channel(QUEUE);
        let (announce, appended) = watch::channel(());
        tokio::spawn(keep_spooling(state.clone(), records, announce));
        Self { state, queue, appended, fullness }
    }

    pub async fn push(&self, record: Record) {
        // The receiver lives as long as any sender does.
        self.queue.send(record).await.ok();
    }

    pub async fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().await
    }

    /// Changes whenever records have been spooled.
    pub fn appended(&self) -> watch::Receiver<()> {
        self.appended.clone()
    }

    pub fn is_full(&self) -> bool {
        *self.fullness.borrow()
    }

    /// Waits until the spool is not full.
    pub async fn room(&self) {
        if self.is_full() {
            tracing::warn!(
                "the spool is full, so testing waits until the coordinator has taken it"
            );
            self.fullness.clone().wait_for(|&is_full| !is_full).await.ok();
        }
    }

    pub async fn is_busy(&self) -> bool {
        !self.lock().await.running.is_empty()
    }

    pub async fn stop_all(&self) {
        let mut appended = self.appended();
        self.lock().await.running.values().for_each(|shard| shard.stop.cancel());
        let all_ended = async { while self.is_busy().await && appended.changed().await.is_ok() {} };
        tokio::time::timeout(Duration::from_secs(20), all_ended).await.ok();
    }
}

/// Syncs once for all the records that came during the last sync.
async fn keep_spooling(
    state: Arc<Mutex<State>>,
    mut queue: mpsc::Receiver<Record>,
    announce: watch::Sender<()>,
) {
    let mut records = Vec::new();
    let (mut is_behind, mut has_complained) = (state.lock().await.spool.is_behind(), false);
    loop {
        tokio::select! {
            count = queue.recv_many(&mut records, QUEUE) => if count == 0 { return },
            () = tokio::time::sleep(RETRY), if is_behind => {}
        }
        let mut state = state.clone().lock_owned().await;
        let records = std::mem::take(&mut records);
        let written = tokio::task::spawn_blocking(move || {
            for record in &records {
                if let Record::Ended(shard, _) = record {
                    state.running.remove(shard);
                }
            }
            state.spool.append(records)
        });
        let error = written.await.ok().and_then(Result::err);
        is_behind = error.is_some();
        match (error, std::mem::replace(&mut has_complained, is_behind)) {
            (Some(error), false) => tracing::error!(
                "cannot write the spool ({error}), so results wait in memory alone: free some \
                 space in the data folder"
            ),
            (None, true) => tracing::info!("the spool is on disk again"),
            _ => {}
        }
        announce.send_replace(());
    }
}
