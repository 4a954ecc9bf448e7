//! Keeps a node at work for a coordinator. Like a real agent it dials again after a lost link, with
//! the same pauses, and sends each record until it is acknowledged.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use gpufarm_model::{Hello, Order, ShardId, TelemetrySnapshot};
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{DELIVERY_BYTES, Dialler, HEARTBEAT, Wire};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use crate::connection::Encoded;
use crate::{Connection, FakeNode, Step};

/// A real agent has a machine to itself. These take turns, or thousands that are busy at once would
/// keep their connections from answering pings.
static TURNS: Semaphore = Semaphore::const_new(16);

/// What a node's hardware does.
pub trait Script {
    fn snapshot(&self, node: &FakeNode) -> TelemetrySnapshot;

    /// The hello of a node's first connection, with its catalogue.
    fn introduce(&self, hello: Hello) -> Hello {
        hello
    }

    /// The step as an encoded `Spooled` message with this number.
    fn encode(&mut self, node: &FakeNode, sequence: u64, step: &Step) -> Vec<u8>;

    /// How long a case takes.
    fn pace(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns whether the node is to go on.
    fn hear(&mut self, news: News<'_>) -> bool;
}

#[derive(Clone, Copy)]
pub enum News<'a> {
    Connected,
    Assigned,
    /// A record of this connection has been acknowledged.
    Acknowledged,
    /// The connection was lost, or could not be made.
    Failed(&'a anyhow::Error),
}

struct Agent<S> {
    node: FakeNode,
    script: S,
    began: HashMap<ShardId, Instant>,
    is_introduced: bool,
    pause: Duration,
}

/// Returns when the script says so.
pub async fn serve(node: FakeNode, script: impl Script, dialler: Dialler) {
    let mut agent =
        Agent { node, script, began: HashMap::new(), is_introduced: false, pause: Duration::ZERO };
    loop {
        let Err(why) = agent.session(&dialler).await;
        agent.node.lose_link();
        if !agent.script.hear(News::Failed(&why)) {
            return;
        }
        agent.pause = (agent.pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
        sleep(agent.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

impl<S: Script> Agent<S> {
    async fn session(&mut self, dialler: &Dialler) -> Result<Infallible> {
        let link = dialler.connect().await?;
        let hello = self.node.hello();
        let hello = if self.is_introduced { hello } else { self.script.introduce(hello) };
        let mut connection = Connection::attach(link, hello.to_wire()).await?;
        (self.is_introduced, self.pause) = (true, Duration::ZERO);
        connection.send(Kind::Vitals(self.script.snapshot(&self.node).to_wire())).await?;
        anyhow::ensure!(self.script.hear(News::Connected), "the node has left");

        let sender = connection.sender.clone();
        let (mut sent, mut heartbeat) = (0, Instant::now() + HEARTBEAT);
        loop {
            let has_unsent = self.node.spooled_after(sent).next().is_some();
            let wake = if has_unsent {
                Instant::now()
            } else {
                self.next_due().map_or(heartbeat, |(due, _)| due.min(heartbeat))
            };
            let room = async {
                sleep_until(wake).await;
                sender.reserve().await
            };
            let owes_heartbeat = heartbeat <= Instant::now() && sender.capacity() > 0;
            tokio::select! {
                biased;
                order = connection.order(), if !owes_heartbeat => {
                    let order = order?;
                    match &order {
                        Order::Assign(shard) => {
                            self.began.retain(|id, _| self.node.shards().any(|it| it.id == *id));
                            self.began.insert(shard.id, Instant::now());
                            self.script.hear(News::Assigned);
                        }
                        Order::Acknowledge(sequence) if (1..=sent).contains(sequence) => {
                            self.script.hear(News::Acknowledged);
                        }
                        _ => {}
                    }
                    self.node.obey(order);
                }
                room = room => {
                    room?.send(Encoded::delivery(self.deliver(&mut sent)));
                    heartbeat = Instant::now() + HEARTBEAT;
                }
            }
            let _turn = TURNS.acquire().await?;
            tokio::task::yield_now().await;
        }
    }

    /// The shard whose next step comes first. Shards take turns, as devices work side by side.
    fn next_due(&self) -> Option<(Instant, ShardId)> {
        let pace = self.script.pace();
        let dues = self.node.ready().map(|(shard, done)| {
            let cases = done.div_ceil(shard.devices.len()).min(shard.tasks.len());
            (self.began[&shard.id] + pace * cases as u32, done, shard.id)
        });
        dues.min_by_key(|&(due, done, _)| (if pace.is_zero() { None } else { Some(due) }, done))
            .map(|(due, _, id)| (due, id))
    }

    /// The records after `sent` that are due and fit one message.
    fn deliver(&mut self, sent: &mut u64) -> Vec<Vec<u8>> {
        let (mut records, mut bytes, now) = (Vec::new(), 0, Instant::now());
        while bytes < DELIVERY_BYTES {
            if self.node.spooled_after(*sent).next().is_none()
                && let Some((_, id)) = self.next_due().filter(|&(due, _)| due <= now)
            {
                self.node.work(id);
            }
            let Some((sequence, step)) = self.node.spooled_after(*sent).next() else { break };
            let record = self.script.encode(&self.node, sequence, step);
            (*sent, bytes) = (sequence, bytes + record.len());
            records.push(record);
        }
        records
    }
}
