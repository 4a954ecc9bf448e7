//! What discovery found on this node, and what it tried.

use gpufarm_model::{
    Backend, Device, DeviceList, Host, LibraryAttempt, Runtime, TelemetrySnapshot, format_bytes,
};
use serde::Serialize;

use crate::parts::{PortJson, host_table, port_json, port_table};
use crate::text::{Table, bold, model, or_dash, safe, say};

#[derive(Serialize)]
struct FoundJson<'a> {
    devices: Vec<DeviceJson<'a>>,
    left_out: Vec<DeviceJson<'a>>,
    runtimes: &'a [Runtime],
    telemetry: &'a [LibraryAttempt],
    fabric: &'a [LibraryAttempt],
    masks: &'a [String],
    ports: Vec<PortJson<'a>>,
    host: Option<&'a Host>,
}

#[derive(Serialize)]
pub(crate) struct DeviceJson<'a> {
    #[serde(flatten)]
    device: &'a Device,
    backends: Vec<Backend>,
}

impl<'a> From<&'a Device> for DeviceJson<'a> {
    fn from(device: &'a Device) -> Self {
        Self { device, backends: device.backends().collect() }
    }
}

pub(crate) fn devices_json(devices: &[Device]) -> Vec<DeviceJson<'_>> {
    devices.iter().map(DeviceJson::from).collect()
}

pub(crate) fn backends(device: &Device) -> String {
    let names: Vec<_> = device.backends().map(|backend| backend.to_string()).collect();
    if names.is_empty() { "none".into() } else { names.join(",") }
}

/// A node's own view of itself.
pub struct Found<'a> {
    pub inventory: &'a DeviceList,
    /// The CPU devices that want `--include-cpu`.
    pub left_out: &'a [Device],
    pub telemetry: &'a [LibraryAttempt],
    /// The libraries of the fabric suite.
    pub fabric: &'a [LibraryAttempt],
    /// Unset where only the devices matter.
    pub snapshot: Option<&'a TelemetrySnapshot>,
}

impl Found<'_> {
    pub fn json(&self) -> impl Serialize {
        let DeviceList { devices, runtimes, masks, .. } = self.inventory;
        let (devices, left_out) = (devices_json(devices), devices_json(self.left_out));
        let ports = self.snapshot.iter().flat_map(|snapshot| &snapshot.ports);
        let ports = ports.map(|port| port_json(port, false)).collect();
        let host = self.snapshot.and_then(|snapshot| snapshot.host.as_deref());
        FoundJson {
            devices,
            left_out,
            runtimes,
            telemetry: self.telemetry,
            fabric: self.fabric,
            masks,
            ports,
            host,
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for runtime in &self.inventory.runtimes {
            say!(text, "{}", bold(format!("Back end {}", runtime.backend)));
            text += &attempts(&runtime.attempts);
        }
        say!(text, "{}", bold("Telemetry"));
        text += &attempts(self.telemetry);
        if !self.fabric.is_empty() {
            text += &format!("{}\n{}", bold("Fabric"), attempts(self.fabric));
        }
        say!(text);
        self.inventory.masks.iter().for_each(|mask| say!(text, "Obeying {}.", safe(mask)));

        let devices = &self.inventory.devices;
        if devices.is_empty() {
            say!(
                text,
                "There is no GPU to test. The lines above say how to add a runtime that is missing."
            );
        } else {
            let mut table = Table::new(&["DEVICE", "MODEL", "PCI", "MEMORY", "DRIVER", "BACKENDS"]);
            for device in devices {
                table.row([
                    device.id.to_string(),
                    model(device.kind, &device.model),
                    or_dash(device.pci),
                    format_bytes(device.memory_bytes),
                    safe(&device.driver),
                    backends(device),
                ]);
            }
            text += &table.to_string();
        }
        for device in devices {
            device
                .unusable_reason
                .iter()
                .for_each(|why| say!(text, "{}: {}", device.id, safe(why)));
        }
        for device in self.left_out {
            say!(text, "Left out without --include-cpu: {}", model(device.kind, &device.model));
        }
        if let Some(TelemetrySnapshot { ports, product, host, .. }) = self.snapshot {
            let host = host.as_ref().map(|host| host_table(product.as_deref(), host));
            for table in [port_table(ports), host].into_iter().flatten() {
                text += &format!("\n{table}");
            }
        }
        text
    }
}

fn attempts(attempts: &[LibraryAttempt]) -> String {
    let mut text = String::new();
    for attempt in attempts {
        say!(text, "  {}: {}", safe(&attempt.library), safe(&attempt.answer));
        attempt.hint.iter().for_each(|hint| say!(text, "      -> {}", safe(hint)));
    }
    text
}
