//! A webhook's message. Slack shows its `text`, and programs read its `alerts`.

use gpufarm_model::text::clip;
use gpufarm_model::{
    AlertKind, Device, DeviceId, Finding, Health, Labels, NodeHealth, NodeName, PciAddress,
    Service, Timestamp,
};
use serde::Serialize;

use crate::health::{link, service};
use crate::text::{safe, short};

const FAULTS_PER_NODE: usize = 16;
const LINE_BYTES: usize = 600;

#[derive(Serialize)]
struct Message<'a> {
    text: String,
    at: String,
    alerts: Vec<Alert<'a>>,
}

#[derive(Serialize)]
struct Alert<'a> {
    kind: AlertKind,
    node: &'a NodeName,
    state: Health,
    connected: bool,
    service: Option<&'a Service>,
    labels: &'a Labels,
    reasons: Vec<Reason<'a>>,
}

#[derive(Serialize)]
struct Reason<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    device: Option<&'a DeviceId>,
    pci: Option<PciAddress>,
    serial: Option<&'a str>,
}

/// A board as a technician looks for it.
pub fn board(device: &Device) -> String {
    let slot = device.pci.map(|pci| format!(" at {pci}")).unwrap_or_default();
    let serial =
        device.serial.as_ref().map(|it| format!(", serial {}", safe(it))).unwrap_or_default();
    format!("{}{slot}{serial}", short(&device.id))
}

fn faults(node: &NodeHealth) -> impl Iterator<Item = (Option<&Device>, &Finding)> {
    node.reasons().into_iter().filter(|(_, it)| it.state > Health::Unknown).take(FAULTS_PER_NODE)
}

fn line(kind: AlertKind, node: &NodeHealth, now: Timestamp) -> String {
    let (name, state) = (&node.name, node.state);
    let mut line = match kind {
        AlertKind::Fault => {
            let fault = |(device, it): (Option<&Device>, &Finding)| {
                let device = device.map(|device| board(device) + ": ").unwrap_or_default();
                format!("[{}] {device}{}", it.code, it.message)
            };
            format!("{name} is {state}: {}", Vec::from_iter(faults(node).map(fault)).join("; "))
        }
        AlertKind::Recovered => format!("{name} has no fault any longer, and is {state}"),
        AlertKind::NotDrained => {
            format!("{name} is {state}, and {}", service(node).unwrap_or_default())
        }
        AlertKind::AgentAway => format!("The agent of {name} is {}", link(node, now)),
        AlertKind::AgentBack => format!("The agent of {name} is back"),
    };
    clip(&mut line, LINE_BYTES);
    // Slack would make a link or a mention of what stands between angle brackets.
    safe(&line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Returns `None` if there is nothing to tell.
pub fn message<'a>(alerts: &[(AlertKind, &'a NodeHealth)], now: Timestamp) -> Option<String> {
    let reason = |(device, finding): (Option<&'a Device>, &'a Finding)| Reason {
        finding,
        device: device.map(|it| &it.id),
        pci: device.and_then(|it| it.pci),
        serial: device.and_then(|it| it.serial.as_deref()),
    };
    let alert = |&(kind, node): &(AlertKind, &'a NodeHealth)| Alert {
        kind,
        node: &node.name,
        state: node.state,
        connected: node.connected,
        service: node.service.as_ref(),
        labels: &node.labels,
        reasons: faults(node).map(reason).collect(),
    };
    let text = Vec::from_iter(alerts.iter().map(|&(kind, node)| line(kind, node, now))).join("\n");
    let message = Message { text, at: now.to_string(), alerts: alerts.iter().map(alert).collect() };
    (!alerts.is_empty()).then(|| serde_json::json!(message).to_string())
}
