use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::Discovery;
use gpufarm_model::NodeName;
use gpufarm_report::devices::Found;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::Output;
use crate::ports::PortNames;

/// List this node's devices and network ports, and the libraries that were tried
///
/// Exits 3 if it finds no device at all.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl devices\n  farmctl devices --capture node.json")]
pub struct Devices {
    /// Lists CPU devices as ones to test
    #[arg(long)]
    include_cpu: bool,
    /// The node's name, from which a device with no UUID gets its id [default: the host's]
    #[arg(long, env = "FARM_NAME")]
    name: Option<NodeName>,
    /// Saves every answer of the drivers to this file, without serials and host names, for a bug
    /// report
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    #[command(flatten)]
    port_names: PortNames,
    #[command(flatten)]
    output: Output,
}

impl Devices {
    pub async fn run(self, context: &Context) -> Result {
        let include_cpu = self.include_cpu || context.agent.include_cpu;
        let name = context.node_name(self.name)?;
        let ports = self.port_names.or_configured(context);
        let (discovery, snapshot, capture) =
            gpufarm_daemon::discover(name, include_cpu, ports, self.capture.is_some()).await;
        if let Some((file, capture)) = self.capture.zip(capture) {
            std::fs::write(&file, capture.json())
                .map_err(|error| Failure::unwritable(&file, error))?;
        }
        let fabric = &gpufarm_daemon::fabric_libraries().await;
        let found = Found { fabric, snapshot: Some(&snapshot), ..found(&discovery) };
        self.output.show(|| found.json(), || found.text())?;
        let usable = discovery.inventory.devices.iter().any(|device| !device.access.is_empty());
        let only_cpus = discovery.inventory.devices.is_empty() && !discovery.left_out.is_empty();
        Ok(if usable || only_cpus { Exit::Pass } else { Exit::Incomplete })
    }
}

pub fn found(discovery: &Discovery) -> Found<'_> {
    Found {
        inventory: &discovery.inventory,
        left_out: &discovery.left_out,
        telemetry: &discovery.telemetry,
        fabric: &[],
        snapshot: None,
    }
}
