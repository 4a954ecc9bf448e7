//! An agent that says just what its test tells it to, which a real one would never say.

use gpufarm_model::{Attempt, Observation, Order, Record, Shard, ShardEnd, Spooled};
use gpufarm_sim::{Connection, FakeNode};
use gpufarm_testkit::Farm;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{Address, Coordinators, Wire, pb};
use tonic::Status;

pub fn address(farm: &Farm) -> Address {
    farm.address().parse().unwrap()
}

fn node() -> FakeNode {
    let gpu = gpufarm_sim::gpu("GPU-scripted".parse().unwrap());
    FakeNode::new("scripted".parse().unwrap(), vec![gpu], None)
}

/// That of the node `scripted`, which has one GPU.
pub fn hello() -> pb::Hello {
    pb::Hello { catalogue: gpufarm_suites::catalogue().to_wire(), ..node().hello().to_wire() }
}

fn unnumbered(record: Record) -> pb::Spooled {
    Spooled { sequence: 0, record }.to_wire()
}

pub fn result(shard: &Shard, task: usize, observation: Observation) -> pb::Spooled {
    let node = node();
    let attempt =
        node.attempt(shard, &shard.tasks[task], &node.identity.inventory.devices[0], observation);
    let attempt = Attempt { case_version: 1, ..attempt };
    unnumbered(Record::Result(shard.id, Box::new(attempt)))
}

pub fn end(shard: &Shard) -> pb::Spooled {
    unnumbered(Record::Ended(shard.id, ShardEnd::default()))
}

pub struct Scripted {
    connection: Connection,
    pub sent: u64,
}

impl Scripted {
    pub async fn attach(farm: &Farm, hello: pb::Hello) -> Result<Self, Status> {
        let link = Coordinators::from(address(farm)).connect().await.unwrap();
        Ok(Self { connection: Connection::attach(link, hello).await?, sent: 0 })
    }

    pub async fn send(&self, kind: Kind) {
        self.connection.send(kind).await.unwrap();
    }

    async fn order(&mut self) -> Order {
        self.connection.order().await.unwrap()
    }

    pub async fn shard(&mut self) -> Shard {
        loop {
            if let Order::Assign(shard) = self.order().await {
                return shard;
            }
        }
    }

    /// Numbers the records, and returns once all of them are acknowledged.
    pub async fn deliver(&mut self, mut records: Vec<pb::Spooled>) {
        for record in &mut records {
            self.sent += 1;
            record.sequence = self.sent;
        }
        self.send(Kind::Delivery(pb::Delivery { records })).await;
        while self.order().await != Order::Acknowledge(self.sent) {}
    }
}
