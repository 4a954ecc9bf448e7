//! The service that agents dial.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use gpufarm_model::{Hello, NodeName};
use gpufarm_rules::Event;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{HEARTBEAT, pb};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::access::gate::Peer;
use crate::allowance::{Allowances, Cost};
use crate::engine::Engine;
use crate::intake;
use crate::sessions::{Session, SessionId};

/// An agent that has missed this many heartbeats is frozen, or its link is half open.
const SILENCE: Duration = HEARTBEAT.saturating_mul(4);
/// An agent that falls this far behind its orders is dropped, and catches up when it returns.
const ORDERS: usize = 1024;
/// A longer delivery reaches the engine in parts, with other nodes' in between.
const RECORDS_PER_EVENT: usize = 1000;

pub struct Agents {
    engine: Engine,
    allowances: Arc<Allowances>,
}

impl Agents {
    pub fn new(engine: Engine) -> Self {
        Self { engine, allowances: Arc::default() }
    }
}

#[tonic::async_trait]
impl pb::agent_server::Agent for Agents {
    type AttachStream = ReceiverStream<Result<pb::CoordinatorMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        static LAST_SESSION: AtomicU64 = AtomicU64::new(0);
        let peer = Peer::of(&request)?;
        let mut messages = request.into_inner();
        let Some(Kind::Hello(hello)) = next(&mut messages).await? else {
            return Err(Status::invalid_argument("an agent's first message must be its hello"));
        };
        let hello = Box::new(intake::hello(hello)?);
        peer.speaks_for(&hello.node)?;
        self.allowances.spend(&hello.node, Cost::REPORT).await;
        let (orders, outgoing) = mpsc::channel(ORDERS);
        let (hear, heard) = watch::channel(());
        let id = SessionId(LAST_SESSION.fetch_add(1, Ordering::Relaxed));
        let session =
            Session { id, node: hello.node.clone(), instance: hello.instance, orders, heard };

        // On a task of its own, so that a session which was let in is always let out again.
        let (admit, admitted) = tokio::sync::oneshot::channel();
        let (engine, allowances) = (self.engine.clone(), self.allowances.clone());
        tokio::spawn(async move {
            let (node, orders) = (session.node.clone(), session.orders.downgrade());
            let admission = claim_name(&engine, hello, session).await;
            let is_in = admission.is_ok();
            admit.send(admission).ok();
            if is_in {
                tracing::info!("{node} connected");
                let Err(why) = listen(&engine, &allowances, &node, id, messages, hear).await;
                tracing::info!("{node} disconnected: {:?}", why.message());
                let ending = if why.code() == Code::DeadlineExceeded {
                    Event::FellSilent
                } else {
                    Event::Disconnected
                };
                if let Some(orders) = orders.upgrade() {
                    orders.try_send(Err(why)).ok();
                }
                engine.tell(&node, id, ending(node.clone())).await.ok();
            }
        });
        admitted.await.map_err(|_| Status::unavailable("the coordinator is stopping"))??;
        Ok(Response::new(ReceiverStream::new(outgoing)))
    }
}

/// A name that is taken stays with its holder if that shows a sign of life. One that shows none was
/// most likely this same node, before it was reset.
async fn claim_name(engine: &Engine, hello: Box<Hello>, session: Session) -> Result<(), Status> {
    let Err(mut holder) = engine.attach(hello.clone(), session.clone(), None).await? else {
        return Ok(());
    };
    let (name, id) = (holder.node.clone(), holder.id);
    drop(holder.orders);
    holder.heard.mark_unchanged();
    let is_alive = matches!(timeout(HEARTBEAT * 2, holder.heard.changed()).await, Ok(Ok(())));
    if !is_alive && engine.attach(hello, session, Some(id)).await?.is_ok() {
        return Ok(());
    }
    tracing::warn!("refused a second agent named {name}");
    Err(Status::already_exists(format!(
        "another agent named {name} is connected: stop it, or give another --name"
    )))
}

async fn next(messages: &mut Streaming<pb::AgentMessage>) -> Result<Option<Kind>, Status> {
    let message = timeout(SILENCE, messages.message()).await;
    let message = message.map_err(|_| Status::deadline_exceeded("the agent fell silent"))?;
    let message = message.map_err(|status| match status.code() {
        Code::OutOfRange => intake::refusal(status.message()),
        _ => status,
    })?;
    Ok(message.ok_or_else(|| Status::unavailable("the agent closed its stream"))?.kind)
}

async fn listen(
    engine: &Engine,
    allowances: &Allowances,
    node: &NodeName,
    session: SessionId,
    mut messages: Streaming<pb::AgentMessage>,
    hear: watch::Sender<()>,
) -> Result<std::convert::Infallible, Status> {
    let admit = async |cost| {
        allowances.spend(node, cost).await;
        // The engine has dropped the session, and with it the other end of this.
        hear.send(()).map_err(|_| Status::unavailable("a later connection has taken its place"))
    };
    loop {
        let event = match next(&mut messages).await? {
            Some(Kind::Delivery(pb::Delivery { records })) if !records.is_empty() => {
                let mut records = records.into_iter();
                while records.len() > 0 {
                    let part: Vec<_> = records.by_ref().take(RECORDS_PER_EVENT).collect();
                    let bytes = part.iter().map(Message::encoded_len).sum();
                    admit(Cost::of_delivery(part.len(), bytes)).await?;
                    let part = part.into_iter().map(|record| intake::record(node, record));
                    let event = Event::Delivered(node.clone(), part.collect());
                    engine.tell(node, session, event).await?;
                }
                continue;
            }
            Some(Kind::Inventory(list)) => Event::Surveyed(node.clone(), intake::inventory(list)?),
            Some(Kind::Vitals(vitals)) => Event::Sampled(node.clone(), intake::vitals(vitals)),
            other => {
                admit(Cost::of_delivery(0, other.map_or(0, |kind| kind.encoded_len()))).await?;
                continue;
            }
        };
        admit(Cost::REPORT).await?;
        engine.tell(node, session, event).await?;
    }
}
