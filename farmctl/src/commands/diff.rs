use clap::Args;
use gpufarm_model::{ResultFilter, RunId};
use gpufarm_report::diff::{self, Side};

use super::run_to_read;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{Output, note};

/// Compare two runs: new failures, fixes and shifts in speed, beside the versions that changed
///
/// Exits 0 whenever it answers.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl diff 12 14")]
pub struct Diff {
    /// The earlier run
    before: RunId,
    /// The later run
    after: RunId,
    /// The least shift in speed to show
    #[arg(long, value_name = "PERCENT", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    threshold: u8,
    #[command(flatten)]
    output: Output,
}

impl Diff {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client();
        let runs =
            [run_to_read(&client, self.before).await?, run_to_read(&client, self.after).await?];
        if self.before > self.after {
            note("The later run is named first, so a fix shows as a new failure.");
        }
        let mut sides = <[Side; 2]>::default();
        for (run, side) in runs.iter().zip(&mut sides) {
            let mut results = client.results(run.id, ResultFilter::default()).await?;
            while let Some(result) = results.next().await? {
                side.add(result);
            }
        }
        let min = f64::from(self.threshold) / 100.0;
        let diff = diff::Diff::new(&sides, &client.cases().await?, min);
        self.output.show(|| diff.json(&runs), || diff.text(&runs))?;
        Ok(Exit::Pass)
    }
}
