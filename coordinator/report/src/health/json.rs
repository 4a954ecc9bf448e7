//! Health as JSON. It is written straight from the nodes, since a tree of a fleet's would take
//! seconds and a gigabyte.

use std::collections::BTreeMap;

use gpufarm_model::{
    ByGauge, DeviceHealth, DeviceId, Finding, Health, Host, Labels, MetricValue, NodeHealth,
    NodeName, Outcome, Service,
};
use serde::{Serialize, Serializer};

use crate::devices::DeviceJson;
use crate::nodes::NoteJson;
use crate::parts::{PortHealthJson, port_health_json};

#[derive(Serialize)]
struct Suite<'a> {
    suite: &'a str,
    outcome: Outcome,
    at: String,
}

/// Brief health has no suites, figures or telemetry, which must not read as there being none.
pub fn json(nodes: &[NodeHealth], is_brief: bool) -> impl Serialize {
    BTreeMap::from([("nodes", Nodes { nodes, is_brief })])
}

struct Nodes<'a> {
    nodes: &'a [NodeHealth],
    is_brief: bool,
}

impl Serialize for Nodes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.nodes.iter().map(|own| node(own, self.is_brief)))
    }
}

#[derive(Serialize)]
pub(crate) struct Node<'a> {
    name: &'a NodeName,
    state: Health,
    connected: bool,
    last_seen: Option<String>,
    hold: Option<NoteJson<'a>>,
    service: Option<&'a Service>,
    labels: &'a Labels,
    reasons: Vec<Reason<'a>>,
    notices: &'a [Finding],
    devices: Vec<Device<'a>>,
    ports: Vec<PortHealthJson<'a>>,
    product: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a Host>,
}

#[derive(Serialize)]
struct Reason<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    device: Option<&'a DeviceId>,
}

#[derive(Serialize)]
pub(crate) struct Device<'a> {
    #[serde(flatten)]
    device: DeviceJson<'a>,
    state: Health,
    reasons: &'a [Finding],
    load_ms: u64,
    #[serde(flatten)]
    details: Option<Details<'a>>,
}

#[derive(Serialize)]
struct Details<'a> {
    suites: Vec<Suite<'a>>,
    figures: &'a [MetricValue],
    telemetry: Option<&'a ByGauge<f64>>,
}

pub(crate) fn node(node: &NodeHealth, is_brief: bool) -> Node<'_> {
    let reasons = node.reasons().into_iter();
    Node {
        name: &node.name,
        state: node.state,
        connected: node.connected,
        last_seen: node.last_seen.map(|at| at.to_string()),
        hold: node.hold.as_ref().map(NoteJson::from),
        service: node.service.as_ref(),
        labels: &node.labels,
        reasons: reasons
            .map(|(device, finding)| Reason { finding, device: device.map(|device| &device.id) })
            .collect(),
        notices: &node.notices,
        devices: node.devices.iter().map(|health| device_json(health, is_brief)).collect(),
        ports: node.ports.iter().map(|health| port_health_json(health, is_brief)).collect(),
        product: node.product.as_deref(),
        host: node.host.as_deref(),
    }
}

pub(crate) fn device_json(health: &DeviceHealth, is_brief: bool) -> Device<'_> {
    Device {
        device: (&health.device).into(),
        state: health.state,
        reasons: &health.reasons,
        load_ms: health.load.as_millis() as u64,
        details: (!is_brief).then(|| details(health)),
    }
}

fn details(health: &DeviceHealth) -> Details<'_> {
    let suites = health.suites.iter().map(|it| Suite {
        suite: &it.suite,
        outcome: it.outcome,
        at: it.at.to_string(),
    });
    let telemetry = health.reading.as_ref().map(|reading| &reading.gauges);
    Details { suites: suites.collect(), figures: &health.figures, telemetry }
}
