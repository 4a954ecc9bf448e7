use std::path::PathBuf;

use clap::Args;
use gpufarm_daemon::Config;
use gpufarm_model::{Label, NodeName};
use gpufarm_pki::Folder;

use crate::config::{Context, data_folder, kernel_cache};
use crate::exit::{Exit, Result};
use crate::input::read_token;
use crate::ports::PortNames;
use crate::select::distinct;
use crate::signals::Interrupt;
use crate::site::SiteTests;

/// Run this node's agent, which dials the coordinator and takes its work
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  farmctl agent --coordinator head --join token.txt --label rack=r12"
)]
pub struct Agent {
    /// The node's name [default: its certificate's, or the host's]
    #[arg(long, env = "FARM_NAME")]
    name: Option<NodeName>,
    /// Where results wait for the coordinator [default: ~/.local/share/gpufarm/agent]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    data: Option<PathBuf>,
    /// Enrols with this token, or the one in this file, unless the node has valid credentials
    #[arg(long, value_name = "TOKEN|FILE", env = "FARM_JOIN", hide_env_values = true)]
    join: Option<PathBuf>,
    /// Tests CPU devices too
    #[arg(long)]
    include_cpu: bool,
    #[command(flatten)]
    ports: PortNames,
    /// Labels the node, for --where
    #[arg(long, value_name = "K=V", num_args = 1..)]
    label: Vec<Label>,
    #[command(flatten)]
    site: SiteTests,
}

impl Agent {
    pub async fn run(self, context: &Context) -> Result {
        let data = data_folder(self.data, context.agent.data.as_deref(), "agent")?;
        let named = context.agent.credentials.clone();
        let folder = Folder(named.clone().unwrap_or_else(|| data.join("credentials")));
        let token = match self.join.or_else(|| context.agent.join.clone()) {
            // A token's file may be taken away once it has done its work.
            Some(given) if folder.is_in_use() => read_token(&given).ok(),
            given => given.as_deref().map(read_token).transpose()?,
        };
        let has_tls = named.is_some() || token.is_some() || folder.is_in_use();
        let credentials = Some(folder).filter(|_| has_tls);
        let holder = credentials.as_ref().map(|folder| folder.credentials()?.certificate.claim());
        let holder =
            if token.is_some() { holder.and_then(|it| it.ok()) } else { holder.transpose()? };
        let certified = holder.and_then(|holder| holder.identity.name.as_str().parse().ok());
        let name = self.name.or_else(|| context.agent.name.clone()).or(certified);
        let coordinators = context.coordinators(credentials);
        let (catalogue, site_tests) = self.site.load(context)?;
        let agent = gpufarm_daemon::Agent::start(Config {
            name: context.node_name(name)?,
            labels: context
                .agent
                .labels
                .clone()
                .into_iter()
                .chain(distinct("--label", self.label)?)
                .collect(),
            include_cpu: self.include_cpu || context.agent.include_cpu,
            ports: self.ports.or_configured(context),
            catalogue,
            site_tests,
            idle: context.idle_check()?,
            kernel_cache: kernel_cache(&data),
            data,
            transient: false,
            boot: gpufarm_daemon::boot_id(),
        })
        .await?;

        let inventory = &agent.discovery().inventory;
        inventory.masks.iter().for_each(|mask| tracing::info!("obeying {mask:?}"));
        for device in &inventory.devices {
            tracing::info!("found the {} {} ({:?})", device.kind, device.id, device.model);
            device.unusable_reason.iter().for_each(|why| tracing::warn!("{}: {why}", device.id));
        }
        // It stays, since a node that has lost all its GPUs must still be able to say so.
        if inventory.devices.is_empty() {
            tracing::warn!("{}", gpufarm_report::wording::reason(&inventory.why_empty()));
        }

        let mut interrupt = Interrupt::catch()?;
        let ended = tokio::select! {
            error = agent.serve(&coordinators, token.as_ref()) => Err(error.into()),
            () = interrupt.wait() => Ok(Exit::Pass),
        };
        agent.stop().await;
        ended
    }
}
