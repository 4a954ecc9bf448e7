//! `--data`, which lets a command work on a store that has no coordinator.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use gpufarm_server::{LeaderElection, Socket};
use gpufarm_store::Location;
use gpufarm_wire::Address;

use crate::commands::coordinator::server_config;
use crate::config::{Context, data_folder};
use crate::exit::{Failure, Result};

/// No agent can connect meanwhile, so none may be given up for that.
const LEASE: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Args)]
pub struct Stored<C: Args> {
    /// Uses the store in this folder, as `farmctl run` leaves it, instead of asking a coordinator
    #[arg(long, value_name = "DIR", global = true, display_order = 900)]
    data: Option<PathBuf>,
    #[command(flatten)]
    pub command: C,
}

/// What to do if the folder holds no store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Refuse,
    Create,
}

impl<C: Args> Stored<C> {
    /// With `--data`, the command talks to a coordinator in this process.
    pub async fn serve(
        self,
        context: &Context,
        absent: Absent,
        run: impl AsyncFnOnce(C, &Context) -> Result,
    ) -> Result {
        if self.data.is_none() {
            return run(self.command, context).await;
        }
        let data = data_folder(self.data, None, "farm")?;
        check(&data, absent)?;
        let election = LeaderElection::declare(Location::Folder(data)).await?;
        let (address, callers) = Address::in_process();
        let config = server_config(context, None, Some(LEASE));
        let context = context.at(address);
        tokio::select! {
            ended = run(self.command, &context) => ended,
            error = gpufarm_server::serve(Socket::InProcess(callers), None, election, config) => Err(error.into()),
        }
    }
}

fn check(data: &Path, absent: Absent) -> Result<()> {
    let (shown, user) = (data.display(), rustix::process::geteuid().as_raw());
    match (gpufarm_store::exists_in(data), data.metadata()) {
        (false, _) if absent == Absent::Refuse => Err(Failure::input(format!(
            "there is no store in {shown}: give the --data of a `farmctl run`, or of a coordinator"
        ))),
        // Opening a store writes to it, and its owner could not open what root had written.
        (true, Ok(folder)) if folder.uid() != user => Err(Failure::input(format!(
            "the store in {shown} is another user's: run this as that user, or on a copy of the folder"
        ))),
        _ => Ok(()),
    }
}
