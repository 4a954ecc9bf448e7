//! Turns a batch's records into keys and values.

use std::collections::BTreeMap;

use gpufarm_core::Batch;
use serde::Serialize;

use crate::key::{Key, Table};
use crate::{Result, codec};

#[derive(Debug, Default)]
pub struct Writes {
    /// Where there is no value, the key is removed.
    pub values: BTreeMap<Key, Option<Vec<u8>>>,
    /// Every key that begins with one of these is removed. They are of the working state alone.
    pub prefixes: Vec<Key>,
}

impl Writes {
    pub fn put(&mut self, key: Key, record: &impl Serialize) -> Result<()> {
        self.values.insert(key, Some(codec::encode(record)?));
        Ok(())
    }

    pub fn remove(&mut self, key: Key) {
        self.values.insert(key, None);
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.prefixes.is_empty()
    }
}

pub fn writes(batch: &Batch) -> Result<Writes> {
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
    for record @ (run, node, _) in &records.candidates {
        writes.put(Table::Candidates.key().number(run.0).text(node.as_str()), record)?;
    }
    for record @ (run, index, _) in &records.targets {
        writes.put(Table::Targets.key().number(run.0).number(index.0.into()), record)?;
    }
    for record @ (run, index, _) in &records.triage_jobs {
        writes.put(Table::TriageJobs.key().number(run.0).number(index.0.into()), record)?;
    }
    for summary in &records.summaries {
        writes.put(Table::Summaries.key().number(summary.id.0), summary)?;
        if summary.state.has_ended() {
            writes.remove(Table::Active.key().number(summary.id.0));
            let tables = [Table::Candidates, Table::Targets, Table::TriageJobs];
            writes.prefixes.extend(tables.map(|table| table.key().number(summary.id.0)));
        }
    }
    for shard in &records.jobs {
        writes.put(Table::Jobs.key().number(shard.id.0), shard)?;
    }
    for shard in &batch.ended_jobs {
        writes.remove(Table::Jobs.key().number(shard.0));
    }
    for record @ (device, _) in &records.boards {
        writes.put(Table::Boards.key().text(device.id.as_str()), record)?;
    }
    for (key, number, event) in &batch.events {
        writes.put(
            Table::Events.key().text(&key.to_string()).number(*number),
            &(key, number, event),
        )?;
    }
    for credential in &records.credentials {
        writes.put(Table::Credentials.key().text(&credential.key()), credential)?;
    }
    for entry in &batch.audit {
        writes.put(Table::Audit.key().number(entry.number), entry)?;
    }
    Ok(writes)
}
