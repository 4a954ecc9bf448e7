use clap::Args;
use gpufarm_model::{ResultFilter, RunId};
use gpufarm_report::problems::Problems;
use gpufarm_report::runs;

use super::run_or_latest;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;

/// Show a run's progress, its failures, and why it waits
///
/// Exits 0 whatever the verdict. Use `watch` to exit with the verdict.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl status 12 --format json")]
pub struct Status {
    /// The run's id [default: the latest]
    run: Option<RunId>,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client();
        let run = client.run(run_or_latest(&client, self.run).await?).await?;
        let mut problems = Problems::default();
        let mut results = client.results(run.id, ResultFilter::problems()).await?;
        while let Some(result) = results.next().await? {
            problems.add(&result);
        }
        let text = || format!("{}\n{}", runs::heading(&run), runs::report(&run, &problems));
        self.output.show(|| runs::full_json(&run, &problems), text)?;
        Ok(Exit::Pass)
    }
}
