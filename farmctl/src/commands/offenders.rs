use clap::Args;
use gpufarm_report::offenders;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::Where;

/// List the boards that keep failing
///
/// These have been cleared of a fault in the last 180 days. The third time makes a board `degraded`.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl offenders")]
pub struct Offenders {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
}

impl Offenders {
    pub async fn run(self, context: &Context) -> Result {
        let nodes = context.client().health(self.nodes.into(), true).await?.collect().await?;
        let list = offenders::Offenders::among(&nodes);
        self.output.show(|| list.json(), || list.text())?;
        Ok(Exit::Pass)
    }
}
