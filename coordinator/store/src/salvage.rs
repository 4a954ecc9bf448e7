//! Writes all that is still readable of a damaged store as a backup, and counts what is lost.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

use gpufarm_core::{Batch, Records, RunPlan};
use gpufarm_model::{RunId, RunSummary, Timestamp, Wording};
use serde::Serialize;

use crate::Result;
use crate::backup::{self, Contents, RUNS_PER_PART};
use crate::embedded::Remains;
use crate::key::Table;

const RECORDS_PER_PART: usize = 2048;
const LOST_RESULTS: &str = "some of its results were lost to damage in the store";

/// What a salvage could not save. Ids are given out without gaps, so the missing ones can be counted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Losses {
    pub runs: u64,
    pub results: u64,
    /// Of the boards' histories.
    pub events: u64,
    pub audit_entries: u64,
    /// The runs that were saved without some of their results.
    pub damaged_runs: Vec<RunId>,
    /// Enrolments and revocations may be missing.
    pub credentials: bool,
    /// Nodes' findings, passes, holds and waivers may be missing or out of date.
    pub node_state: bool,
}

/// The store is left as it is. No coordinator may be running on it.
pub fn salvage(
    data: &Path,
    file: impl Write,
    now: Timestamp,
    wording: &Wording,
) -> Result<(Contents, Losses)> {
    let remains = Remains::of(data)?;
    let mut losses = Losses {
        credentials: remains.is_sled_damaged,
        node_state: remains.unreadable_journal_bytes > 0,
        ..Losses::default()
    };
    let mut runs: Vec<RunSummary> = remains.records(Table::Summaries).collect();
    let mut state = read_state(&remains);
    // What an unfinished run still has to do lies partly in sled and partly in the journal.
    if losses.credentials || losses.node_state {
        state.mend(&mut runs, now, wording);
    }
    let Some(last) = state.counters else {
        return Ok((backup::write_batches(file, now, |_| Ok(()))?, losses));
    };
    let contents = backup::write_batches(file, now, |take| {
        take(Batch { records: state, ..Batch::default() })?;
        let events: Vec<_> = remains.records(Table::Events).collect();
        for events in events.chunks(RECORDS_PER_PART).map(<[_]>::to_vec) {
            take(Batch { events, ..Batch::default() })?;
        }
        let audit: Vec<_> = remains.records(Table::Audit).collect();
        for audit in audit.chunks(RECORDS_PER_PART).map(<[_]>::to_vec) {
            take(Batch { audit, ..Batch::default() })?;
        }
        losses.events = last.event.saturating_sub(events.len() as u64);
        losses.audit_entries = last.audit.saturating_sub(audit.len() as u64);
        losses.runs = last.run.0.saturating_sub(runs.len() as u64);

        let mut cells = HashMap::<RunId, u64>::new();
        losses.results = last.result.0.saturating_sub(runs.iter().map(RunSummary::pruned).sum());
        for results in remains.pages() {
            losses.results = losses.results.saturating_sub(results.len() as u64);
            let of_cells = results.iter().filter(|it| it.attempt.purpose.counts() && !it.late);
            of_cells.for_each(|result| *cells.entry(result.attempt.run).or_default() += 1);
            take(Batch { results, ..Batch::default() })?;
        }
        for run in &mut runs {
            if cells.get(&run.id).unwrap_or(&0) + run.pruned() < run.counts.total() {
                run.has_shortfall = true;
                run.notes.retain(|note| note != LOST_RESULTS);
                run.notes.push(LOST_RESULTS.into());
                losses.damaged_runs.push(run.id);
            }
        }
        let mut plans: BTreeMap<_, _> =
            remains.records::<RunPlan>(Table::Plans).map(|plan| (plan.id, plan)).collect();
        runs.chunks(RUNS_PER_PART).map(<[_]>::to_vec).try_for_each(|summaries| {
            let plans = summaries.iter().filter_map(|run| plans.remove(&run.id)).collect();
            let records = Records { summaries, plans, ..Records::default() };
            take(Batch { records, ..Batch::default() })
        })
    })?;
    Ok((contents, losses))
}

/// The scheduler's state, but for the runs' summaries and plans.
fn read_state(remains: &Remains) -> Records {
    Records {
        counters: remains.counters,
        knowledge: remains.records(Table::Knowledge).next(),
        catalogues: remains.records(Table::Catalogues).collect(),
        nodes: remains.records(Table::Nodes).collect(),
        contacts: remains.records(Table::Contacts).collect(),
        evidence: remains.records(Table::Evidence).collect(),
        boards: remains.records(Table::Boards).collect(),
        summaries: Vec::new(),
        plans: Vec::new(),
        candidates: remains.records(Table::Candidates).collect(),
        targets: remains.records(Table::Targets).collect(),
        triage_jobs: remains.records(Table::TriageJobs).collect(),
        jobs: remains.records(Table::Jobs).collect(),
        credentials: remains.records(Table::Credentials).collect(),
    }
}
