//! All that is known of one board, as the files of an archive for its return.

use std::collections::BTreeMap;

use gpufarm_model::{
    BoardEvent, CaseResult, DeviceHealth, EventKind, History, NodeHealth, ResultId, Timestamp,
    format_bytes, format_figure,
};
use serde_json::{Value, json};

use crate::export::facts;
use crate::results::replay;
use crate::text::{Table, model, or_dash, safe, say};
use crate::{health, history, results};

const FAILURES_SHOWN: usize = 20;

pub struct Evidence {
    pub made: Timestamp,
    pub history: History,
    /// Of the node where the board was last seen, unless that is gone.
    pub node: Option<NodeHealth>,
    /// Its failures, and the attempts of their triage, on peers too.
    pub results: BTreeMap<ResultId, CaseResult>,
    /// The failures beyond those that are kept.
    pub left_out: u64,
}

impl Evidence {
    /// Each file's name and text. The summary comes first, and carries colour codes.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let pretty = |value: Value| format!("{value:#}\n");
        let log = self.events(EventKind::Logged);
        let log =
            log.map(|event| format!("{} {} {}\n", event.at, event.node, safe(&event.message)));
        let replays = self.failures().filter_map(|result| {
            Some(format!("# {} on {}\n{}\n", result.id, result.node.as_ref()?, replay(result)?))
        });
        vec![
            ("summary.txt", self.summary()),
            ("history.json", pretty(history::json(&self.history))),
            ("health.json", pretty(self.health_json())),
            ("failures.json", pretty(self.failures().map(results::json).collect())),
            ("triage.json", pretty(self.triage_json())),
            ("kernel.log", log.collect()),
            ("replay.txt", replays.collect()),
        ]
    }

    /// The board's own failures, without those of triage.
    pub fn failures(&self) -> impl Iterator<Item = &CaseResult> {
        self.results.values().filter(|CaseResult { attempt, .. }| {
            attempt.device() == Some(&self.history.device.id)
                && attempt.purpose.counts()
                && attempt.outcome().is_failure()
        })
    }

    fn events(&self, kind: EventKind) -> impl Iterator<Item = &BoardEvent> {
        self.history.events.iter().filter(move |event| event.kind == kind)
    }

    fn attempts(&self, event: &BoardEvent) -> Vec<CaseResult> {
        event.results.iter().filter_map(|id| self.results.get(id)).cloned().collect()
    }

    fn present(&self) -> Option<&DeviceHealth> {
        self.node.as_ref()?.devices.iter().find(|own| own.device.id == self.history.device.id)
    }

    fn health_json(&self) -> Value {
        let alone = |(node, own): (NodeHealth, &DeviceHealth)| NodeHealth {
            devices: vec![own.clone()],
            ..node
        };
        let node = self.node.clone().zip(self.present()).map(alone);
        json!(health::json(node.as_slice(), false))["nodes"][0]["devices"][0].clone()
    }

    fn triage_json(&self) -> Value {
        let one = |event: &BoardEvent| {
            let attempts: Value = self.attempts(event).iter().map(results::json).collect();
            json!({"at": event.at.to_string(), "run": event.run, "finding": event.message, "attempts": attempts})
        };
        self.events(EventKind::Diagnosed).map(one).collect()
    }

    fn summary(&self) -> String {
        let mut text = format!("Evidence of {}, as of {}\n\n", self.history.device.id, self.made);
        text += &self.identity().to_string();
        let failures = self.failures().count() as u64 + self.left_out;
        say!(text, "\nFAILURES: {failures}");
        for result in self.failures().take(FAILURES_SHOWN) {
            say!(text, "\nrun {}: {}", result.attempt.run, results::line(result));
            if let Some(setup) = &result.attempt.setup {
                let (slot, vbios) = (or_dash(setup.pci), or_dash(setup.vbios.as_ref()));
                say!(text, "    slot {slot}, driver {}, VBIOS {vbios}", safe(&setup.driver));
            }
            facts(result).iter().for_each(|fact| say!(text, "    {fact}"));
        }
        if failures > FAILURES_SHOWN as u64 {
            say!(text, "\nfailures.json has {} of them.", self.failures().count());
        }
        for event in self.events(EventKind::Diagnosed) {
            say!(text, "\nTRIAGE: {}", safe(&event.message));
            for attempt in self.attempts(event) {
                say!(
                    text,
                    "    {} {}",
                    attempt.id,
                    results::line(&attempt).trim_end_matches([':', ' '])
                );
            }
        }
        let recorded = || self.history.events.iter().rev().find_map(|event| event.reading.as_ref());
        match self.present().and_then(|own| own.reading.as_ref()).or_else(recorded) {
            None => say!(text, "\nLAST TELEMETRY: none"),
            Some(reading) => {
                say!(text, "\nLAST TELEMETRY:");
                for (gauge, &value) in &reading.gauges {
                    say!(text, "    {gauge} {}", format_figure(value));
                }
            }
        }
        text + "\nHISTORY of " + &history::text(&self.history)
    }

    fn identity(&self) -> Table {
        let device = &self.history.device;
        let mut table = Table::default();
        let mut row = |name: &str, value: String| table.row([name.into(), value]);
        row("model", model(device.kind, &device.model));
        row("serial", or_dash(device.serial.as_ref()));
        row("memory", format_bytes(device.memory_bytes));
        row("last seen", format!("node {}, slot {}", self.history.node, or_dash(device.pci)));
        row("VBIOS", or_dash(device.vbios.as_ref()));
        row("driver", safe(&device.driver));
        device.access.iter().for_each(|way| row(&way.backend.to_string(), safe(&way.runtime)));
        let gone = "no longer in the fleet".into();
        row("state", self.present().map_or(gone, |own| own.state.to_string()));
        for reason in self.present().iter().flat_map(|own| &own.reasons) {
            row("because", format!("{} [{}]", safe(&reason.message), reason.code));
        }
        table
    }
}
