//! The audit log. An entry goes into the same batch as its action, so neither is stored alone.

use std::collections::BTreeSet;

use gpufarm_model::text::clip;
use gpufarm_model::{
    Actor, AdminAction, AuditAction, AuditEntry, AuditEvent, Credential, Decided, Decision,
    NodeName, RunId, RunRequest, Timestamp, hostlist,
};

use crate::context::Context;
use crate::runs::Runs;
use crate::{Effects, Event, Sweep};

/// Room for the hostlist of thousands of scattered nodes.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// The audit event of a request, as far as it is known before the request is carried out.
pub(crate) struct Draft {
    event: AuditEvent,
    /// A submission that gets this run, or an earlier one, is a repeat.
    last_run: RunId,
    is_decision: bool,
}

impl Draft {
    /// Returns `None` for an event that is not audited.
    pub fn of(event: &Event, runs: &Runs, cx: &Context) -> Option<Self> {
        let is_decision = matches!(event, Event::Decide(_));
        let event = match event {
            Event::Submit { request, .. } => {
                AuditEvent::new(AuditAction::Submit, "", request_terms(request))
            }
            Event::Cancel(id) => {
                let run = runs.get(*id).filter(|run| run.is_open())?;
                AuditEvent::new(AuditAction::Cancel, format!("run {id}"), &run.summary.title)
            }
            Event::Declare { replace, .. } => {
                let detail = if *replace { "replaces the inventory" } else { "" };
                AuditEvent::new(AuditAction::Import, "", detail)
            }
            Event::Decide(decision) => {
                AuditEvent::new(decision.act.into(), "", decision_terms(decision))
            }
            Event::Connected(_)
            | Event::Disconnected(_)
            | Event::FellSilent(_)
            | Event::Delivered(..)
            | Event::Enumerated(..)
            | Event::Sampled(..)
            | Event::Occupied(..)
            | Event::HookCalled(..)
            | Event::OnProbation(..)
            | Event::Alerted(..)
            | Event::Sweep { .. }
            | Event::Tick => return None,
        };
        Some(Self { event, last_run: cx.counters.run, is_decision })
    }

    /// Returns `None` if the request changed nothing.
    pub fn finish(self, effects: &Effects) -> Option<AuditEvent> {
        let subject = match (effects.submitted, &effects.decided) {
            (Some(run), _) if run <= self.last_run => return None,
            (Some(run), _) => format!("run {run}"),
            (_, Some(decided)) if self.is_decision && decided.nodes.is_empty() => return None,
            (_, Some(decided)) => subject(decided),
            (None, None) => return Some(self.event),
        };
        Some(AuditEvent { subject, ..self.event })
    }
}

pub(crate) fn of_sweep(run: RunId, sweep: &Sweep, nodes: &BTreeSet<NodeName>) -> AuditEvent {
    let detail = format!("{}, on {}", sweep.title(), hostlist::fold(nodes));
    AuditEvent::new(AuditAction::Submit, format!("run {run}"), detail)
}

pub(crate) fn append(
    cx: &mut Context,
    at: Timestamp,
    actor: Actor,
    mut audit_event: AuditEvent,
    changed: Vec<Credential>,
) {
    clip(&mut audit_event.subject, MAX_TEXT_BYTES);
    clip(&mut audit_event.detail, MAX_TEXT_BYTES);
    cx.counters.audit += 1;
    cx.batch.audit.push(AuditEntry { number: cx.counters.audit, at, actor, audit_event });
    let keys: BTreeSet<_> = changed.iter().map(Credential::key).collect();
    cx.batch.records.credentials.retain(|earlier| !keys.contains(&earlier.key()));
    cx.batch.records.credentials.extend(changed);
}

fn subject(Decided { nodes, device, waiver, withdrawn, .. }: &Decided) -> String {
    let waiver = waiver.map(|number| format!("waiver {number} for ")).unwrap_or_default();
    let device = device.as_ref().map(|device| format!("{device} on ")).unwrap_or_default();
    let but = if withdrawn.is_empty() { "" } else { ", withdrawing " };
    format!("{waiver}{device}{}{but}{}", hostlist::fold(nodes), hostlist::fold(withdrawn))
}

fn request_terms(request: &RunRequest) -> String {
    let (selection, nodes) = (&request.selection, &request.nodes);
    let mut terms =
        vec![request.rerun_of.map_or_else(|| selection.title(), |run| format!("rerun of {run}"))];
    terms.extend((!nodes.names.is_empty()).then(|| format!("on {}", hostlist::fold(&nodes.names))));
    terms.extend((!nodes.labels.is_empty()).then(|| format!("where {}", nodes.labels)));
    terms.extend(selection.devices.iter().map(|device| format!("device {device}")));
    terms.extend(request.replay_of.map(|result| format!("replay of {result}")));
    terms.extend(selection.force.then(|| "forced".into()));
    terms.join(", ")
}

fn decision_terms(Decision { act, reason, terms, .. }: &Decision) -> String {
    let Some(terms) = terms.as_ref().filter(|_| *act == AdminAction::Waive) else {
        return reason.clone();
    };
    let cases = terms.suites.iter().map(ToString::to_string);
    let excused = cases.chain(terms.codes.iter().map(ToString::to_string));
    let excused = excused.reduce(|all, next| format!("{all}, {next}"));
    let excused = excused.as_deref().unwrap_or("everything");
    format!("{reason} (excuses {excused} until {}; owner {})", terms.expires, terms.owner)
}
