//! The boards that have failed and been cleared, most often first.

use std::cmp::Reverse;

use gpufarm_model::{DeviceHealth, FindingCode, Health, NodeHealth, NodeName};
use serde::Serialize;

use crate::devices::DeviceJson;
use crate::text::{Painted, Table, model, or_dash, short};

#[derive(Serialize)]
struct OffenderJson<'a> {
    node: &'a NodeName,
    #[serde(flatten)]
    device: DeviceJson<'a>,
    state: Health,
    repairs: Vec<RepairJson>,
}

#[derive(Serialize)]
struct RepairJson {
    at: String,
    code: FindingCode,
}

pub struct Offenders<'a>(Vec<(&'a NodeName, &'a DeviceHealth)>);

impl<'a> Offenders<'a> {
    pub fn among(nodes: &'a [NodeHealth]) -> Self {
        let all = nodes.iter().flat_map(|node| node.devices.iter().map(|it| (&node.name, it)));
        let mut all = Vec::from_iter(all.filter(|(_, it)| !it.repairs.is_empty()));
        all.sort_by_key(|(_, it)| {
            Reverse((it.repairs.len(), it.repairs.last().map(|last| last.at)))
        });
        Self(all)
    }

    pub fn json(&self) -> impl Serialize {
        let offender = |&(node, it): &(&'a NodeName, &'a DeviceHealth)| OffenderJson {
            node,
            device: (&it.device).into(),
            state: it.state,
            repairs: it
                .repairs
                .iter()
                .map(|it| RepairJson { at: it.at.to_string(), code: it.code })
                .collect(),
        };
        crate::list("devices", self.0.iter().map(offender))
    }

    pub fn text(&self) -> String {
        if self.0.is_empty() {
            return "No board has been cleared of a fault in the last 180 days.\n".into();
        }
        let mut table = Table::new(&[
            "CLEARED", "NODE", "DEVICE", "MODEL", "SERIAL", "STATE", "LAST", "FAULTS",
        ]);
        for (node, DeviceHealth { device, state, repairs, .. }) in &self.0 {
            table.row([
                repairs.len().to_string(),
                node.to_string(),
                short(&device.id).into(),
                model(device.kind, &device.model),
                or_dash(device.serial.as_ref()),
                state.painted(),
                or_dash(repairs.last().map(|last| last.at)),
                Vec::from_iter(repairs.iter().map(|it| it.code.to_string())).join(", "),
            ]);
        }
        table.to_string()
    }
}
