use clap::Args;
use gpufarm_model::{NodeFilter, hostlist};
use gpufarm_report::health;

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{Format, Output, print};
use crate::select::{Hosts, Where};

/// Report on one node in full, or on the fleet by cause
///
/// Exits 0 whenever it answers.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl health\n  farmctl health gpu017\n  \
    farmctl health --state unhealthy --hostlist")]
pub struct Health {
    /// A node, or a hostlist
    #[arg(value_name = "HOSTLIST")]
    node: Option<Hosts>,
    /// Only the nodes in this state: healthy, unknown, degraded or unhealthy
    #[arg(long, value_delimiter = ',')]
    state: Vec<gpufarm_model::Health>,
    /// Prints only the nodes' names, as a hostlist
    #[arg(long, conflicts_with = "format")]
    hostlist: bool,
    /// In JSON of the whole fleet, adds each device's suites, metrics and telemetry, as a named
    /// node has them
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
}

impl Health {
    pub async fn run(self, context: &Context) -> Result {
        let mut filter = NodeFilter::from(self.nodes);
        filter.names.extend(self.node.unwrap_or_default().0);
        let client = context.client();
        let is_brief =
            self.output.format == Format::Text || (filter.names.is_empty() && !self.full);
        let mut nodes = client.health(filter.clone(), is_brief).await?.collect().await?;
        let is_about_one = nodes.len() == 1;
        if is_about_one && self.output.format == Format::Text {
            nodes = client.health(filter, false).await?.collect().await?;
        }
        let has_nodes = !nodes.is_empty();
        nodes.retain(|node| self.state.is_empty() || self.state.contains(&node.state));
        if self.hostlist {
            print(&(hostlist::fold(nodes.iter().map(|node| &node.name)) + "\n"))?;
            return Ok(Exit::Pass);
        }
        let text = || match &nodes[..] {
            [node] if is_about_one => health::node(node, now()),
            [] if has_nodes => "No node is in that state.\n".into(),
            nodes => health::fleet(nodes),
        };
        self.output.show(|| health::json(&nodes, is_brief), text)?;
        Ok(Exit::Pass)
    }
}
