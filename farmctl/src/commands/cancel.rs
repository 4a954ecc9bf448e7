use clap::Args;
use gpufarm_model::{RunId, RunState};
use gpufarm_report::problems::Problems;
use gpufarm_report::runs;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{Output, note};

/// Cancel a run, and mark its remaining tests as not_run
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl cancel 12")]
pub struct Cancel {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    output: Output,
}

impl Cancel {
    pub async fn run(self, context: &Context) -> Result {
        let run = context.client().cancel(self.run).await?;
        if run.state.has_ended() && run.state != RunState::Cancelled {
            note(format!("Run {} had ended already, so nothing has changed.", run.id));
        }
        self.output.show(|| runs::json(&run), || runs::report(&run, &Problems::default()))?;
        Ok(Exit::Pass)
    }
}
