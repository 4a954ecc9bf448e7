//! Results, one a row.

use std::collections::BTreeMap;

use gpufarm_model::{
    Alarm, Backend, ByGauge, CaseName, CaseResult, Cause, Counters, DeviceId, DeviceKind, Group,
    Level, Mismatches, NodeName, Outcome, Params, PortName, PortResult, Purpose, ResultId, RunId,
    Scope, Seed, Setup, Trace, format_duration, format_number,
};
use serde::Serialize;

use crate::text::{Painted, Table, or_dash, quoted, safe, short};

#[derive(Serialize)]
pub struct ResultJson<'a> {
    id: ResultId,
    run: RunId,
    node: Option<&'a NodeName>,
    device: Option<&'a DeviceId>,
    backend: Option<Backend>,
    suite: &'a str,
    case: &'a CaseName,
    group: Option<&'a Group>,
    round: u32,
    attempt: u32,
    purpose: Purpose,
    seed: Seed,
    outcome: Outcome,
    cause: Option<Cause>,
    message: &'a str,
    duration_ms: u64,
    metrics: &'a BTreeMap<String, f64>,
    details: &'a BTreeMap<String, String>,
    params: &'a Params,
    mismatches: &'a Mismatches,
    alarms: &'a [Alarm],
    telemetry: Option<TraceJson<'a>>,
    ports: &'a [PortResult],
    port_errors: &'a BTreeMap<PortName, Counters>,
    setup: Option<&'a Setup>,
    case_version: u32,
    at: String,
    late: bool,
    reproduce: Option<String>,
}

#[derive(Serialize)]
struct TraceJson<'a> {
    samples: u32,
    levels: ByGauge<LevelJson>,
    counters: &'a ByGauge<u64>,
    flags_ms: ByGauge<u64>,
}

#[derive(Serialize)]
struct LevelJson {
    least: f64,
    mean: f64,
    most: f64,
}

pub fn json(result: &CaseResult) -> ResultJson<'_> {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    ResultJson {
        id: result.id,
        run: attempt.run,
        node: result.node.as_ref(),
        device: attempt.device(),
        backend: attempt.backend,
        suite: attempt.case.suite(),
        case: &attempt.case,
        group: attempt.group.as_ref(),
        round: attempt.round,
        attempt: attempt.number,
        purpose: attempt.purpose,
        seed: attempt.seed,
        outcome: seen.outcome,
        cause: seen.cause,
        message: &seen.message,
        duration_ms: attempt.duration.as_millis() as u64,
        metrics: &seen.metrics,
        details: &seen.details,
        params: &attempt.params,
        mismatches: &seen.mismatches,
        alarms: &result.alarms,
        telemetry: attempt.telemetry.as_ref().map(trace_json),
        ports: &seen.ports,
        port_errors: &attempt.port_errors,
        setup: attempt.setup.as_ref(),
        case_version: attempt.case_version,
        at: result.at.to_string(),
        late: result.late,
        reproduce: replay(result),
    }
}

fn trace_json(trace: &Trace) -> TraceJson<'_> {
    let levels = trace.levels.iter().map(|(&gauge, &Level { min, mean, max })| {
        (gauge, LevelJson { least: min, mean, most: max })
    });
    let flags = trace.flags.iter().map(|(&gauge, time)| (gauge, time.as_millis() as u64));
    TraceJson {
        samples: trace.samples,
        levels: levels.collect(),
        counters: &trace.counters,
        flags_ms: flags.collect(),
    }
}

/// For a failure, a command that makes the same attempt as it stands. Only the coordinator can
/// gather several nodes, and only it has the run's floors.
pub(crate) fn replay(result: &CaseResult) -> Option<String> {
    let attempt = &result.attempt;
    attempt.backend.filter(|_| attempt.outcome().is_failure())?;
    let on_node = replay_on_node(result).filter(|_| !missed_floor(result));
    on_node.or_else(|| Some(format!("farmctl replay {}", result.id)))
}

fn missed_floor(result: &CaseResult) -> bool {
    result.attempt.observation.cause == Some(Cause::OutOfLimit)
}

/// For a failure on one node, the command that makes the same attempt there, with no coordinator.
pub(crate) fn replay_on_node(result: &CaseResult) -> Option<String> {
    let attempt = &result.attempt;
    let backend =
        attempt.backend.filter(|_| attempt.outcome().is_failure() && attempt.group.is_none())?;
    let mut command =
        format!("farmctl run --suite {} --seed {} --backend {backend}", attempt.case, attempt.seed);
    for (name, value) in attempt.params.iter() {
        command += &format!(" --param {}={}", quoted(name), quoted(value));
    }
    if let Some(setup) = &attempt.setup {
        if attempt.scope == Scope::Device {
            command += &format!(" --device {}", setup.device);
        }
        if setup.kind == DeviceKind::Cpu {
            command += " --include-cpu";
        }
        // A device with no UUID has an id that is derived from its node's name.
        if let Some(node) = result.node.as_ref().filter(|_| setup.device.is_derived()) {
            command += &format!(" --name {node}");
        }
    }
    // Without its floor the case would pass.
    if missed_floor(result) {
        command += " --profile YOUR_PROFILE";
    }
    Some(command)
}

pub fn table(results: &[CaseResult], with_header: bool) -> String {
    let header =
        ["RESULT", "NODE", "DEVICE", "BACKEND", "CASE", "ROUND", "OUTCOME", "DURATION", "DETAIL"];
    let mut table = if with_header { Table::new(&header) } else { Table::default() };
    for result in results {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        let figures =
            seen.metrics.iter().map(|(name, &value)| format!("{name}={}", format_number(value)));
        let detail = match seen.message.as_str() {
            "" => figures.collect::<Vec<_>>().join(" "),
            message => message.to_owned(),
        };
        table.row([
            result.id.to_string(),
            or_dash(result.node.as_ref()),
            or_dash(attempt.device().map(short)),
            or_dash(attempt.backend),
            attempt.case.to_string(),
            attempt.round.to_string(),
            seen.outcome.painted() + &aside(result),
            format_duration(attempt.duration),
            safe(&detail),
        ]);
    }
    table.to_string()
}

/// What marks a result that is not one of its run's cells.
fn aside(result: &CaseResult) -> String {
    match result.attempt.purpose {
        _ if result.late => " (late)".into(),
        purpose if purpose.counts() => String::new(),
        purpose => format!(" ({purpose})"),
    }
}

/// One result on one line, for a log of progress.
pub fn line(result: &CaseResult) -> String {
    let (attempt, seen) = (&result.attempt, &result.attempt.observation);
    let node = result.node.iter().map(ToString::to_string);
    let device = attempt.device().map(|id| short(id).to_owned());
    let place: Vec<_> = node.chain(device).chain(attempt.backend.map(|b| b.to_string())).collect();
    format!(
        "{} {} [{}]: {}",
        seen.outcome.painted(),
        attempt.case,
        place.join(" "),
        safe(&seen.message)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_for_a_missed_floor_is_one_that_has_the_floor() {
        let commands = |cause| {
            let mut result = crate::export::tests::result(7, "compute/f32", Outcome::Fail);
            result.attempt.observation.cause = Some(cause);
            [replay(&result).unwrap(), replay_on_node(&result).unwrap()]
        };
        let [anywhere, on_node] = commands(Cause::OutOfLimit);
        assert_eq!(anywhere, "farmctl replay res-7");
        let [plain, same] = commands(Cause::WrongAnswer);
        assert!(plain.starts_with("farmctl run --suite compute/f32 ") && plain == same);
        assert_eq!(on_node, plain + " --profile YOUR_PROFILE");
    }
}
