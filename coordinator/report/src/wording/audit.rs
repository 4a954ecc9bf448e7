//! The subject and the detail of each entry of the audit log.

use gpufarm_model::{
    AdminAction, AuditEvent, Audited, Credential, Decided, Decision, Proof, Revocation, RunRequest,
    SecretHash, Token, hostlist,
};

pub(super) fn event(audited: &Audited) -> AuditEvent {
    use Audited::*;
    let (subject, detail) = match audited {
        Submit { run, request } => (format!("run {run}"), request_terms(request)),
        Sweep { run, title, nodes } => {
            (format!("run {run}"), format!("{title}, on {}", hostlist::fold(nodes)))
        }
        Cancel { run, title } => (format!("run {run}"), title.clone()),
        Import { decided, replaces: true } => (subject(decided), "replaces the inventory".into()),
        Import { decided, replaces: false } => (subject(decided), String::new()),
        Decision { decided, decision } => (subject(decided), decision_terms(decision)),
        Drain { node, reason } | Resume { node, reason } => (node.to_string(), reason.clone()),
        Backup => ("the store".into(), String::new()),
        Token(token) => {
            (format!("token {}", token.id), format!("{} until {}", scope(token), token.expires))
        }
        Admit { who, proof } => (who.to_string(), describe(proof)),
        Enrol { who, proof, until, token } => {
            (who.to_string(), format!("{} until {until}, by token {token}", describe(proof)))
        }
        Renew { who, proof, until } => {
            (who.to_string(), format!("{} until {until}", describe(proof)))
        }
        Password(who) => (who.to_string(), String::new()),
        Revoke { what: Revocation::Token(id), reason } => (format!("token {id}"), reason.clone()),
        Revoke { what: Revocation::Members { role, names, .. }, reason } => {
            (format!("{role} {names}"), reason.clone())
        }
    };
    AuditEvent::new(audited.action(), subject, detail)
}

pub(super) fn credential(credential: &Credential) -> String {
    match credential {
        Credential::Member(member) => member.proof.as_ref().map(describe).unwrap_or_default(),
        Credential::Token(token) => scope(token),
    }
}

fn describe(proof: &Proof) -> String {
    match proof {
        Proof::Key(SecretHash(key)) => format!("key {}", key.get(..16).unwrap_or(key)),
        Proof::SiteCertificate => "the site's certificate".into(),
        Proof::Password(_) => "password".into(),
    }
}

fn scope(token: &Token) -> String {
    format!("{} {}", if token.replace { "replaces" } else { "enrols" }, token.grant)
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
