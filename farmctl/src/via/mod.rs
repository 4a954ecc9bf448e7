//! `farmctl run --via`: a farm that lasts for one run. This process is its coordinator, and it starts
//! a guest agent on each node. No key of that farm is ever written to a file.

mod launch;
pub mod protocol;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::Args;
use gpufarm_model::text::counted;
use gpufarm_model::{
    Declaration, Identity, NodeFilter, NodeName, Role, RunRequest, Selection, hostlist,
};
use gpufarm_pki::{Authority, CertificateSubject, Credentials, Key, Validity};
use gpufarm_report::text::safe;
use gpufarm_server::{AccessControl, LeaderElection, Socket};
use gpufarm_store::Location;
use gpufarm_wire::{Client, Coordinators};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::launch::{Binary, Launcher, Logins, News};
pub use self::protocol::AgentFlags;
use self::transport::Transport;
use crate::commands::coordinator::{bind, raise_file_limit, resolve, server_config};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::note;
use crate::select::Hosts;
use crate::signals::Interrupt;

/// Longer than any run. The certificates are worthless once this process has ended.
const LIFETIME: Duration = Duration::from_secs(365 * 86_400);
/// Each node costs this host a process.
const MAX_NODES: usize = 2000;
const MAX_ADDRESSES: usize = 16;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
#[command(next_help_heading = "Other nodes")]
pub struct Via {
    /// Tests other nodes instead of this one, and reaches them in this way
    #[arg(long, value_enum)]
    via: Option<Transport>,
    /// The nodes, as a Slurm hostlist such as 'gpu[01-64]' [default with srun: the whole allocation]
    #[arg(long, value_name = "HOSTLIST", requires = "via")]
    nodes: Vec<Hosts>,
    /// The address here at which the nodes reach this run [default: every address, on a free port]
    #[arg(long, value_name = "ADDR", requires = "via")]
    listen: Option<String>,
    /// One more argument for ssh or srun, as in --via-arg=-lubuntu
    #[arg(long, value_name = "ARG", requires = "via", allow_hyphen_values = true)]
    via_arg: Vec<String>,
}

pub struct Cluster {
    transport: Transport,
    nodes: BTreeSet<NodeName>,
    listen: String,
    arguments: Vec<String>,
}

impl Via {
    /// Returns `None` for a run on this node.
    pub fn cluster(self) -> Result<Option<Cluster>> {
        let Some(transport) = self.via else { return Ok(None) };
        let mut nodes: BTreeSet<_> = self.nodes.into_iter().flat_map(|hosts| hosts.0).collect();
        if transport == Transport::Srun {
            let allocation = std::env::var("SLURM_JOB_NODELIST").map_err(|_| {
                Failure::input("--via srun needs an allocation: run it under salloc or sbatch")
            })?;
            if nodes.is_empty() {
                nodes = hostlist::expand(&allocation).map_err(Failure::input)?;
            }
        }
        match nodes.len() {
            0 => Err(Failure::input("--via ssh needs --nodes, as in --nodes 'gpu[01-64]'")),
            1..=MAX_NODES => {
                let listen = self.listen.unwrap_or("0.0.0.0".into());
                // An address alone takes any free port.
                let listen = listen.parse().map_or(listen, |ip| SocketAddr::new(ip, 0).to_string());
                Ok(Some(Cluster { transport, nodes, listen, arguments: self.via_arg }))
            }
            _ => Err(Failure::input(format!(
                "--via takes {MAX_NODES} nodes at most: split them, or install agents on them"
            ))),
        }
    }
}

impl Cluster {
    /// Calls `operate` once every node has an agent or is known to be out of reach.
    pub async fn serve(
        self,
        context: &Context,
        data: &Path,
        selection: Selection,
        flags: AgentFlags,
        operate: impl AsyncFnOnce(&Client, RunRequest, &mut Interrupt) -> Result,
    ) -> Result {
        let mut interrupt = Interrupt::catch()?;
        let config = server_config(context, None, None);
        // Its cases cannot be checked yet, since only the nodes know the site's.
        selection.read_profile(config.profiles)?;
        let election = LeaderElection::declare(Location::Folder(data.into())).await?;
        raise_file_limit();
        let listener = bind("--listen", resolve("--listen", &self.listen).await?)?;
        let bound = listener.local_addr().map_err(Failure::input)?;
        let hosts = addresses_of(bound.ip())?;
        let addresses = hosts.iter().map(|&ip| SocketAddr::new(ip, bound.port()).to_string());
        let addresses = Vec::from_iter(addresses).join(",");

        let now = SystemTime::now().into();
        let (authority, validity) = (Authority::generate(now)?, Validity::starting(now, LIFETIME));
        let certify = |subject| {
            let key = Key::generate()?;
            let issued = authority.issue(subject, &key.public()?, validity)?;
            Credentials::new(key, issued)
        };
        let hosts = Vec::from_iter(hosts.iter().map(IpAddr::to_string));
        let access = AccessControl::temporary(certify(CertificateSubject::Coordinator(&hosts))?)?;
        let operator = operator()?;
        let own = certify(CertificateSubject::Member(&operator))?;
        let client =
            Client::new(Coordinators::in_memory(addresses.parse().map_err(Failure::input)?, &own)?);

        let binary = Binary::own()
            .map_err(|e| Failure::input(format!("cannot read farmctl itself: {e}")))?;
        let Self { transport, nodes, arguments, .. } = self;
        let logins = Logins::default();
        let launcher = Launcher {
            transport,
            arguments,
            authority,
            validity,
            addresses,
            flags,
            binary,
            logins,
        };
        let visit = async {
            note(format!(
                "Starting an agent on {} through {}.",
                counted(nodes.len(), "node"),
                transport.program()
            ));
            let mut guests = Guests::start(launcher, &nodes);
            let arrivals = tokio::select! {
                unreachable = guests.arrivals(nodes.clone()) => Some(unreachable),
                () = interrupt.wait() => None,
            };
            let test = async {
                let cancelled =
                    || Failure::new(Exit::Incomplete, "interrupted: nothing was tested");
                let unreachable = arrivals.ok_or_else(cancelled)?;
                expect(&client, unreachable.keys().cloned().collect()).await?;
                let nodes = NodeFilter::named(nodes);
                let request = RunRequest { selection, nodes, unreachable, ..RunRequest::default() };
                operate(&client, request, &mut interrupt).await
            };
            let ended = tokio::select! { ended = test => ended, never = guests.report_losses() => match never {} };
            tokio::select! { () = guests.dismiss() => {}, () = interrupt.wait() => {} }
            ended
        };
        let config = gpufarm_server::Config { access, ..config };
        tokio::select! {
            ended = visit => ended,
            error = gpufarm_server::serve(Socket::Tcp(listener), None, election, config) => Err(error.into()),
        }
    }
}

struct Guests {
    tasks: JoinSet<()>,
    news: mpsc::Receiver<(NodeName, News)>,
    dismissal: watch::Sender<()>,
}

impl Guests {
    fn start(launcher: Launcher, nodes: &BTreeSet<NodeName>) -> Self {
        // Each says two things at most.
        let (sender, news) = mpsc::channel(2 * nodes.len());
        let (launcher, dismissal) = (Arc::new(launcher), watch::Sender::new(()));
        let host = |node: &NodeName| {
            launcher.clone().host(node.clone(), sender.clone(), dismissal.subscribe())
        };
        Self { tasks: nodes.iter().map(host).collect(), news, dismissal }
    }

    /// Waits for each of these nodes, and returns those that have no agent, with the reasons.
    async fn arrivals(&mut self, mut awaited: BTreeSet<NodeName>) -> BTreeMap<NodeName, String> {
        let mut unreachable = BTreeMap::new();
        while !awaited.is_empty() {
            match tokio::time::timeout(PROGRESS_INTERVAL, self.news.recv()).await {
                Ok(Some((node, news))) => {
                    awaited.remove(&node);
                    if let News::Ended(why) = news {
                        unreachable.insert(node, why);
                    }
                }
                Ok(None) => break,
                Err(_) => note(format!("Waiting for {}.", hostlist::fold(&awaited))),
            }
        }
        unreachable
    }

    async fn report_losses(&mut self) -> std::convert::Infallible {
        while let Some((node, news)) = self.news.recv().await {
            if let News::Ended(why) = news {
                note(format!("Lost {node}: {}", safe(&why)));
            }
        }
        std::future::pending().await
    }

    /// Returns once every guest has cleaned up and gone.
    async fn dismiss(self) {
        drop(self.dismissal);
        self.tasks.join_all().await;
    }
}

/// Makes nodes that have no agent part of the fleet, so that no later verdict leaves them out.
async fn expect(client: &Client, nodes: BTreeSet<NodeName>) -> Result<()> {
    if !nodes.is_empty() {
        client
            .import_inventory(vec![Declaration { nodes, ..Declaration::default() }], false)
            .await?;
    }
    Ok(())
}

/// The addresses that a socket which is bound to `ip` has. A guest tries them all at once.
fn addresses_of(ip: IpAddr) -> Result<Vec<IpAddr>> {
    if !ip.is_unspecified() {
        return Ok(vec![ip]);
    }
    let interfaces = if_addrs::get_if_addrs().map_err(|error| {
        Failure::input(format!("cannot list this host's addresses ({error}): give --listen"))
    })?;
    let usable =
        interfaces.iter().filter(|it| !it.is_link_local() && (ip.is_ipv6() || it.ip().is_ipv4()));
    let mut addresses = Vec::from_iter(usable.map(|interface| interface.ip()));
    addresses.sort_by_key(IpAddr::is_loopback);
    addresses.truncate(MAX_ADDRESSES);
    Ok(addresses)
}

/// The user, as the audit log will name them.
fn operator() -> Result<Identity> {
    let user = std::env::var("USER").ok().and_then(|name| name.parse().ok());
    let name = user.map_or_else(|| "admin".parse(), Ok).map_err(Failure::input)?;
    Ok(Identity { role: Role::Operator, name })
}
