use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::Agent;
use gpufarm_model::RunRequest;
use gpufarm_report::health;
use gpufarm_report::text::quoted;
use gpufarm_wire::Client;

use super::{devices, now};
use crate::config::{Context, data_folder};
use crate::exit::{Exit, Result};
use crate::follow::Follower;
use crate::local::{Local, Setting};
use crate::output::{Format, Output, note, print};
use crate::ports::PortNames;
use crate::select::Select;
use crate::signals::Interrupt;
use crate::via::{AgentFlags, Via};

/// Test this node, or a whole cluster through ssh or Slurm, with nothing to install
///
/// The results are kept. `farmctl health`, `qualify` and the other commands read them with --data, and
/// `farmctl coordinator` opens the same folder. Ctrl-C cancels the run.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl run\n  \
    farmctl run --suite sort --backend hip --seed 7\n  \
    farmctl run --via ssh --nodes 'gpu[01-64]' --profile standard --data results")]
pub struct Run {
    /// Where results are kept [default: ~/.local/share/gpufarm/farm]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    data: Option<PathBuf>,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    ports: PortNames,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    via: Via,
}

impl Run {
    pub async fn run(self, context: &Context) -> Result {
        let (data, selection) = (data_folder(self.data, None, "farm")?, self.select.resolve()?);
        let output = self.output;
        let Some(cluster) = self.via.cluster()? else {
            let ports = self.ports.or_configured(context);
            let setting = Setting { data, idle: context.idle_check()?, ports };
            let operate = async |client: &Client, agent: &Agent, request| {
                here(client, agent, request, output).await
            };
            return self.local.serve(context, setting, selection, operate).await;
        };
        let flags = AgentFlags::new(self.local, self.ports)?;
        let operate = async |client: &Client, request: RunRequest, interrupt: &mut Interrupt| {
            let nodes = request.nodes.clone();
            let exit = follow(client, request, interrupt, output).await?;
            if output.format == Format::Text {
                let nodes = client.health(nodes, true).await?.collect().await?;
                print(&format!("\n{}", health::fleet(&nodes)))?;
            }
            Ok(exit)
        };
        let exit = cluster.serve(context, &data, selection, flags, operate).await?;
        let data = quoted(&data.to_string_lossy());
        note(format!(
            "\nThe results are kept: add `--data {data}` to `farmctl health NODE`, `qualify` or `report`."
        ));
        Ok(exit)
    }
}

async fn here(client: &Client, agent: &Agent, request: RunRequest, output: Output) -> Result {
    if agent.discovery().inventory.devices.iter().all(|device| device.access.is_empty()) {
        note(devices::found(&agent.discovery()).text());
    }
    let nodes = request.nodes.clone();
    let exit = follow(client, request, &mut Interrupt::catch()?, output).await?;
    if output.format == Format::Text {
        for node in client.health(nodes, false).await?.collect().await? {
            print(&format!("\n{}", health::local(node, now())))?;
        }
    }
    Ok(exit)
}

async fn follow(
    client: &Client,
    request: RunRequest,
    interrupt: &mut Interrupt,
    output: Output,
) -> Result<Exit> {
    let mut follower = Follower::new(client.submit(request).await?);
    tokio::select! {
        ended = follower.until_end(client) => ended?,
        () = interrupt.wait() => {
            client.cancel(follower.run.id).await?;
            follower.until_end(client).await?;
        }
    }
    follower.conclude(output)
}
