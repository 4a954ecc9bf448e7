//! The nodes that the coordinator knows.

use gpufarm_model::{NodeView, Note, Timestamp};
use serde_json::{Value, json};

use crate::devices;
use crate::text::{Table, ago, labels, model, short};

pub fn json(nodes: &[NodeView]) -> Value {
    let node = |node: &NodeView| {
        json!({
            "name": node.name,
            "connected": node.connected,
            "occupied": node.occupied,
            "last_seen": node.last_seen.map(|at| at.to_string()),
            "agent_version": node.agent_version,
            "labels": node.labels,
            "expected": node.expected,
            "hold": node.hold.as_ref().map(note_json),
            "retired": node.retired.as_ref().map(note_json),
            "retired_devices": node.retired_devices,
            "masks": node.inventory.masks,
            "devices": node.inventory.devices.iter().map(devices::device_json).collect::<Value>(),
        })
    };
    json!({ "nodes": nodes.iter().map(node).collect::<Value>() })
}

pub(crate) fn note_json(note: &Note) -> Value {
    json!({"reason": note.reason, "since": note.since.to_string()})
}

pub(crate) const EMPTY_FARM: &str =
    "No node matches. To add one, run `farmctl agent --coordinator URL` on it.\n";

pub fn table(nodes: &[NodeView], now: Timestamp) -> String {
    if nodes.is_empty() {
        return EMPTY_FARM.into();
    }
    let mut table = Table::new(&["NODE", "CONNECTED", "DEVICE", "MODEL", "BACKENDS", "LABELS"]);
    for node in nodes {
        let connected = match node.last_seen {
            _ if node.connected && node.occupied => "yes, not idle".into(),
            _ if node.connected => "yes".into(),
            Some(seen) => format!("no ({})", ago(seen, now)),
            None => "never".to_owned(),
        };
        let marks = [(&node.hold, " (on hold)"), (&node.retired, " (retired)")].into_iter();
        let marks = marks.filter(|(note, _)| note.is_some());
        let name = marks.fold(node.name.to_string(), |text, (_, mark)| text + mark);
        let masks =
            node.inventory.masks.iter().map(|mask| format!(" [{}]", crate::text::safe(mask)));
        let mut first = Some((name, connected, labels(&node.labels) + &masks.collect::<String>()));
        for device in &node.inventory.devices {
            let (name, connected, labels) = first.take().unwrap_or_default();
            let retired = if node.retired_devices.contains(&device.id) { " (retired)" } else { "" };
            let (id, model) =
                (format!("{}{retired}", short(&device.id)), model(device.kind, &device.model));
            table.row([name, connected, id, model, devices::backends(device), labels]);
        }
        if let Some((name, connected, labels)) = first {
            table.row([name, connected, "none".into(), "-".into(), "-".into(), labels]);
        }
    }
    table.to_string()
}
