//! The audit log. An entry goes into the same batch as its act, so neither is stored alone.

use gpufarm_model::text::clip;
use gpufarm_model::{
    Actor, AdminAction, AuditEntry, AuditEvent, Credential, Decided, Decision, RunRequest,
    Timestamp, hostlist,
};

use super::{Effects, Event, Farm, Refusal};

/// Room for the hostlist of thousands of scattered nodes.
const MAX_TEXT_BYTES: usize = 32 << 10;

impl Farm {
    /// Takes a step that somebody asked for, and logs it unless it is refused or is a repeat.
    pub fn act(&mut self, now: Timestamp, actor: Actor, event: Event) -> Result<Effects, Refusal> {
        let (last_run, is_decision) = (self.counters.run, matches!(event, Event::Decide(_)));
        let audit_event = match &event {
            Event::Submit { request, .. } => {
                Some(AuditEvent::new("submit", "", request_terms(request)))
            }
            Event::Cancel(id) => (self.runs.get(id).map(|run| &run.summary))
                .filter(|run| run.ending.is_none() && !run.state.has_ended())
                .map(|run| AuditEvent::new("cancel", format!("run {id}"), &run.title)),
            Event::Declare { replace, .. } => Some(AuditEvent::new(
                "import",
                "",
                if *replace { "replaces the inventory" } else { "" },
            )),
            Event::Decide(decision) => {
                Some(AuditEvent::new(decision.act, "", decision_terms(decision)))
            }
            Event::Connected(_)
            | Event::Disconnected(_)
            | Event::FellSilent(_)
            | Event::Delivered(..)
            | Event::Enumerated(..)
            | Event::Sampled(..)
            | Event::Occupied(..)
            | Event::HookCalled(..)
            | Event::Sweep { .. }
            | Event::Tick => None,
        };
        let effects = self.step(now, event)?;
        let is_repeat = effects.submitted.is_some_and(|run| run <= last_run)
            || (is_decision
                && effects.decided.as_ref().is_some_and(|decided| decided.nodes.is_empty()));
        if let Some(audit_event) = audit_event.filter(|_| !is_repeat) {
            let run = effects.submitted.map(|run| format!("run {run}"));
            let subject =
                run.or(effects.decided.as_ref().map(subject)).unwrap_or(audit_event.subject);
            self.record(now, actor, AuditEvent { subject, ..audit_event }, Vec::new());
        }
        Ok(effects)
    }

    /// Logs a deed that is none of the scheduler's business, with the credentials that it changed.
    pub fn record(
        &mut self,
        at: Timestamp,
        actor: Actor,
        mut audit_event: AuditEvent,
        changed: Vec<Credential>,
    ) {
        clip(&mut audit_event.subject, MAX_TEXT_BYTES);
        clip(&mut audit_event.detail, MAX_TEXT_BYTES);
        self.counters.audit += 1;
        self.changes.audit.push(AuditEntry { number: self.counters.audit, at, actor, audit_event });
        self.changes.credentials.extend(changed.into_iter().map(|record| (record.key(), record)));
    }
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
