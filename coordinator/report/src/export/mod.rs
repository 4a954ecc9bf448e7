//! A run in the formats that other tools and other people read.
//!
//! The results pass twice: first into a [`RunTotals`], for what a format states up front, and then
//! one by one through an [`Export`].

mod csv;
pub mod html;
mod junit;
mod ocp;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

use gpufarm_model::CaseResult;

pub use self::csv::Csv;
pub use self::junit::Junit;
pub use self::ocp::Ocp;
pub(crate) use self::totals::median;
pub use self::totals::{Depth, RunTotals};
use crate::parts::{counters, port_line};
use crate::results::replay;
use crate::text::safe;

/// A format that is written as the results arrive.
pub trait Export {
    /// What it needs of its digest.
    fn depth(&self) -> Depth {
        Depth::Totals
    }

    fn head(&mut self, totals: &RunTotals) -> String;

    /// For each result that the digest [`covers`](Digest::covers).
    fn cell(&mut self, totals: &RunTotals, result: &CaseResult) -> String;

    fn tail(&mut self, totals: &RunTotals) -> String;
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
