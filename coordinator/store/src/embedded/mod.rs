//! The embedded store, on sled.

mod codec;
mod folder;
mod key;
mod write;

use std::path::Path;

use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Device, DeviceId, NodeName, ResultFilter, ResultId, RunId,
    RunSummary,
};
use gpufarm_rules::{Batch, Contact, Evidence, Knowledge, NodeFacts, NodeRecord, Records, RunPlan};
use serde::de::DeserializeOwned;

use self::folder::Folder;
use self::key::{Key, Table};
use crate::{Error, Result, ResultPage, Store};

const CACHE_BYTES: u64 = 64 << 20;
/// The pages of the log that one query reads at most.
const PAGES_PER_QUERY: usize = 16;

#[derive(Debug)]
pub struct SledStore {
    db: sled::Db,
    folder: Folder,
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl SledStore {
    /// Opens the store in the data folder `data`, or creates it.
    pub fn open(data: &Path) -> Result<Self> {
        let folder = Folder::open(data)?;
        let config = sled::Config::new().path(folder.sled()).cache_capacity(CACHE_BYTES);
        let db = config.open()?;
        folder.sync_layout().map_err(sled::Error::Io)?;
        Ok(Self { db, folder })
    }

    fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>> {
        self.db.get(key)?.map(|value| codec::decode(&value)).transpose()
    }

    fn all<T: DeserializeOwned>(&self, prefix: Key) -> Result<Vec<T>> {
        decoded(self.db.scan_prefix(prefix)).collect()
    }

    fn facts(&self, record: NodeRecord) -> Result<NodeFacts> {
        let name = record.name.as_str();
        let contact: Option<(NodeName, Contact)> = self.get(Table::Contacts.key().text(name))?;
        let evidence: Vec<(NodeName, DeviceId, Evidence)> =
            self.all(Table::Evidence.key().text(name))?;
        Ok(NodeFacts {
            contact: contact.map(|(_, contact)| contact).unwrap_or_default(),
            evidence: evidence
                .into_iter()
                .map(|(_, device, evidence)| (device, evidence))
                .collect(),
            record,
        })
    }
}

fn decoded<T: DeserializeOwned>(entries: sled::Iter) -> impl DoubleEndedIterator<Item = Result<T>> {
    entries.values().map(|value| codec::decode(&value?))
}

impl Store for SledStore {
    fn load(&self) -> Result<Records> {
        let mut records = Records {
            counters: self.get(Table::Counters.key())?,
            knowledge: self.get(Table::Knowledge.key())?,
            catalogues: self.all(Table::Catalogues.key())?,
            nodes: self.all(Table::Nodes.key())?,
            contacts: self.all(Table::Contacts.key())?,
            evidence: self.all(Table::Evidence.key())?,
            boards: self.all(Table::Boards.key())?,
            summaries: Vec::new(),
            plans: Vec::new(),
            seats: self.all(Table::Seats.key())?,
            targets: self.all(Table::Targets.key())?,
            inquiries: self.all(Table::Inquiries.key())?,
            assignments: self.all(Table::Assignments.key())?,
            credentials: self.all(Table::Credentials.key())?,
        };
        for id in self.all(Table::Active.key())? {
            records.summaries.extend(self.run(id)?);
            records.plans.extend(self.plan(id)?);
        }
        Ok(records)
    }

    fn commit(&self, batch: &Batch) -> Result<()> {
        self.db.apply_batch(write::prepare(&self.db, batch)?)?;
        self.db.flush()?;
        Ok(self.folder.sync().map_err(sled::Error::Io)?)
    }

    fn run(&self, id: RunId) -> Result<Option<RunSummary>> {
        self.get(Table::Summaries.key().number(id.0))
    }

    fn plan(&self, id: RunId) -> Result<Option<RunPlan>> {
        self.get(Table::Plans.key().number(id.0))
    }

    fn run_with_key(&self, key: &str) -> Result<Option<RunId>> {
        self.get(Table::RunKeys.key().text(key))
    }

    fn runs(&self, before: Option<RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let end = Table::Summaries.key().number(before.map_or(u64::MAX, |id| id.0));
        decoded(self.db.range(Table::Summaries.key()..end)).rev().take(limit).collect()
    }

    fn result(&self, id: ResultId) -> Result<Option<CaseResult>> {
        let mut pages =
            self.db.range(Table::Log.key().number(id.0)..Table::Log.key().end()).values();
        let Some(page) = pages.next().transpose()? else { return Ok(None) };
        Ok(codec::decode_all::<CaseResult>(&page)?.into_iter().find(|result| result.id == id))
    }

    fn results(&self, run: RunId, filter: &ResultFilter, after: ResultId) -> Result<ResultPage> {
        let index = Table::LogIndex.key().number(run.0);
        let mut page = ResultPage { results: Vec::new(), cursor: after, is_last: true };
        let mut pages_read = 0;
        for entry in self.db.range(index.clone().number(after.0.saturating_add(1))..index.end()) {
            if pages_read == PAGES_PER_QUERY {
                return Ok(ResultPage { is_last: false, ..page });
            }
            let (key, troubled) = entry?;
            page.cursor = ResultId(key::last_number(&key));
            if filter.wants_only_trouble() && *troubled == [0] {
                continue;
            }
            let packed = self.db.get(Table::Log.key().number(page.cursor.0))?;
            let packed =
                packed.ok_or_else(|| Error::Corrupt(format!("{} is missing", page.cursor)))?;
            let wanted = |r: &CaseResult| r.id > after && r.attempt.run == run && filter.admits(r);
            page.results.extend(codec::decode_all(&packed)?.into_iter().filter(wanted));
            pages_read += 1;
        }
        Ok(page)
    }

    fn knowledge(&self) -> Result<Knowledge> {
        Ok(self.get(Table::Knowledge.key())?.unwrap_or_default())
    }

    fn boards(&self, name: &str) -> Result<Vec<(Device, NodeName)>> {
        let boards = decoded::<(Device, NodeName)>(self.db.scan_prefix(Table::Boards.key()));
        boards
            .filter(|board| board.as_ref().map_or(true, |(device, _)| device.answers_to(name)))
            .collect()
    }

    fn events(&self, board: &DeviceId, after: u64, limit: usize) -> Result<Vec<(u64, BoardEvent)>> {
        let events = Table::Events.key().text(board.as_str());
        decoded(self.db.range(events.clone().number(after + 1)..events.end())).take(limit).collect()
    }

    fn audit(&self, before: Option<u64>, limit: usize) -> Result<Vec<AuditEntry>> {
        let end = Table::Audit.key().number(before.unwrap_or(u64::MAX));
        decoded(self.db.range(Table::Audit.key()..end)).rev().take(limit).collect()
    }

    fn node(&self, name: &NodeName) -> Result<Option<NodeFacts>> {
        let record = self.get(Table::Nodes.key().text(name.as_str()))?;
        record.map(|record| self.facts(record)).transpose()
    }

    fn node_names(&self) -> Result<Vec<NodeName>> {
        let name = |key: sled::Result<sled::IVec>| {
            key::only_text(&key?).parse().map_err(|error| Error::Corrupt(format!("{error}")))
        };
        self.db.scan_prefix(Table::Nodes.key()).keys().map(name).collect()
    }

    fn nodes(&self, after: Option<&NodeName>, limit: usize) -> Result<Vec<NodeFacts>> {
        let table = Table::Nodes.key();
        let start = after.map_or(table.clone(), |name| table.clone().text(name.as_str()).end());
        let records = decoded(self.db.range(start..table.end())).take(limit);
        records.map(|record| self.facts(record?)).collect()
    }
}
