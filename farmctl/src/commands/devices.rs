use clap::Args;
use gpufarm_daemon::Discovery;
use gpufarm_model::NodeName;
use gpufarm_report::devices::Found;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;

/// List this node's devices, and the libraries that were tried
///
/// Exits 3 if it finds no device at all.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl devices")]
pub struct Devices {
    /// Lists CPU devices as ones to test
    #[arg(long)]
    include_cpu: bool,
    /// The node's name, from which a device with no UUID gets its id [default: the host's]
    #[arg(long, env = "FARM_NAME")]
    name: Option<NodeName>,
    #[command(flatten)]
    output: Output,
}

impl Devices {
    pub async fn run(self, context: &Context) -> Result {
        let include_cpu = self.include_cpu || context.agent.include_cpu;
        let discovery = gpufarm_daemon::discover(context.node_name(self.name)?, include_cpu).await;
        let found = found(&discovery);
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
    }
}
