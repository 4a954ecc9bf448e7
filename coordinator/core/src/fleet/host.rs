//! What happens to a node's host and ports, as the node's own history records it.

use gpufarm_model::{
    Attempt, FindingCode, Happening, NodeName, RawFinding, ServerVersions, TelemetrySnapshot,
};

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
    let mut note = |happening: Happening<'_>| _ = cx.record_event(name, name, happening);
    match [before, &record.snapshot].map(versions) {
        [None, Some(new)] => note(Happening::ServerArrived(&new)),
        [Some(old), Some(new)] if old != new => note(Happening::ServerChanged(&new)),
        _ => {}
    }
    for finding in news(&found.host, &now.host) {
        note(Happening::Alarmed(finding));
    }
    for port in &now.ports {
        let earlier = found.ports.iter().find(|it| it.port.name == port.port.name);
        let known = earlier.map_or(&[][..], |earlier| &earlier.findings);
        // That has been said, and to note each fall would fill the history.
        if known.iter().any(|finding| finding.code == FindingCode::PortFlapping) {
            continue;
        }
        for finding in news(known, &port.findings) {
            note(Happening::Alarmed(finding));
        }
        if port.port.is_active() && earlier.is_some_and(|it| !it.port.is_active()) {
            note(Happening::PortCameUp(&port.port));
        }
    }
}

fn news<'a>(
    known: &'a [RawFinding],
    now: &'a [RawFinding],
) -> impl Iterator<Item = &'a RawFinding> {
    now.iter().filter(|it| !it.is_notice() && known.iter().all(|known| known.code != it.code))
}

fn versions(snapshot: &TelemetrySnapshot) -> Option<ServerVersions<'_>> {
    let host = snapshot.host.as_ref()?;
    Some(ServerVersions {
        product: snapshot.product.as_deref(),
        serial: host.serial.as_deref(),
        bios: host.bios.as_deref(),
        kernel: host.kernel.as_deref(),
        os: host.os.as_deref(),
        adapter_firmware: snapshot.ports.iter().filter_map(|it| it.firmware.as_deref()).collect(),
    })
}
