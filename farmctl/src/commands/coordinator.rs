use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use gpufarm_model::parse_duration;
use gpufarm_server::Candidacy;
use gpufarm_wire::Address;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, lookup_host};

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::location::Place;
use crate::signals::Interrupt;

const FRESHNESS: Duration = Duration::from_secs(7 * 86_400);
const LEASE: Duration = Duration::from_secs(15);

/// Run the coordinator
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  farmctl coordinator --listen 0.0.0.0:7420 --insecure --data /var/lib/gpufarm"
)]
pub struct Coordinator {
    /// The address to listen on [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR", env = "FARM_LISTEN")]
    listen: Option<String>,
    #[command(flatten)]
    place: Place,
    /// Listens beyond loopback without TLS, so that whoever reaches the port may use the farm
    #[arg(long)]
    insecure: bool,
    /// How long a pass keeps a device healthy [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    freshness: Option<Duration>,
    /// How long a node may be away before a new run counts it absent, and its `once` work goes to
    /// another [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// Removes the results of runs that ended this long ago, but for failures and what a device's
    /// standing rests on [default: keeps all]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retention: Option<Duration>,
}

impl Coordinator {
    pub async fn run(self, context: &Context) -> Result {
        let mut interrupt = Interrupt::catch()?;
        let listen = self.listen.or_else(|| context.server.listen.clone());
        let listen = listen.unwrap_or_else(|| format!("127.0.0.1:{}", Address::DEFAULT_PORT));
        let address = resolve(&listen, self.insecure || context.server.insecure).await?;
        let location = self.place.location(&context.server)?;
        let candidacy = Candidacy::declare(location.clone()).await?;
        let listener =
            TcpListener::bind(address).await.map_err(|error| cannot_listen(address, &error))?;

        // Each agent holds a connection, and the usual soft limit is a thousand.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
        let address = listener.local_addr().unwrap_or(address);
        tracing::info!("listening on http://{address} with the store in {location}");
        let retention = self.retention.or(context.server.retention);
        let config = gpufarm_server::Config {
            retention,
            ..server_config(context, self.freshness, self.lease)
        };
        tokio::select! {
            error = gpufarm_server::serve(listener, candidacy, config) => Err(error.into()),
            () = interrupt.wait() => Ok(Exit::Pass),
        }
    }
}

pub fn server_config(
    context: &Context,
    freshness: Option<Duration>,
    lease: Option<Duration>,
) -> gpufarm_server::Config {
    gpufarm_server::Config {
        catalogue: gpufarm_suites::catalogue(),
        profiles: gpufarm_suites::PROFILES,
        freshness: freshness.or(context.server.freshness).unwrap_or(FRESHNESS),
        lease: lease.or(context.server.lease).unwrap_or(LEASE),
        retention: None,
    }
}

async fn resolve(listen: &str, insecure: bool) -> Result<SocketAddr> {
    let addresses = lookup_host(listen).await.into_iter().flatten();
    let Some(address) = addresses.min_by_key(SocketAddr::is_ipv6) else {
        return Err(Failure::input(format!(
            "--listen {listen:?} is no address: write it as in 127.0.0.1:7420"
        )));
    };
    if insecure || address.ip().to_canonical().is_loopback() {
        return Ok(address);
    }
    Err(Failure::input(format!(
        "{address} can be reached from other hosts, and without TLS any of them could use the farm: \
         add --insecure if you trust the network, or listen on 127.0.0.1"
    )))
}

fn cannot_listen(address: SocketAddr, error: &io::Error) -> Failure {
    Failure::input(match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "the port {address} is in use: stop what listens there, or give another --listen"
        ),
        _ => format!("cannot listen on {address}: {error}; give another --listen"),
    })
}
