//! The flag that chooses a node's network ports.

use clap::Args;
use gpufarm_model::PortName;

use crate::config::Context;

#[derive(Debug, Args)]
pub struct PortNames {
    /// Uses this network port, and only those so named: an RDMA adapter such as mlx5_0, one of its
    /// ports such as mlx5_0:1, or an Ethernet interface [default: every RDMA port]
    #[arg(long = "port", value_name = "NAME", value_delimiter = ',')]
    pub port_names: Vec<PortName>,
}

impl PortNames {
    pub fn or_configured(self, context: &Context) -> Vec<PortName> {
        if self.port_names.is_empty() { context.agent.port_names.clone() } else { self.port_names }
    }
}
