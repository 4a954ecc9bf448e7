//! The schema's versions. A migration that has been released is never edited.

use deadpool_postgres::GenericClient;

use crate::{Error, Result};

const MIGRATIONS: &[&str] =
    &[include_str!("migrations/0001_first.sql"), include_str!("migrations/0002_format_2.sql")];

/// Refuses a database that this version could not use, and writes nothing.
pub async fn check(database: &impl GenericClient) -> Result<()> {
    let unfit = "SELECT CASE
        WHEN current_setting('server_version_num')::integer < 140000 THEN 'it is older than PostgreSQL 14'
        WHEN current_setting('server_encoding') <> 'UTF8' THEN 'its encoding is not UTF8' END";
    match database.query_one(unfit, &[]).await?.try_get(0)? {
        Some(why) => Err(Error::Refused(why)),
        None => applied(database).await.map(drop),
    }
}

async fn applied(database: &impl GenericClient) -> Result<usize> {
    let exists = "SELECT to_regclass('gpufarm.migrations') IS NOT NULL";
    if !database.query_one(exists, &[]).await?.try_get(0)? {
        return Ok(0);
    }
    let latest = "SELECT coalesce(max(version), 0) FROM gpufarm.migrations";
    let version: i32 = database.query_one(latest, &[]).await?.try_get(0)?;
    usize::try_from(version).ok().filter(|&version| version <= MIGRATIONS.len()).ok_or_else(|| {
        let (found, known) = (version.to_string(), MIGRATIONS.len() as u32);
        Error::Format { what: "the database".into(), found, known }
    })
}

/// To be called in a transaction, by the holder of the leader's lock.
pub async fn bring_up_to_date(database: &impl GenericClient) -> Result<()> {
    let applied = applied(database).await?;
    if applied == 0 {
        // An administrator may have made the schema for a user who could not.
        let lacks = "SELECT to_regnamespace('gpufarm') IS NULL";
        if database.query_one(lacks, &[]).await?.try_get(0)? {
            database.batch_execute("CREATE SCHEMA gpufarm").await?;
        }
        let ledger = "CREATE TABLE gpufarm.migrations (version integer PRIMARY KEY, at timestamptz NOT NULL)";
        database.batch_execute(ledger).await?;
    }
    for (migration, version) in MIGRATIONS.iter().zip(1_i32..).skip(applied) {
        database.batch_execute(migration).await?;
        database.execute("INSERT INTO gpufarm.migrations VALUES ($1, now())", &[&version]).await?;
    }
    Ok(())
}
