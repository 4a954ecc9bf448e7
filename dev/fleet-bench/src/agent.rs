//! A simulated agent. Like a real one it works on through a lost link, dials again with the same
//! pauses, and sends each record until it is acknowledged.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gpufarm_model::{Order, Shard, ShardEnd};
use gpufarm_wire::{DELIVERY_BYTES, Dialler, HEARTBEAT, Wire, pb};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::http::uri::PathAndQuery;
use tonic_prost::ProstCodec;

use crate::fleet::{Presence, Shared};
use crate::node::{self, Node};

/// `AgentMessage` and its parts, with their contents encoded already.
#[derive(Message)]
struct Sent {
    #[prost(bytes, optional, tag = "1")]
    hello: Option<Vec<u8>>,
    #[prost(message, optional, tag = "2")]
    delivery: Option<Delivery>,
    #[prost(bytes, optional, tag = "4")]
    snapshot: Option<Vec<u8>>,
}

#[derive(Message)]
struct Delivery {
    #[prost(message, repeated, tag = "1")]
    records: Vec<Spooled>,
}

#[derive(Message)]
struct Spooled {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(fixed64, tag = "2")]
    shard: u64,
    #[prost(bytes, optional, tag = "3")]
    started: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "4")]
    result: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "5")]
    ended: Option<Vec<u8>>,
}

/// A shard, whose steps are its start, a result for each task and device, and its end.
struct Job {
    shard: Shard,
    preambles: Vec<Vec<u8>>,
    began: Instant,
}

impl Job {
    fn results(&self) -> usize {
        self.shard.tasks.len() * self.preambles.len()
    }

    fn due(&self, step: usize, pace: Duration) -> Instant {
        self.began + pace * step.min(self.results()).div_ceil(self.preambles.len()) as u32
    }
}

struct Step(Arc<Job>, usize);

pub struct Agent {
    node: Node,
    shared: Arc<Shared>,
    /// Each running shard's next step. They take turns, as a node's devices work side by side.
    running: VecDeque<Step>,
    spool: VecDeque<Step>,
    acknowledged: u64,
    is_introduced: bool,
    snapshot: Vec<u8>,
}

impl Agent {
    pub fn new(node: Node, shared: Arc<Shared>) -> Self {
        let (running, spool, snapshot) = (VecDeque::new(), VecDeque::new(), node.snapshot());
        Self { node, shared, running, spool, acknowledged: 0, is_introduced: false, snapshot }
    }

    pub async fn live(mut self, dialler: Dialler) {
        let mut pause = Duration::ZERO;
        loop {
            let mut presence = self.shared.presence();
            let Err(why) = self.session(&dialler, &mut presence).await;
            if presence.leave(&why) {
                pause = Duration::ZERO;
            }
            pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    fn head(&self) -> u64 {
        self.acknowledged + self.spool.len() as u64
    }

    async fn session(&mut self, dialler: &Dialler, presence: &mut Presence) -> Result<Infallible> {
        let mut client = tonic::client::Grpc::new(dialler.connect().await?.channel);
        let (sender, receiver) = mpsc::channel(2);
        let running = self.running.iter().map(|Step(job, _)| job.shard.id).collect();
        let catalogue = (!self.is_introduced).then(|| self.shared.common.catalogue.clone());
        let hello = self.node.hello(catalogue, running, self.head());
        sender.try_send(Sent { hello: Some(hello), ..Sent::default() })?;
        client.ready().await?;
        let (request, path) = (ReceiverStream::new(receiver), "/gpufarm.v1.Agent/Attach");
        let codec = ProstCodec::<Sent, pb::CoordinatorMessage>::default();
        let orders =
            client.streaming(tonic::Request::new(request), PathAndQuery::from_static(path), codec);
        let mut orders = orders.await?.into_inner();
        presence.enter();
        self.is_introduced = true;
        sender.send(Sent { snapshot: Some(self.snapshot.clone()), ..Sent::default() }).await?;

        let (mut sent, mut heartbeat) = (self.acknowledged, Instant::now() + HEARTBEAT);
        loop {
            let pace = self.shared.pace();
            let dues = self.running.iter().map(|Step(job, step)| job.due(*step, pace));
            let wake = if sent < self.head() {
                Instant::now()
            } else {
                dues.fold(heartbeat, Instant::min)
            };
            let turn = async {
                sleep_until(wake).await;
                sender.reserve().await
            };
            tokio::select! {
                biased;
                order = orders.message() => match Order::from_wire(order?.context("the stream ended")?)? {
                    Order::Acknowledge(sequence) => {
                        if sequence > self.acknowledged && sent >= sequence {
                            presence.work();
                        }
                        let done = sequence.saturating_sub(self.acknowledged);
                        self.spool.drain(..done as usize);
                        self.acknowledged += done;
                        sent = sent.max(self.acknowledged);
                    }
                    Order::Assign(shard) => {
                        self.shared.assigned.send_replace(Instant::now());
                        let job = Job { preambles: self.node.preambles(&shard), shard, began: Instant::now() };
                        self.running.push_back(Step(job.into(), 0));
                    }
                    Order::Stop(_) => {}
                },
                turn = turn => {
                    turn?.send(Sent { delivery: Some(self.deliver(&mut sent, pace)), ..Sent::default() });
                    heartbeat = Instant::now() + HEARTBEAT;
                }
            }
        }
    }

    /// The records after `sent` that fit one message.
    fn deliver(&mut self, sent: &mut u64, pace: Duration) -> Delivery {
        let (mut records, mut bytes, now) = (Vec::new(), 0, Instant::now());
        while bytes < DELIVERY_BYTES && (*sent < self.head() || self.work(now, pace).is_some()) {
            let record = self.record(&self.spool[(*sent - self.acknowledged) as usize], *sent + 1);
            *sent += 1;
            bytes += record.encoded_len();
            records.push(record);
        }
        Delivery { records }
    }

    /// Spools a step that is due, if any is.
    fn work(&mut self, now: Instant, pace: Duration) -> Option<()> {
        let index = self.running.iter().position(|Step(job, step)| job.due(*step, pace) <= now)?;
        let Step(job, step) = self.running.remove(index)?;
        if step <= job.results() {
            self.running.push_back(Step(job.clone(), step + 1));
        }
        self.spool.push_back(Step(job, step));
        Some(())
    }

    fn record(&self, Step(job, step): &Step, sequence: u64) -> Spooled {
        let blank = Spooled { sequence, shard: job.shard.id.0, ..Spooled::default() };
        let Some(index) = step.checked_sub(1) else {
            return Spooled { started: Some(Vec::new()), ..blank };
        };
        let devices = job.preambles.len();
        let Some(task) = job.shard.tasks.get(index / devices) else {
            let end = ShardEnd { elapsed: Duration::from_secs(30), ..ShardEnd::default() };
            return Spooled {
                ended: Some(Wire::<pb::ShardEnd>::to_wire(end).encode_to_vec()),
                ..blank
            };
        };
        Spooled {
            result: node::pass(&self.shared.common, &job.preambles[index % devices], task),
            ..blank
        }
    }
}
