use clap::Args;
use gpufarm_report::decisions::Waivers as List;

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::Where;

/// List the waivers that are in force
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl waivers")]
pub struct Waivers {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
}

impl Waivers {
    pub async fn run(self, context: &Context) -> Result {
        let nodes = context.client().nodes(self.nodes.into()).await?.collect().await?;
        let list = List::new(nodes.iter().map(|node| (&node.name, &node.waivers[..])), now());
        let text = || list.table().unwrap_or_else(|| "No waiver is in force.\n".into());
        self.output.show(|| list.json(), text)?;
        Ok(Exit::Pass)
    }
}
