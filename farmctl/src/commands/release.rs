use clap::Args;
use gpufarm_model::AdminAction;

use super::{decide, decision};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Let tests run again on nodes that are on hold
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl release 'gpu[017-018]'")]
pub struct Release {
    /// A node, or a hostlist
    #[arg(value_name = "HOSTLIST")]
    nodes: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Release {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, decision(AdminAction::Release, self.nodes, self.reason), self.output).await
    }
}
