use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gpufarm_daemon::{Agent, Config};
use gpufarm_pki::{Credentials, Key};
use gpufarm_wire::Coordinators;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin, stdin};
use tokio::time::timeout;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;
use crate::signals::Interrupt;
use crate::site::SiteTests;
use crate::via::protocol::{FromGuest, Invitation, SILENCE};

/// A firewall that drops packets never answers.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Be a node's agent for one `farmctl run --via`, which starts this
#[derive(Debug, Args)]
#[command(hide = true)]
pub struct Guest {
    /// A folder that is removed afterwards
    folder: PathBuf,
}

impl Guest {
    pub async fn run(self, context: &Context) -> Result {
        let (mut interrupt, mut input) = (Interrupt::catch()?, BufReader::new(stdin()).lines());
        let key = Key::generate()?;
        print(&FromGuest::Key(key.public()?).line())?;
        let Some(line) = next_line(&mut input).await else { return Ok(Exit::Incomplete) };
        let invitation: Invitation = serde_json::from_str(&line).map_err(Failure::input)?;
        let credentials = Credentials::new(key, invitation.issued())?;
        let addresses = invitation.addresses.parse().map_err(Failure::input)?;
        let coordinators = Coordinators::in_memory(addresses, &credentials)?;

        let host_is_gone = async { while next_line(&mut input).await.is_some() {} };
        let mut dismissed = std::pin::pin!(async {
            tokio::select! { () = host_is_gone => {}, () = interrupt.wait() => {} }
        });
        let start = async {
            reach(&coordinators).await?;
            Ok::<_, Failure>(Agent::start(self.config(context, invitation)?).await?)
        };
        let agent = tokio::select! {
            agent = start => agent?,
            () = &mut dismissed => return Ok(Exit::Incomplete),
        };
        let announce = async {
            agent.connected().wait_for(|&connected| connected).await.ok();
            print(&FromGuest::Connected.line())?;
            std::future::pending().await
        };
        let ended = tokio::select! {
            error = agent.serve(&coordinators, None) => Err(error.into()),
            ended = announce => ended,
            () = dismissed => Ok(Exit::Pass),
        };
        agent.stop().await;
        ended
    }

    /// The config file may be in a home folder that all nodes share, so it names neither the node
    /// nor any folder to write in.
    fn config(
        self,
        context: &Context,
        Invitation { node, flags, .. }: Invitation,
    ) -> Result<Config> {
        let (catalogue, site_tests) = SiteTests { site_tests: flags.site_tests }.load(context)?;
        let mut idle = context.idle_check()?;
        // The job that occupies the node is this one.
        idle.command.retain(|_| std::env::var_os("SLURM_JOB_ID").is_none());
        Ok(Config {
            name: node,
            labels: context.agent.labels.clone(),
            include_cpu: flags.include_cpu || context.agent.include_cpu,
            ports: crate::ports::PortNames { port_names: flags.ports }.or_configured(context),
            catalogue,
            site_tests,
            idle,
            kernel_cache: self.folder.join("kernels"),
            data: self.folder,
            transient: true,
            boot: gpufarm_daemon::boot_id(),
        })
    }
}

/// Returns `None` once the host has hung up or fallen silent.
async fn next_line(input: &mut Lines<BufReader<Stdin>>) -> Option<String> {
    timeout(SILENCE, input.next_line()).await.ok()?.ok()?
}

async fn reach(coordinators: &Coordinators) -> Result<()> {
    match timeout(CONNECT_TIMEOUT, coordinators.connect()).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(Failure::new(
            Exit::Coordinator,
            format!(
                "the node cannot reach {}: give --listen an address and a port that it can reach",
                coordinators.addresses
            ),
        )),
    }
}
