//! A run in the formats that other tools and other people read.
//!
//! A format that states totals up front has the results pass twice: see [`Export`].

mod csv;
mod html;
mod junit;
mod ocp;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

use gpufarm_model::{CaseResult, Catalogue, ResultFilter, RunSummary};

pub(crate) use self::totals::median;
use self::totals::{Depth, RunTotals};
use crate::parts::{counters, port_line};
use crate::results::replay;
use crate::text::safe;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Junit,
    Csv,
    Ocp,
    Html,
}

/// Writes one run. Give it all of the run's results in [`Self::tally`] if it
/// [`Self::needs_tally`]. The text is then [`Self::head`], [`Self::rows`] of all the results if it
/// [`Self::has_rows`], and [`Self::tail`].
pub struct Export {
    format: Format,
    totals: RunTotals,
    ocp: ocp::Sequence,
}

impl Export {
    /// The summary must be taken before the results are, so that no verdict outruns them.
    pub fn new(format: Format, run: RunSummary, catalogue: Catalogue) -> Self {
        let depth = match format {
            Format::Junit | Format::Csv => Depth::Totals,
            Format::Ocp => Depth::Devices,
            Format::Html => Depth::Everything,
        };
        Self { format, totals: RunTotals::new(run, catalogue, depth), ocp: Default::default() }
    }

    /// The results to give it.
    pub fn filter() -> ResultFilter {
        ResultFilter { without_telemetry: true, ..ResultFilter::default() }
    }

    pub fn needs_tally(&self) -> bool {
        self.format != Format::Csv
    }

    pub fn has_rows(&self) -> bool {
        self.format != Format::Html
    }

    pub fn tally(&mut self, results: &[CaseResult]) {
        results.iter().for_each(|result| self.totals.add(result));
    }

    pub fn head(&mut self) -> String {
        match self.format {
            Format::Junit => junit::head(&self.totals),
            Format::Csv => csv::head(),
            Format::Ocp => self.ocp.head(&self.totals),
            Format::Html => html::document(&self.totals),
        }
    }

    pub fn rows(&mut self, results: &[CaseResult]) -> String {
        if !self.needs_tally() {
            self.tally(results);
        }
        let Self { format, totals, ocp } = self;
        let row = |result| match format {
            Format::Junit => junit::row(totals, result),
            Format::Csv => csv::row(totals, result),
            Format::Ocp => ocp.step(totals, result),
            Format::Html => String::new(),
        };
        results.iter().filter(|result| totals.covers(result)).map(row).collect()
    }

    pub fn tail(mut self) -> String {
        match self.format {
            Format::Junit => junit::TAIL.into(),
            Format::Csv => csv::tail(&self.totals),
            Format::Ocp => self.ocp.tail(&self.totals),
            Format::Html => String::new(),
        }
    }
}

/// What shows a result to be what it is, a fact a line.
pub(crate) fn facts(result: &CaseResult) -> Vec<String> {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let mut lines = vec![format!("{} at {}, seed {}", result.id, result.at, attempt.seed)];
    if !seen.mismatches.is_empty() {
        lines.push(format!("wrong values: {}", seen.mismatches.count));
        lines.extend(seen.mismatches.first.iter().map(|mismatch| format!("  {mismatch}")));
    }
    lines.extend(seen.details.iter().map(|(name, value)| format!("{name}: {value}")));
    lines.extend(result.alarms.iter().map(|alarm| format!("telemetry: {}", alarm.message)));
    lines.extend(seen.ports.iter().map(port_line));
    let rises = attempt.port_errors.iter();
    lines.extend(rises.map(|(port, rises)| format!("port {port} counted: {}", counters(rises))));
    lines.extend(replay(result).map(|command| format!("replay: {command}")));
    lines.iter().map(|line| safe(line)).collect()
}

pub(crate) fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
