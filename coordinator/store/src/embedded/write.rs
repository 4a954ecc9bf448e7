//! Turns a batch into keys and values.

use std::collections::BTreeMap;

use gpufarm_model::{CaseResult, RunId};
use gpufarm_rules::Batch;
use serde::Serialize;

use super::codec::{self, Packer};
use super::key::{Key, Table};
use crate::Result;

/// Compressed, this comes to a few KiB, and sixteen such values fit one of sled's pages.
const PAGE_BYTES: usize = 24 << 10;

#[derive(Default)]
struct Writes(sled::Batch);

impl Writes {
    fn put(&mut self, key: Key, record: &impl Serialize) -> Result<()> {
        self.0.insert(key.0, codec::encode(record)?);
        Ok(())
    }

    fn append(&mut self, results: &[CaseResult]) -> Result<()> {
        let mut results = results.iter().peekable();
        while results.peek().is_some() {
            let (mut page, mut last) = (Packer::default(), 0);
            let mut troubled = BTreeMap::<RunId, bool>::new();
            while let Some(result) = results.next_if(|_| page.size() < PAGE_BYTES) {
                page.push(result)?;
                *troubled.entry(result.attempt.run).or_default() |=
                    result.attempt.outcome().is_trouble();
                last = result.id.0;
            }
            self.0.insert(Table::Log.key().number(last).0, page.finish());
            for (run, troubled) in troubled {
                self.0.insert(
                    Table::LogIndex.key().number(run.0).number(last).0,
                    &[u8::from(troubled)],
                );
            }
        }
        Ok(())
    }
}

pub fn prepare(tree: &sled::Tree, batch: &Batch) -> Result<sled::Batch> {
    let mut writes = Writes::default();
    let records = &batch.records;
    if let Some(counters) = &records.counters {
        writes.put(Table::Counters.key(), counters)?;
    }
    if let Some(knowledge) = &records.knowledge {
        writes.put(Table::Knowledge.key(), knowledge)?;
    }
    for record @ (id, _) in &records.catalogues {
        writes.put(Table::Catalogues.key().number(id.0.into()), record)?;
    }
    for node in &records.nodes {
        writes.put(Table::Nodes.key().text(node.name.as_str()), node)?;
    }
    for record @ (node, _) in &records.contacts {
        writes.put(Table::Contacts.key().text(node.as_str()), record)?;
    }
    for record @ (node, device, _) in &records.evidence {
        writes.put(Table::Evidence.key().text(node.as_str()).text(device.as_str()), record)?;
    }
    for plan in &records.plans {
        writes.put(Table::Plans.key().number(plan.id.0), plan)?;
        writes.put(Table::Active.key().number(plan.id.0), &plan.id)?;
        if let Some(key) = &plan.key {
            writes.put(Table::RunKeys.key().text(key), &plan.id)?;
        }
    }
    for record @ (run, node, _) in &records.seats {
        writes.put(Table::Seats.key().number(run.0).text(node.as_str()), record)?;
    }
    for record @ (run, index, _) in &records.targets {
        writes.put(Table::Targets.key().number(run.0).number(*index as u64), record)?;
    }
    for record @ (run, index, _) in &records.inquiries {
        writes.put(Table::Inquiries.key().number(run.0).number(*index as u64), record)?;
    }
    for summary in &records.summaries {
        writes.put(Table::Summaries.key().number(summary.id.0), summary)?;
        if summary.state.has_ended() {
            writes.0.remove(Table::Active.key().number(summary.id.0).0);
            for table in [Table::Seats, Table::Targets, Table::Inquiries] {
                for key in tree.scan_prefix(table.key().number(summary.id.0)).keys() {
                    writes.0.remove(key?);
                }
            }
        }
    }
    for shard in &records.assignments {
        writes.put(Table::Assignments.key().number(shard.id.0), shard)?;
    }
    for shard in &batch.ended_shards {
        writes.0.remove(Table::Assignments.key().number(shard.0).0);
    }
    for record @ (device, _) in &records.boards {
        writes.put(Table::Boards.key().text(device.id.as_str()), record)?;
    }
    for (device, number, event) in &batch.events {
        writes.put(Table::Events.key().text(device.as_str()).number(*number), &(number, event))?;
    }
    for credential in &records.credentials {
        writes.put(Table::Credentials.key().text(&credential.key()), credential)?;
    }
    for entry in &batch.audit {
        writes.put(Table::Audit.key().number(entry.number), entry)?;
    }
    writes.append(&batch.results)?;
    Ok(writes.0)
}
