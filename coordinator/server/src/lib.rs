//! The coordinator. For each `term` in which it leads, the `engine` runs the scheduler and the
//! `committer` writes the store. The `agents` service feeds them, and the `operators` service
//! answers through the `reader` without passing through them.

mod agents;
mod allowance;
mod committer;
mod engine;
mod intake;
mod operators;
mod reader;
mod sessions;
mod streams;
mod term;
mod upkeep;

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use gpufarm_model::{Catalogue, Timestamp};
use gpufarm_wire::pb::agent_server::AgentServer;
use gpufarm_wire::pb::operator_server::OperatorServer;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use crate::agents::Agents;
use crate::operators::Operators;
pub use crate::term::Candidacy;
use crate::term::Term;

#[derive(Debug, Clone)]
pub struct Config {
    pub catalogue: Catalogue,
    /// The built-in profiles, as names and texts.
    pub profiles: &'static [(&'static str, &'static str)],
    /// How long a pass keeps a device healthy.
    pub freshness: Duration,
    /// How long a node may be away before its `once` work goes to another.
    pub lease: Duration,
    /// How long after a run has ended its results may be pruned. Unset, they never are.
    pub retention: Option<Duration>,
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
pub async fn serve(listener: TcpListener, candidacy: Candidacy, config: Config) -> Error {
    let Err(error) = try_serve(listener, candidacy, config).await;
    error
}

async fn try_serve(
    listener: TcpListener,
    mut candidacy: Candidacy,
    config: Config,
) -> Result<Infallible, Error> {
    let mut incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    loop {
        let turn_away =
            async { while tokio_stream::StreamExt::next(&mut incoming).await.is_some() {} };
        let mandate = tokio::select! {
            biased;
            mandate = candidacy.win() => mandate?,
            () = turn_away => return Err(stopped("its listener was closed")),
        };
        let (term, ended) = Term::begin(mandate, &config)?;
        if candidacy.is_shared() {
            tracing::info!("leading");
        }
        tokio::select! {
            served = lead(&mut incoming, term) => return served,
            error = ended => match error {
                Error::Store(error) if candidacy.is_shared() => tracing::warn!("stopped leading: {error}"),
                error => return Err(error),
            },
        }
    }
}

async fn lead(
    incoming: &mut TcpIncoming,
    Term { engine, reader, upkeep }: Term,
) -> Result<Infallible, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<OperatorServer<Operators>>().await;
    reporter.set_serving::<AgentServer<Agents>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(gpufarm_wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(stopped)?)
        .add_service(reflection().build_v1alpha().map_err(stopped)?)
        .add_service(AgentServer::new(Agents::new(engine.clone())))
        .add_service(OperatorServer::new(Operators { engine, reader, upkeep }))
        .serve_with_incoming(incoming)
        .await
        .map_err(stopped)?;
    Err(stopped("its listener was closed"))
}
