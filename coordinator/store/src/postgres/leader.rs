//! Which coordinator leads. An advisory lock elects it, and an epoch fences it: the lock alone would
//! let a coordinator that has lost it write until it noticed.

use std::time::Duration;

use deadpool_postgres::{Client, ClientWrapper, Transaction};
use gpufarm_model::Epoch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::migrate;
use crate::{Error, Result};

/// "gpufarm" in ASCII. Advisory locks are per database.
const LOCK: i64 = 0x0067_7075_6661_726d;
/// The database takes the lock from a leader that has been silent for this long.
const SILENCE: Duration = Duration::from_secs(8);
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

/// Takes the lock, on a session that does nothing else. The task that keeps it ends when it may have
/// been lost.
pub async fn lock(session: ClientWrapper) -> Result<JoinHandle<()>> {
    session.batch_execute(&format!("SET idle_session_timeout = {}", SILENCE.as_millis())).await?;
    if !session.query_one("SELECT pg_try_advisory_lock($1)", &[&LOCK]).await?.try_get(0)? {
        return Err(Error::Led);
    }
    Ok(tokio::spawn(async move {
        while let Ok(Ok(())) = timeout(SILENCE, session.batch_execute("")).await {
            sleep(PULSE).await;
        }
    }))
}

/// Once this returns, no earlier leader can commit.
pub async fn raise_epoch(writer: &mut Client) -> Result<Epoch> {
    let silence = SILENCE.as_millis();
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
