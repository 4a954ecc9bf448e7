use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gpufarm_model::{format_duration, parse_duration};
use gpufarm_report::text::quoted;
use gpufarm_server::{AccessControl, Automation, LeaderElection, Socket};
use gpufarm_wire::Address;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::location::StoreArgs;
use crate::signals::Interrupt;

const FRESHNESS: Duration = Duration::from_secs(7 * 86_400);
/// Leaves an agent several attempts at each renewal.
const MIN_LIFETIME: Duration = Duration::from_secs(3600);
const MIN_RETENTION: Duration = Duration::from_secs(86_400);
const LEASE: Duration = Duration::from_secs(15);

/// Run the coordinator
///
/// Without TLS it listens on loopback, and admits only its own user and root. `farmctl pki init` sets
/// up mutual TLS for everybody else.
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  farmctl coordinator --listen 0.0.0.0:7420 --data /var/lib/gpufarm"
)]
pub struct Coordinator {
    /// The address to listen on [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR", env = "FARM_LISTEN")]
    listen: Option<String>,
    /// Also serves the dashboard and Prometheus's metrics here, as in 127.0.0.1:7421. With TLS they
    /// take a password from `farmctl pki password`
    #[arg(long, value_name = "ADDR", env = "FARM_HTTP")]
    http: Option<String>,
    #[command(flatten)]
    place: StoreArgs,
    /// Serves TLS with the CA and the certificate in this folder [default beyond loopback:
    /// ~/.config/gpufarm/pki]
    #[arg(long, value_name = "DIR", env = "FARM_PKI")]
    pki: Option<PathBuf>,
    /// How long the certificates that it issues last. They are renewed halfway [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    certificate_lifetime: Option<Duration>,
    /// How long a pass keeps a device healthy [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    freshness: Option<Duration>,
    /// How long a node may be away before a new run skips it, and another node takes its
    /// `--coverage once` work [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// Removes the results of runs that ended this long ago, except failures and passes that still
    /// count. At least 1d [default: keeps all]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retention: Option<Duration>,
}

impl Coordinator {
    pub async fn run(self, context: &Context) -> Result {
        let mut interrupt = Interrupt::catch()?;
        let listen = self.listen.clone().or_else(|| context.server.listen.clone());
        let listen = listen.unwrap_or_else(|| format!("127.0.0.1:{}", Address::DEFAULT_PORT));
        let address = resolve("--listen", &listen).await?;
        let tls = self.tls(context, address)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let dashboard = self.dashboard(context, tls.is_some()).await?;
        let automation = crate::automation::read(context)?;
        let retention = self.retention(context)?;
        let location = self.place.location(&context.server)?;
        let candidacy = LeaderElection::declare(location.clone()).await?;
        let listener = bind("--listen", address)?;
        let dashboard = dashboard.map(|address| bind("--http", address)).transpose()?;

        raise_file_limit();
        let address = listener.local_addr().unwrap_or(address);
        if let Some(Ok(address)) = dashboard.as_ref().map(TcpListener::local_addr) {
            tracing::info!("the dashboard is at {scheme}://{address}");
        }
        tracing::info!("listening on {scheme}://{address} with the store in {location}");
        match retention.map(format_duration) {
            Some(age) => {
                tracing::info!("retention removes the passes of runs that ended over {age} ago")
            }
            None => tracing::info!("retention is off: all results are kept"),
        }
        let config = gpufarm_server::Config {
            retention,
            automation,
            access: tls.unwrap_or_else(AccessControl::plain),
            ..server_config(context, self.freshness, self.lease)
        };
        tokio::select! {
            error = gpufarm_server::serve(Socket::Tcp(listener), dashboard, candidacy, config) => Err(error.into()),
            () = interrupt.wait() => Ok(Exit::Pass),
        }
    }

    fn retention(&self, context: &Context) -> Result<Option<Duration>> {
        match self.retention.or(context.server.retention) {
            Some(age) if age < MIN_RETENTION => Err(Failure::input(format!(
                "a retention of {} is under a day: m means minutes, so write six months as 180d",
                format_duration(age)
            ))),
            retention => Ok(retention),
        }
    }

    async fn dashboard(&self, context: &Context, has_tls: bool) -> Result<Option<SocketAddr>> {
        let Some(http) = self.http.as_ref().or(context.server.http.as_ref()) else {
            return Ok(None);
        };
        let address = resolve("--http", http).await?;
        if has_tls || address.ip().to_canonical().is_loopback() {
            return Ok(Some(address));
        }
        Err(Failure::input(format!(
            "other hosts can reach --http {address}, and the dashboard shows serial numbers, so it \
             takes TLS: run `farmctl pki init` and give --pki, or serve it on 127.0.0.1"
        )))
    }

    /// Returns `None` on loopback with no --pki.
    fn tls(&self, context: &Context, address: SocketAddr) -> Result<Option<AccessControl>> {
        let is_asked = self.pki.is_some() || context.server.pki.is_some();
        if !is_asked && address.ip().to_canonical().is_loopback() {
            return Ok(None);
        }
        let folder = context.pki(self.pki.clone())?;
        if !folder.is_in_use() {
            return Err(Failure::input(format!(
                "serving {address} takes TLS, and {0} holds no certificate: run `farmctl pki init \
                 --pki {0}`",
                quoted(&folder.0.to_string_lossy())
            )));
        }
        let lifetime = self.certificate_lifetime.or(context.server.certificate_lifetime);
        if lifetime.is_some_and(|lifetime| lifetime < MIN_LIFETIME) {
            return Err(Failure::input("give a --certificate-lifetime of an hour or more"));
        }
        Ok(Some(AccessControl::tls(folder, lifetime.unwrap_or(gpufarm_pki::LIFETIME))?))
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
        severities: context.severities.clone(),
        lease: lease.or(context.server.lease).unwrap_or(LEASE),
        retention: None,
        access: AccessControl::plain(),
        automation: Automation::default(),
    }
}

/// Each agent holds a connection, and the usual soft limit is a thousand.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}

pub async fn resolve(flag: &str, listen: &str) -> Result<SocketAddr> {
    let addresses = lookup_host(listen).await.into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        Failure::input(format!("{flag} {listen:?} is no address: write it as in 127.0.0.1:7420"))
    })
}

pub fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // As long a backlog as the kernel allows, since a fleet comes back all at once.
        socket.listen(u16::MAX.into())
    };
    listen().map_err(|error| {
        Failure::input(match error.kind() {
            io::ErrorKind::AddrInUse => format!(
                "the port {address} is in use: stop what listens there, or give another {flag}"
            ),
            _ => format!("cannot listen on {address}: {error}; give another {flag}"),
        })
    })
}
