//! What happens to a node's host and ports, as the node's own history records it.

use std::collections::BTreeSet;

use gpufarm_model::{Attempt, EventKind, Finding, FindingCode, NodeName, Port, TelemetrySnapshot};

use super::{Fleet, NodeRecord};
use crate::context::Context;
use crate::parts::{PartFindings, Peers};

impl Fleet {
    /// Takes in the links that went down during a case.
    pub fn note_link_losses(&mut self, name: &NodeName, attempt: &Attempt, cx: &mut Context) {
        for (port, rises) in &attempt.port_errors {
            let Some(&counter) = rises.keys().find(|counter| counter.is_link_loss()) else {
                continue;
            };
            let record = self.record_mut(name);
            let found = record.judge_parts(Peers::default(), cx.now);
            if let Some(port) = record.snapshot.ports.iter().find(|it| it.name == *port) {
                record.parts.errors.lose_link_under_test(port.slot(), counter, cx.now);
                record_changes(record, &record.snapshot, &found, cx);
            }
        }
    }
}

/// `found` is what stood against the node while its snapshot was `before`.
pub(super) fn record_changes(
    record: &NodeRecord,
    before: &TelemetrySnapshot,
    found: &PartFindings,
    cx: &mut Context,
) {
    let (name, now) = (&record.name, record.judge_parts(Peers::default(), cx.now));
    let mut note = |kind, message| _ = cx.record_event(name, name, kind, message);
    match [before, &record.snapshot].map(describe) {
        [None, Some(new)] => note(EventKind::Arrived, new),
        [Some(old), Some(new)] if old != new => note(EventKind::Changed, format!("now {new}")),
        _ => {}
    }
    for finding in news(&found.host, &now.host) {
        note(EventKind::Alarmed, finding.message.clone());
    }
    for port in &now.ports {
        let earlier = found.ports.iter().find(|it| it.port.name == port.port.name);
        let known = earlier.map_or(&[][..], |earlier| &earlier.findings);
        // That has been said, and to note each fall would fill the history.
        if known.iter().any(|finding| finding.code == FindingCode::PortFlapping) {
            continue;
        }
        for finding in news(known, &port.findings) {
            note(EventKind::Alarmed, finding.message.clone());
        }
        if port.port.is_active() && earlier.is_some_and(|it| !it.port.is_active()) {
            let rate = port.port.rate.map(|rate| format!(" at {rate}")).unwrap_or_default();
            note(EventKind::Changed, format!("port {} is up{rate}", port.port.name));
        }
    }
}

fn news<'a>(known: &'a [Finding], now: &'a [Finding]) -> impl Iterator<Item = &'a Finding> {
    now.iter().filter(|it| !it.is_notice() && known.iter().all(|known| known.code != it.code))
}

/// What a history says of a server and its versions.
fn describe(snapshot: &TelemetrySnapshot) -> Option<String> {
    let host = snapshot.host.as_ref()?;
    let firmware = |port: &Port| port.firmware.clone();
    let adapters = Vec::from_iter(BTreeSet::from_iter(snapshot.ports.iter().filter_map(firmware)));
    let facts = [
        ("", snapshot.product.clone()),
        ("serial ", host.serial.clone()),
        ("BIOS ", host.bios.clone()),
        ("kernel ", host.kernel.clone()),
        ("", host.os.clone()),
        ("adapter firmware ", Some(adapters.join(" and ")).filter(|all| !all.is_empty())),
    ];
    let facts = facts.into_iter().filter_map(|(what, value)| Some(format!("{what}{}", value?)));
    Some(Vec::from_iter(facts).join(", "))
}
