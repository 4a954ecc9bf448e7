use clap::Args;
use gpufarm_model::AdminAction;

use super::{decide, decision};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Forget the findings of nodes or of a device, after a repair
///
/// A device that is named, or that had a finding, loses its passes too, and is unknown until it
/// passes again. A node's healthy devices keep theirs. Results and histories stay.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl clear gpu017 --reason 'reseated the riser'")]
pub struct Clear {
    /// A hostlist, or a device by its id, the start of its id or its serial
    #[arg(value_name = "HOSTLIST|DEVICE")]
    subject: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    output: Output,
}

impl Clear {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, decision(AdminAction::Clear, self.subject, Some(self.reason)), self.output)
            .await
    }
}
