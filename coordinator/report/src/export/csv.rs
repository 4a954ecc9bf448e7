//! A row for each cell.

use gpufarm_inventory::spreadsheet;
use gpufarm_model::CaseResult;

use super::{RunTotals, or_empty};
use crate::results::replay;

const HEADER: &str = "run,run_verdict,case,outcome,message,result,at,node,device,kind,model,serial,\
    pci,driver,vbios,runtime,backend,round,seed,params,duration_ms,cause,wrong_values,triage,\
    metrics,reproduce";

pub fn head() -> String {
    format!("{HEADER}\n")
}

pub fn row(totals: &RunTotals, result: &CaseResult) -> String {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let setup = attempt.setup.as_ref();
    let params = attempt.params.iter().map(|(name, value)| format!("{name}={value} "));
    let metrics = seen.metrics.iter().map(|(name, value)| format!("{name}={value} "));
    spreadsheet::line([
        attempt.run.to_string(),
        totals.standing(),
        attempt.case.to_string(),
        seen.outcome.to_string(),
        seen.message.clone(),
        result.id.to_string(),
        result.at.to_string(),
        or_empty(result.node.as_ref()),
        or_empty(attempt.device()),
        or_empty(setup.map(|setup| setup.kind)),
        or_empty(setup.map(|setup| &setup.model)),
        or_empty(setup.and_then(|setup| setup.serial.as_ref())),
        or_empty(setup.and_then(|setup| setup.pci)),
        or_empty(setup.map(|setup| &setup.driver)),
        or_empty(setup.and_then(|setup| setup.vbios.as_ref())),
        or_empty(setup.map(|setup| &setup.runtime)),
        or_empty(attempt.backend),
        attempt.round.to_string(),
        attempt.seed.to_string(),
        params.collect(),
        attempt.duration.as_millis().to_string(),
        or_empty(seen.cause),
        seen.mismatches.count.to_string(),
        or_empty(totals.diagnosis(result).map(|found| found.triage)),
        metrics.collect(),
        or_empty(replay(result)),
    ])
}

pub fn tail(totals: &RunTotals) -> String {
    let Some(caveat) = totals.caveat() else { return String::new() };
    let (run, standing) = (totals.run.id.to_string(), totals.standing());
    let cells = [&*run, &standing, "verdict", &standing, &caveat];
    let padded = cells.into_iter().chain(std::iter::repeat(""));
    spreadsheet::line(padded.take(HEADER.split(',').count()))
}
