//! What happens to a node's boards, as their histories record it: they come, change, alarm and go.

use gpufarm_model::{Device, DeviceList, EventKind, Gauge, NodeName, TelemetrySnapshot};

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
            let message = "no runtime lists it any longer".into();
            let event = cx.record_event(name, &gone.id, EventKind::Vanished, message);
            event.reading = record.snapshot.of(gone).cloned();
        }
        for device in &list.devices {
            let (kind, message) = match before.iter().find(|known| known.id == device.id) {
                None => (EventKind::Arrived, describe(device)),
                Some(known) if describe(known) == describe(device) => continue,
                Some(_) => (EventKind::Changed, format!("now {}", describe(device))),
            };
            if kind == EventKind::Arrived
                && let Some(from) = self.homes.insert(device.id.clone(), name.clone())
                && from != *name
            {
                let message = format!("its board {} is now in {name}", device.id);
                cx.record_event(&from, &from, EventKind::Vanished, message);
                cx.emit(Signal::BoardMoved { device: device.id.clone(), from, to: name.clone() });
            }
            cx.record_event(name, &device.id, kind, message);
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
                let event = cx.record_event(name, &device.id, EventKind::Alarmed, finding.message);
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
        let cases: Vec<_> = cases.iter().map(|case| case.as_str()).collect();
        let cases = if cases.is_empty() { "a test".into() } else { cases.join(", ") };
        let what = format!("it went down while running {cases}{}", last_readings(&snapshot));
        let record = self.record_mut(&node);
        for device in devices.iter().filter_map(|id| record.device(id)) {
            let message = format!("the node rebooted; {what}");
            let event = cx.record_event(&node, &device.id, EventKind::Alarmed, message);
            event.reading = snapshot.of(device).cloned();
        }
        record.reboot = Some((cx.now, what));
    }
}

/// What a history says of a board's place and versions.
fn describe(device: &Device) -> String {
    let slot = device.pci.map(|pci| format!("in slot {pci} ")).unwrap_or_default();
    let vbios =
        device.vbios.as_ref().map(|vbios| format!(" and VBIOS {vbios}")).unwrap_or_default();
    format!("{slot}with driver {}{vbios}", device.driver)
}

fn last_readings(snapshot: &TelemetrySnapshot) -> String {
    let values = |gauge| snapshot.boards.iter().filter_map(move |board| board.get(gauge));
    let hottest =
        values(Gauge::Temperature).reduce(f64::max).map(|celsius| format!("up to {celsius:.0} °C"));
    let power = values(Gauge::Power)
        .reduce(|sum, watts| sum + watts)
        .map(|watts| format!("{watts:.0} W in all"));
    let readings =
        hottest.into_iter().chain(power).reduce(|first, second| format!("{first} and {second}"));
    readings.map(|readings| format!(", with its GPUs last at {readings}")).unwrap_or_default()
}
