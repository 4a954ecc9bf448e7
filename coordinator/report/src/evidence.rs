//! All that is known of one board, as the files of an archive for its return.

use std::collections::BTreeMap;

use gpufarm_model::{
    BoardEvent, CaseResult, DeviceHealth, EventKind, History, NodeHealth, ResultId, RunId,
    Timestamp, format_bytes, format_number,
};
use serde::Serialize;

use crate::export::facts;
use crate::results::replay;
use crate::text::{Table, model, or_dash, safe, say};
use crate::{health, history, results};

#[derive(Serialize)]
struct TriageJson<'a> {
    at: String,
    run: Option<RunId>,
    finding: &'a str,
    attempts: Vec<results::ResultJson<'a>>,
}

fn pretty(value: impl Serialize) -> String {
    format!("{:#}\n", serde_json::json!(value))
}

const FAILURES_SHOWN: usize = 20;
/// For a vendor who has never seen gpufarm.
const GUIDE: &str = "
HOW TO READ THIS
A case is one test, whose every answer is checked. Triage repeats a failed case with the same seed,
on this device and on others of its model, to tell the hardware from the software. Ages count back
from the time in the first line.

    failures.json  each failure, with its wrong values, seed and versions
    triage.json    each attempt of triage
    health.json    the device's state and its reasons
    history.json   all that has happened to it, with its operators' decisions
    kernel.log     what the kernel logged against it; empty if nothing was seen
    replay.txt     a command that repeats each failure on the node
";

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
        let log = self.events(EventKind::Logged);
        let log =
            log.map(|event| format!("{} {} {}\n", event.at, event.node, safe(&event.message)));
        let replays = self.failures().filter_map(|result| {
            Some(format!("# {} on {}\n{}\n", result.id, result.node.as_ref()?, replay(result)?))
        });
        vec![
            ("summary.txt", self.summary()),
            ("history.json", pretty(history::json(&self.history))),
            ("health.json", pretty(self.present().map(|it| health::device_json(it, false)))),
            ("failures.json", pretty(Vec::from_iter(self.failures().map(results::json)))),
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

    fn attempts(&self, event: &BoardEvent) -> Vec<&CaseResult> {
        event.results.iter().filter_map(|id| self.results.get(id)).collect()
    }

    fn present(&self) -> Option<&DeviceHealth> {
        self.node.as_ref()?.devices.iter().find(|own| own.device.id == self.history.device.id)
    }

    fn triage_json(&self) -> Vec<TriageJson<'_>> {
        let all = self.events(EventKind::Diagnosed).map(|event| TriageJson {
            at: event.at.to_string(),
            run: event.run,
            finding: &event.message,
            attempts: self.attempts(event).into_iter().map(results::json).collect(),
        });
        all.collect()
    }

    fn summary(&self) -> String {
        let (id, version) = (&self.history.device.id, env!("CARGO_PKG_VERSION"));
        let mut text = format!("Evidence of {id}, as of {}, by gpufarm {version}\n\n", self.made);
        text += &self.identity().to_string();
        for event in self.events(EventKind::Diagnosed) {
            say!(text, "\nTRIAGE: {}", safe(&event.message));
            for attempt in self.attempts(event) {
                let line = results::line(attempt);
                say!(text, "    {} {}", attempt.id, line.trim_end_matches([':', ' ']));
            }
        }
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
        let recorded = || self.history.events.iter().rev().find_map(|event| event.reading.as_ref());
        match self.present().and_then(|own| own.reading.as_ref()).or_else(recorded) {
            None => say!(text, "\nLAST TELEMETRY: none"),
            Some(reading) => {
                say!(text, "\nLAST TELEMETRY:");
                for (gauge, &value) in &reading.gauges {
                    say!(text, "    {gauge} {}", format_number(value));
                }
            }
        }
        text + "\nHISTORY of " + &history::text(&self.history) + GUIDE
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
