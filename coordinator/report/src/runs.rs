//! Runs: one, or a list.

use std::time::Duration;

use gpufarm_model::text::counted;
use gpufarm_model::{
    BadPath, Counts, Coverage, Diagnosis, RunId, RunState, RunSummary, Seed, Timestamp, Verdict,
    format_duration,
};
use serde::Serialize;

use crate::export::or_empty;
use crate::problems::Problems;
use crate::text::{Painted, Table, ago, bold, counts, fabric, safe, say, short};

#[derive(Serialize)]
pub struct RunJson<'a> {
    run: RunId,
    state: RunState,
    verdict: Option<Verdict>,
    counts: &'a Counts,
    cells: u64,
    title: &'a str,
    selection: &'a str,
    coverage: Coverage,
    seed: Seed,
    duration_ms: Option<u64>,
    node_count: u32,
    device_count: u32,
    cpu_device_count: u32,
    created: String,
    deadline: String,
    ended: Option<String>,
    notes: &'a [String],
    inquiry_count: u32,
    diagnoses: &'a [Diagnosis],
    bad_paths: &'a [BadPath],
    fabric_node_count: Option<u32>,
    load: Option<LoadJson>,
    pruned: u64,
}

#[derive(Serialize)]
struct LoadJson {
    done_ms: u64,
    waiting_node_count: u32,
    expected_end: Option<String>,
}

#[derive(Serialize)]
struct FullJson<'a> {
    #[serde(flatten)]
    run: RunJson<'a>,
    troubles: Vec<crate::problems::GroupJson<'a>>,
    waits: Vec<crate::waits::WaitJson<'a>>,
}

pub fn json(run: &RunSummary) -> RunJson<'_> {
    RunJson {
        run: run.id,
        state: run.state,
        verdict: run.verdict,
        counts: &run.counts,
        cells: run.cells,
        title: &run.title,
        selection: &run.selection,
        coverage: run.coverage,
        seed: run.seed,
        duration_ms: run.duration.map(|duration| duration.as_millis() as u64),
        node_count: run.nodes,
        device_count: run.devices,
        cpu_device_count: run.cpu_devices,
        created: run.created.to_string(),
        deadline: run.deadline.to_string(),
        ended: run.ended.map(|at| at.to_string()),
        notes: &run.notes,
        inquiry_count: run.open_triage_jobs,
        diagnoses: &run.diagnoses,
        bad_paths: &run.bad_paths,
        fabric_node_count: run.fabric_nodes,
        load: run.load.map(|it| LoadJson {
            done_ms: it.done.as_millis() as u64,
            waiting_node_count: it.waiting_nodes,
            expected_end: it.expected_end.map(|at| at.to_string()),
        }),
        pruned: run.pruned(),
    }
}

pub fn list_json(runs: &[RunSummary]) -> impl Serialize {
    crate::list("runs", runs.iter().map(json))
}

/// The run, with its problems and what it waits for.
pub fn full_json<'a>(run: &'a RunSummary, problems: &'a Problems) -> impl Serialize {
    FullJson {
        run: json(run),
        troubles: problems.json(),
        waits: run.waits.iter().map(crate::waits::json).collect(),
    }
}

/// What the run is.
pub fn heading(run: &RunSummary) -> String {
    format!("run {}: {}", run.id, scope(run))
}

/// What it tests, and where.
pub(crate) fn scope(run: &RunSummary) -> String {
    let mut text = safe(&run.title);
    if let Some(duration) = run.duration {
        text += &format!(" for {}", format_duration(duration));
    }
    let spread = if run.coverage == Coverage::Once { "once across" } else { "on" };
    let (devices, nodes) = (counted(run.devices, "device"), counted(run.nodes, "node"));
    match run.devices {
        0 => format!("{text}, with no device to run on"),
        _ => format!("{text} {spread} {devices} of {nodes}, seed {}", run.seed),
    }
}

/// What every view of a run's results must say once some of them are gone.
pub fn pruned(run: &RunSummary) -> Option<String> {
    (run.pruned() > 0).then(|| {
        let results = counted(run.pruned(), "result");
        format!("Retention has removed {results} of run {}, none of them a failure.", run.id)
    })
}

/// What is done, of all that there is to do. A run with a duration counts seconds, and any other cells.
pub fn extent(run: &RunSummary) -> (u64, u64) {
    let seconds =
        run.load.zip(run.duration).map(|(load, all)| (load.done.as_secs(), all.as_secs()));
    seconds.unwrap_or((run.counts.total(), run.cells))
}

/// The time done of the time required, the nodes that wait, and the expected end.
pub(crate) fn load(run: &RunSummary) -> Option<String> {
    let (load, all) = run.load.zip(run.duration)?;
    let done = format_duration(Duration::from_secs(load.done.as_secs()));
    let waiting = (load.waiting_nodes > 0)
        .then(|| format!(", {} waiting", counted(load.waiting_nodes, "node")));
    let end = load
        .expected_end
        .map(|at| format!(", ends about {} UTC", at.to_string()[..16].replace('T', " ")));
    Some(format!(
        "{done} of {} under load{}{}",
        format_duration(all),
        or_empty(waiting),
        or_empty(end)
    ))
}

/// How far it has come.
pub fn progress(run: &RunSummary) -> String {
    match run.state {
        RunState::Queued => "queued until its devices are free".into(),
        _ => {
            let triage = if run.open_triage_jobs > 0 {
                format!("; {} in triage", run.open_triage_jobs)
            } else {
                String::new()
            };
            let done = load(run).unwrap_or_else(|| format!("{}/{}", run.counts.total(), run.cells));
            format!("{done}: {}{triage}", counts(&run.counts))
        }
    }
}

/// For a run that has had no news for so long.
pub fn waiting(run: &RunSummary, quiet: Duration) -> String {
    let why = match (run.state, run.counts.total()) {
        (RunState::Running, 0) => ": its kernels may be compiling, or its first case be long",
        _ => "",
    };
    format!("run {} is {}, with no news for {}{why}", run.id, run.state, format_duration(quiet))
}

/// Why it cannot pass, whatever its results.
pub fn notes(run: &RunSummary) -> impl Iterator<Item = String> {
    run.notes.iter().map(|note| format!("Incomplete: {}.", safe(note)))
}

/// The faults of the network that are no node's, and whether any node went without its test.
pub(crate) fn of_fabric(run: &RunSummary) -> impl Iterator<Item = String> {
    let paths = run
        .bad_paths
        .iter()
        .map(|path| format!("No node is at fault, but {}.", safe(&path.to_string())));
    let tested = run.fabric_nodes.filter(|&tested| run.state.has_ended() && tested < run.nodes);
    paths.chain(tested.map(|tested| fabric(tested as usize, run.nodes as usize)))
}

/// What went wrong, and then the verdict, which is thus the last thing on the screen.
pub fn report(run: &RunSummary, problems: &Problems) -> String {
    let mut text = problems.text(run.id) + &diagnoses(run);
    of_fabric(run).chain(notes(run)).for_each(|line| say!(text, "{line}"));
    pruned(run).iter().for_each(|line| say!(text, "{line}"));
    if !run.selection.is_empty() {
        say!(text, "Selection: {}", safe(&run.selection));
    }
    if run.cpu_devices > 0 {
        let cpus = counted(run.cpu_devices, "CPU device");
        say!(text, "This run selected {cpus}, whose results say nothing of any GPU.");
    }
    match run.verdict.zip(run.ended) {
        None => {
            run.waits
                .iter()
                .for_each(|wait| say!(text, "Waiting: {}.", crate::waits::text(wait, run.id)));
            let running = if run.state == RunState::Running { "running, " } else { "" };
            say!(text, "run {} is {running}{}", run.id, progress(run));
        }
        Some((verdict, ended)) => {
            let how = match run.state {
                RunState::Cancelled => "cancelled after",
                RunState::Expired => "ended by its deadline after",
                _ => "in",
            };
            let time = format_duration(ended.since(run.created));
            say!(
                text,
                "run {}: {} ({}; {how} {time})",
                run.id,
                verdict.painted(),
                counts(&run.counts)
            );
        }
    }
    text
}

fn diagnoses(run: &RunSummary) -> String {
    const SHOWN: usize = 20;
    let mut table = Table::new(&["CLASS", "NODE", "DEVICE", "CASE", "DETAIL"]);
    for found in run.diagnoses.iter().take(SHOWN) {
        let (class, node, case) =
            (bold(found.triage), found.node.to_string(), found.case.to_string());
        table.row([class, node, short(&found.device).into(), case, safe(&found.message)]);
    }
    match run.diagnoses.len() {
        0 => String::new(),
        1..=SHOWN => format!("{table}\n"),
        _ => format!("{table}... and more: `farmctl health` has them all.\n\n"),
    }
}

pub fn list(runs: &[RunSummary], now: Timestamp) -> String {
    if runs.is_empty() {
        return "There is no run yet. `farmctl submit` starts one.\n".into();
    }
    let mut table =
        Table::new(&["RUN", "STATE", "VERDICT", "CREATED", "DEVICES", "TITLE", "RESULTS"]);
    for run in runs {
        let cpus =
            if run.cpu_devices > 0 { format!(" ({} CPU)", run.cpu_devices) } else { String::new() };
        table.row([
            run.id.to_string(),
            run.state.to_string(),
            run.verdict.map_or("-".into(), Painted::painted),
            ago(run.created, now),
            format!("{}{cpus}", run.devices),
            safe(&run.title),
            counts(&run.counts),
        ]);
    }
    table.to_string()
}
