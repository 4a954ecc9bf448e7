//! A batch as rows: its results, and copies of its other records for people who query in SQL.

use std::borrow::Cow;
use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use deadpool_postgres::Transaction;
use gpufarm_core::Batch;
use gpufarm_model::{CaseResult, HistoryKey, NodeName, StrEnum};
use serde_json::{Value, json};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{Json, Type};

use crate::{Result, codec};

/// PostgreSQL's text can hold anything but NUL.
fn text(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

fn without_nul(value: Value) -> Value {
    match value {
        Value::String(string) => text(&string).into(),
        Value::Array(items) => items.into_iter().map(without_nul).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, field)| (text(&name).into_owned(), without_nul(field)))
            .collect(),
        other => other,
    }
}

pub async fn copy_results(transaction: &Transaction<'_>, results: &[CaseResult]) -> Result<()> {
    #[rustfmt::skip]
    const COLUMNS: [Type; 17] = [
        Type::INT8, Type::INT8, Type::TIMESTAMPTZ, Type::INT8, Type::INT4, Type::INT4, Type::BOOL,
        Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT,
        Type::JSONB, Type::BYTEA,
    ];
    let copy = "COPY gpufarm.results (
            id, run, at, duration_ms, round, attempt, late,
            node, device, backend, case_name, purpose, outcome, cause, message,
            metrics, record
        ) FROM STDIN BINARY";
    let sink = transaction.copy_in(&transaction.prepare_cached(copy).await?).await?;
    let mut rows = pin!(BinaryCopyInWriter::new(sink, &COLUMNS));
    for result in results {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        let metrics = (!seen.metrics.is_empty()).then(|| Json(without_nul(json!(seen.metrics))));
        rows.as_mut()
            .write(&[
                &result.id.0.cast_signed(),
                &attempt.run.0.cast_signed(),
                &(UNIX_EPOCH + Duration::from_millis(result.at.0)),
                &(attempt.duration.as_millis() as i64),
                &attempt.round.cast_signed(),
                &attempt.number.cast_signed(),
                &result.late,
                &result.node.as_ref().map(NodeName::as_str),
                &attempt.device().map(|device| device.as_str()),
                &attempt.backend.map(StrEnum::word),
                &attempt.case.as_str(),
                &attempt.purpose.word(),
                &seen.outcome.word(),
                &seen.cause.map(StrEnum::word),
                &text(&seen.message),
                &metrics,
                &codec::encode(result)?,
            ])
            .await?;
    }
    rows.finish().await?;
    Ok(())
}

/// Rows for one table. Each is an object of its columns, the key first.
pub struct Rows {
    table: &'static str,
    rows: Vec<Value>,
}

impl Rows {
    fn new<T>(table: &'static str, records: &[T], row: impl Fn(&T) -> Value) -> Self {
        let mut keys = std::collections::HashSet::new();
        // One statement cannot write a row twice, and the later is the one that counts.
        let is_latest =
            |row: &Value| keys.insert(row.as_object().and_then(|row| row.values().next().cloned()));
        Self {
            table,
            rows: records.iter().rev().map(row).filter(is_latest).map(without_nul).collect(),
        }
    }

    pub async fn upsert(self, transaction: &Transaction<'_>) -> Result<()> {
        let Some(first) = self.rows.first().and_then(Value::as_object) else { return Ok(()) };
        let columns: Vec<_> = first.keys().map(String::as_str).collect();
        let (table, key, all) = (self.table, columns[0], columns.join(", "));
        let new = format!("excluded.{}", columns.join(", excluded."));
        let statement = format!(
            "INSERT INTO gpufarm.{table} AS old SELECT * FROM json_populate_recordset(NULL::gpufarm.{table}, $1)
             ON CONFLICT ({key}) DO UPDATE SET ({all}) = ({new}) WHERE old IS DISTINCT FROM excluded"
        );
        transaction
            .execute(&transaction.prepare_cached(&statement).await?, &[&Json(self.rows)])
            .await?;
        Ok(())
    }
}

pub fn for_people(batch: &Batch) -> [Rows; 5] {
    let records = &batch.records;
    [
        Rows::new("runs", &records.summaries, |run| {
            json!({
                "id": run.id, "title": run.title, "state": run.state, "verdict": run.verdict,
                "seed": run.seed, "nodes": run.nodes, "devices": run.devices, "counts": run.counts,
                "created": run.created.to_string(), "ended": run.ended.map(|at| at.to_string()),
            })
        }),
        Rows::new(
            "nodes",
            &records.nodes,
            |node| json!({"name": node.name, "labels": node.labels, "retired": node.is_retired()}),
        ),
        Rows::new("devices", &records.boards, |(device, node)| {
            json!({
                "id": device.id, "node": node, "kind": device.kind, "model": device.model,
                "pci": device.pci, "serial": device.serial, "driver": device.driver, "vbios": device.vbios,
            })
        }),
        Rows::new("events", &batch.events, |(key, number, event)| {
            let device = if let HistoryKey::Board(id) = key { id.as_str() } else { "" };
            json!({
                "number": number, "at": event.at.to_string(), "device": device, "node": event.node,
                "kind": event.kind, "message": event.message, "run": event.run.map(|run| run.0.cast_signed()),
            })
        }),
        Rows::new("audit", &batch.audit, |entry| {
            json!({
                "number": entry.number, "at": entry.at.to_string(),
                "who": entry.actor.identity.as_ref().map(ToString::to_string), "address": entry.actor.address,
                "act": entry.audit_event.act, "subject": entry.audit_event.subject, "detail": entry.audit_event.detail,
            })
        }),
    ]
}
