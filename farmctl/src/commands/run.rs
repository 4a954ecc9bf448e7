use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::Agent;
use gpufarm_model::{Labels, NodeFilter, NodeName, RunRequest};
use gpufarm_report::health;
use gpufarm_server::Candidacy;
use gpufarm_store::Location;
use gpufarm_wire::{Address, Client};
use tokio::net::TcpListener;

use super::{coordinator, devices, now};
use crate::config::{Context, data_folder, kernel_cache};
use crate::exit::{Failure, Result};
use crate::follow::Follower;
use crate::output::{Format, Output, note, print};
use crate::select::Select;
use crate::signals::Interrupt;
use crate::site::SiteTests;

/// Test this node, with no coordinator to start
///
/// The results are kept, and `farmctl coordinator` opens the same --data. Ctrl-C cancels the run.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl run\n  farmctl run --suite sort --backend hip --seed 7"
)]
pub struct Run {
    /// Tests CPU devices too
    #[arg(long)]
    include_cpu: bool,
    /// Where results are kept [default: ~/.local/share/gpufarm/farm]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    data: Option<PathBuf>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<NodeName>,
    #[command(flatten)]
    site: SiteTests,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    select: Select,
}

impl Run {
    pub async fn run(self, context: &Context) -> Result {
        let config = coordinator::server_config(context, None, None);
        let (catalogue, site_tests) = self.site.load(context)?;
        let selection = self.select.resolve()?;
        // A slip of the keyboard should not have to wait for the GPUs to be found.
        selection.cases(selection.read_profile(config.profiles)?.as_ref(), &catalogue)?;

        let (name, data) = (context.node_name(self.name)?, data_folder(self.data, "farm")?);
        let candidacy = Candidacy::declare(Location::Folder(data.clone())).await?;
        let no_loopback = |error| Failure::input(format!("cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_loopback)?;
        let address = listener.local_addr().map_err(no_loopback)?;
        let address: Address = address.to_string().parse().map_err(Failure::input)?;
        let agent = Agent::start(gpufarm_daemon::Config {
            name: name.clone(),
            labels: context.agent.labels.clone(),
            include_cpu: self.include_cpu || context.agent.include_cpu,
            catalogue,
            site_tests,
            kernel_cache: kernel_cache(&data),
            data,
            transient: true,
            boot: gpufarm_worker::boot_id(),
        })
        .await?;
        if agent.discovery().inventory.devices.iter().all(|device| device.access.is_empty()) {
            note(devices::found(&agent.discovery()).text());
        }

        let nodes = NodeFilter { names: [name].into(), labels: Labels::new() };
        let request = RunRequest { selection, nodes, ..RunRequest::default() };
        let coordinators = address.clone().into();
        let operate = async {
            agent.connected().wait_for(|&connected| connected).await.ok();
            let ended = operate(&Client::new(address.clone()), request, self.output).await;
            agent.stop().await;
            ended
        };
        tokio::select! {
            ended = operate => ended,
            error = gpufarm_server::serve(listener, None, candidacy, config) => Err(error.into()),
            error = agent.serve(&coordinators, None) => Err(error.into()),
        }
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
