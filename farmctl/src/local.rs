//! A coordinator and an agent in this process, for the commands that test their own node. They
//! talk through memory, so that no other process can reach them.

use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::{Agent, IdleCheck};
use gpufarm_model::{NodeFilter, NodeName, PortName, RunRequest, Selection};
use gpufarm_server::{LeaderElection, Socket};
use gpufarm_store::Location;
use gpufarm_wire::{Address, Client};

use crate::commands::coordinator::server_config;
use crate::config::{Context, kernel_cache};
use crate::exit::Result;
use crate::site::SiteTests;

#[derive(Debug, Args)]
pub struct Local {
    /// Tests CPU devices too
    #[arg(long)]
    pub include_cpu: bool,
    /// The node's name [default: the host's]
    #[arg(long, env = "FARM_NAME")]
    name: Option<NodeName>,
    #[command(flatten)]
    pub site: SiteTests,
}

/// How the agent is set up.
pub struct Setting {
    pub data: PathBuf,
    pub idle: IdleCheck,
    pub ports: Vec<PortName>,
}

impl Local {
    /// Calls `operate` with a request for this selection on this node, once the agent is connected.
    pub async fn serve<T>(
        self,
        context: &Context,
        Setting { data, idle, ports }: Setting,
        selection: Selection,
        operate: impl AsyncFnOnce(&Client, &Agent, RunRequest) -> Result<T>,
    ) -> Result<T> {
        let config = server_config(context, None, None);
        let (catalogue, site_tests) = self.site.load(context)?;
        // A slip of the keyboard should not have to wait for the GPUs to be found.
        selection.cases(selection.read_profile(config.profiles)?.as_ref(), &catalogue)?;

        let name = context.node_name(self.name)?;
        let candidacy = LeaderElection::declare(Location::Folder(data.clone())).await?;
        let (address, callers) = Address::in_process();
        let agent = Agent::start(gpufarm_daemon::Config {
            name: name.clone(),
            labels: context.agent.labels.clone(),
            include_cpu: self.include_cpu || context.agent.include_cpu,
            ports,
            catalogue,
            site_tests,
            idle,
            kernel_cache: kernel_cache(&data),
            data,
            transient: true,
            boot: gpufarm_daemon::boot_id(),
        })
        .await?;

        let nodes = NodeFilter::named([name]);
        let request = RunRequest { selection, nodes, ..RunRequest::default() };
        let coordinators = address.clone().into();
        let operate = async {
            agent.connected().wait_for(|&connected| connected).await.ok();
            let ended = operate(&Client::new(address), &agent, request).await;
            agent.stop().await;
            ended
        };
        tokio::select! {
            ended = operate => ended,
            error = gpufarm_server::serve(Socket::InProcess(callers), None, candidacy, config) => Err(error.into()),
            error = agent.serve(&coordinators, None) => Err(error.into()),
        }
    }
}
