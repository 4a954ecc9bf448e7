//! The audit log. An entry goes into the same batch as its action, so neither is stored alone.

use std::collections::BTreeSet;

use gpufarm_model::text::clip;
use gpufarm_model::{
    Actor, AuditEntry, Audited, Credential, Decision, RunId, RunRequest, Timestamp,
};

use crate::context::Context;
use crate::runs::Runs;
use crate::{Effects, Event};

/// Room for the hostlist of thousands of scattered nodes.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// What is kept of a request while it is carried out.
pub(crate) enum Draft {
    /// A submission that gets `last_run`, or an earlier run, is a repeat.
    Submit {
        request: Box<RunRequest>,
        last_run: RunId,
    },
    Cancel {
        run: RunId,
        title: String,
    },
    Import {
        replaces: bool,
    },
    Decision(Box<Decision>),
}

impl Draft {
    /// Returns `None` for an event that is not audited.
    pub fn of(event: &Event, runs: &Runs, cx: &Context) -> Option<Self> {
        Some(match event {
            Event::Submit { request, .. } => {
                Self::Submit { request: request.clone(), last_run: cx.counters.run }
            }
            &Event::Cancel(run) => {
                let title = runs.get(run).filter(|run| run.is_open())?.summary.title.clone();
                Self::Cancel { run, title }
            }
            Event::Declare { replace, .. } => Self::Import { replaces: *replace },
            Event::Decide(decision) => Self::Decision(Box::new(decision.clone())),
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
        })
    }

    /// Returns `None` if the request changed nothing.
    pub fn finish(self, effects: &Effects) -> Option<Audited> {
        let decided = effects.decided.clone();
        Some(match self {
            Self::Submit { request, last_run } => {
                Audited::Submit { run: effects.submitted.filter(|&run| run > last_run)?, request }
            }
            Self::Cancel { run, title } => Audited::Cancel { run, title },
            Self::Import { replaces } => Audited::Import { decided: decided?, replaces },
            Self::Decision(decision) => {
                Audited::Decision { decided: decided.filter(|it| !it.nodes.is_empty())?, decision }
            }
        })
    }
}

pub(crate) fn append(
    cx: &mut Context,
    at: Timestamp,
    actor: Actor,
    audited: &Audited,
    changed: Vec<Credential>,
) {
    let mut audit_event = (cx.wording().audit)(audited);
    clip(&mut audit_event.subject, MAX_TEXT_BYTES);
    clip(&mut audit_event.detail, MAX_TEXT_BYTES);
    cx.counters.audit += 1;
    cx.batch.audit.push(AuditEntry { number: cx.counters.audit, at, actor, audit_event });
    let keys: BTreeSet<_> = changed.iter().map(Credential::key).collect();
    cx.batch.records.credentials.retain(|earlier| !keys.contains(&earlier.key()));
    cx.batch.records.credentials.extend(changed);
}
