//! The store on PostgreSQL, which several coordinators may share.
//!
//! A lost writer or lock is never connected again. The coordinator opens the store anew and loads
//! its state, since it cannot know whether its last commit arrived, nor who has led meanwhile.

mod leader;
mod migrate;
mod rows;
mod url;

use std::io;
use std::ops::Range;
use std::time::Duration;

use deadpool_postgres::{Client, Manager, Pool, PoolError, Transaction};
use gpufarm_core::Batch;
use gpufarm_model::{CaseResult, Epoch, ResultId, RunId};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Mutex;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::leader::Lock;
pub use self::url::Database;
use crate::backend::{Backend, Direction};
use crate::key::Key;
use crate::layout::Writes;
use crate::{Error, Result, ResultPage, codec};

const READERS: usize = 4;
const RESULTS_PER_QUERY: usize = 512;
/// Far more than the largest commit takes, which is that of a run for ten thousand nodes.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Postgres {
    epoch: Epoch,
    lock: Lock,
    writer: Mutex<Client>,
    pool: Pool,
    driver: Driver,
}

/// Drives the connections on a thread of its own, so that no load on the coordinator delays the
/// pulse that keeps its lock. Dropping it closes them.
struct Driver {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Driver {
    fn start() -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("postgres").enable_all().build();
        let runtime = runtime.map_err(|error| Error::Unreachable(error.to_string()))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = self.handle.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
        ended.unwrap_or_else(|_| Err(Error::Unreachable("it gave no answer for a minute".into())))
    }
}

impl Drop for Driver {
    /// The last holder of a store may be an async task, which must not wait.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Postgres {
    /// Becomes the database's leader, unless it has one.
    pub fn lead(database: &Database) -> Result<Self> {
        let manager =
            Manager::new(database.config.clone(), MakeRustlsConnect::new(database.tls()?));
        let pool = Pool::builder(manager).max_size(READERS + 1).build();
        let pool = pool.map_err(|error| Error::Url(error.to_string()))?;
        let driver = Driver::start()?;
        let (epoch, lock, writer) = driver.wait(async {
            let session = pool.get().await?;
            migrate::check(&session).await?;
            let lock = Lock::take(Client::take(session)).await?;
            let mut writer = pool.get().await?;
            Ok((leader::raise_epoch(&mut writer).await?, lock, writer))
        })?;
        Ok(Self { epoch, lock, writer: Mutex::new(writer), pool, driver })
    }

    fn query(&self, statement: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.epoch()?;
        self.driver.wait(self.lock.guard(async {
            let reader = self.pool.get().await?;
            Ok(reader.query(&reader.prepare_cached(statement).await?, parameters).await?)
        }))
    }

    fn select_results(
        &self,
        statement: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<CaseResult>> {
        self.query(statement, parameters)?
            .iter()
            .map(|row| codec::decode(row.try_get(0)?))
            .collect()
    }

    /// Does `work` in a transaction that commits only while this coordinator leads. If that fails,
    /// it gives the lead up.
    fn fenced(&self, work: impl AsyncFnOnce(&Transaction<'_>) -> Result<()>) -> Result<()> {
        let ended = self.driver.wait(self.lock.guard(async {
            let mut writer = self.writer.lock().await;
            let transaction = writer.transaction().await?;
            leader::fence(&transaction, self.epoch).await?;
            work(&transaction).await?;
            Ok(transaction.commit().await?)
        }));
        ended.inspect_err(|_| self.lock.give_up())
    }
}

async fn execute(
    transaction: &Transaction<'_>,
    statement: &str,
    parameters: &[&(dyn ToSql + Sync)],
) -> Result<()> {
    transaction.execute(&transaction.prepare_cached(statement).await?, parameters).await?;
    Ok(())
}

async fn write_state(transaction: &Transaction<'_>, writes: &Writes) -> Result<()> {
    for Range { start, end } in writes.prefixes.iter().cloned().map(Key::all) {
        let statement = "DELETE FROM gpufarm.state WHERE key >= $1 AND key < $2";
        execute(transaction, statement, &[&start.0, &end.0]).await?;
    }
    let (mut removed, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in &writes.values {
        if value.is_some() { &mut keys } else { &mut removed }.push(&key.0);
        values.extend(value);
    }
    if !removed.is_empty() {
        execute(transaction, "DELETE FROM gpufarm.state WHERE key = ANY($1)", &[&removed]).await?;
    }
    let upsert = "INSERT INTO gpufarm.state SELECT * FROM unnest($1::bytea[], $2::bytea[])
                  ON CONFLICT (key) DO UPDATE SET value = excluded.value";
    execute(transaction, upsert, &[&keys, &values]).await
}

fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Backend for Postgres {
    fn epoch(&self) -> Result<Epoch> {
        if self.lock.is_held() { Ok(self.epoch) } else { Err(Error::Deposed) }
    }

    fn commit(&self, writes: Writes, batch: &Batch) -> Result<()> {
        let for_people = rows::for_people(batch);
        self.fenced(async |transaction| {
            write_state(transaction, &writes).await?;
            if !batch.results.is_empty() {
                rows::copy_results(transaction, &batch.results).await?;
            }
            if !batch.forgotten.is_empty() {
                let ids: Vec<_> = batch.forgotten.iter().map(|id| bigint(id.0)).collect();
                execute(transaction, "DELETE FROM gpufarm.results WHERE id = ANY($1)", &[&ids])
                    .await?;
            }
            for rows in for_people {
                rows.upsert(transaction).await?;
            }
            Ok(())
        })
    }

    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let rows = self.query("SELECT value FROM gpufarm.state WHERE key = $1", &[&key.0])?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    fn scan(
        &self,
        keys: Range<Key>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Key, Vec<u8>)>> {
        let order = if direction == Direction::Ascending { "ASC" } else { "DESC" };
        let statement = format!(
            "SELECT key, value FROM gpufarm.state WHERE key >= $1 AND key < $2 ORDER BY key {order} LIMIT $3"
        );
        let rows = self.query(&statement, &[&keys.start.0, &keys.end.0, &bigint(limit)])?;
        rows.iter().map(|row| Ok((Key(row.try_get(0)?), row.try_get(1)?))).collect()
    }

    fn log(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>> {
        let statement = "SELECT record FROM gpufarm.results WHERE id > $1 ORDER BY id LIMIT $2";
        self.select_results(statement, &[&bigint(after.0), &bigint(wanted)])
    }

    fn results(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage> {
        let problem = if only_trouble { "AND outcome NOT IN ('pass', 'unsupported')" } else { "" };
        // Given `run = $1`, the planner may walk the primary key through every other run's results.
        let statement = format!(
            "SELECT record FROM gpufarm.results WHERE (run, id) > ($1, $2) AND run <= $1 {problem}
             ORDER BY run, id LIMIT {RESULTS_PER_QUERY}"
        );
        let results = self.select_results(&statement, &[&run.0.cast_signed(), &bigint(after.0)])?;
        let cursor = results.last().map_or(after, |result| result.id);
        Ok(ResultPage { cursor, is_last: results.len() < RESULTS_PER_QUERY, results })
    }

    fn erase(&self, _: &Key) -> Result<()> {
        let statement = "TRUNCATE gpufarm.state, gpufarm.results, gpufarm.runs, gpufarm.nodes,
                         gpufarm.devices, gpufarm.events, gpufarm.audit";
        self.fenced(async |transaction| execute(transaction, statement, &[]).await)
    }
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Tells what waiting may cure from what an operator must.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(answer) = error.as_db_error() {
            let of_pooler = [SqlState::DUPLICATE_PSTATEMENT, SqlState::INVALID_SQL_STATEMENT_NAME];
            if of_pooler.contains(answer.code()) {
                return Self::Pooled(answer.message().into());
            }
            // A lost connection, a transaction or session that was ended, a replica, a lack of
            // resources, and a server that is starting or stopping.
            let is_passing = ["08", "25", "40", "53", "55", "57"]
                .iter()
                .any(|class| answer.code().code().starts_with(class));
            return if is_passing { Self::Unreachable } else { Self::Refused }(
                answer.message().into(),
            );
        }
        let cause =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
        // rustls reports a certificate that it does not trust as invalid data.
        let is_passing = error.is_closed()
            || cause.is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData);
        (if is_passing { Self::Unreachable } else { Self::Refused })(causes(&error))
    }
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Unreachable(other.to_string()),
        }
    }
}
