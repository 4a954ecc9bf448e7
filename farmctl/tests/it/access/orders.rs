//! A real agent under a coordinator that means it harm.

use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use gpufarm_model::{Outcome, Record, Spooled};
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::pb::agent_server::{Agent, AgentServer};
use gpufarm_wire::pb::coordinator_message::Kind::Assign;
use gpufarm_wire::{Wire, pb};
use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::field_descriptor_proto::Type;
use rustix::fs::inotify;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};

use super::*;

type Plant = fn(&mut pb::Shard, String);

/// Every field of an order that can hold text, and how to put some there.
const TEXTS: &[(&str, Plant)] = &[
    ("Shard.run", |shard, text| shard.run = text),
    ("Shard.seed", |shard, text| shard.seed = text),
    ("Shard.devices", |shard, text| shard.devices = vec![text]),
    ("Shard.group", |shard, text| shard.group = Some(text)),
    ("Shard.ports", |shard, text| shard.ports = vec![text]),
    ("Task.case", |shard, text| shard.tasks[0].case = text),
    ("ParamsEntry.key", |shard, text| shard.tasks[0].params = [(text, "1".into())].into()),
    ("ParamsEntry.value", |shard, text| shard.tasks[0].params = [("seeds".into(), text)].into()),
];

#[test]
fn every_text_in_an_order_has_a_row() {
    let files = FileDescriptorSet::decode(gpufarm_wire::DESCRIPTORS).unwrap().file;
    let outer = files.iter().flat_map(|file| &file.message_type);
    let (mut left, mut texts) =
        (vec![".gpufarm.v1.CoordinatorMessage".to_owned()], BTreeSet::new());
    while let Some(path) = left.pop() {
        let mut names = path.split('.').skip(3);
        let first = names.next().unwrap();
        let message = names.fold(outer.clone().find(|m| m.name() == first).unwrap(), |m, name| {
            m.nested_type.iter().find(|nested| nested.name() == name).unwrap()
        });
        for field in &message.field {
            match field.r#type() {
                // A group's outcome is only copied into results, which go back to the coordinator.
                Type::Message if field.type_name() == ".gpufarm.v1.Observation" => {}
                // Only a fabric case that waits for one reads it: as addresses, a secret and NCCL's id.
                Type::Message if field.type_name() == ".gpufarm.v1.Introduction" => {}
                Type::Message => left.push(field.type_name().into()),
                Type::String | Type::Bytes => {
                    texts.insert(format!("{}.{}", message.name(), field.name()));
                }
                _ => {}
            }
        }
    }
    assert_eq!(texts, TEXTS.iter().map(|(field, _)| field.to_string()).collect());
}

type Orders = Result<pb::CoordinatorMessage, Status>;

/// Hands the one agent that attaches over to the test.
struct Rogue {
    orders: Mutex<Option<mpsc::Receiver<Orders>>>,
    attached: mpsc::Sender<Streaming<pb::AgentMessage>>,
}

#[tonic::async_trait]
impl Agent for Rogue {
    type AttachStream = ReceiverStream<Orders>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        self.attached.send(request.into_inner()).await.unwrap();
        Ok(Response::new(self.orders.lock().unwrap().take().expect("one connection").into()))
    }
}

async fn outcomes(messages: &mut Streaming<pb::AgentMessage>) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    loop {
        let Some(Kind::Delivery(delivery)) = messages.message().await.unwrap().unwrap().kind else {
            continue;
        };
        for spooled in delivery.records {
            match Spooled::from_wire(spooled).unwrap().record {
                Record::Result(_, attempt) => outcomes.push(attempt.outcome()),
                Record::Ended(..) => return outcomes,
                _ => {}
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_text_in_an_order_is_run_compiled_or_opened() {
    let farm = Farm::idle(FARMCTL);
    farm.write("trap/bait", "#!/bin/sh\n");
    let bait = farm.folder().join("trap/bait");
    std::fs::set_permissions(&bait, PermissionsExt::from_mode(0o755)).unwrap();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&watcher, bait.parent().unwrap(), inotify::WatchFlags::ALL_EVENTS).unwrap();
    let is_sprung = || rustix::io::read(&watcher, &mut [0; 4096]).is_ok();

    let ((orders, queue), (attached, mut agents)) = (mpsc::channel(1), mpsc::channel(1));
    let rogue = AgentServer::new(Rogue { orders: Mutex::new(Some(queue)), attached });
    let incoming = TcpIncoming::bind(farm.address().parse().unwrap()).unwrap();
    let words =
        format!("agent --name @1 --include-cpu --coordinator {}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(rogue, incoming));
    let _agent = Process::spawn(&mut farm.command(&Runtimes::pocl(1), &words));
    let mut messages = agents.recv().await.unwrap();
    let Some(Kind::Hello(hello)) = messages.message().await.unwrap().unwrap().kind else {
        panic!()
    };

    let long = Some(prost_types::Duration { seconds: 300, nanos: 0 });
    let (case, purpose) = ("sort/keys/i32-i32".into(), pb::Purpose::Planned.into());
    let params = [("seeds".into(), "1".into())].into();
    let sound = pb::Shard {
        run: "1".into(),
        seed: "1".into(),
        round: 1,
        backend: pb::Backend::Opencl.into(),
        scope: pb::Scope::Device.into(),
        devices: vec![hello.inventory.unwrap().devices[0].id.clone()],
        tasks: vec![pb::Task { case, params, timeout: long, attempt: 1, purpose }],
        time_left: long,
        ..pb::Shard::default()
    };
    let mut id = 0;
    let mut obeyed = async |shard| {
        id += 1;
        let kind = Some(Assign(pb::Shard { id, ..shard }));
        orders.send(Ok(pb::CoordinatorMessage { kind, epoch: 1 })).await.unwrap();
        outcomes(&mut messages).await
    };
    let bait = bait.to_str().unwrap();
    let texts = [
        bait.to_owned(),
        "trap/bait".into(),
        format!("site/../../../../../../../..{bait}"),
        format!("1; {bait} $({bait})"),
        format!("1\n#include \"{bait}\"\n"),
        format!("1 -include {bait}"),
    ];
    for (field, plant) in TEXTS {
        for text in &texts {
            let mut shard = sound.clone();
            plant(&mut shard, text.clone());
            let outcomes = obeyed(shard).await;
            assert!(!outcomes.iter().any(|outcome| outcome.is_judgement()), "{field} = {text:?}");
            assert!(!is_sprung(), "{field} = {text:?}");
        }
    }
    assert_eq!(obeyed(sound).await, [Outcome::Pass]);
    std::fs::read(bait).unwrap();
    assert!(is_sprung(), "the trap itself works");
}
