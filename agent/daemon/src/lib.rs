//! The agent. It never calls a GPU library itself: workers do, and it keeps their deadlines.
//!
//! `link` takes orders and starts a `shard` for each. Shards and the `monitor` put records in the
//! `outbox`, which spools them and hands them back to `link` until they are acknowledged.

mod admission;
mod capture;
mod child;
mod condition;
mod discovery;
mod host_log;
mod kernel_log;
mod kubelet;
mod lines;
mod link;
mod look;
mod monitor;
mod nccl;
mod occupancy;
mod outbox;
mod processes;
mod rates;
mod sampler;
mod shard;
mod spool;
mod vacate;

use std::path::PathBuf;
use std::sync::Arc;

use gpufarm_model::bounds::{LimitExceeded, check_labels};
use gpufarm_model::{Catalogue, DeviceKind, Labels, NodeName, PortName};
use gpufarm_pki::JoinToken;
use gpufarm_site::SiteTest;
use gpufarm_wire::{ClientError, Coordinators};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::admission::Admission;
pub use crate::capture::Capture;
use crate::child::Spawner;
use crate::discovery::Discoverer;
pub use crate::discovery::Discovery;
pub use crate::kernel_log::boot_id;
pub use crate::look::{TELEMETRY_DEADLINE, discover, fabric_libraries, kernel_log, sample};
use crate::monitor::Monitor;
pub use crate::occupancy::IdleCheck;
use crate::occupancy::Occupancy;
use crate::outbox::Outbox;
use crate::spool::Spool;
pub use crate::vacate::{Vacated, vacate};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone)]
pub struct Config {
    pub name: NodeName,
    pub labels: Labels,
    pub include_cpu: bool,
    /// The network ports to use. If this is empty, they are all the RDMA ports.
    pub ports: Vec<PortName>,
    /// The cases that this binary's workers can run.
    pub catalogue: Catalogue,
    /// Each is in the catalogue too.
    pub site_tests: Vec<SiteTest>,
    pub idle: IdleCheck,
    pub data: PathBuf,
    pub kernel_cache: PathBuf,
    /// The agent lives for one `farmctl run`.
    pub transient: bool,
    /// The kernel's boot id.
    pub boot: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the data folder {0} is in use by another farmctl: stop that one, or give another --data"
    )]
    InUse(PathBuf),
    #[error(
        "cannot use the data folder {folder}: {source}; give a --data that this user can write"
    )]
    Folder { folder: PathBuf, source: std::io::Error },
    #[error("the spool in {0} was written by a later farmctl: use that version, or another --data")]
    Format(PathBuf),
    #[error("the coordinator refused this agent: {0}")]
    Refused(String),
    #[error(transparent)]
    LimitExceeded(#[from] LimitExceeded),
    #[error(transparent)]
    Admission(ClientError),
}

/// What an agent's tasks share.
struct Node {
    config: Config,
    spawner: Spawner,
    monitor: Monitor,
    occupancy: Arc<Occupancy>,
    outbox: Outbox,
    strikes: shard::Strikes,
}

pub struct Agent {
    node: Arc<Node>,
    connected: watch::Sender<bool>,
}

impl Agent {
    /// Opens the spool and finds the devices.
    pub async fn start(config: Config) -> Result<Self, Error> {
        check_labels(&config.labels)?;
        let outbox = Outbox::start(Spool::open(&config.data)?);
        // An earlier agent may have been killed together with its workers.
        processes::kill_all(processes::own_orphans, Instant::now() + child::GRACE).await;
        let spawner = Spawner::default();
        let (name, include_cpu) = (config.name.clone(), config.include_cpu);
        let discoverer = Discoverer { spawner: spawner.clone(), name, include_cpu };
        let monitor = Monitor::start(discoverer, config.ports.clone(), outbox.clone()).await;
        let (discovery, latest) = (monitor.discovery(), monitor.latest());
        let gpus = discovery.inventory.devices.iter().filter(|d| d.kind == DeviceKind::Gpu);
        for gpu in gpus.filter(|gpu| latest.snapshot.of(gpu).is_none()) {
            tracing::warn!(
                "{} has no telemetry, so its ECC errors, its heat and its other users go unseen: \
                 `farmctl devices` says why",
                gpu.id
            );
        }
        let occupancy = Occupancy::start(config.idle.clone()).await;
        let node = Node {
            config,
            spawner,
            monitor,
            occupancy,
            outbox,
            strikes: shard::Strikes::default(),
        };
        Ok(Self { node: Arc::new(node), connected: watch::Sender::new(false) })
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.node.monitor.discovery()
    }

    /// Whether the coordinator has accepted the agent's connection.
    pub fn connected(&self) -> watch::Receiver<bool> {
        self.connected.subscribe()
    }

    /// Works for the coordinator, through any number of lost links, until it is refused.
    /// `token` is used only if the agent has no credentials that the coordinator takes.
    pub async fn serve(&self, coordinators: &Coordinators, token: Option<&JoinToken>) -> Error {
        let admission = Admission::new(coordinators, &self.node.config.name, token);
        link::keep(&self.node, admission, &self.connected).await
    }

    /// Stops the shards, and returns once their workers are gone and their ends are spooled.
    pub async fn stop(&self) {
        self.node.outbox.stop_all().await;
    }
}
