use clap::Args;
use gpufarm_model::{Pattern, Selection};
use gpufarm_report::rank::Rankings;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::Where;

/// List the slowest devices in a case, by their latest metrics
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl rank compute/exact/bf16 --model H100 --limit 20")]
pub struct Rank {
    /// A case, a suite or a glob
    case: Pattern,
    /// How many to list for each metric and model. 0 lists all
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
}

impl Rank {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client();
        let catalogue = client.cases().await?;
        Selection { suites: vec![self.case.clone()], ..Selection::default() }
            .cases(None, &catalogue)?;
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let mut rankings = Rankings::new(self.case.select(&catalogue), limit);
        let mut nodes = client.health(self.nodes.into(), false).await?;
        while let Some(node) = nodes.next().await? {
            rankings.add(node);
        }
        self.output.show(|| rankings.json(), || rankings.text())?;
        Ok(Exit::Pass)
    }
}
