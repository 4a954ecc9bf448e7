//! The acceptance as a spreadsheet: a row for each server, GPU and port.

use gpufarm_inventory::spreadsheet::line;
use gpufarm_model::{Finding, NodeQualification, Verdict};

use super::{Acceptance, unwaived, verdict};
use crate::export::or_empty;
use crate::qualification::hours;
use crate::text::labels;

const HEADER: [&str; 17] = [
    "node",
    "node_verdict",
    "part",
    "id",
    "verdict",
    "model",
    "serial",
    "pci",
    "driver",
    "firmware",
    "hours_under_load",
    "port_gbps",
    "tested_gbps",
    "reasons",
    "waivers",
    "labels",
    "profile_hash",
];

#[derive(Default)]
struct Row<'a> {
    part: String,
    id: String,
    verdict: Option<Verdict>,
    model: Option<&'a String>,
    serial: Option<&'a String>,
    pci: String,
    /// A server's is its kernel, and its firmware is its BIOS.
    driver: Option<&'a String>,
    firmware: Option<&'a String>,
    hours: Option<f64>,
    gbps: [Option<f64>; 2],
    reasons: Vec<&'a Finding>,
    metrics: Vec<String>,
}

impl Acceptance {
    pub fn csv(&self) -> String {
        let metrics =
            self.columns.iter().map(|it| format!("{} {} ({})", it.case, it.metric, it.unit));
        let mut text = line(HEADER.map(String::from).into_iter().chain(metrics));
        for node in &self.report.nodes {
            let waivers =
                Vec::from_iter(node.waivers.iter().map(|it| it.number.to_string())).join(" ");
            let labels = or_empty(self.nodes.get(&node.name).map(|it| labels(&it.labels)));
            for mut row in self.rows(node) {
                let reasons = row.reasons.iter().map(|it| format!("[{}] {}", it.code, it.message));
                let figure =
                    |value: Option<f64>| or_empty(value.map(|value| format!("{value:.3}")));
                let cells = [
                    node.name.to_string(),
                    node.verdict.to_string(),
                    row.part,
                    row.id,
                    row.verdict.unwrap_or(verdict(row.reasons.iter().copied())).to_string(),
                    or_empty(row.model),
                    or_empty(row.serial),
                    row.pci,
                    or_empty(row.driver),
                    or_empty(row.firmware),
                    figure(row.hours),
                    figure(row.gbps[0]),
                    figure(row.gbps[1]),
                    Vec::from_iter(reasons).join("; "),
                    waivers.clone(),
                    labels.clone(),
                    self.report.hash.clone(),
                ];
                row.metrics.resize(self.columns.len(), String::new());
                text += &line(cells.into_iter().chain(row.metrics));
            }
        }
        text
    }

    fn rows<'a>(&'a self, node: &'a NodeQualification) -> impl Iterator<Item = Row<'a>> {
        let health = self.nodes.get(&node.name);
        let host = health.and_then(|it| it.host.as_deref());
        let server = Row {
            part: "server".into(),
            id: node.name.to_string(),
            verdict: Some(node.verdict),
            model: health.and_then(|it| it.product.as_ref()),
            serial: host.and_then(|it| it.serial.as_ref()),
            driver: host.and_then(|it| it.kernel.as_ref()),
            firmware: host.and_then(|it| it.bios.as_ref()),
            reasons: node.reasons.iter().collect(),
            ..Row::default()
        };
        let devices = self.devices(node).map(|(own, health)| Row {
            part: own.kind.to_string(),
            id: own.id.to_string(),
            model: Some(&own.model),
            serial: own.serial.as_ref(),
            pci: or_empty(health.and_then(|it| it.device.pci)),
            driver: health.map(|it| &it.device.driver),
            firmware: health.and_then(|it| it.device.vbios.as_ref()),
            hours: Some(hours(own)),
            reasons: own.reasons.iter().collect(),
            metrics: self
                .columns
                .iter()
                .map(|it| or_empty(health.and_then(|own| Some(it.of(own)?.value))))
                .collect(),
            ..Row::default()
        });
        let ports =
            health.into_iter().flat_map(|it| &it.ports).filter(|it| it.is_used).map(|it| Row {
                part: "port".into(),
                id: it.port.name.to_string(),
                model: it.port.model.as_ref(),
                serial: it.port.serial.as_ref(),
                pci: or_empty(it.port.pci),
                firmware: it.port.firmware.as_ref(),
                gbps: [
                    it.port.rate.map(|rate| rate.gigabits()),
                    it.tested_rate.map(|rate| rate * 8e-9),
                ],
                reasons: unwaived(node, &it.reasons).collect(),
                ..Row::default()
            });
        [server].into_iter().chain(devices).chain(ports)
    }
}
