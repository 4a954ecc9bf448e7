//! The life of one board, and what has happened on some nodes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use gpufarm_model::text::counted;
use gpufarm_model::{
    BoardEvent, ByGauge, Device, DeviceId, EventKind, History, NodeName, ResultId, RunId, hostlist,
};
use serde::Serialize;

use crate::devices::DeviceJson;
use crate::text::{Table, bold, model, or_dash, safe, short};

/// Like events that are closer together than this are one row.
const AT_ONCE: Duration = Duration::from_secs(600);

#[derive(Serialize)]
struct AllJson<'a> {
    #[serde(flatten)]
    first: Option<HistoryJson<'a>>,
    others: Vec<HistoryJson<'a>>,
}

#[derive(Serialize)]
pub(crate) struct HistoryJson<'a> {
    board: Option<DeviceJson<'a>>,
    node: &'a NodeName,
    events: Vec<EventJson<'a>>,
}

#[derive(Serialize)]
struct EventJson<'a> {
    at: String,
    node: &'a NodeName,
    kind: EventKind,
    message: &'a str,
    run: Option<RunId>,
    results: &'a [ResultId],
    telemetry: Option<&'a ByGauge<f64>>,
}

/// The first history, with those of any GPUs that share its serial under `others`.
pub fn json_of_all(histories: &[History]) -> impl Serialize {
    let mut all = histories.iter().map(json);
    AllJson { first: all.next(), others: all.collect() }
}

impl<'a> From<&'a BoardEvent> for EventJson<'a> {
    fn from(it: &'a BoardEvent) -> Self {
        Self {
            at: it.at.to_string(),
            node: &it.node,
            kind: it.kind,
            message: &it.message,
            run: it.run,
            results: &it.results,
            telemetry: it.reading.as_ref().map(|reading| &reading.gauges),
        }
    }
}

pub(crate) fn json(history: &History) -> HistoryJson<'_> {
    HistoryJson {
        board: history.device.as_ref().map(DeviceJson::from),
        node: &history.node,
        events: history.events.iter().map(Into::into).collect(),
    }
}

pub fn text(History { device, node, events }: &History) -> String {
    let mut table = Table::new(&["WHEN", "NODE", "RUN", "EVENT", "DETAIL"]);
    for event in events {
        table.row([
            event.at.to_string(),
            event.node.to_string(),
            or_dash(event.run),
            event.kind.to_string(),
            detail(event),
        ]);
    }
    let Some(device) = device else {
        return format!("{}: its host and its ports\n\n{table}", bold(node));
    };
    let serial = device
        .serial
        .as_ref()
        .map(|serial| format!(", serial {}", safe(serial)))
        .unwrap_or_default();
    format!(
        "{}: {}{serial}, last seen on {node}\n\n{table}",
        bold(&device.id),
        model(device.kind, &device.model)
    )
}

fn detail(event: &BoardEvent) -> String {
    event.results.iter().fold(safe(&event.message), |text, id| format!("{text} [{id}]"))
}

#[derive(Serialize)]
struct TimelineEventJson<'a> {
    #[serde(flatten)]
    event: EventJson<'a>,
    device: Option<&'a DeviceId>,
    serial: Option<&'a str>,
}

/// The events of several nodes and their boards, oldest first.
pub struct Timeline<'a>(Vec<(Option<&'a Device>, &'a BoardEvent)>);

impl<'a> Timeline<'a> {
    /// It leaves out what a board went through on any other node.
    pub fn new(histories: &'a [History]) -> Self {
        let nodes = BTreeSet::from_iter(histories.iter().map(|it| &it.node));
        let all = histories
            .iter()
            .flat_map(|it| it.events.iter().map(|event| (it.device.as_ref(), event)));
        let mut all = Vec::from_iter(all.filter(|(_, event)| nodes.contains(&event.node)));
        all.sort_by_key(|(_, event)| event.at);
        Self(all)
    }

    pub fn json(&self) -> impl Serialize {
        let events = self.0.iter().map(|&(device, event)| TimelineEventJson {
            event: event.into(),
            device: device.map(|it| &it.id),
            serial: device.and_then(|it| it.serial.as_deref()),
        });
        crate::list("events", events)
    }

    /// What befell several parts alike is one row.
    pub fn text(&self) -> String {
        if self.0.is_empty() {
            return "Nothing of the kind has happened there in that time.\n".into();
        }
        let (mut rows, mut open) =
            (Vec::<(&BoardEvent, BTreeSet<_>, Vec<&Device>)>::new(), HashMap::new());
        for &(device, event) in &self.0 {
            let key = (event.kind, event.run, &event.message, &event.results);
            let is_open = |&row: &usize| event.at.since(rows[row].0.at) < AT_ONCE;
            let row = open.get(&key).copied().filter(is_open).unwrap_or(rows.len());
            if row == rows.len() {
                open.insert(key, row);
                rows.push((event, BTreeSet::new(), Vec::new()));
            }
            rows[row].1.insert(&event.node);
            rows[row].2.extend(device);
        }
        let mut table = Table::new(&["WHEN", "NODES", "PART", "RUN", "EVENT", "DETAIL"]);
        for (event, nodes, devices) in rows {
            let part = match devices[..] {
                [] => "the node".into(),
                [only] => short(&only.id).into(),
                _ => counted(devices.len(), "device"),
            };
            table.row([
                event.at.to_string(),
                hostlist::fold(nodes),
                part,
                or_dash(event.run),
                event.kind.to_string(),
                detail(event),
            ]);
        }
        table.to_string()
    }
}
