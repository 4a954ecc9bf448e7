//! The coordinator. The `engine` runs the scheduler and is the store's one writer. The `agents`
//! service feeds it, and the `operators` service answers from the store without passing through it.

mod agents;
mod allowance;
mod engine;
mod intake;
mod operators;
mod reader;
mod sessions;
mod streams;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpufarm_model::{Catalogue, Selection, Timestamp};
use gpufarm_rules::health::Policy;
use gpufarm_rules::{Farm, Settings};
use gpufarm_store::Store;
use gpufarm_wire::pb::agent_server::AgentServer;
use gpufarm_wire::pb::operator_server::OperatorServer;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use crate::agents::Agents;
use crate::engine::Engine;
use crate::operators::Operators;
use crate::reader::Reader;

#[derive(Debug, Clone)]
pub struct Config {
    pub catalogue: Catalogue,
    /// The built-in profiles, as names and texts.
    pub profiles: &'static [(&'static str, &'static str)],
    /// How long a pass keeps a device healthy.
    pub freshness: Duration,
    /// How long a node may be away before its `once` work goes to another.
    pub lease: Duration,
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

/// Serves until the store fails. To stop it, drop it: all that was acknowledged is on disk.
pub async fn serve(listener: TcpListener, store: Arc<dyn Store>, config: Config) -> Error {
    let Err(error) = try_serve(listener, store, config).await;
    error
}

async fn try_serve(
    listener: TcpListener,
    store: Arc<dyn Store>,
    config: Config,
) -> Result<Infallible, Error> {
    let default = Selection::default();
    let quick = default.read_profile(config.profiles).map_err(stopped)?;
    let quick = default.cases(quick.as_ref(), &config.catalogue).map_err(stopped)?;
    let policy = Policy {
        required: quick.into_iter().map(|case| case.name).collect(),
        freshness: config.freshness,
    };

    let settings = Settings {
        catalogue: config.catalogue,
        profiles: config.profiles,
        lease: config.lease,
        policy,
    };
    let farm = Farm::restore(settings.clone(), store.load()?, now(), fastrand::u64(..));
    let (engine, running) = Engine::start(farm, store.clone());
    let reader = Reader::new(store, settings, engine.roll());

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<OperatorServer<Operators>>().await;
    reporter.set_serving::<AgentServer<Agents>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(gpufarm_wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let serving = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(stopped)?)
        .add_service(reflection().build_v1alpha().map_err(stopped)?)
        .add_service(AgentServer::new(Agents::new(engine.clone())))
        .add_service(OperatorServer::new(Operators { engine, reader }))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    tokio::select! {
           served = serving => served.map_err(stopped)?,
    ended = running => ended?,
       }
    Err(stopped("its listener was closed"))
}
