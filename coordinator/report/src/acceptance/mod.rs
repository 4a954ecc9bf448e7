//! The document that an operator signs: a qualification, with every part that it covers.

mod csv;
mod html;

use std::collections::HashMap;

use gpufarm_model::{
    DeviceHealth, DeviceQualification, Finding, Health, MetricValue, NodeHealth, NodeName,
    NodeQualification, Qualification, QualifyRequest, Verdict,
};

/// The metrics that a buyer asks for, each with its heading, its case and its name.
const MAIN_METRICS: [(&str, &str, &str); 10] = [
    ("BF16", "compute/exact/bf16", "operations_per_second"),
    ("FP8", "compute/matrix/fp8-e4m3", "operations_per_second"),
    ("FP32", "compute/f32", "operations_per_second"),
    ("FP64", "compute/f64", "operations_per_second"),
    ("Memory", "memory/own-address", "bytes_per_second"),
    ("Copy", "transfer/device-to-device", "bytes_per_second"),
    ("From host", "transfer/host-to-device", "bytes_per_second"),
    ("To host", "transfer/device-to-host", "bytes_per_second"),
    ("To a peer", "transfer/peer", "bytes_per_second"),
    ("All-reduce", "fabric/collective/intra-node", "all_reduce_bytes_per_second"),
];

/// A metric that the document shows.
#[derive(Debug, Clone, PartialEq)]
struct Column {
    /// The main ones come first.
    place: usize,
    heading: String,
    case: String,
    metric: String,
    unit: String,
}

impl Column {
    /// The latest, if the case ran with several sets of parameters.
    fn of<'a>(&self, device: &'a DeviceHealth) -> Option<&'a MetricValue> {
        device.figures.iter().rfind(|it| it.case.as_str() == self.case && it.metric == self.metric)
    }
}

#[derive(Debug)]
pub struct Acceptance {
    report: Qualification,
    request: QualifyRequest,
    nodes: HashMap<NodeName, NodeHealth>,
    columns: Vec<Column>,
}

impl Acceptance {
    pub fn new(report: Qualification, request: QualifyRequest) -> Self {
        Self { report, request, nodes: HashMap::new(), columns: Vec::new() }
    }

    pub fn verdict(&self) -> Verdict {
        self.report.verdict()
    }

    /// Takes a node's full health, and keeps the main metrics and those that have a floor.
    pub fn add(&mut self, mut node: NodeHealth) {
        for device in &mut node.devices {
            (device.suites, device.reading) = Default::default();
            device.figures.retain(|figure| self.admit(figure));
            device.figures.shrink_to_fit();
        }
        self.nodes.insert(node.name.clone(), node);
    }

    fn admit(&mut self, MetricValue { case, metric, unit, .. }: &MetricValue) -> bool {
        let main = MAIN_METRICS.iter().position(|it| (it.1, it.2) == (case.as_str(), metric));
        let mut floors = self.report.floors.iter().map(|it| &it.floor);
        let is_shown =
            main.is_some() || floors.any(|it| it.metric == *metric && it.cases.names(case));
        if is_shown
            && !self.columns.iter().any(|it| it.case == case.as_str() && it.metric == *metric)
        {
            self.columns.push(Column {
                place: main.unwrap_or(usize::MAX),
                heading: main
                    .map_or_else(|| format!("{case} {metric}"), |it| MAIN_METRICS[it].0.into()),
                case: case.to_string(),
                metric: metric.clone(),
                unit: unit.clone(),
            });
            self.columns.sort_by_key(|column| column.place);
        }
        is_shown
    }

    /// A node's devices, each with its versions and its metrics.
    fn devices<'a>(
        &'a self,
        node: &'a NodeQualification,
    ) -> impl Iterator<Item = (&'a DeviceQualification, Option<&'a DeviceHealth>)> {
        let healths = self.nodes.get(&node.name).map_or(&[][..], |it| &it.devices);
        node.devices.iter().map(|own| (own, healths.iter().find(|it| it.device.id == own.id)))
    }
}

/// That of a part which has these reasons against it.
fn verdict<'a>(reasons: impl IntoIterator<Item = &'a Finding>) -> Verdict {
    reasons.into_iter().map(|it| it.state).max().unwrap_or(Health::Healthy).into()
}

/// Those of a port's findings that no waiver has excused.
fn unwaived<'a>(
    node: &'a NodeQualification,
    own: &'a [Finding],
) -> impl Iterator<Item = &'a Finding> {
    own.iter().filter(|own| node.reasons.iter().any(|it| it.code == own.code))
}
