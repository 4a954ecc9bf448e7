//! What connected agents report: their spools' records, each taken once, and their telemetry.

use gpufarm_model::{
    Attempt, Device, EventKind, Health, LogLine, NodeName, Order, Record, Spooled,
    TelemetrySnapshot,
};

use super::{Farm, Node};
use crate::evidence::Incident;
use crate::telemetry::{self, Expected, Norms};

impl Farm {
    pub(super) fn deliver(&mut self, name: &NodeName, mut records: Vec<Spooled>) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let contact = &mut node.facts.contact;
        records.retain(|spooled| contact.advance(spooled.sequence));
        contact.last_seen = self.now;
        let cursor = contact.cursor();
        let lost = node.unclaimed.take_if(|unclaimed| unclaimed.spool_head <= cursor);
        self.changes.contacts.insert(name.clone());
        self.orders.push((name.clone(), Order::Acknowledge(cursor)));

        for Spooled { record, .. } in records {
            match record {
                Record::Started(shard) => self.start_shard(name, shard),
                Record::Result(shard, attempt) => self.take_result(name, shard, *attempt),
                Record::Logged(line) => self.take_log_line(name, line),
                Record::Ended(shard, end) => self.end_shard(name, shard, Some(end)),
                Record::Unreadable => {}
            }
        }
        if let Some(lost) = lost {
            self.note_reboot(name, &lost);
            lost.shards.into_iter().for_each(|shard| self.end_shard(name, shard, None));
        }
    }

    /// What is expected of the board that an attempt ran on.
    pub(super) fn expected_of(&self, name: &NodeName, attempt: &Attempt) -> Option<Expected> {
        let record = &self.nodes.get(name)?.facts.record;
        let board = record.snapshot.of(record.device(attempt.device()?)?)?;
        Some(record.surroundings(&self.knowledge).expected(board))
    }

    fn take_log_line(&mut self, name: &NodeName, line: LogLine) {
        let Some(Node { facts, .. }) = self.nodes.get_mut(name) else { return };
        let (is_new, site) = (facts.contact.advance_log(&line), &self.settings.policy.severities);
        let meaning = telemetry::meaning(&line, &facts.record.snapshot, site);
        let Some(code) = meaning.filter(|_| is_new) else { return };
        let incident = Incident::of(&line, code, self.now);
        let is_notice = site.state(code, incident.xid) == Health::Healthy;
        let on_board = |device: &&Device| {
            !code.is_of_node() && device.pci.is_some_and(|pci| pci.same_board(line.pci))
        };
        let devices: Vec<_> =
            facts.record.all_devices().filter(on_board).map(|d| d.id.clone()).collect();
        if devices.is_empty() {
            self.record_mut(name).log_stray(line.pci, incident.clone());
        }
        for device in devices {
            if let Some(evidence) = self.evidence_mut(name, &device) {
                evidence.log(incident.clone(), is_notice);
            }
            self.record_event(name, &device, EventKind::Logged, line.text.clone());
        }
    }

    /// Works out afresh what most like nodes have, if any node has changed in that respect.
    pub(super) fn renew_norms(&mut self) {
        if !std::mem::take(&mut self.norms_are_stale) {
            return;
        }
        let records = self.nodes.values().map(|node| &node.facts.record);
        let norms = Norms::of(records.filter(|it| !it.is_retired()).map(|it| &it.snapshot));
        self.changes.knowledge |= norms != self.knowledge.norms;
        self.knowledge.norms = norms;
    }

    pub(super) fn take_vitals(&mut self, name: &NodeName, snapshot: TelemetrySnapshot) {
        let record = self.record_mut(name);
        let before = std::mem::replace(&mut record.snapshot, snapshot.clone());
        record.history.add(&snapshot);
        let findings = |snapshot: &TelemetrySnapshot, device| {
            snapshot.of(device).map(|board| telemetry::board_findings(board, &Expected::default()))
        };
        let devices: Vec<_> = record.all_devices().cloned().collect();
        self.norms_are_stale |= telemetry::vote(&before) != telemetry::vote(&snapshot);
        for device in &devices {
            let known = findings(&before, device).unwrap_or_default();
            let mut news = findings(&snapshot, device).unwrap_or_default();
            news.retain(|finding| {
                !finding.is_notice() && !known.iter().any(|earlier| earlier.code == finding.code)
            });
            // A board that has stopped answering has only its earlier reading to show.
            let readings = [snapshot.of(device), before.of(device)].into_iter().flatten();
            let reading = readings.into_iter().find(|reading| !reading.gauges.is_empty());
            for finding in news {
                self.record_event(name, &device.id, EventKind::Alarmed, finding.message).reading =
                    reading.cloned();
            }
        }
    }
}
