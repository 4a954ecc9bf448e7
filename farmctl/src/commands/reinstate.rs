use clap::Args;
use gpufarm_model::Act;

use super::{decide, decision};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Expect a retired node or device again
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl reinstate gpu017 --reason 'back from repair'")]
pub struct Reinstate {
    /// A hostlist, or a device by its id, the start of its id or its serial
    #[arg(value_name = "HOSTLIST|DEVICE")]
    subject: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Reinstate {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, decision(Act::Reinstate, self.subject, self.reason), self.output).await
    }
}
