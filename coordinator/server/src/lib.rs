//! The coordinator. For each `term` in which it leads, the `engine` runs the scheduler and the
//! `committer` writes the store. The `agents` service feeds them, and the `operators` service
//! answers through the `reader` without passing through them. So does the `web` server.

mod access;
mod engine;
mod grpc;
mod reader;
mod tasks;
mod transport;
mod web;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpufarm_model::bounds::IMPORT_BYTES;
use gpufarm_model::{Catalogue, Timestamp};
use gpufarm_wire::pb::operator_server::OperatorServer;
use gpufarm_wire::pb::security_server::SecurityServer;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::service::Routes;

pub use crate::access::AccessControl;
use crate::access::service::{MAX_REQUEST_BYTES, Security};
pub use crate::engine::term::LeaderElection;
use crate::engine::term::Term;
use crate::grpc::agents::Agents;
use crate::grpc::operators::Operators;
pub use crate::tasks::automation::{Automation, OnChange, Webhook};
use crate::transport::connections::{Budget, Connections};
use crate::transport::handshake_limiter::HandshakeLimiter;
use crate::transport::listener::Listener;
pub use crate::transport::listener::Socket;
use crate::web::Dashboard;

#[derive(Debug, Clone)]
pub struct Config {
    pub catalogue: Catalogue,
    /// The built-in profiles, as names and texts.
    pub profiles: &'static [(&'static str, &'static str)],
    /// How long a pass keeps a device healthy.
    pub freshness: Duration,
    pub severities: gpufarm_model::Severities,
    /// How long a node may be away before its `once` work goes to another.
    pub lease: Duration,
    /// How long after a run has ended its results may be pruned. Unset, they never are.
    pub retention: Option<Duration>,
    pub access: AccessControl,
    pub automation: Automation,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] gpufarm_store::Error),
    #[error("the coordinator stopped: {0}")]
    Stopped(String),
}

fn stopped(cause: impl ToString) -> Error {
    Error::Stopped(cause.to_string())
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Leads whenever it can, until a store that is its own fails. To stop it, drop it: all that was
/// acknowledged is on disk.
pub async fn serve(
    socket: Socket,
    dashboard: Option<TcpListener>,
    candidacy: LeaderElection,
    config: Config,
) -> Error {
    let budget = Budget::of_process(dashboard.is_some());
    let (site, sites) = watch::channel(None);
    // On a task of its own, which ends with this, so that it answers while a term is being loaded.
    let mut web = tokio::task::JoinSet::new();
    if let Some(socket) = dashboard {
        web.spawn(web::serve(socket, budget.dashboard, sites, config.access.clone()));
    }
    let Err(error) = try_serve(socket, budget.grpc, site, candidacy, config).await;
    error
}

async fn try_serve(
    mut socket: Socket,
    capacity: usize,
    site: watch::Sender<Option<Arc<Dashboard>>>,
    mut candidacy: LeaderElection,
    config: Config,
) -> Result<Infallible, Error> {
    loop {
        site.send_replace(None);
        config.access.load(Vec::new());
        let mut mandate = tokio::select! {
            biased;
            mandate = candidacy.win() => mandate?,
            never = transport::listener::turn_away(&mut socket) => match never {},
        };
        config.access.load(std::mem::take(&mut mandate.records.credentials));
        let (term, ended) = Term::begin(mandate, &config)?;
        site.send_replace(Some(Dashboard::new(&term).into()));
        if candidacy.is_shared() {
            tracing::info!("leading");
        }
        tokio::select! {
            served = lead(&mut socket, capacity, term, config.access.clone()) => return served,
            error = ended => match error {
                Error::Store(error) if candidacy.is_shared() => tracing::warn!("stopped leading: {error}"),
                error => return Err(error),
            },
        }
    }
}

async fn lead(
    socket: &mut Socket,
    capacity: usize,
    Term { engine, reader, maintenance }: Term,
    access: AccessControl,
) -> Result<Infallible, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<OperatorServer<Operators>>().await;
    reporter.set_serving::<Agents>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(gpufarm_wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let security =
        Security { access: access.clone(), engine: engine.clone(), reader: reader.clone() };
    let operators = OperatorServer::new(Operators { engine: engine.clone(), reader, maintenance });
    let importer = operators.clone().max_decoding_message_size(IMPORT_BYTES);
    let routes = Routes::new(health)
        .add_service(SecurityServer::new(security).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1().map_err(stopped)?)
        .add_service(reflection().build_v1alpha().map_err(stopped)?)
        .add_service(Agents::new(engine.clone()))
        .add_service(operators)
        .into_axum_router()
        .route_service("/gpufarm.v1.Operator/ImportInventory", importer);
    let routes = Routes::from(routes).prepare();
    let (handshake_limiter, connections) = (HandshakeLimiter::new(), Connections::new(capacity));
    Ok(Listener { access, engine, routes, handshake_limiter, connections }.serve(socket).await)
}
