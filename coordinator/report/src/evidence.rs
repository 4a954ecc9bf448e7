//! All that is known of one board or one node, as the files of an archive for its return.

use std::collections::BTreeMap;

use gpufarm_model::{
    BoardEvent, CaseResult, Device, DeviceHealth, EventKind, Finding, Health, History, NodeHealth,
    ResultId, RunId, Timestamp, format_bytes, format_number,
};
use serde::Serialize;

use crate::alerts::board;
use crate::export::facts;
use crate::parts::{host_facts, host_identity, port_health_table};
use crate::results::replay;
use crate::text::{Table, labels, model, or_dash, safe, say};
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

const GONE: &str = "no longer in the fleet";
const FAILURES_SHOWN: usize = 20;
/// For a vendor who has never seen gpufarm.
const GUIDE: &str = "
HOW TO READ THIS
A case is one test, whose every answer is checked. Triage repeats a failed case with the same seed,
on this device and on others of its model, to tell the hardware from the software. Ages count back
from the time in the first line.

    failures.json  each failure, with its wrong values, seed and versions
    triage.json    each attempt of triage
    health.json    its state and its reasons
    host.json      the server, with its versions, its parts and their error counts
    history.json   all that has happened to it, with its operators' decisions
    kernel.log     what the kernel logged against it; empty if nothing was seen
    replay.txt     a command that repeats each failure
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

/// Whether a result belongs in the evidence of the board or node whose history this is.
pub fn is_of(history: &History, result: &CaseResult) -> bool {
    match &history.device {
        Some(device) => result.attempt.device() == Some(&device.id),
        None => result.node.as_ref() == Some(&history.node),
    }
}

impl Evidence {
    /// The board's id, or the node's name.
    pub fn subject(&self) -> &str {
        self.history.device.as_ref().map_or(self.history.node.as_str(), |it| it.id.as_str())
    }

    /// Each file's name and text. The summary comes first, and carries colour codes.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let log = self.events(EventKind::Logged);
        let log =
            log.map(|event| format!("{} {} {}\n", event.at, event.node, safe(&event.message)));
        let replays = self.failures().filter_map(|result| {
            Some(format!("# {} on {}\n{}\n", result.id, result.node.as_ref()?, replay(result)?))
        });
        let health = match self.history.device {
            Some(_) => pretty(self.present().map(|it| health::device_json(it, false))),
            None => pretty(self.node.as_ref().map(|it| health::node_json(it, false))),
        };
        vec![
            ("summary.txt", self.summary()),
            ("history.json", pretty(history::json(&self.history))),
            ("health.json", health),
            ("host.json", pretty(self.node.as_ref().map(|node| &node.host))),
            ("failures.json", pretty(Vec::from_iter(self.failures().map(results::json)))),
            ("triage.json", pretty(self.triage_json())),
            ("kernel.log", log.collect()),
            ("replay.txt", replays.collect()),
        ]
    }

    /// Its own failures, without those of triage.
    pub fn failures(&self) -> impl Iterator<Item = &CaseResult> {
        self.results.values().filter(|result @ CaseResult { attempt, .. }| {
            is_of(&self.history, result)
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
        let id = &self.history.device.as_ref()?.id;
        self.node.as_ref()?.devices.iter().find(|own| own.device.id == *id)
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
        let (id, version) = (self.subject(), env!("CARGO_PKG_VERSION"));
        let mut text = format!("Evidence of {id}, as of {}, by gpufarm {version}\n\n", self.made);
        text += &match &self.history.device {
            Some(device) => self.board_identity(device).to_string(),
            None => self.node_identity(),
        };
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
            None if self.history.device.is_none() => {}
            None => say!(text, "\nLAST TELEMETRY: none"),
            Some(reading) => {
                say!(text, "\nLAST TELEMETRY:");
                for (gauge, &value) in reading.gauges.iter() {
                    say!(text, "    {gauge} {}", format_number(value));
                }
            }
        }
        text + "\nHISTORY of " + &history::text(&self.history) + GUIDE
    }

    fn node_identity(&self) -> String {
        let mut table = Table::default();
        let Some(node) = &self.node else { return format!("The node is {GONE}.\n") };
        let facts = node.host.iter().flat_map(|host| host_facts(node.product.as_deref(), host));
        facts.for_each(|(name, value)| table.row([name.into(), value]));
        table.row(["labels".into(), labels(&node.labels)]);
        for DeviceHealth { device, state, .. } in &node.devices {
            table.row([
                "board".into(),
                format!("{}: {}, {state}", board(device), model(device.kind, &device.model)),
            ]);
        }
        add_state(&mut table, node.state, node.reasons().into_iter().map(|(_, reason)| reason));
        let ports = port_health_table(&node.ports).map(|ports| format!("\n{ports}"));
        table.to_string() + &ports.unwrap_or_default()
    }

    fn board_identity(&self, device: &Device) -> Table {
        let mut table = Table::default();
        let mut row = |name: &str, value: String| table.row([name.into(), value]);
        row("model", model(device.kind, &device.model));
        row("serial", or_dash(device.serial.as_ref()));
        row("memory", format_bytes(device.memory_bytes));
        row("last seen", format!("node {}, slot {}", self.history.node, or_dash(device.pci)));
        row("VBIOS", or_dash(device.vbios.as_ref()));
        row("driver", safe(&device.driver));
        device.access.iter().for_each(|way| row(&way.backend.to_string(), safe(&way.runtime)));
        if let Some(NodeHealth { product, host: Some(host), .. }) = &self.node {
            host_identity(product.as_deref(), host)
                .into_iter()
                .for_each(|(name, it)| row(name, it));
        }
        self.node.iter().for_each(|node| row("node's labels", labels(&node.labels)));
        match self.present() {
            Some(own) => add_state(&mut table, own.state, &own.reasons),
            None => row("state", GONE.into()),
        }
        table
    }
}

fn add_state<'a>(table: &mut Table, state: Health, reasons: impl IntoIterator<Item = &'a Finding>) {
    table.row(["state".into(), state.to_string()]);
    for reason in reasons {
        table.row(["because".into(), format!("{} [{}]", safe(&reason.message), reason.code)]);
    }
}
