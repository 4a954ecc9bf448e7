//! The life of one board, or of one node's host and ports.

use gpufarm_model::{EventKind, Gauge, History, NodeName, ResultId, RunId};
use serde::Serialize;

use crate::devices::DeviceJson;
use crate::text::{Table, bold, model, or_dash, safe};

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
    telemetry: Option<&'a std::collections::BTreeMap<Gauge, f64>>,
}

/// The first history, with those of any GPUs that share its serial under `others`.
pub fn json_of_all(histories: &[History]) -> impl Serialize {
    let mut all = histories.iter().map(json);
    AllJson { first: all.next(), others: all.collect() }
}

pub(crate) fn json(history: &History) -> HistoryJson<'_> {
    let events = history.events.iter().map(|it| EventJson {
        at: it.at.to_string(),
        node: &it.node,
        kind: it.kind,
        message: &it.message,
        run: it.run,
        results: &it.results,
        telemetry: it.reading.as_ref().map(|reading| &reading.gauges),
    });
    HistoryJson {
        board: history.device.as_ref().map(DeviceJson::from),
        node: &history.node,
        events: events.collect(),
    }
}

pub fn text(History { device, node, events }: &History) -> String {
    let mut table = Table::new(&["WHEN", "NODE", "RUN", "EVENT", "DETAIL"]);
    for event in events {
        let detail =
            event.results.iter().fold(safe(&event.message), |text, id| format!("{text} [{id}]"));
        table.row([
            event.at.to_string(),
            event.node.to_string(),
            or_dash(event.run),
            event.kind.to_string(),
            detail,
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
