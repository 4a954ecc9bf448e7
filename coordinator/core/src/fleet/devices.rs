//! What happens to a node's boards, as their histories record it: they come, change, alarm and go.

use gpufarm_model::{Device, DeviceList, Gauge, Happening, NodeName, Outage, TelemetrySnapshot};

use super::{Fleet, NodeRecord};
use crate::context::Context;
use crate::parts::{Peers, ballot};
use crate::signal::{Reboot, Signal};
use crate::telemetry::{self, Expected};

impl Fleet {
    pub fn list(&mut self, name: &NodeName, devices: DeviceList, cx: &mut Context) {
        let mut record = self.record_mut(name).clone();
        self.take_devices(&mut record, devices, cx);
        self.records.insert(name.clone(), record.into());
    }

    pub(super) fn take_devices(
        &mut self,
        record: &mut NodeRecord,
        list: DeviceList,
        cx: &mut Context,
    ) {
        let before = record.inventory.devices.clone();
        record.take_inventory(list, cx.now);
        let (name, list) = (&record.name, &record.inventory);
        for gone in before.iter().filter(|device| list.device(&device.id).is_none()) {
            let event = cx.record_event(name, &gone.id, Happening::BoardVanished);
            event.reading = record.snapshot.of(gone).cloned();
        }
        for device in &list.devices {
            let known = before.iter().find(|known| known.id == device.id);
            let happening = match known {
                None => Happening::BoardArrived(device),
                Some(known) if has_changed(known, device) => Happening::BoardChanged(device),
                Some(_) => continue,
            };
            if known.is_none()
                && let Some(from) = self.homes.insert(device.id.clone(), name.clone())
                && from != *name
            {
                cx.record_event(
                    &from,
                    &from,
                    Happening::BoardMoved { device: &device.id, to: name },
                );
                cx.emit(Signal::BoardMoved { device: device.id.clone(), from, to: name.clone() });
            }
            cx.record_event(name, &device.id, happening);
            cx.batch.records.boards.push((device.clone(), name.clone()));
        }
        cx.emit(Signal::DevicesListed(name.clone()));
        cx.emit(Signal::Wake(name.clone()));
    }

    pub fn sample(&mut self, name: &NodeName, snapshot: TelemetrySnapshot, cx: &mut Context) {
        let record = self.record_mut(name);
        let parts_before = record.judge_parts(Peers::default(), cx.now);
        record.history.add(&snapshot);
        record.parts.add(&record.snapshot, &snapshot, cx.now);
        let before = std::mem::replace(&mut record.snapshot, snapshot);
        let snapshot = &record.snapshot;
        let votes = |snapshot| (telemetry::vote(snapshot), ballot(snapshot, &record.labels));
        if votes(&before) != votes(snapshot) {
            cx.emit(Signal::NormsOutdated);
        }
        super::host::record_changes(record, &before, &parts_before, cx);
        let findings = |snapshot: &TelemetrySnapshot, device| {
            let findings = |board| telemetry::board_findings(board, &Expected::default());
            snapshot.of(device).map(findings).unwrap_or_default()
        };
        for device in record.all_devices() {
            let (known, mut new) = (findings(&before, device), findings(snapshot, device));
            new.retain(|it| !it.is_notice() && !known.iter().any(|known| known.code == it.code));
            // A board that has stopped answering has only its earlier reading to show.
            let mut readings = [snapshot.of(device), before.of(device)].into_iter().flatten();
            let reading = readings.find(|reading| !reading.gauges.is_empty());
            for finding in new {
                let event = cx.record_event(name, &device.id, Happening::Alarmed(&finding));
                event.reading = reading.cloned();
            }
        }
    }

    /// Power, cooling or any one GPU may have taken the node down, so no device is blamed.
    pub fn note_reboot(
        &mut self,
        Reboot { node, cases, devices, snapshot }: Reboot,
        cx: &mut Context,
    ) {
        let values = |gauge| snapshot.boards.iter().filter_map(move |board| board.get(gauge));
        let outage = Outage {
            cases: &Vec::from_iter(&cases),
            celsius: values(Gauge::Temperature).reduce(f64::max),
            watts: values(Gauge::Power).reduce(|sum, watts| sum + watts),
        };
        let record = self.record_mut(&node);
        for device in devices.iter().filter_map(|id| record.device(id)) {
            let event = cx.record_event(&node, &device.id, Happening::Rebooted(&outage));
            event.reading = snapshot.of(device).cloned();
        }
        record.reboot = Some((cx.now, (cx.wording().outage)(&outage)));
    }
}

/// Whether the board has another place or other versions.
fn has_changed(known: &Device, now: &Device) -> bool {
    (known.pci, &known.driver, &known.vbios) != (now.pci, &now.driver, &now.vbios)
}
