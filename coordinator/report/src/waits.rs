//! Why a run's nodes are not at work on it.

use std::collections::BTreeSet;

use gpufarm_model::{NodeName, RunId, Wait, WaitKind, hostlist};
use serde::Serialize;

use crate::text::safe;

#[derive(Serialize)]
pub struct WaitJson<'a> {
    #[serde(rename = "for")]
    kind: WaitKind,
    nodes: &'a BTreeSet<NodeName>,
    awaited: &'a BTreeSet<NodeName>,
    run: Option<RunId>,
    quota: Option<String>,
    holder: Option<&'a str>,
}

pub fn json(Wait { kind, nodes, awaited, run, quota, holder }: &Wait) -> WaitJson<'_> {
    let (quota, holder) = (quota.as_ref().map(ToString::to_string), holder.as_deref());
    WaitJson { kind: *kind, nodes, awaited, run: *run, quota, holder }
}

pub fn text(wait: &Wait, run: RunId) -> String {
    let (nodes, awaited) = (hostlist::fold(&wait.nodes), hostlist::fold(&wait.awaited));
    let what = match wait.kind {
        WaitKind::Node => "for the agent to connect".into(),
        WaitKind::Occupied => "for users' work to end (--force would not wait)".into(),
        WaitKind::Lock => {
            format!("for a device's lock: {}", wait.holder.as_deref().unwrap_or("it is taken"))
        }
        WaitKind::Quota => {
            let quota = wait.quota.as_ref().map(ToString::to_string).unwrap_or_default();
            format!("for a place under --max-parallel {quota}")
        }
        WaitKind::Canary => format!("for the canaries {awaited}"),
        WaitKind::Job => match wait.run.filter(|&other| other != run) {
            Some(other) => format!("for a job of run {other}"),
            None => "for a job of this run's triage, or one that is stopping".into(),
        },
        WaitKind::Partner if awaited.is_empty() => {
            "for other nodes to be ready for a test of several".into()
        }
        WaitKind::Partner => format!("for {awaited}, which take part in the same test"),
    };
    safe(&format!("{nodes}, {what}"))
}
