//! An agent that says just what its test tells it to, which a real one would never say.

use gpufarm_model::{
    Attempt, Backend, BackendAccess, Device, DeviceKind, DeviceList, Hello, Labels, Observation,
    Order, Record, Setup, Shard, ShardEnd, SpoolId, Spooled,
};
use gpufarm_testkit::Farm;
use gpufarm_wire::pb::agent_client::AgentClient;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{Address, Coordinators, Wire, pb};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

pub fn address(farm: &Farm) -> Address {
    farm.address().parse().unwrap()
}

fn gpu() -> Device {
    Device {
        id: "GPU-scripted".parse().unwrap(),
        kind: DeviceKind::Gpu,
        model: "Scripted".into(),
        pci: None,
        serial: None,
        vbios: None,
        driver: "1".into(),
        memory_bytes: 1 << 30,
        compute_units: 1,
        access: vec![BackendAccess { backend: Backend::Hip, runtime: "none".into() }],
        unusable_reason: None,
    }
}

/// That of the node `scripted`, which has one GPU.
pub fn hello() -> pb::Hello {
    Wire::to_wire(Hello {
        node: "scripted".parse().unwrap(),
        agent_version: "scripted".into(),
        labels: Labels::new(),
        inventory: DeviceList { devices: vec![gpu()], ..DeviceList::default() },
        catalogue: Some(gpufarm_suites::catalogue()),
        transient: false,
        instance: 1,
        boot: "first".into(),
        spool: SpoolId(1),
        spool_head: 0,
        running: Vec::new(),
    })
}

fn unnumbered(record: Record) -> pb::Spooled {
    Spooled { sequence: 0, record }.to_wire()
}

pub fn result(shard: &Shard, task: usize, observation: Observation) -> pb::Spooled {
    let setup = Setup::new(&gpu(), shard.backend, "scripted");
    let attempt = shard.attempt(&shard.tasks[task], None, setup, observation);
    let attempt = Attempt { case_version: 1, ..attempt };
    unnumbered(Record::Result(shard.id, Box::new(attempt)))
}

pub fn end(shard: &Shard) -> pb::Spooled {
    unnumbered(Record::Ended(shard.id, ShardEnd::default()))
}

pub struct Scripted {
    sender: mpsc::Sender<pb::AgentMessage>,
    orders: Streaming<pb::CoordinatorMessage>,
    pub sent: u64,
}

impl Scripted {
    pub async fn attach(farm: &Farm, hello: pb::Hello) -> Result<Self, Status> {
        let (sender, receiver) = mpsc::channel(1);
        sender.send(pb::AgentMessage { kind: Some(Kind::Hello(hello)) }).await.unwrap();
        let link = Coordinators::from(address(farm)).connect().await.unwrap();
        let mut client = AgentClient::new(link.channel);
        let orders = client.attach(ReceiverStream::new(receiver)).await?.into_inner();
        Ok(Self { sender, orders, sent: 0 })
    }

    pub async fn send(&self, kind: Kind) {
        self.sender.send(pb::AgentMessage { kind: Some(kind) }).await.unwrap();
    }

    async fn order(&mut self) -> Order {
        Order::from_wire(self.orders.message().await.unwrap().unwrap()).unwrap()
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
