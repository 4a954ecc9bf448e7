//! One module for each command. They gather input and show output, and decide nothing.

mod agent;
mod audit;
mod backup;
mod cancel;
mod check;
mod clear;
mod completions;
pub mod coordinator;
mod devices;
mod diff;
mod evidence;
mod guest;
mod health;
mod history;
mod hold;
mod inventory;
mod man_pages;
mod nodes;
mod offenders;
mod pki;
mod qualify;
mod rank;
mod reinstate;
mod release;
mod replay;
mod report;
mod restore;
mod results;
mod retire;
mod run;
mod runs;
mod status;
mod submit;
mod suites;
mod trend;
mod vacate;
mod waive;
mod waivers;
mod watch;

use clap::{Args, Subcommand};
use gpufarm_model::{AdminAction, Decision, RunId, RunSummary};
use gpufarm_report::decisions;
use gpufarm_wire::Client;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::{Output, note};
use crate::stored::{Absent, Stored};

/// So a million results cost no more memory than a thousand.
const RESULTS_PER_WRITE: usize = 1000;

/// A command that is marked `stored` takes `--data`. One that is `founding` may also make that store.
macro_rules! commands {
    ($($variant:ident => $module:ident $(($stored:ident))?),+ $(,)?) => {
        #[derive(Debug, Subcommand)]
        pub enum Command {
            $($variant(commands!(@type $module::$variant $(, $stored)?))),+
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result {
                match self {
                    $(Self::$variant(command) => commands!(@run command, context $(, $stored)?)),+
                }
            }
        }
    };
    (@type $command:ty) => { $command };
    (@type $command:ty, $stored:ident) => { Stored<$command> };
    (@run $command:ident, $context:ident) => { $command.run($context).await };
    (@run $command:ident, $context:ident, stored) => {
        $command.serve($context, Absent::Refuse, async |it, context| it.run(context).await).await
    };
    (@run $command:ident, $context:ident, founding) => {{
        let absent = if $command.command.founds_store() { Absent::Create } else { Absent::Refuse };
        $command.serve($context, absent, async |it, context| it.run(context).await).await
    }};
}

use commands;

commands! {
    Devices => devices,
    Suites => suites,
    Run => run,
    Check => check,
    Vacate => vacate,
    Coordinator => coordinator,
    Agent => agent,
    Guest => guest,
    Submit => submit,
    Watch => watch (stored),
    Status => status (stored),
    Cancel => cancel,
    Results => results (stored),
    Replay => replay,
    Runs => runs (stored),
    Nodes => nodes (stored),
    Health => health (stored),
    History => history (stored),
    Rank => rank (stored),
    Trend => trend (stored),
    Offenders => offenders (stored),
    Inventory => inventory (founding),
    Qualify => qualify (stored),
    Diff => diff (stored),
    Report => report (stored),
    Evidence => evidence (stored),
    Clear => clear (stored),
    Hold => hold (stored),
    Release => release (stored),
    Retire => retire (stored),
    Reinstate => reinstate (stored),
    Waive => waive (stored),
    Waivers => waivers (stored),
    Pki => pki,
    Audit => audit (stored),
    Backup => backup,
    Restore => restore,
    Completions => completions,
    ManPages => man_pages,
}

impl Command {
    /// A slip in the config file must not leave a test on a job's GPU.
    pub fn reads_config(&self) -> bool {
        !matches!(self, Self::Vacate(_) | Self::Completions(_) | Self::ManPages(_))
    }

    pub fn is_service(&self) -> bool {
        matches!(self, Self::Coordinator(_) | Self::Agent(_))
    }
}

// Nodes or a device, and why something is done with them.
#[derive(Debug, Args)]
struct DecisionArgs {
    /// A hostlist, or a device by its id, the start of its id or its serial
    #[arg(value_name = "HOSTLIST|DEVICE")]
    name: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl DecisionArgs {
    fn decision(self, act: AdminAction) -> Decision {
        decision(act, self.name, self.reason)
    }
}

fn decision(act: AdminAction, subject: String, reason: Option<String>) -> Decision {
    Decision { act, subject, reason: reason.unwrap_or_default(), terms: None }
}

/// Has the coordinator carry out a decision, and says what came of it.
async fn decide(context: &Context, decision: Decision, output: Output) -> Result {
    let act = decision.act;
    let decided = context.client().decide(decision).await?;
    output.show(|| decisions::json(act, &decided), || decisions::text(act, &decided))?;
    Ok(Exit::Pass)
}

/// The run that is named, or else the latest.
async fn run_or_latest(client: &Client, id: Option<RunId>) -> Result<RunId> {
    if let Some(id) = id {
        return Ok(id);
    }
    let latest = client.runs(1).await?.next().await?.map(|run| run.id);
    latest.ok_or_else(|| Failure::input("there is no run yet: `farmctl submit` starts one"))
}

/// A run whose results are about to be read, with a warning if some of them are gone.
async fn run_to_read(client: &Client, id: RunId) -> Result<RunSummary> {
    let run = client.run(id).await?;
    gpufarm_report::runs::pruned(&run).into_iter().for_each(note);
    Ok(run)
}

fn now() -> gpufarm_model::Timestamp {
    std::time::SystemTime::now().into()
}
