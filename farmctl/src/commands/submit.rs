use std::time::Duration;

use clap::Args;
use gpufarm_model::{Coverage, Pacing, Quota, RunId, RunRequest, parse_duration};
use gpufarm_report::runs;
use gpufarm_wire::{Client, ClientError};

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::follow;
use crate::output::{Output, note};
use crate::select::{Select, Where};

/// Start a run on the farm, follow it, and exit with its verdict
///
/// Ctrl-C leaves the run going.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl submit\n  \
    farmctl submit --profile burn-in --duration 12h --nodes 'gpu[001-064]' --detach")]
pub struct Submit {
    /// Tests every device, or each model and driver once on whichever device is free
    #[arg(long, value_name = "every|once", default_value = "every")]
    coverage: Coverage,
    /// Ends the run after this long [default: an hour more than it should take]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// Repeats only what failed or did not run in this run, with its selection, seed and pacing
    #[arg(long, value_name = "RUN", conflicts_with_all = [
        "coverage", "profile", "suite", "backend", "device", "seed", "param", "duration", "case_timeout",
    ])]
    rerun: Option<RunId>,
    /// Loads at most N nodes at once: in all, or for each value of a label, as in rack=2
    #[arg(long, value_name = "[LABEL=]N")]
    max_parallel: Vec<Quota>,
    /// Tries N nodes of each model first, and stops that model if most of them fail alike
    #[arg(long, value_name = "N")]
    canary: Option<u32>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    nodes: Where,
}

impl Submit {
    pub async fn run(self, context: &Context) -> Result {
        let request = RunRequest {
            selection: self.select.resolve()?,
            nodes: self.nodes.into(),
            coverage: self.coverage,
            deadline: self.deadline,
            rerun_of: self.rerun,
            pacing: Pacing { max_parallel: self.max_parallel, canary: self.canary },
            ..RunRequest::default()
        };
        self.launch.start(&context.client(), request).await
    }
}

/// The flags of every command that starts a run.
#[derive(Debug, Args)]
pub struct Launch {
    /// Prints the run's id, and does not wait for it
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    output: Output,
}

impl Launch {
    pub async fn start(self, client: &Client, request: RunRequest) -> Result {
        let request = RunRequest { key: Some(format!("{:032x}", fastrand::u128(..))), ..request };
        let run = match client.submit(request.clone()).await {
            // The first may have been taken, and its answer lost. The key makes the two one run.
            Err(ClientError::Unreachable { .. }) => {
                tokio::time::sleep(Duration::from_millis(500)).await;
                client.submit(request).await?
            }
            answer => answer?,
        };
        if self.detach && !run.state.has_ended() {
            note(runs::heading(&run));
            return follow::detach(&run, self.output).map(|()| Exit::Pass);
        }
        follow::to_verdict(client, run, self.output).await
    }
}
