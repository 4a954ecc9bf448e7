//! What connected agents report: their spools' records, each taken once, and their telemetry.

use std::collections::BTreeMap;

use gpufarm_model::{Device, EventKind, LogLine, NodeName, Order, Record, Spooled, Vitals};

use super::{Farm, Node};
use crate::evidence::Incident;
use crate::telemetry;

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

        let mut links = BTreeMap::<String, Option<f64>>::new();
        for Spooled { record, .. } in records {
            match record {
                Record::Started(shard) => self.start_shard(name, shard),
                Record::Result(shard, attempt) => {
                    let model = attempt.setup.as_ref().map_or("", |setup| &setup.model);
                    if !links.contains_key(model) {
                        links
                            .insert(model.into(), self.nodes[name].facts.record.usual_links(model));
                    }
                    let links = links[model];
                    self.take_result(name, shard, *attempt, links);
                }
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

    fn take_log_line(&mut self, name: &NodeName, line: LogLine) {
        let Some(Node { facts, .. }) = self.nodes.get_mut(name) else { return };
        let is_new = facts.contact.advance_log(&line);
        let Some(code) = telemetry::meaning(&line).filter(|_| is_new) else { return };
        let on_board = |device: &&Device| device.pci.is_some_and(|pci| pci.same_board(line.pci));
        let incident = Incident { code, at: self.now, line: line.text.clone() };
        let devices: Vec<_> =
            facts.record.all_devices().filter(on_board).map(|d| d.id.clone()).collect();
        if devices.is_empty() {
            self.record_mut(name).log_stray(line.pci, incident.clone());
        }
        for device in devices {
            self.evidence_mut(name, &device)
                .into_iter()
                .for_each(|evidence| evidence.log(incident.clone()));
            self.chronicle(name, &device, EventKind::Logged, line.text.clone());
        }
    }

    pub(super) fn take_vitals(&mut self, name: &NodeName, vitals: Vitals) {
        let record = self.record_mut(name);
        let before = std::mem::replace(&mut record.vitals, vitals.clone());
        let findings = |vitals: &Vitals, device| {
            vitals.of(device).map(|r| telemetry::standing_findings(r, None))
        };
        let devices: Vec<_> = record.all_devices().cloned().collect();
        for device in &devices {
            let known = findings(&before, device).unwrap_or_default();
            let mut news = findings(&vitals, device).unwrap_or_default();
            news.retain(|finding| !known.iter().any(|earlier| earlier.code == finding.code));
            // A board that has stopped answering has only its earlier reading to show.
            let readings = [vitals.of(device), before.of(device)].into_iter().flatten();
            let reading = readings.into_iter().find(|reading| !reading.gauges.is_empty());
            for finding in news {
                self.chronicle(name, &device.id, EventKind::Alarmed, finding.message).reading =
                    reading.cloned();
            }
        }
    }
}
