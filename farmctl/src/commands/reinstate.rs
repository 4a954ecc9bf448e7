use clap::Args;
use gpufarm_model::AdminAction;

use super::{DecisionArgs, decide};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Expect a retired node or device again
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl reinstate gpu017 --reason 'back from repair'")]
pub struct Reinstate {
    #[command(flatten)]
    subject: DecisionArgs,
    #[command(flatten)]
    output: Output,
}

impl Reinstate {
    pub async fn run(self, context: &Context) -> Result {
        decide(context, self.subject.decision(AdminAction::Reinstate), self.output).await
    }
}
