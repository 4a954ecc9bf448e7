//! The load generator. It times real coordinator processes, whose agents are simulated: each speaks
//! the real protocol over mutual TLS, on a connection of its own over loopback.

mod fleet;
mod node;
mod site;
mod steps;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use gpufarm_model::RunId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fleet::Shared;
use crate::site::Site;
use crate::steps::Bench;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// What to measure, in order, once the agents have connected
    #[arg(value_enum, default_values = ["latency", "ingest", "bare", "reports", "restart"])]
    steps: Vec<Step>,
    /// The binary to measure
    #[arg(long, default_value = "target/release/farmctl")]
    farmctl: PathBuf,
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// What `ingest` runs
    #[arg(long, default_value = "conformance")]
    profile: String,
    /// Starts a PostgreSQL for the store
    #[arg(long)]
    postgres: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    /// From a submission to the first shard
    Latency,
    /// One run on every node, whose cases pass at once
    Ingest,
    /// Another, beside queries
    Queried,
    /// The last run's results into a bare store
    Bare,
    /// Health and qualification
    Reports,
    /// The client's memory for the last run's results
    Exports,
    Backup,
    /// How `qualify` grows with the inventory's nodes, and an import with its columns
    Inventory,
    /// From a kill until every agent is back
    Restart,
    /// From the leader's kill until every agent works with the standby. It must be the last step
    Failover,
    /// What a real agent costs while it waits
    IdleAgent,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { steps, farmctl, nodes, profile, postgres } = Options::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let site = Site::new(std::path::absolute(farmctl)?, postgres).await?;
    let leader = site.start_coordinator(0)?;
    let mut bench =
        Bench { site, nodes, profile, fleet: Shared::new(), leader, run: RunId(0), stored: 0 };
    bench.connect().await?;
    for step in steps {
        match step {
            Step::Latency => bench.latency().await,
            Step::Ingest => bench.ingest().await,
            Step::Queried => bench.queried().await,
            Step::Bare => bench.bare().await,
            Step::Reports => bench.reports().await,
            Step::Exports => bench.exports().await,
            Step::Inventory => bench.inventory().await,
            Step::Backup => bench.backup().await,
            Step::Restart => bench.restart().await,
            Step::Failover => bench.failover().await,
            Step::IdleAgent => bench.idle_agent().await,
        }?;
    }
    Ok(())
}
