//! The nodes that the coordinator knows.

use gpufarm_model::{DeviceId, ExpectedNode, Labels, NodeName, NodeView, Note, Timestamp};
use serde::Serialize;

use crate::devices;
use crate::text::{Table, ago, labels, model, short};

#[derive(Serialize)]
struct NodeJson<'a> {
    name: &'a NodeName,
    connected: bool,
    occupied: bool,
    last_seen: Option<String>,
    agent_version: &'a str,
    labels: &'a Labels,
    expected: Option<&'a ExpectedNode>,
    hold: Option<NoteJson<'a>>,
    retired: Option<NoteJson<'a>>,
    retired_devices: &'a [DeviceId],
    masks: &'a [String],
    devices: Vec<devices::DeviceJson<'a>>,
}

#[derive(Serialize)]
pub(crate) struct NoteJson<'a> {
    reason: &'a str,
    since: String,
}

pub fn json(nodes: &[NodeView]) -> impl Serialize {
    let all = nodes.iter().map(|it| NodeJson {
        name: &it.name,
        connected: it.connected,
        occupied: it.occupied,
        last_seen: it.last_seen.map(|at| at.to_string()),
        agent_version: &it.agent_version,
        labels: &it.labels,
        expected: it.expected.as_ref(),
        hold: it.hold.as_ref().map(NoteJson::from),
        retired: it.retired.as_ref().map(NoteJson::from),
        retired_devices: &it.retired_devices,
        masks: &it.inventory.masks,
        devices: devices::devices_json(&it.inventory.devices),
    });
    crate::list("nodes", all)
}

impl<'a> From<&'a Note> for NoteJson<'a> {
    fn from(note: &'a Note) -> Self {
        Self { reason: &note.reason, since: note.since.to_string() }
    }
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
