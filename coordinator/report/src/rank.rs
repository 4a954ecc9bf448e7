//! Devices in the order of one case's metrics, slowest first.

use std::collections::BTreeMap;

use gpufarm_model::text::counted;
use gpufarm_model::{
    Backend, Better, CaseName, CaseSpec, DeviceId, NodeHealth, NodeName, PciAddress,
};
use serde::Serialize;

use crate::export::median;
use crate::text::{Table, bold, model, or_dash, safe, say, short, with_unit};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key {
    case: CaseName,
    backend: Backend,
    metric: String,
    unit: String,
    better: Better,
    model: String,
}

#[derive(Serialize)]
struct Entry {
    node: NodeName,
    device: DeviceId,
    pci: Option<PciAddress>,
    serial: Option<String>,
    driver: String,
    value: f64,
    /// Its speed as a share of its peers' median, if it has enough of them.
    relative: Option<f64>,
    slow: bool,
}

#[derive(Serialize)]
struct RankingJson<'a> {
    #[serde(flatten)]
    key: &'a Key,
    device_count: usize,
    median: Option<f64>,
    devices: Vec<&'a Entry>,
}

pub struct Rankings<'a> {
    cases: Vec<&'a CaseSpec>,
    limit: usize,
    all: BTreeMap<Key, Vec<Entry>>,
}

impl<'a> Rankings<'a> {
    /// Each will list its `limit` slowest devices.
    pub fn new(cases: Vec<&'a CaseSpec>, limit: usize) -> Self {
        Self { cases, limit, all: BTreeMap::new() }
    }

    pub fn add(&mut self, node: NodeHealth) {
        for health in node.devices {
            let device = &health.device;
            // Of a case that ran with several sets of parameters, the latest comes last.
            let mut latest = BTreeMap::new();
            for it in health.figures {
                let Some(case) = self.cases.iter().find(|case| case.name == it.case) else {
                    continue;
                };
                let spec = case.metrics.iter().find(|spec| spec.name == it.metric);
                let Some(better) = spec.map(|it| it.better).filter(|&it| it != Better::Neither)
                else {
                    continue;
                };
                let model = model(device.kind, &device.model);
                let key = Key {
                    case: it.case,
                    backend: it.backend,
                    metric: it.metric,
                    unit: it.unit,
                    better,
                    model,
                };
                let entry = Entry {
                    node: node.name.clone(),
                    device: device.id.clone(),
                    pci: device.pci,
                    serial: device.serial.clone(),
                    driver: device.driver.clone(),
                    value: it.value,
                    relative: it.relative,
                    slow: it.slow,
                };
                latest.insert(key, entry);
            }
            latest
                .into_iter()
                .for_each(|(key, entry)| self.all.entry(key).or_default().push(entry));
        }
    }

    fn sorted(&self) -> impl Iterator<Item = RankingJson<'_>> {
        self.all.iter().map(|(key, entries)| {
            let mut devices = Vec::from_iter(entries);
            devices.sort_by(|a, b| a.value.total_cmp(&b.value));
            if key.better == Better::Lower {
                devices.reverse();
            }
            let median = median(&Vec::from_iter(entries.iter().map(|it| it.value)));
            devices.truncate(self.limit);
            RankingJson { key, device_count: entries.len(), median, devices }
        })
    }

    pub fn json(&self) -> impl Serialize {
        crate::list("rankings", self.sorted())
    }

    pub fn text(&self) -> String {
        if self.all.is_empty() {
            return "No selected device has a metric of that case. `farmctl submit --profile standard` measures them.\n".into();
        }
        let ranking = |RankingJson { key, device_count, median, devices }| {
            let (mut text, median) =
                (String::new(), or_dash(median.map(|it| with_unit(it, &key.unit))));
            let title = bold(format!("{} on {}", key.case, key.backend));
            say!(
                text,
                "{title}: {}, {} of {}, median {median}",
                safe(&key.metric),
                counted(device_count, "device"),
                key.model
            );
            let mut table =
                Table::new(&["NODE", "DEVICE", "PCI", "SERIAL", "DRIVER", "VALUE", "OF PEERS"]);
            for it in devices {
                let share = it.relative.map(|share| {
                    format!("{:.1}%{}", share * 100.0, if it.slow { ", slow" } else { "" })
                });
                table.row([
                    it.node.to_string(),
                    short(&it.device).into(),
                    or_dash(it.pci),
                    or_dash(it.serial.as_ref()),
                    safe(&it.driver),
                    with_unit(it.value, &key.unit),
                    or_dash(share),
                ]);
            }
            text + &table.indented(2)
        };
        Vec::from_iter(self.sorted().map(ranking)).join("\n")
    }
}
