//! Health as JSON. It is written straight from the nodes, since a tree of a fleet's would take
//! seconds and a gigabyte.

use std::collections::BTreeMap;

use gpufarm_model::{
    DeviceHealth, DeviceId, Finding, Gauge, Health, Labels, MetricValue, NodeHealth, NodeName,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::devices::DeviceJson;
use crate::nodes::note_json;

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
struct Node<'a> {
    name: &'a NodeName,
    state: Health,
    connected: bool,
    last_seen: Option<String>,
    hold: Option<Value>,
    labels: &'a Labels,
    reasons: Vec<Reason<'a>>,
    notices: &'a [Finding],
    devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
struct Reason<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    device: Option<&'a DeviceId>,
}

#[derive(Serialize)]
struct Device<'a> {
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
    suites: Vec<Value>,
    figures: Vec<Value>,
    telemetry: Option<&'a BTreeMap<Gauge, f64>>,
}

fn node(node: &NodeHealth, is_brief: bool) -> Node<'_> {
    let reasons = node.reasons().into_iter();
    Node {
        name: &node.name,
        state: node.state,
        connected: node.connected,
        last_seen: node.last_seen.map(|at| at.to_string()),
        hold: node.hold.as_ref().map(note_json),
        labels: &node.labels,
        reasons: reasons
            .map(|(device, finding)| Reason { finding, device: device.map(|device| &device.id) })
            .collect(),
        notices: &node.notices,
        devices: node.devices.iter().map(|health| device(health, is_brief)).collect(),
    }
}

fn device(health: &DeviceHealth, is_brief: bool) -> Device<'_> {
    Device {
        device: (&health.device).into(),
        state: health.state,
        reasons: &health.reasons,
        load_ms: health.load.as_millis() as u64,
        details: (!is_brief).then(|| details(health)),
    }
}

fn details(health: &DeviceHealth) -> Details<'_> {
    let suites = health.suites.iter();
    Details {
        suites: suites
            .map(|s| json!({"suite": s.suite, "outcome": s.outcome, "at": s.at.to_string()}))
            .collect(),
        figures: health.figures.iter().map(figure).collect(),
        telemetry: health.reading.as_ref().map(|reading| &reading.gauges),
    }
}

fn figure(figure: &MetricValue) -> Value {
    let MetricValue { case, backend, metric, unit, value, peers, median, relative, slow } = figure;
    json!({
        "case": case,
        "backend": backend,
        "metric": metric,
        "unit": unit,
        "value": value,
        "peers": peers,
        "median": median,
        "relative": relative,
        "slow": slow,
    })
}
