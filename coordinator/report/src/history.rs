//! The life of one board.

use gpufarm_model::{BoardEvent, History};
use serde_json::{Value, json};

use crate::devices::device_json;
use crate::text::{Table, bold, model, or_dash, safe};

/// The first history, with those of any GPUs that share its serial under `others`.
pub fn json_of_all(histories: &[History]) -> Value {
    let mut all = histories.iter().map(json);
    let mut first = all.next().unwrap_or_default();
    first["others"] = all.collect();
    first
}

pub fn json(history: &History) -> Value {
    let event = |event: &BoardEvent| {
        json!({
            "at": event.at.to_string(),
            "node": event.node,
            "kind": event.kind,
            "message": event.message,
            "run": event.run,
            "results": event.results,
            "telemetry": event.reading.as_ref().map(|reading| &reading.gauges),
        })
    };
    json!({
        "board": device_json(&history.device),
        "node": history.node,
        "events": history.events.iter().map(event).collect::<Value>(),
    })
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
