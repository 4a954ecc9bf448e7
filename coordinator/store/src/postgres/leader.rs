//! Which coordinator leads. An advisory lock elects it, and an epoch fences it: the lock alone would
//! let a coordinator that has lost it write until it noticed.

use std::time::Duration;

use deadpool_postgres::{Client, ClientWrapper, Transaction};
use gpufarm_model::Epoch;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::migrate;
use crate::{Error, Result};

/// "gpufarm" in ASCII. Advisory locks are per database.
const LOCK: i64 = 0x0067_7075_6661_726d;
/// The database takes the lock from a leader that has been silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(8);
const PULSE: Duration = Duration::from_secs(1);

/// A writer that was frozen in mid-transaction would keep the epoch from being raised.
const END_OLD_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = to_regclass('gpufarm.leader') AND mode <> 'AccessShareLock'
      AND datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()";
/// Tied to the clock, so that it ascends across a restore or a promoted replica too.
const RAISE: &str = "
    UPDATE gpufarm.leader
    SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint), since = now(), address = inet_client_addr()
    RETURNING epoch";

/// The leader's lock, on a session that does nothing else.
pub struct Lock {
    /// When the last pulse that was answered was sent. It closes when the lock is given up.
    confirmed: watch::Receiver<Instant>,
    keeper: JoinHandle<()>,
}

impl Lock {
    pub async fn take(session: ClientWrapper) -> Result<Self> {
        session
            .batch_execute(&format!("SET idle_session_timeout = {}", SILENCE_TIMEOUT.as_millis()))
            .await?;
        let (confirm, confirmed) = watch::channel(Instant::now());
        if !session.query_one("SELECT pg_try_advisory_lock($1)", &[&LOCK]).await?.try_get(0)? {
            return Err(Error::Led);
        }
        let keeper = tokio::spawn(async move {
            loop {
                sleep(PULSE).await;
                let (sent, limit) = (Instant::now(), *confirm.borrow() + SILENCE_TIMEOUT);
                if sent >= limit
                    || !matches!(timeout_at(limit, session.batch_execute("")).await, Ok(Ok(())))
                {
                    return;
                }
                confirm.send_replace(sent);
            }
        });
        Ok(Self { confirmed, keeper })
    }

    /// False from before the database could give it to another, even if this process was frozen.
    pub fn is_held(&self) -> bool {
        !self.keeper.is_finished() && self.confirmed.borrow().elapsed() < SILENCE_TIMEOUT
    }

    /// Breaks `work` off if the lock is lost. On a link that has gone silent it would not end.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut confirmed = self.confirmed.clone();
        tokio::select! {
            biased;
            _ = confirmed.wait_for(|_| false) => Err(Error::Deposed),
            done = work => done,
        }
    }

    pub fn give_up(&self) {
        self.keeper.abort();
    }
}

/// Once this returns, no earlier leader can commit.
pub async fn raise_epoch(writer: &mut Client) -> Result<Epoch> {
    let silence = SILENCE_TIMEOUT.as_millis();
    writer
        .batch_execute(&format!(
            "SET idle_session_timeout = 0;
             SET idle_in_transaction_session_timeout = {silence};
             SELECT set_config('synchronous_commit', 'on', false)
             WHERE current_setting('synchronous_commit') = 'off';
             {END_OLD_WRITERS}"
        ))
        .await?;
    let transaction = writer.transaction().await?;
    migrate::bring_up_to_date(&transaction).await?;
    let epoch: i64 = transaction.query_one(RAISE, &[]).await?.try_get(0)?;
    transaction.commit().await?;
    Ok(Epoch(epoch.cast_unsigned()))
}

/// Keeps the epoch from being raised until the transaction ends, or fails if it has been.
pub async fn fence(transaction: &Transaction<'_>, epoch: Epoch) -> Result<()> {
    let own = "SELECT FROM gpufarm.leader WHERE epoch = $1 FOR SHARE";
    let own = transaction.prepare_cached(own).await?;
    transaction.query_opt(&own, &[&epoch.0.cast_signed()]).await?.map(drop).ok_or(Error::Deposed)
}
