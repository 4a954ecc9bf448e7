use clap::Args;
use gpufarm_model::Act;

use super::{decide, decision};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Stop expecting a node or a device
///
/// It is left out of runs, health and qualification. Its results and its history stay, and
/// `reinstate` undoes it.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl retire GPU-5c89852c --reason 'returned to the vendor'")]
pub struct Retire {
    /// A hostlist, or a device by its id, the start of its id or its serial
    #[arg(value_name = "HOSTLIST|DEVICE")]
    subject: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Retire {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, decision(Act::Retire, self.subject, self.reason), self.output).await
    }
}
