//! What operators have decided.

use std::collections::BTreeMap;

use gpufarm_model::{AdminAction, Decided, NodeName, Timestamp, Waiver, hostlist};
use serde_json::{Value, json};

use crate::text::{Table, safe, short};

pub fn json(act: AdminAction, decided: &Decided) -> Value {
    json!({"act": act, "nodes": decided.nodes, "device": decided.device, "waiver": decided.waiver.map(|n| n.to_string()), "cleared": decided.cleared})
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

    pub fn json(&self) -> Value {
        let one = |(waiver, nodes): &(&Waiver, Vec<&NodeName>)| {
            json!({
                "waiver": waiver.number.to_string(),
                "nodes": nodes,
                "device": waiver.device,
                "suites": waiver.terms.suites,
                "codes": waiver.terms.codes,
                "owner": waiver.terms.owner,
                "reason": waiver.reason,
                "expires": waiver.terms.expires.to_string(),
            })
        };
        self.0.values().map(one).collect()
    }

    /// Nothing, if there is no waiver.
    pub fn table(&self) -> Option<String> {
        let mut table = Table::new(&["WAIVER", "FOR", "EXCUSES", "OWNER", "EXPIRES", "REASON"]);
        for (Waiver { number, device, reason, terms }, nodes) in self.0.values() {
            let device = device.as_ref().map(|id| format!(" {}", short(id))).unwrap_or_default();
            let excused = terms
                .suites
                .iter()
                .map(ToString::to_string)
                .chain(terms.codes.iter().map(ToString::to_string));
            let excused =
                excused.reduce(|all, next| format!("{all}, {next}")).unwrap_or("everything".into());
            let subject = hostlist::fold(nodes.iter().copied()) + &device;
            table.row([
                number.to_string(),
                subject,
                safe(&excused),
                safe(&terms.owner),
                terms.expires.to_string(),
                safe(reason),
            ]);
        }
        (!self.0.is_empty()).then(|| table.to_string())
    }
}
