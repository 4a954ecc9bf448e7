use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::Agent;
use gpufarm_model::RunRequest;
use gpufarm_report::health;
use gpufarm_wire::Client;

use super::{devices, now};
use crate::config::{Context, data_folder};
use crate::exit::Result;
use crate::follow::Follower;
use crate::local::Local;
use crate::output::{Format, Output, note, print};
use crate::select::Select;
use crate::signals::Interrupt;

/// Test this node, with no coordinator to start
///
/// The results are kept, and `farmctl coordinator` opens the same --data. Ctrl-C cancels the run.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl run\n  farmctl run --suite sort --backend hip --seed 7"
)]
pub struct Run {
    /// Where results are kept [default: ~/.local/share/gpufarm/farm]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    data: Option<PathBuf>,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    select: Select,
}

impl Run {
    pub async fn run(self, context: &Context) -> Result {
        let setting = (data_folder(self.data, None, "farm")?, context.idle_check()?);
        let operate = async |client: &Client, agent: &Agent, request| {
            if agent.discovery().inventory.devices.iter().all(|device| device.access.is_empty()) {
                note(devices::found(&agent.discovery()).text());
            }
            operate(client, request, self.output).await
        };
        self.local.serve(context, setting, self.select.resolve()?, operate).await
    }
}

async fn operate(client: &Client, request: RunRequest, output: Output) -> Result {
    let mut interrupt = Interrupt::catch()?;
    let nodes = request.nodes.clone();
    let mut follower = Follower::new(client.submit(request).await?);
    tokio::select! {
        ended = follower.until_end(client) => ended?,
        () = interrupt.wait() => {
            client.cancel(follower.run.id).await?;
            follower.until_end(client).await?;
        }
    }
    let exit = follower.conclude(output)?;
    if output.format == Format::Text {
        for node in client.health(nodes, false).await?.collect().await? {
            print(&format!("\n{}", health::local(node, now())))?;
        }
    }
    Ok(exit)
}
