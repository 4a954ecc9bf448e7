use clap::Args;
use gpufarm_report::history;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;

/// Follow a board from node to node, or a node's host and ports
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl history 1653724027006")]
pub struct History {
    /// The device's id, the start of its id, or its serial; or a node's name
    device: String,
    #[command(flatten)]
    output: Output,
}

impl History {
    pub async fn run(self, context: &Context) -> Result {
        let histories = context.client().history(self.device).await?;
        let text = || Vec::from_iter(histories.iter().map(history::text)).join("\n");
        self.output.show(|| history::json_of_all(&histories), text)?;
        Ok(Exit::Pass)
    }
}
