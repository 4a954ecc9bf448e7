use clap::Args;
use gpufarm_model::AdminAction;

use super::{DecisionArgs, decide};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Stop expecting a node or a device
///
/// It is left out of runs, health and qualification. Its results and its history stay, and
/// `reinstate` undoes it. A node's agent can still connect, until `farmctl pki revoke`.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl retire GPU-5c89852c --reason 'returned to the vendor'")]
pub struct Retire {
    #[command(flatten)]
    subject: DecisionArgs,
    #[command(flatten)]
    output: Output,
}

impl Retire {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, self.subject.decision(AdminAction::Retire), self.output).await
    }
}
