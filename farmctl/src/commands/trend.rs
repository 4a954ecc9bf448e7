use clap::Args;
use gpufarm_model::{HistoryRequest, Pattern};
use gpufarm_report::trends;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::Since;

/// Show whether a board is getting slower, from run to run
///
/// A node's page on the dashboard plots the same.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl trend gpu017 compute/exact/bf16 --since 90d")]
pub struct Trend {
    /// A device's id, the start of its id or its serial, or a hostlist
    #[arg(value_name = "DEVICE|HOSTLIST")]
    subject: String,
    /// A suite, a case or a glob [default: every case that has a metric]
    case: Option<Pattern>,
    #[command(flatten)]
    since: Since,
    #[command(flatten)]
    output: Output,
}

impl Trend {
    pub async fn run(self, context: &Context) -> Result {
        let request =
            HistoryRequest { subject: self.subject, since: self.since.since, ..Default::default() };
        let (mut all, mut wanted) = (context.client().trends(request).await?, Vec::new());
        while let Some(trend) = all.next().await? {
            wanted.extend(
                Some(trend).filter(|it| self.case.as_ref().is_none_or(|case| case.names(&it.case))),
            );
        }
        self.output.show(|| trends::json(&wanted), || trends::text(&wanted))?;
        Ok(Exit::Pass)
    }
}
