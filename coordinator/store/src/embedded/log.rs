//! Results, packed into pages. sled has their places under ascending keys, and an index by run.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_core::Batch;
use gpufarm_model::{CaseResult, ResultId, RunId};

use super::pages::{PageLocation, Pages, Tail};
use crate::codec::{self, Packer};
use crate::key::{self, Key, Table};
use crate::layout::Writes;
use crate::{Error, Result, ResultPage};

/// Before compression. One result is found by decoding this much.
const PAGE_BYTES: usize = 64 << 10;
/// The pages that one query reads at most.
const PAGES_PER_QUERY: usize = 6;

fn index_key(run: RunId, page: u64) -> Key {
    Table::LogIndex.key().number(run.0).number(page)
}

struct Page {
    packer: Packer,
    /// For each run in it, whether any of its results is trouble.
    unreadable: BTreeMap<RunId, bool>,
}

impl Page {
    fn new() -> Self {
        Self { packer: Packer::with_capacity(PAGE_BYTES + (4 << 10)), unreadable: BTreeMap::new() }
    }

    fn push(&mut self, result: &CaseResult) -> Result<()> {
        let attempt = &result.attempt;
        *self.unreadable.entry(attempt.run).or_default() |= attempt.outcome().is_problem();
        self.packer.push(result)
    }

    fn write(self, number: u64, tail: &mut Tail, writes: &mut Writes) -> Result<()> {
        let key = Table::Log.key().number(number);
        if self.unreadable.is_empty() {
            writes.remove(key);
            return Ok(());
        }
        for (run, unreadable) in self.unreadable {
            writes.values.insert(index_key(run, number), Some(vec![u8::from(unreadable)]));
        }
        writes.put(key, &tail.push(&self.packer.finish()))
    }
}

fn pack(results: &[CaseResult], tail: &mut Tail, writes: &mut Writes) -> Result<()> {
    let mut results = results.iter().peekable();
    while results.peek().is_some() {
        let (mut page, mut last) = (Page::new(), 0);
        while let Some(result) = results.next_if(|_| page.packer.size() < PAGE_BYTES) {
            page.push(result)?;
            last = result.id.0;
        }
        page.write(last, tail, writes)?;
    }
    Ok(())
}

pub struct Log<'a> {
    pub tree: &'a sled::Tree,
    pub pages: Pages<'a>,
}

impl Log<'_> {
    /// The pages that may hold `first` and what follows it, each with its number.
    fn places(&self, first: u64) -> impl Iterator<Item = Result<(u64, PageLocation)>> {
        self.tree.range(Table::Log.key().number(first)..Table::Log.key().end()).map(|entry| {
            let (key, value) = entry?;
            Ok((key::last_number(&key), codec::decode(&value)?))
        })
    }

    fn read(&self, place: PageLocation) -> Result<Vec<CaseResult>> {
        codec::decode(&self.pages.read(place)?)
    }

    /// Syncs the pages that the batch makes, and adds their places to `writes`. Returns those of
    /// the pages that they replace, which may be freed after the commit.
    pub fn prepare(&self, batch: &Batch, writes: &mut Writes) -> Result<Vec<PageLocation>> {
        let mut tail = self.pages.tail()?;
        let replaced = self.forget(&batch.forgotten, &mut tail, writes)?;
        pack(&batch.results, &mut tail, writes)?;
        self.pages.append(&tail)?;
        Ok(replaced)
    }

    pub fn after(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>> {
        let (mut found, mut places) = (Vec::new(), self.places(after.0.saturating_add(1)));
        while found.len() < wanted
            && let Some((_, place)) = places.next().transpose()?
        {
            found.extend(self.read(place)?.into_iter().filter(|result| result.id > after));
        }
        Ok(found)
    }

    pub fn of_run(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage> {
        let keys = index_key(run, after.0).successor()..Table::LogIndex.key().number(run.0).end();
        let mut found = ResultPage { results: Vec::new(), cursor: after, is_last: true };
        let mut pages_read = 0;
        for entry in self.tree.range(keys) {
            if pages_read == PAGES_PER_QUERY {
                return Ok(ResultPage { is_last: false, ..found });
            }
            let (key, unreadable) = entry?;
            found.cursor = ResultId(key::last_number(&key));
            if only_trouble && *unreadable == [0] {
                continue;
            }
            let page = match self.tree.get(Table::Log.key().number(found.cursor.0))? {
                Some(place) => self.read(codec::decode(&place)?)?,
                // Retention has just removed both.
                None if !self.tree.contains_key(key)? => continue,
                None => return Err(Error::Corrupt(format!("{} is missing", found.cursor))),
            };
            found.results.extend(page.into_iter().filter(|r| r.id > after && r.attempt.run == run));
            pages_read += 1;
        }
        Ok(found)
    }

    /// Writes again, under the same numbers, the pages that hold any of `ids`.
    fn forget(
        &self,
        ids: &BTreeSet<ResultId>,
        tail: &mut Tail,
        writes: &mut Writes,
    ) -> Result<Vec<PageLocation>> {
        let (mut next, mut replaced) = (ids.first(), Vec::new());
        while let Some(id) = next
            && let Some((number, place)) = self.places(id.0).next().transpose()?
        {
            let mut page = Page::new();
            for result in &self.read(place)? {
                writes.remove(index_key(result.attempt.run, number));
                if !ids.contains(&result.id) {
                    page.push(result)?;
                }
            }
            page.write(number, tail, writes)?;
            replaced.push(place);
            next = ids.range(ResultId(number + 1)..).next();
        }
        Ok(replaced)
    }
}
