//! A node's network ports and its host, as every view shows them.

use std::collections::BTreeMap;

use gpufarm_model::text::counted;
use gpufarm_model::{
    BadPath, Counters, Finding, Health, Host, LinkRate, LinkState, PciAddress, PcieLink, Port,
    PortHealth, PortKind, PortName, PortResult, format_bit_rate, format_bytes,
};
use serde::Serialize;

use crate::text::{Painted, Table, dim, or_dash, safe};

pub(crate) const PORT_COLUMNS: [&str; 7] =
    ["Link", "Kind", "Rate", "PCI", "PCIe", "Firmware", "Errors"];

#[derive(Serialize)]
pub(crate) struct PortJson<'a> {
    name: &'a PortName,
    link: LinkState,
    kind: Option<PortKind>,
    rate_gbps: Option<f64>,
    #[serde(flatten)]
    details: Option<PortDetails<'a>>,
}

#[derive(Serialize)]
struct PortDetails<'a> {
    pci: Option<PciAddress>,
    pcie: Option<PcieLink>,
    model: Option<&'a str>,
    firmware: Option<&'a str>,
    serial: Option<&'a str>,
    counters: &'a Counters,
}

#[derive(Serialize)]
pub(crate) struct PortHealthJson<'a> {
    #[serde(flatten)]
    port: PortJson<'a>,
    state: Health,
    in_use: bool,
    tested_gbps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bad_path: Option<&'a BadPath>,
    reasons: &'a [Finding],
}

pub(crate) fn port_json(port: &Port, is_brief: bool) -> PortJson<'_> {
    PortJson {
        name: &port.name,
        link: port.state,
        kind: port.kind,
        rate_gbps: port.rate.map(LinkRate::gigabits),
        details: (!is_brief).then_some(PortDetails {
            pci: port.pci,
            pcie: port.pcie,
            model: port.model.as_deref(),
            firmware: port.firmware.as_deref(),
            serial: port.serial.as_deref(),
            counters: &port.counters,
        }),
    }
}

pub(crate) fn port_health_json(health: &PortHealth, is_brief: bool) -> PortHealthJson<'_> {
    let PortHealth { port, state, is_used, tested_rate, bad_path, reasons } = health;
    let tested_gbps = tested_rate.map(|rate| rate * 8.0 / 1e9);
    PortHealthJson {
        port: port_json(port, is_brief),
        state: *state,
        in_use: *is_used,
        tested_gbps,
        bad_path: bad_path.as_ref(),
        reasons,
    }
}

/// A port's cells under [`PORT_COLUMNS`].
pub(crate) fn port_cells(port: &Port) -> [String; 7] {
    [
        port.state.to_string(),
        or_dash(port.kind),
        or_dash(port.rate),
        or_dash(port.pci),
        or_dash(port.pcie.map(|link| link.now)),
        or_dash(port.firmware.as_ref()),
        if port.counters.is_empty() { "?".into() } else { counters(&port.counters) },
    ]
}

/// What a case found of a port.
pub(crate) fn port_line(found: &PortResult) -> String {
    let facts = [
        Some(found.outcome.to_string()),
        found.bytes_per_second.map(format_bit_rate),
        found.latency_seconds.map(|seconds| format!("{:.1} µs", seconds * 1e6)),
        Some(found.message.clone()).filter(|message| !message.is_empty()),
        found.bad_path.as_ref().map(ToString::to_string),
    ];
    format!("port {}: {}", found.port, listed(facts).unwrap_or_default())
}

/// The counters that are not zero.
pub(crate) fn counters(counters: &Counters) -> String {
    let risen = counters.iter().filter(|(_, count)| **count > 0);
    let risen = Vec::from_iter(risen.map(|(counter, count)| format!("{counter} {count}")));
    if risen.is_empty() { "none".into() } else { risen.join(", ") }
}

fn table(first: &[&str]) -> Table {
    let columns = PORT_COLUMNS.map(str::to_uppercase);
    Table::new(&Vec::from_iter(first.iter().copied().chain(columns.iter().map(String::as_str))))
}

pub(crate) fn port_table(ports: &[Port]) -> Option<Table> {
    let mut table = table(&["PORT"]);
    ports.iter().for_each(|port| table.row([port.name.to_string(), port_cells(port).join("\t")]));
    (!ports.is_empty()).then_some(table)
}

pub(crate) fn port_health_table(ports: &[PortHealth]) -> Option<Table> {
    let mut table = table(&["PORT", "STATE", "TESTED"]);
    for PortHealth { port, state, is_used, tested_rate, .. } in ports {
        let state = if *is_used { state.painted() } else { dim("unused") };
        table.row([
            port.name.to_string(),
            state,
            or_dash(tested_rate.map(format_bit_rate)),
            port_cells(port).join("\t"),
        ]);
    }
    (!ports.is_empty()).then_some(table)
}

/// What tells a vendor which server it is, and what runs on it.
pub(crate) fn host_identity(product: Option<&str>, host: &Host) -> Vec<(&'static str, String)> {
    known([
        ("server", product.map(String::from)),
        ("chassis serial", host.serial.clone()),
        ("BIOS", host.bios.clone()),
        ("kernel", host.kernel.clone()),
        ("OS", host.os.clone()),
    ])
}

/// The host's identity, and then its parts.
pub(crate) fn host_facts(product: Option<&str>, host: &Host) -> Vec<(&'static str, String)> {
    let cpu = [host.cores.map(|cores| counted(cores, "core")), host.cpu_model.clone()];
    let some = |count: usize, noun| (count > 0).then(|| counted(count, noun));
    let memory = [
        host.memory_bytes.map(format_bytes),
        some(host.dimms.len(), "DIMM"),
        some(host.numa_nodes.len(), "NUMA node"),
    ];
    let mut drives = BTreeMap::<_, usize>::new();
    for drive in &host.drives {
        *drives.entry((&drive.model, &drive.firmware)).or_default() += 1;
    }
    let drives = drives.into_iter().map(|((model, firmware), count)| {
        Some(format!("{count} x {} ({})", or_dash(model.as_ref()), or_dash(firmware.as_ref())))
    });
    let parts = [
        ("CPU", listed(cpu)),
        ("memory", listed(memory)),
        ("NVMe", listed(drives)),
        ("IOMMU", host.iommu.map(|mode| mode.to_string())),
    ];
    [host_identity(product, host), known(parts)].concat()
}

pub(crate) fn host_table(product: Option<&str>, host: &Host) -> Table {
    let mut table = Table::default();
    host_facts(product, host).into_iter().for_each(|(name, value)| table.row([name.into(), value]));
    table
}

fn listed(items: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    items.into_iter().flatten().reduce(|list, item| list + ", " + &item)
}

fn known<const N: usize>(
    facts: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(name, value)| Some((name, safe(&value?)))).collect()
}
