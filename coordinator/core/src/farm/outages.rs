//! Nodes that go down in mid-test. Power, cooling or any one GPU may be why, so no device is blamed.

use std::collections::BTreeSet;

use gpufarm_model::{EventKind, Gauge, NodeName, TelemetrySnapshot};

use super::{Assignment, Farm, Unclaimed};

impl Farm {
    pub(super) fn note_silence(&mut self, name: &NodeName) {
        if self.nodes.get(name).is_some_and(|node| node.shards.values().any(|shard| shard.started))
        {
            self.record_mut(name).silent = Some(self.now);
        }
    }

    /// An orderly shutdown ends its shards, so one that was lost with its boot was cut off.
    pub(super) fn note_reboot(&mut self, name: &NodeName, lost: &Unclaimed) {
        let node = &self.nodes[name];
        let shards = lost.shards.iter().filter_map(|id| node.shards.get(id));
        let cut_off: Vec<_> =
            shards.filter(|shard| shard.started && shard.boot != node.facts.record.boot).collect();
        if cut_off.is_empty() {
            return;
        }
        let mut cases: BTreeSet<_> =
            cut_off.iter().filter_map(|shard| self.case_in_hand(shard)).collect();
        if cases.is_empty() {
            cases.insert("a test");
        }
        let what = format!(
            "it went down while running {}{}",
            Vec::from_iter(cases).join(", "),
            last_words(&lost.snapshot)
        );
        let devices = cut_off
            .iter()
            .flat_map(|shard| &shard.devices)
            .filter_map(|id| node.facts.record.device(id));
        let readings: Vec<_> =
            devices.map(|device| (device.id.clone(), lost.snapshot.of(device).cloned())).collect();
        for (device, reading) in readings {
            self.record_event(
                name,
                &device,
                EventKind::Alarmed,
                format!("the node rebooted; {what}"),
            )
            .reading = reading;
        }
        self.record_mut(name).reboot = Some((self.now, what));
    }

    /// The first of a shard's cases that has no result, for as long as its run lasts.
    fn case_in_hand(&self, shard: &Assignment) -> Option<&str> {
        let run = self.runs.get(&shard.run)?;
        let case = match shard.probe {
            Some((inquiry, _)) => run.inquiries[inquiry].case,
            None => run.targets[shard.seats.first()?.target]
                .lane(shard.backend)?
                .open()
                .find(|&case| shard.cases.contains(case))?,
        };
        Some(run.plan.cases[case].name.as_str())
    }
}

fn last_words(snapshot: &TelemetrySnapshot) -> String {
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
