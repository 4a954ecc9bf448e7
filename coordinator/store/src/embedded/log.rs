//! Results in sled: packed into pages under ascending keys, with an index by run.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{CaseResult, ResultId, RunId};

use crate::codec::{self, Packer};
use crate::key::{self, Key, Table};
use crate::layout::Writes;
use crate::{Error, Result, ResultPage};

/// Compressed, this comes to a few KiB, and sixteen such values fit one of sled's pages.
const PAGE_BYTES: usize = 24 << 10;
/// The pages that one query reads at most.
const PAGES_PER_QUERY: usize = 16;

fn index_key(run: RunId, page: u64) -> Key {
    Table::LogIndex.key().number(run.0).number(page)
}

struct Page {
    packer: Packer,
    /// For each run in it, whether any of its results is trouble.
    troubled: BTreeMap<RunId, bool>,
}

impl Page {
    fn new() -> Self {
        Self { packer: Packer::with_capacity(PAGE_BYTES + (4 << 10)), troubled: BTreeMap::new() }
    }

    fn push(&mut self, result: &CaseResult) -> Result<()> {
        let attempt = &result.attempt;
        *self.troubled.entry(attempt.run).or_default() |= attempt.outcome().is_trouble();
        self.packer.push(result)
    }

    fn write(self, number: u64, writes: &mut Writes) {
        let value = (!self.troubled.is_empty()).then(|| self.packer.finish());
        writes.values.insert(Table::Log.key().number(number), value);
        for (run, troubled) in self.troubled {
            writes.values.insert(index_key(run, number), Some(vec![u8::from(troubled)]));
        }
    }
}

pub fn append(results: &[CaseResult], writes: &mut Writes) -> Result<()> {
    let mut results = results.iter().peekable();
    while results.peek().is_some() {
        let (mut page, mut last) = (Page::new(), 0);
        while let Some(result) = results.next_if(|_| page.packer.size() < PAGE_BYTES) {
            page.push(result)?;
            last = result.id.0;
        }
        page.write(last, writes);
    }
    Ok(())
}

pub struct Log<'a>(pub &'a sled::Tree);

impl Log<'_> {
    /// The pages that may hold `first` and what follows it, each with its number.
    fn pages(&self, first: u64) -> impl Iterator<Item = Result<(u64, Vec<CaseResult>)>> {
        self.0.range(Table::Log.key().number(first)..Table::Log.key().end()).map(|entry| {
            let (key, value) = entry?;
            Ok((key::last_number(&key), codec::decode(&value)?))
        })
    }

    pub fn after(&self, after: ResultId, wanted: usize) -> Result<Vec<CaseResult>> {
        let (mut found, mut pages) = (Vec::new(), self.pages(after.0.saturating_add(1)));
        while found.len() < wanted
            && let Some((_, results)) = pages.next().transpose()?
        {
            found.extend(results.into_iter().filter(|result| result.id > after));
        }
        Ok(found)
    }

    pub fn of_run(&self, run: RunId, only_trouble: bool, after: ResultId) -> Result<ResultPage> {
        let keys = index_key(run, after.0).successor()..Table::LogIndex.key().number(run.0).end();
        let mut found = ResultPage { results: Vec::new(), cursor: after, is_last: true };
        let mut pages_read = 0;
        for entry in self.0.range(keys) {
            if pages_read == PAGES_PER_QUERY {
                return Ok(ResultPage { is_last: false, ..found });
            }
            let (key, troubled) = entry?;
            found.cursor = ResultId(key::last_number(&key));
            if only_trouble && *troubled == [0] {
                continue;
            }
            let page = match self.0.get(Table::Log.key().number(found.cursor.0))? {
                Some(page) => codec::decode::<Vec<CaseResult>>(&page)?,
                // Retention has just removed both.
                None if !self.0.contains_key(key)? => continue,
                None => return Err(Error::Corrupt(format!("{} is missing", found.cursor))),
            };
            found.results.extend(page.into_iter().filter(|r| r.id > after && r.attempt.run == run));
            pages_read += 1;
        }
        Ok(found)
    }

    /// Writes again, under the same numbers, the pages that hold any of `ids`.
    pub fn forget(&self, ids: &BTreeSet<ResultId>, writes: &mut Writes) -> Result<()> {
        let mut next = ids.first();
        while let Some(id) = next
            && let Some((number, results)) = self.pages(id.0).next().transpose()?
        {
            let mut page = Page::new();
            for result in &results {
                writes.remove(index_key(result.attempt.run, number));
                if !ids.contains(&result.id) {
                    page.push(result)?;
                }
            }
            page.write(number, writes);
            next = ids.range(ResultId(number + 1)..).next();
        }
        Ok(())
    }
}
