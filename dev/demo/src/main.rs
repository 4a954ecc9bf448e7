//! A simulated fleet to try the dashboard on. Its agents speak the real protocol to a coordinator on
//! loopback, and invent every result: no GPU is involved, and no figure means anything.

mod node;

use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use gpufarm_wire::{Address, Coordinators};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::node::Node;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "127.0.0.1")]
    coordinator: Address,
    /// Each has eight GPUs, and 16 of them make a rack
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// Their driver's version. Each version makes some cases a little faster or slower
    #[arg(long, default_value = "580.0")]
    driver: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let catalogue = Arc::new(gpufarm_suites::catalogue());
    for number in 0..options.nodes {
        let (connected, has_connected) = tokio::sync::oneshot::channel();
        let node = Node::new(number, options.nodes, &options.driver, catalogue.clone(), connected)?;
        let dialler = Coordinators::from(options.coordinator.clone()).dialler()?;
        tokio::spawn(gpufarm_sim::serve(node.fake()?, node, dialler));
        has_connected.await.ok();
    }
    eprintln!("{} nodes are connected: try `farmctl submit`", options.nodes);
    Ok(tokio::signal::ctrl_c().await?)
}
