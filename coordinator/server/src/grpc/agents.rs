//! The service that agents dial.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use gpufarm_core::Event;
use gpufarm_model::{Hello, NodeName};
use gpufarm_wire::HEARTBEAT;
use gpufarm_wire::pb::agent_message::Kind;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use prost::bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::BoxFuture;
use tonic::{Code, Request, Status};

use crate::access::gate::Peer;
use crate::engine::sessions::{Session, SessionId};
use crate::engine::{AttachError, Engine, stopping};
use crate::grpc::decode;
use crate::transport::framing::{MemoryBudget, Messages, Permit, Replies};
use crate::transport::listener::Line;
use crate::transport::rate_limiter::{Cost, RateLimiter};

/// An agent that falls this far behind its orders is dropped, and catches up when it returns.
const ORDERS: usize = 1024;
/// A longer delivery reaches the engine in parts, with other nodes' in between.
const RECORDS_PER_EVENT: usize = 1000;

#[derive(Clone)]
pub struct Agents {
    engine: Engine,
    rate_limiter: Arc<RateLimiter>,
    room: MemoryBudget,
}

impl tonic::server::NamedService for Agents {
    const NAME: &str = "gpufarm.v1.Agent";
}

/// The gate lets no call through to here but `Attach`.
impl tower::Service<hyper::Request<Body>> for Agents {
    type Response = hyper::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        let attached = self.clone().attach(Request::from_http(request));
        Box::pin(async move {
            Ok(attached.await.map_or_else(Status::into_http, |orders| {
                let mut response = hyper::Response::new(Body::new(orders));
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                response
            }))
        })
    }
}

impl Agents {
    pub fn new(engine: Engine) -> Self {
        Self { engine, rate_limiter: Arc::default(), room: MemoryBudget::new() }
    }

    async fn attach(self, request: Request<Body>) -> Result<Replies, Status> {
        static LAST_SESSION: AtomicU64 = AtomicU64::new(0);
        let (peer, line) = (Peer::of(&request)?, request.extensions().get::<Line>().cloned());
        let mut messages = Messages::new(request.into_inner(), self.room.clone());
        let (encoded, mut share) = messages.next().await?;
        let Some(Kind::Hello(hello)) = decode::message(&encoded)? else {
            return Err(Status::invalid_argument("an agent's first message must be its hello"));
        };
        drop(encoded);
        let hello = Box::new(decode::hello(hello)?);
        peer.speaks_for(&hello.node)?;
        self.spend(&hello.node, Cost::REPORT, &mut share).await;
        let (orders, outgoing) = mpsc::channel(ORDERS);
        let (hear, heard) = watch::channel(());
        let id = SessionId(LAST_SESSION.fetch_add(1, Ordering::Relaxed));
        let session =
            Session { id, node: hello.node.clone(), instance: hello.instance, orders, heard };

        // On a task of its own, so that a session which was let in is always let out again.
        let (admit, admitted) = oneshot::channel();
        tokio::spawn(async move {
            let (node, orders) = (session.node.clone(), session.orders.downgrade());
            let admission = Box::pin(self.claim_name(hello, session, share)).await;
            let is_in = admission.is_ok();
            admit.send(admission).ok();
            if !is_in {
                return;
            }
            tracing::info!("{node} connected");
            let Err(why) = tokio::select! {
                ended = self.listen(&node, id, messages, &hear) => ended,
                // The engine has dropped the session, and with it the other end of this.
                () = hear.closed() => Err(Status::unavailable("a later connection has taken its place")),
            };
            tracing::info!("{node} disconnected: {:?}", why.message());
            let ending = if why.code() == Code::DeadlineExceeded {
                Event::FellSilent
            } else {
                Event::Disconnected
            };
            if let Some(orders) = orders.upgrade() {
                orders.try_send(Err(why.into())).ok();
            }
            line.iter().for_each(Line::hang_up);
            self.engine.tell(&node, id, ending(node.clone()), None).await.ok();
        });
        admitted.await.map_err(|_| stopping())??;
        Ok(Replies(Some(outgoing)))
    }

    /// Waits until the node may have this much more, and keeps no room from others meanwhile.
    async fn spend(&self, node: &NodeName, cost: Cost, share: &mut Permit) {
        let wait = self.rate_limiter.spend(node, cost);
        if !wait.is_zero() {
            *share = None;
            sleep(wait).await;
        }
    }

    /// A name that is taken stays with its holder if that shows a sign of life. One that shows none
    /// was most likely this same node, before it was reset.
    async fn claim_name(
        &self,
        hello: Box<Hello>,
        session: Session,
        share: Permit,
    ) -> Result<(), Status> {
        let mut answer = self.engine.attach(hello, session.clone(), None).await?;
        drop(share);
        if let Err(AttachError::DuplicateName(Session { id, heard, orders, .. }, hello)) = answer {
            drop(orders);
            let displaces = (!shows_life(heard).await).then_some(id);
            answer = self.engine.attach(hello, session.clone(), displaces).await?;
        }
        answer.map_err(|rebuff| match rebuff {
            AttachError::NoCatalogue => {
                Status::aborted("the hello must have this agent's catalogue")
            }
            AttachError::DuplicateName(Session { node, .. }, _) => {
                tracing::warn!("refused a second agent named {node}");
                Status::already_exists(format!(
                    "another agent named {node} is connected: stop it, or give another --name"
                ))
            }
        })
    }

    async fn listen(
        &self,
        node: &NodeName,
        session: SessionId,
        mut messages: Messages,
        hear: &watch::Sender<()>,
    ) -> Result<Infallible, Status> {
        loop {
            let (encoded, mut share) = messages.next().await?;
            let (bytes, mut events) = (encoded.len(), events(node, encoded)?.into_iter());
            if events.len() == 0 {
                self.spend(node, Cost::of_delivery(0, bytes), &mut share).await;
            }
            hear.send_replace(());
            while let Some((event, cost)) = events.next() {
                self.spend(node, cost, &mut share).await;
                hear.send_replace(());
                let share = share.take_if(|_| events.len() == 0);
                self.engine.tell(node, session, event, share).await?;
            }
        }
    }
}

async fn shows_life(mut heard: watch::Receiver<()>) -> bool {
    heard.mark_unchanged();
    matches!(timeout(HEARTBEAT * 2, heard.changed()).await, Ok(Ok(())))
}

/// What a message tells the engine, and what each part of it costs its sender.
fn events(node: &NodeName, encoded: Bytes) -> Result<Vec<(Event, Cost)>, Status> {
    let report = match decode::message(&encoded)? {
        Some(Kind::Delivery(delivery)) => {
            let mut records = decode::records(node, delivery, &encoded).into_iter();
            let bytes_each = encoded.len() / records.len().max(1);
            let parts = (0..records.len().div_ceil(RECORDS_PER_EVENT)).map(|_| {
                let part: Vec<_> = records.by_ref().take(RECORDS_PER_EVENT).collect();
                let cost = Cost::of_delivery(part.len(), part.len() * bytes_each);
                (Event::Delivered(node.clone(), part), cost)
            });
            return Ok(parts.collect());
        }
        Some(Kind::Inventory(list)) => Event::Enumerated(node.clone(), decode::inventory(list)?),
        Some(Kind::Vitals(snapshot)) => Event::Sampled(node.clone(), decode::snapshot(snapshot)),
        Some(Kind::Occupied(occupied)) => Event::Occupied(node.clone(), occupied),
        Some(Kind::Hello(_)) | None => return Ok(Vec::new()),
    };
    Ok(vec![(report, Cost::REPORT)])
}
