//! A simulated fleet to try the dashboard on. Its agents speak the real protocol to a coordinator on
//! loopback, and invent every result: no GPU is involved, and no figure means anything.

mod node;

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use gpufarm_model::{Order, Spooled};
use gpufarm_wire::pb::agent_client::AgentClient;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{Address, Coordinators, HEARTBEAT, Wire, pb};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;

use crate::node::Node;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "127.0.0.1")]
    coordinator: Address,
    /// Each has eight GPUs, and 16 of them make a rack
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let catalogue = Arc::new(gpufarm_suites::catalogue());
    for number in 0..options.nodes {
        let mut node = Node::new(number, options.nodes, catalogue.clone())?;
        let coordinators = Coordinators::from(options.coordinator.clone());
        let (connected, has_connected) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(async move {
            let mut connected = Some(connected);
            while let Err(error) = serve(&mut node, &coordinators, || drop(connected.take())).await
            {
                eprintln!("node {number}: {error}");
                sleep(HEARTBEAT).await;
            }
        });
        has_connected.await.ok();
    }
    eprintln!("{} nodes are connected: try `farmctl submit`", options.nodes);
    Ok(tokio::signal::ctrl_c().await?)
}

/// Returns without an error only if the node's ailment is to leave.
async fn serve(
    node: &mut Node,
    coordinators: &Coordinators,
    on_connect: impl FnOnce(),
) -> Result<()> {
    let (sender, receiver) = mpsc::channel(2);
    let send = async |kind| {
        sender.send(pb::AgentMessage { kind: Some(kind) }).await.context("the stream closed")
    };
    send(Kind::Hello(node.hello()?.to_wire())).await?;
    send(Kind::Vitals(node.snapshot().to_wire())).await?;
    let mut client = AgentClient::new(coordinators.connect().await?.channel);
    let mut orders = client.attach(ReceiverStream::new(receiver)).await?.into_inner();
    on_connect();
    let mut sequence = 0;
    while !node.leaves() {
        let Ok(message) = timeout(HEARTBEAT, orders.message()).await else {
            send(Kind::Delivery(pb::Delivery::default())).await?;
            continue;
        };
        if let Order::Assign(shard) = Order::from_wire(message?.context("the stream ended")?)? {
            let number = |record| {
                sequence += 1;
                Spooled { sequence, record }.to_wire()
            };
            let records = node.run(&shard).into_iter().map(number).collect();
            send(Kind::Delivery(pb::Delivery { records })).await?;
        }
    }
    Ok(())
}
