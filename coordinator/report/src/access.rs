//! Who may use the farm, and what each has done.

use gpufarm_model::{AuditEntry, AuditEvent, CredentialView, MemberName, Role};
use serde::Serialize;

use crate::text::{Table, or_dash, safe};

#[derive(Serialize)]
struct CredentialJson<'a> {
    kind: String,
    name: String,
    state: String,
    since: String,
    expires: Option<String>,
    detail: &'a str,
}

#[derive(Serialize)]
struct EntryJson<'a> {
    number: String,
    at: String,
    role: Option<Role>,
    name: Option<&'a MemberName>,
    address: &'a str,
    #[serde(flatten)]
    event: &'a AuditEvent,
}

pub fn credentials_json(all: &[CredentialView]) -> impl Serialize {
    let all = all.iter().map(|it| CredentialJson {
        kind: it.kind.to_string(),
        name: it.name.to_string(),
        state: it.state.to_string(),
        since: it.since.to_string(),
        expires: it.expires.map(|time| time.to_string()),
        detail: &it.detail,
    });
    crate::list("credentials", all)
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

pub fn audit_json(entries: &[AuditEntry]) -> impl Serialize {
    let all = entries.iter().map(|AuditEntry { number, at, actor, audit_event }| EntryJson {
        number: number.to_string(),
        at: at.to_string(),
        role: actor.identity.as_ref().map(|who| who.role),
        name: actor.identity.as_ref().map(|who| &who.name),
        address: &actor.address,
        event: audit_event,
    });
    crate::list("entries", all)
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
