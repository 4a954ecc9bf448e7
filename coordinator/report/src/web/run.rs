//! The list of runs, and one run as it goes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{Outcome, RunId, RunState, RunSummary, Timestamp, format_duration};
use maud::{Markup, html};

use super::tally::{Cell, gravity};
use super::{Page, Section, Tally, card, charts, many, natural};
use crate::html::run::{caveats, outline, problem, triage};
use crate::html::{Medium, badge, counts, grouped, header};
use crate::problems::Group;
use crate::runs;
use crate::text::{ago, safe};

pub const RUNS_PER_PAGE: usize = 50;
const NODES_PER_PAGE: usize = 40;
const GROUPS_PER_CAUSE: usize = 12;
/// The files under a run's path, with what people call them.
const EXPORTS: [(&str, &str); 4] =
    [("report.html", "HTML"), ("results.csv", "CSV"), ("junit.xml", "JUnit"), ("ocp.jsonl", "OCP")];

fn standing(run: &RunSummary) -> Markup {
    run.verdict.map_or_else(|| badge(run.state), badge)
}

pub(super) fn progress(run: &RunSummary) -> Markup {
    let (done, all) = runs::extent(run);
    // The outcomes so far fill the share of the bar that is done.
    let length = run.counts.total().max(1).saturating_mul(all) / done.max(1);
    html! {
        (charts::bar(&run.counts, length))
        p.progress {
            @if run.state == RunState::Queued { "Queued until its devices are free" } @else {
                span.faint { (runs::load(run).unwrap_or_else(|| format!("{} of {}", grouped(done), grouped(all)))) }
                " " (counts(&run.counts))
            }
        }
    }
}

pub fn list(runs: &[RunSummary], now: Timestamp) -> Page {
    let table = html! {
        table.runs {
            (header(&["Run", "Verdict", "Title", "Created", "Took", "Nodes", "Devices", "Results"]))
            @for run in runs {
                tr {
                    th scope="row" { a href={ "/runs/" (run.id) } { "Run " (run.id) } }
                    td {
                        (standing(run))
                        @if matches!(run.state, RunState::Cancelled | RunState::Expired) { small { (run.state) } }
                    }
                    td { (safe(&run.title)) @if let Some(time) = run.duration { " for " (format_duration(time)) } }
                    td title=(run.created) { (ago(run.created, now)) }
                    td { @if let Some(ended) = run.ended { (format_duration(ended.since(run.created))) } }
                    td { (grouped(run.nodes)) }
                    td { (grouped(run.devices)) @if run.cpu_devices > 0 { " (" (run.cpu_devices) " CPU)" } }
                    td { (progress(run)) }
                }
            }
        }
    };
    let content = html! {
        div.title { h1 { "Runs" } }
        section.card {
            @if runs.is_empty() { p.nothing { "There is no run yet. " code { "farmctl submit" } " starts one." } }
            @else { div.scroll { (table) } }
            @if let Some(oldest) = runs.get(RUNS_PER_PAGE - 1).filter(|run| run.id > RunId(1)) {
                p.pages { a href={ "/runs?before=" (oldest.id) } { "Older runs" } }
            }
        }
    };
    Page { refresh: 5, ..Page::new(Section::Runs, "Runs", content) }
}

/// `is_whole` says whether the tally has all the results that there are. `page` counts from 1.
pub fn page(run: &RunSummary, tally: &Tally, is_whole: bool, page: usize) -> Page {
    let content = html! {
        section.card.verdict.(run.verdict.map_or("unfinished".into(), |verdict| verdict.to_string())) {
            div.title {
                h1 { "Run " (run.id) " " (standing(run)) }
                nav.exports aria-label="Exports" {
                    span.faint { "Export" }
                    @for (file, name) in EXPORTS { a.chip href={ "/runs/" (run.id) "/" (file) } download { (name) } }
                    a.chip href={ "/acceptance?run=" (run.id) } { "Acceptance" }
                }
            }
            (outline(run))
            (progress(run))
            @if run.open_triage_jobs > 0 { p.faint { "Triage is looking into " (run.open_triage_jobs) "." } }
            (caveats(run, None))
            @if !is_whole {
                p.caveat { "The tables below are still filling: " (many(tally.results as usize, "result")) " read so far." }
            }
        }
        @if !tally.problems.groups.is_empty() { (card("Failures and gaps", "by cause", &problems(run, tally))) }
        (matrix(run, tally, is_whole, page))
        @if !run.diagnoses.is_empty() {
            (card("Triage", "", &triage(Medium::Dashboard, &run.diagnoses, |_| None)))
        }
    };
    let state = run.verdict.map_or(run.state.to_string(), |verdict| verdict.to_string());
    let refresh = match (is_whole, run.state.has_ended()) {
        (false, _) => 1,
        (true, false) => 2,
        (true, true) => 60,
    };
    Page { refresh, ..Page::new(Section::Runs, format!("Run {}: {state}", run.id), content) }
}

fn problems(run: &RunSummary, tally: &Tally) -> Markup {
    let mut causes = BTreeMap::<_, Vec<&Group>>::new();
    for group in tally.problems.groups.values() {
        let seen = &group.first.attempt.observation;
        causes.entry((seen.outcome, seen.cause)).or_default().push(group);
    }
    html! {
        @for (&(outcome, cause), groups) in &mut causes {
            @let results: u64 = groups.iter().map(|group| group.results).sum();
            @let nodes = put_new_nodes_first(groups);
            h3.cause {
                (cause.map_or_else(|| heading(outcome).into(), |cause| cause.to_string().replace('_', " ")))
                span.faint { (many(results as usize, "result")) " on " (many(nodes, "node")) }
            }
            @for group in groups.iter().take(GROUPS_PER_CAUSE) {
                @let own = group.first.attempt.setup.as_ref();
                (problem(Medium::Dashboard, run, group, |_, id| own.filter(|setup| setup.device == *id)))
            }
            @if groups.len() > GROUPS_PER_CAUSE {
                p.faint { "The exports have " (grouped(groups.len() - GROUPS_PER_CAUSE)) " more of these." }
            }
        }
        @if tally.problems.ungrouped > 0 {
            p.faint { "The exports have " (many(tally.problems.ungrouped as usize, "more result")) "." }
        }
    }
}

fn heading(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Timeout => "hang",
        Outcome::Crash => "crash",
        Outcome::Error => "error of the tool or the set-up",
        Outcome::NotRun => "not run",
        Outcome::Fail | Outcome::Pass | Outcome::Unsupported => "failure",
    }
}

/// A node that fails everything must not crowd out one that fails a single case. Returns how many
/// nodes there are.
fn put_new_nodes_first(groups: &mut Vec<&Group>) -> usize {
    let mut named = BTreeSet::new();
    let (new, repeats): (Vec<_>, Vec<_>) = groups.drain(..).partition(|group| {
        let before = named.len();
        named.extend(group.places.iter().map(|(node, _)| node));
        named.len() > before
    });
    *groups = [new, repeats].concat();
    named.len()
}

fn matrix(run: &RunSummary, tally: &Tally, is_whole: bool, page: usize) -> Markup {
    let mut rows: Vec<_> = tally.nodes.iter().collect();
    rows.sort_by_cached_key(|&(node, cells)| {
        let gravest =
            cells.iter().filter_map(|cell| cell.gravest()).map(|(outcome, _)| gravity(outcome));
        (Reverse(gravest.max()), natural(node.as_str()))
    });
    let pages = rows.len().div_ceil(NODES_PER_PAGE).max(1);
    let page = page.clamp(1, pages);
    let heads = ["Node"].into_iter().chain(tally.suites.iter().map(String::as_str));
    let link = |page: usize, text| html! { a href={ "/runs/" (run.id) "?page=" (page) "#nodes" } { (text) } };
    let table = html! {
        table.matrix #nodes {
            (header(&Vec::from_iter(heads)))
            @for (node, cells) in rows.iter().skip((page - 1) * NODES_PER_PAGE).take(NODES_PER_PAGE) {
                tr {
                    th scope="row" { (Medium::Dashboard.node(node)) }
                    @for column in 0..tally.suites.len() { (cell(cells.get(column).copied().unwrap_or_default())) }
                }
            }
        }
        @if pages > 1 {
            p.pages {
                @if page > 1 { (link(page - 1, "Previous")) }
                span.faint { "Page " (page) " of " (pages) }
                @if page < pages { (link(page + 1, "Next")) }
            }
        }
    };
    let note = match (run.nodes as usize).saturating_sub(rows.len()) {
        silent @ 1.. if is_whole => format!("worst first; no result from {}", many(silent, "node")),
        _ => "worst first".into(),
    };
    card("Nodes against suites", &note, &table)
}

fn cell(cell: Cell) -> Markup {
    let Some((outcome, count)) = cell.gravest() else { return html! { td { "-" } } };
    let all: Vec<_> = cell.counts().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    html! { td.(outcome) title=(all.join(", ")) { b.badge { (grouped(count)) " " (outcome) } } }
}
