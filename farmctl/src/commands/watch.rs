use clap::Args;
use gpufarm_model::RunId;

use super::run_or_latest;
use crate::config::Context;
use crate::exit::Result;
use crate::follow;
use crate::output::Output;

/// Follow a run, and exit with its verdict
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl watch 12")]
pub struct Watch {
    /// The run's id [default: the latest]
    run: Option<RunId>,
    #[command(flatten)]
    output: Output,
}

impl Watch {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client();
        let run = client.run(run_or_latest(&client, self.run).await?).await?;
        follow::to_verdict(&client, run, self.output).await
    }
}
