use clap::Args;
use gpufarm_report::runs;

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;

/// List the latest runs
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl runs --limit 5")]
pub struct Runs {
    /// How many to list. 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
    #[command(flatten)]
    output: Output,
}

impl Runs {
    pub async fn run(self, context: &Context) -> Result {
        let runs = context.client().runs(self.limit).await?.collect().await?;
        self.output.show(|| runs::list_json(&runs), || runs::list(&runs, now()))?;
        Ok(Exit::Pass)
    }
}
