//! The typed queries.

use std::ops::Range;

use gpufarm_core::{Batch, Records, RunPlan};
use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Device, Epoch, HistoryKey, NodeName, ResultFilter,
    ResultId, RunId, RunSummary, Timestamp,
};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;

use crate::backend::{Backend, Direction};
use crate::embedded::{Sled, hand_back};
use crate::key::{Key, Table};
use crate::postgres::Postgres;
use crate::{Error, Location, Result, ResultPage, codec, layout};

const RECORDS_PER_SCAN: usize = 2048;

/// Every call may block, so none may be made from an async task.
pub struct Store {
    pub(crate) backend: Box<dyn Backend>,
    writing: Mutex<()>,
}

impl Store {
    /// Opens the store, or creates it. No other process can write to it until this is dropped.
    pub fn open(location: &Location) -> Result<Self> {
        let backend: Box<dyn Backend> = match location {
            Location::Folder(data) => Box::new(Sled::open(data)?),
            Location::Database(database) => Box::new(Postgres::lead(database)?),
        };
        Ok(Self { backend, writing: Mutex::new(()) })
    }

    /// Opens the store for one job, which root may do in a service's folder.
    pub fn visit<T>(location: &Location, job: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let done = Self::open(location).and_then(|store| job(&store));
        let handed = match (location, &done) {
            (Location::Database(_), _) | (_, Err(Error::InUse(_))) => Ok(()),
            (Location::Folder(data), _) => hand_back(data),
        };
        done.and_then(|done| handed.map(|()| done))
    }

    /// Fails once another coordinator may have taken over. It does not block.
    pub fn epoch(&self) -> Result<Epoch> {
        self.backend.epoch()
    }

    /// What the scheduler needs to start, as of one commit. It reads no result.
    pub fn load(&self) -> Result<Records> {
        let _writing = self.hold_writes();
        if self.is_half_restored()? {
            return Err(Error::HalfRestored);
        }
        let mut records = Records {
            counters: self.get(Table::Counters.key())?,
            knowledge: self.get(Table::Knowledge.key())?,
            catalogues: self.all(Table::Catalogues)?,
            nodes: self.all(Table::Nodes)?,
            contacts: self.all(Table::Contacts)?,
            evidence: self.all(Table::Evidence)?,
            boards: self.all(Table::Boards)?,
            summaries: Vec::new(),
            plans: Vec::new(),
            candidates: self.all(Table::Candidates)?,
            targets: self.all(Table::Targets)?,
            triage_jobs: self.all(Table::TriageJobs)?,
            jobs: self.all(Table::Jobs)?,
            credentials: self.all(Table::Credentials)?,
        };
        for id in self.all(Table::Active)? {
            records.summaries.extend(self.run(id)?);
            records.plans.extend(self.plan(id)?);
        }
        Ok(records)
    }

    /// Like [`Self::load`], once the records are in the present format, in the store too.
    pub fn load_upgraded(&self) -> Result<Records> {
        let mut records = self.load()?;
        if let Some(batch) = records.upgrade() {
            self.commit(&batch)?;
        }
        Ok(records)
    }

    /// Writes all of the batch or none of it, and returns once it would survive a loss of power.
    pub fn commit(&self, batch: &Batch) -> Result<()> {
        let writes = layout::writes(batch)?;
        let _writing = self.hold_writes();
        self.backend.commit(writes, batch)
    }

    pub fn run(&self, id: RunId) -> Result<Option<RunSummary>> {
        self.get(Table::Summaries.key().number(id.0))
    }

    pub fn plan(&self, id: RunId) -> Result<Option<RunPlan>> {
        self.get(Table::Plans.key().number(id.0))
    }

    /// The run that was submitted with this key.
    pub fn run_with_key(&self, key: &str) -> Result<Option<RunId>> {
        self.get(Table::RunKeys.key().text(key))
    }

    /// Newest first.
    pub fn runs(&self, before: Option<RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        self.latest(Table::Summaries, before.map(|id| id.0), limit)
    }

    /// The audit log's entries before the one numbered `before`, newest first.
    pub fn audit(&self, before: Option<u64>, limit: usize) -> Result<Vec<AuditEntry>> {
        self.latest(Table::Audit, before, limit)
    }

    pub fn result(&self, id: ResultId) -> Result<Option<CaseResult>> {
        let next = self.backend.log(ResultId(id.0.saturating_sub(1)), 1)?;
        Ok(next.into_iter().find(|result| result.id == id))
    }

    /// A run's results in the order in which they came. The work of one call is bounded, so a page
    /// may be empty and yet not the last.
    pub fn results(
        &self,
        run: RunId,
        filter: &ResultFilter,
        after: ResultId,
    ) -> Result<ResultPage> {
        let mut page = self.backend.results(run, filter.wants_only_problems(), after)?;
        page.results.retain(|result| filter.admits(result));
        if filter.without_telemetry {
            page.results.iter_mut().for_each(|result| result.attempt.telemetry = None);
        }
        Ok(page)
    }

    /// The boards that `is_meant` picks, each with the node on which it was last seen.
    pub fn boards(
        &self,
        is_meant: impl Fn(&Device, &NodeName) -> bool,
    ) -> Result<Vec<(Device, NodeName)>> {
        let mut found = Vec::new();
        for page in self.pages::<(Device, NodeName)>(Table::Boards) {
            found.extend(page?.into_iter().filter(|(device, node)| is_meant(device, node)));
        }
        Ok(found)
    }

    /// A history's events from `since` on, oldest first. Of more than `limit`, the latest.
    pub fn events_since(
        &self,
        key: &HistoryKey,
        since: Timestamp,
        limit: usize,
    ) -> Result<Vec<BoardEvent>> {
        let mut count = 16;
        loop {
            let mut latest = self.latest_events(key, count.min(limit))?;
            latest.retain(|(_, event)| event.at >= since);
            if latest.len() < count {
                return Ok(latest.into_iter().rev().map(|(_, event)| event).collect());
            }
            count *= 8;
        }
    }

    /// A history's events after the one numbered `after`, oldest first, each with its number.
    pub fn events(
        &self,
        key: &HistoryKey,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, BoardEvent)>> {
        let all = Table::Events.key().text(&key.to_string());
        let keys = all.clone().number(after).successor()..all.end();
        let events: Vec<(HistoryKey, _, _)> = self.scan(keys, Direction::Ascending, limit)?;
        Ok(events.into_iter().map(|(_, number, event)| (number, event)).collect())
    }

    /// A history's last events, newest first, each with its number.
    pub fn latest_events(&self, key: &HistoryKey, limit: usize) -> Result<Vec<(u64, BoardEvent)>> {
        let all = Table::Events.key().text(&key.to_string());
        let events: Vec<(HistoryKey, _, _)> =
            self.scan(all.clone()..all.end(), Direction::Descending, limit)?;
        Ok(events.into_iter().map(|(_, number, event)| (number, event)).collect())
    }

    /// The runs that have not ended, oldest first.
    pub fn active_runs(&self) -> Result<Vec<RunSummary>> {
        self.all(Table::Active)?.into_iter().filter_map(|id| self.run(id).transpose()).collect()
    }

    /// Whether nothing has ever been committed.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.backend.get(&Table::Counters.key())?.is_none())
    }

    pub(crate) fn is_half_restored(&self) -> Result<bool> {
        Ok(self.backend.get(&Table::Restoring.key())?.is_some())
    }

    /// A table's records, a bounded number at a time.
    pub(crate) fn pages<T: DeserializeOwned>(
        &self,
        table: Table,
    ) -> impl Iterator<Item = Result<Vec<T>>> {
        let mut start = Some(table.key());
        std::iter::from_fn(move || {
            let keys = start.take()?..table.key().end();
            let page = self.backend.scan(keys, Direction::Ascending, RECORDS_PER_SCAN);
            Some(page.and_then(|page| {
                start = page.get(RECORDS_PER_SCAN - 1).map(|(last, _)| last.clone().successor());
                page.iter().map(|(_, value)| codec::decode(value)).collect()
            }))
        })
    }

    fn hold_writes(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>> {
        self.backend.get(&key)?.map(|value| codec::decode(&value)).transpose()
    }

    fn all<T: DeserializeOwned>(&self, table: Table) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for page in self.pages(table) {
            records.extend(page?);
        }
        Ok(records)
    }

    fn latest<T: DeserializeOwned>(
        &self,
        table: Table,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<T>> {
        let end = table.key().number(before.unwrap_or(u64::MAX));
        self.scan(table.key()..end, Direction::Descending, limit)
    }

    fn scan<T: DeserializeOwned>(
        &self,
        keys: Range<Key>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<T>> {
        let entries = self.backend.scan(keys, direction, limit)?;
        entries.iter().map(|(_, value)| codec::decode(value)).collect()
    }
}
