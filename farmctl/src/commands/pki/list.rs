use clap::Args;
use gpufarm_report::access;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;

/// List the nodes, people and tokens that the farm knows, and when each expires
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl pki list")]
pub struct List {
    #[command(flatten)]
    output: Output,
}

impl List {
    pub async fn run(self, context: &Context) -> Result {
        let all = context.client().credentials().await?.collect().await?;
        self.output.show(|| access::credentials_json(&all), || access::credentials(&all))?;
        Ok(Exit::Pass)
    }
}
