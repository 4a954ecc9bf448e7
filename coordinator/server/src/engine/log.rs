//! What the coordinator's log says of the farm's work, once that is stored.

use gpufarm_core::Batch;
use gpufarm_model::text::printable;
use gpufarm_model::{AuditEntry, EventKind};

pub fn log(batch: &Batch) {
    for AuditEntry { actor, audit_event, .. } in &batch.audit {
        let by = actor.identity.as_ref().map(|who| format!(", by {who}")).unwrap_or_default();
        let what = format!("{} {}", audit_event.act, printable(&audit_event.subject));
        tracing::info!("{}{by}", what.trim_end());
    }
    for (device, _, event) in &batch.events {
        if event.kind == EventKind::Diagnosed {
            tracing::warn!("triage of {device} on {}: {}", event.node, printable(&event.message));
        }
    }
    // Retention stores an ended run again.
    for run in batch.records.summaries.iter().filter(|run| run.pruning.is_none()) {
        if let Some(verdict) = run.verdict {
            tracing::info!("run {} has ended: {verdict}", run.id);
        }
    }
}
