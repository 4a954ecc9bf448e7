//! Who may use the farm, and what each has done.

use gpufarm_model::{AuditEntry, CredentialView};
use serde_json::{Value, json};

use crate::text::{Table, or_dash, safe};

pub fn credentials_json(all: &[CredentialView]) -> Value {
    let one = |credential: &CredentialView| {
        json!({
            "kind": credential.kind,
            "name": credential.name,
            "state": credential.state,
            "since": credential.since.to_string(),
            "expires": credential.expires.map(|time| time.to_string()),
            "detail": credential.detail,
        })
    };
    json!({ "credentials": all.iter().map(one).collect::<Value>() })
}

pub fn credentials(all: &[CredentialView]) -> String {
    if all.is_empty() {
        return "Nobody is enrolled.\n".into();
    }
    let mut table = Table::new(&["KIND", "NAME", "STATE", "SINCE", "EXPIRES", "DETAIL"]);
    for CredentialView { kind, name, state, detail, since, expires } in all {
        let since = since.to_string();
        table.row([safe(kind), safe(name), safe(state), since, or_dash(*expires), safe(detail)]);
    }
    table.to_string()
}

pub fn audit_json(entries: &[AuditEntry]) -> Value {
    let one = |AuditEntry { number, at, actor, audit_event }: &AuditEntry| {
        json!({
            "number": number.to_string(),
            "at": at.to_string(),
            "role": actor.identity.as_ref().map(|who| who.role),
            "name": actor.identity.as_ref().map(|who| &who.name),
            "address": actor.address,
            "act": audit_event.act,
            "subject": audit_event.subject,
            "detail": audit_event.detail,
        })
    };
    json!({ "entries": entries.iter().map(one).collect::<Value>() })
}

pub fn audit(entries: &[AuditEntry]) -> String {
    if entries.is_empty() {
        return "The audit log has no such entry.\n".into();
    }
    let mut table = Table::new(&["WHEN", "WHO", "ADDRESS", "ACT", "SUBJECT", "DETAIL"]);
    for AuditEntry { at, actor, audit_event, .. } in entries {
        let unnamed = if actor.address.is_empty() { "the coordinator" } else { "(no TLS)" };
        let who = actor.identity.as_ref().map_or(unnamed.into(), ToString::to_string);
        let [address, act, subject, detail] =
            [&actor.address, &audit_event.act, &audit_event.subject, &audit_event.detail]
                .map(|text| safe(text));
        table.row([at.to_string(), who, address, act, subject, detail]);
    }
    table.to_string()
}
