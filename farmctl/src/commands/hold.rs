use clap::Args;
use gpufarm_model::AdminAction;

use super::{decide, decision};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Keep tests off nodes that are under repair
///
/// Running tests are stopped. Runs report these nodes as not_run until `farmctl release`.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl hold 'gpu[017-018]' --reason 'ticket 4711'")]
pub struct Hold {
    /// A node, or a hostlist
    #[arg(value_name = "HOSTLIST")]
    nodes: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Hold {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, decision(AdminAction::Hold, self.nodes, self.reason), self.output).await
    }
}
