//! One agent's stream to a coordinator. It sends whatever it is given, right or wrong.

use gpufarm_model::Order;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{Link, Wire, pb};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

/// `AgentMessage`, with its parts encoded already.
#[derive(Message)]
pub(crate) struct Encoded {
    #[prost(bytes, optional, tag = "1")]
    hello: Option<Vec<u8>>,
    #[prost(message, optional, tag = "2")]
    delivery: Option<Delivery>,
    #[prost(bytes, optional, tag = "3")]
    inventory: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "4")]
    vitals: Option<Vec<u8>>,
    #[prost(bool, optional, tag = "5")]
    occupied: Option<bool>,
}

#[derive(Message)]
struct Delivery {
    #[prost(bytes, repeated, tag = "1")]
    records: Vec<Vec<u8>>,
}

impl Encoded {
    fn of(kind: Kind) -> Self {
        let mut encoded = Self::default();
        match kind {
            Kind::Hello(hello) => encoded.hello = Some(hello.encode_to_vec()),
            Kind::Inventory(devices) => encoded.inventory = Some(devices.encode_to_vec()),
            Kind::Vitals(snapshot) => encoded.vitals = Some(snapshot.encode_to_vec()),
            Kind::Occupied(is_occupied) => encoded.occupied = Some(is_occupied),
            Kind::Delivery(it) => {
                encoded = Self::delivery(it.records.iter().map(Message::encode_to_vec).collect())
            }
        }
        encoded
    }

    pub(crate) fn delivery(records: Vec<Vec<u8>>) -> Self {
        Self { delivery: Some(Delivery { records }), ..Self::default() }
    }
}

pub struct Connection {
    pub(crate) sender: mpsc::Sender<Encoded>,
    orders: Streaming<pb::CoordinatorMessage>,
}

fn closed() -> Status {
    Status::unavailable("the stream has ended")
}

impl Connection {
    pub async fn attach(link: Link, hello: pb::Hello) -> Result<Self, Status> {
        let (sender, receiver) = mpsc::channel(2);
        sender.try_send(Encoded::of(Kind::Hello(hello))).map_err(|_| closed())?;
        let mut client = tonic::client::Grpc::new(link.channel);
        client.ready().await.map_err(|_| closed())?;
        let (request, path) =
            (Request::new(ReceiverStream::new(receiver)), "/gpufarm.v1.Agent/Attach");
        let orders =
            client.streaming(request, PathAndQuery::from_static(path), ProstCodec::default());
        Ok(Self { sender, orders: orders.await?.into_inner() })
    }

    pub async fn send(&self, kind: Kind) -> Result<(), Status> {
        self.sender.send(Encoded::of(kind)).await.map_err(|_| closed())
    }

    pub async fn order(&mut self) -> Result<Order, Status> {
        Ok(Order::from_wire(self.orders.message().await?.ok_or_else(closed)?)?)
    }
}
