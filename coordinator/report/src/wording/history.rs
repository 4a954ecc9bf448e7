//! The lines of a board's or a node's history.

use gpufarm_model::{Device, Happening, Outage, PortResult, ServerVersions};

use super::{finding, listed};

pub(super) fn happening(happening: Happening<'_>) -> String {
    use Happening::*;
    match happening {
        BoardArrived(device) => board(device),
        BoardChanged(device) => format!("now {}", board(device)),
        BoardVanished => "no runtime lists it any longer".into(),
        BoardMoved { device, to } => format!("its board {device} is now in {to}"),
        ServerArrived(versions) => server(versions),
        ServerChanged(versions) => format!("now {}", server(versions)),
        PortCameUp(port) => {
            let rate = port.rate.map(|rate| format!(" at {rate}")).unwrap_or_default();
            format!("port {} is up{rate}", port.name)
        }
        Rebooted(it) => format!("the node rebooted; {}", outage(it)),
        Alarmed(it) => finding::message(it),
        Logged(line) => line.into(),
        Tested { title, counts } => {
            let counts = counts.iter().map(|(outcome, count)| format!("{count} {outcome}"));
            format!("{title}: {}", listed(counts, ", "))
        }
        Failed { case, backend, seen } => {
            format!("{case} on {backend}: {}: {}", seen.outcome, seen.message)
        }
        PortFailed { case, found: PortResult { port, message, .. } } => {
            format!("{case}: port {port}: {message}")
        }
        Diagnosed { case, class, message } => format!("{case}: {class}: {message}"),
        Decided { action, reason: "" } => action.to_string(),
        Decided { action, reason } => format!("{action}: {reason}"),
    }
}

pub(super) fn outage(&Outage { cases, celsius, watts }: &Outage<'_>) -> String {
    let cases = if cases.is_empty() { "a test".into() } else { listed(cases, ", ") };
    let readings = [
        celsius.map(|celsius| format!("up to {celsius:.0} °C")),
        watts.map(|watts| format!("{watts:.0} W in all")),
    ];
    let readings = listed(readings.iter().flatten(), " and ");
    let with = if readings.is_empty() { "" } else { ", with its GPUs last at " };
    format!("it went down while running {cases}{with}{readings}")
}

fn board(Device { pci, driver, vbios, .. }: &Device) -> String {
    let slot = pci.map(|pci| format!("in slot {pci} ")).unwrap_or_default();
    let vbios = vbios.as_ref().map(|vbios| format!(" and VBIOS {vbios}")).unwrap_or_default();
    format!("{slot}with driver {driver}{vbios}")
}

fn server(versions: &ServerVersions<'_>) -> String {
    let adapters = listed(&versions.adapter_firmware, " and ");
    let facts = [
        ("", versions.product),
        ("serial ", versions.serial),
        ("BIOS ", versions.bios),
        ("kernel ", versions.kernel),
        ("", versions.os),
        ("adapter firmware ", Some(adapters.as_str()).filter(|all| !all.is_empty())),
    ];
    listed(facts.into_iter().filter_map(|(what, value)| Some(format!("{what}{}", value?))), ", ")
}
