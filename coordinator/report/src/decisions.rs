//! What operators have decided.

use std::collections::BTreeMap;

use gpufarm_model::{
    AdminAction, Decided, DeviceId, FindingCode, NodeName, Pattern, Timestamp, Waiver, hostlist,
};
use serde::Serialize;

use crate::text::{Table, safe, short};

#[derive(Serialize)]
struct DecidedJson<'a> {
    act: AdminAction,
    nodes: &'a std::collections::BTreeSet<NodeName>,
    device: Option<&'a DeviceId>,
    waiver: Option<String>,
    cleared: &'a [DeviceId],
}

#[derive(Serialize)]
pub(crate) struct WaiverJson<'a> {
    waiver: String,
    nodes: Vec<&'a NodeName>,
    device: Option<&'a DeviceId>,
    suites: &'a [Pattern],
    codes: &'a [FindingCode],
    owner: &'a str,
    reason: &'a str,
    expires: String,
}

pub fn json(act: AdminAction, decided: &Decided) -> impl Serialize {
    let Decided { nodes, device, waiver, cleared, .. } = decided;
    DecidedJson {
        act,
        nodes,
        device: device.as_ref(),
        waiver: waiver.map(|it| it.to_string()),
        cleared,
    }
}

pub fn text(act: AdminAction, decided: &Decided) -> String {
    let nodes = hostlist::fold(&decided.nodes);
    let subject =
        decided.device.as_ref().map_or(nodes.clone(), |device| format!("{device} on {nodes}"));
    let number = decided.waiver.unwrap_or_default();
    match act {
        AdminAction::Clear if decided.device.is_none() && decided.cleared.is_empty() => {
            format!(
                "Cleared {nodes}. No device had a finding of its own, so all keep their passes.\n"
            )
        }
        AdminAction::Clear if decided.device.is_none() => {
            let devices = decided.cleared.iter().map(short).collect::<Vec<_>>().join(", ");
            format!(
                "Cleared {nodes}. These must pass again: {devices}. Any other device keeps its passes.\n"
            )
        }
        AdminAction::Clear => {
            format!("Cleared {subject} of failures and passes alike. It must pass again.\n")
        }
        AdminAction::Hold => format!("Holding {subject} until `farmctl release`.\n"),
        AdminAction::Release if decided.nodes.is_empty() => {
            "That is not held, so nothing has changed.\n".into()
        }
        AdminAction::Reinstate if decided.nodes.is_empty() => {
            "That is not retired, so nothing has changed.\n".into()
        }
        AdminAction::Release => format!("Released {subject}.\n"),
        AdminAction::Retire => format!("Retired {subject}. `farmctl reinstate` brings it back.\n"),
        AdminAction::Reinstate => format!("Reinstated {subject}.\n"),
        AdminAction::Waive => format!("Granted waiver {number} for {subject}.\n"),
        AdminAction::RevokeWaiver => format!("Revoked waiver {number} for {subject}.\n"),
    }
}

/// The waivers in force, each once, with its nodes.
pub struct Waivers<'a>(BTreeMap<u64, (&'a Waiver, Vec<&'a NodeName>)>);

impl<'a> Waivers<'a> {
    pub fn new(nodes: impl Iterator<Item = (&'a NodeName, &'a [Waiver])>, now: Timestamp) -> Self {
        let mut all = BTreeMap::new();
        for (node, waivers) in nodes {
            for waiver in waivers.iter().filter(|waiver| waiver.terms.expires > now) {
                all.entry(waiver.number).or_insert((waiver, Vec::new())).1.push(node);
            }
        }
        Self(all)
    }

    pub fn json(&self) -> impl Serialize {
        crate::list("waivers", self.items())
    }

    pub(crate) fn items(&self) -> Vec<WaiverJson<'a>> {
        let item = |(waiver, nodes): &(&'a Waiver, Vec<&'a NodeName>)| WaiverJson {
            waiver: waiver.number.to_string(),
            nodes: nodes.clone(),
            device: waiver.device.as_ref(),
            suites: &waiver.terms.suites,
            codes: &waiver.terms.codes,
            owner: &waiver.terms.owner,
            reason: &waiver.reason,
            expires: waiver.terms.expires.to_string(),
        };
        self.0.values().map(item).collect()
    }

    /// Each one's number, subject, scope, owner, expiry and reason.
    pub(crate) fn rows(&self) -> impl Iterator<Item = [String; 6]> {
        self.0.values().map(|(Waiver { number, device, reason, terms }, nodes)| {
            let device = device.as_ref().map(|id| format!(" {}", short(id))).unwrap_or_default();
            let excused = terms.suites.iter().map(ToString::to_string);
            let excused = excused.chain(terms.codes.iter().map(ToString::to_string));
            let excused =
                excused.reduce(|all, next| format!("{all}, {next}")).unwrap_or("everything".into());
            let subject = hostlist::fold(nodes.iter().copied()) + &device;
            [
                number.to_string(),
                subject,
                safe(&excused),
                safe(&terms.owner),
                terms.expires.to_string(),
                safe(reason),
            ]
        })
    }

    /// Returns `None` if there is no waiver.
    pub fn table(&self) -> Option<String> {
        let mut table = Table::new(&["WAIVER", "FOR", "EXCUSES", "OWNER", "EXPIRES", "REASON"]);
        self.rows().for_each(|row| table.row(row));
        (!self.0.is_empty()).then(|| table.to_string())
    }
}
