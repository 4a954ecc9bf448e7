//! Backups and retention. They take turns, so that no backup holds a run that is half pruned.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_core::{Event, Retention};
use gpufarm_model::text::counted;
use gpufarm_model::{NodeFilter, ResultFilter, ResultId, RunSummary};
use gpufarm_store::backup;
use gpufarm_wire::pb;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::engine::Engine;
use crate::grpc::streams::Sink;
use crate::now;
use crate::reader::Reader;

const CHUNK_BYTES: usize = 256 << 10;
/// A client that takes nothing for this long loses its backup.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Time for a large fleet to reconnect first.
const FIRST_SWEEP: Duration = Duration::from_secs(20);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const RUNS_PER_PAGE: usize = 256;

#[derive(Clone)]
pub struct Maintenance {
    engine: Engine,
    reader: Reader,
    turn: Arc<Mutex<()>>,
}

/// A client's stream, as a file for a thread that may block.
struct Chunks(Sink<pb::BackupChunk>, Handle);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = bytes[..bytes.len().min(CHUNK_BYTES)].to_vec();
        let length = data.len();
        self.1
            .block_on(async { timeout(TIMEOUT, self.0.send([data])).await })?
            .map_err(io::Error::other)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Maintenance {
    pub fn new(engine: Engine, reader: Reader) -> Self {
        Self { engine, reader, turn: Arc::default() }
    }

    pub async fn back_up(self, sink: Sink<pb::BackupChunk>) -> Result<(), Status> {
        let turn = timeout(TIMEOUT, self.turn.lock_owned()).await.map_err(|_| {
            Status::resource_exhausted("another backup is being taken: try again when it is done")
        })?;
        let file = BufWriter::with_capacity(CHUNK_BYTES, Chunks(sink, Handle::current()));
        let write = self.reader.read(move |store| {
            let _turn = turn;
            backup::write(store, file, now())
        });
        write.await.map(drop)
    }

    pub async fn prune_by_age(self, age: Option<Duration>) -> Infallible {
        let Some(age) = age else { return std::future::pending().await };
        sleep(FIRST_SWEEP).await;
        loop {
            if let Err(status) = self.sweep(age).await {
                tracing::warn!(
                    "retention was cut short, and will go on later: {}",
                    status.message()
                );
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep(&self, age: Duration) -> Result<(), Status> {
        let mut retention = Retention::new(now() - age);
        // After this, the nodes' evidence has all that came before the horizon.
        self.engine.request(Event::Tick).await?;
        let mut nodes = self.reader.nodes(NodeFilter::default())?.with_retired();
        while let Some(page) = nodes.next().await? {
            page.iter().for_each(|node| retention.spare(node));
        }
        let (retention, mut before) = (Arc::new(retention), None);
        loop {
            let runs = self.reader.read(move |store| store.runs(before, RUNS_PER_PAGE)).await?;
            let Some(oldest) = runs.last() else { return Ok(()) };
            before = Some(oldest.id);
            for run in runs.into_iter().filter(|run| retention.is_due(run)) {
                let id = run.id;
                match self.prune(run, &retention).await {
                    // One damaged page must not keep every other run from being pruned.
                    Err(status) if status.code() == Code::DataLoss => {
                        tracing::error!("retention passed over run {id}: {}", status.message());
                    }
                    pruned => pruned?,
                }
            }
        }
    }

    async fn prune(&self, mut run: RunSummary, retention: &Arc<Retention>) -> Result<(), Status> {
        let (earlier, mut cursor) = (run.pruned(), Some(ResultId::default()));
        while let Some(after) = cursor {
            let (turn, retention) = (self.turn.clone().lock_owned().await, retention.clone());
            let step = self.reader.read(move |store| {
                let _turn = turn;
                let all = ResultFilter { include_late: true, ..ResultFilter::default() };
                let page = store.results(run.id, &all, after)?;
                let batch = retention.prune(&mut run, &page.results, page.is_last);
                if !batch.is_empty() {
                    store.commit(&batch)?;
                }
                Ok((run, (!page.is_last).then_some(page.cursor)))
            });
            (run, cursor) = step.await?;
        }
        if run.pruned() > earlier {
            let removed = counted(run.pruned() - earlier, "result");
            tracing::info!("retention removed {removed} of run {}", run.id);
        }
        Ok(())
    }
}
