//! gRPC's framing, for the agents' streams alone. tonic reads and decodes a message before its
//! caller can say whether there is room for it, and keeps for each stream buffers as large as its
//! largest message. For ten thousand streams either comes to gigabytes.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use gpufarm_model::bounds::{MESSAGE_BYTES, check_size};
use gpufarm_wire::HEARTBEAT;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Frame;
use prost::Message;
use prost::bytes::{BufMut, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;

use crate::grpc::decode;

/// An agent that has missed this many heartbeats is frozen, or its link is half open.
const SILENCE_TIMEOUT: Duration = HEARTBEAT.saturating_mul(4);
/// What all streams together may have between the network and the engine. The rest of a backlog
/// waits in the agents' spools.
const ROOM_BYTES: usize = 4 << 20;
/// A heartbeat or a few results need no room.
const SMALL_BYTES: usize = 4 << 10;
/// A sender that takes longer over one message goes on outside the room, and holds up nobody.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct MemoryBudget(Arc<Semaphore>);

/// A message's part of the room.
pub type Permit = Option<OwnedSemaphorePermit>;

impl MemoryBudget {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }

    async fn share(&self, bytes: usize) -> Permit {
        if bytes <= SMALL_BYTES {
            return None;
        }
        self.0.clone().acquire_many_owned(bytes.min(ROOM_BYTES / 8) as u32).await.ok()
    }
}

/// The messages of a request.
pub struct Messages {
    body: Body,
    /// What is left of the last frame.
    unread: Bytes,
    room: MemoryBudget,
}

impl Messages {
    pub fn new(body: Body, room: MemoryBudget) -> Self {
        Self { body, unread: Bytes::new(), room }
    }

    /// The next message, still encoded.
    pub async fn next(&mut self) -> Result<(Bytes, Permit), Status> {
        let header = self.read(5).await?;
        let [0, a, b, c, d] = header[..] else {
            return Err(Status::unimplemented("an agent's messages are not to be compressed"));
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        check_size("the agent's message", length, MESSAGE_BYTES).map_err(decode::refusal)?;

        let room = self.room.clone();
        let mut share = room.share(length).await;
        let mut reading = pin!(self.read(length));
        let payload = match timeout(GRACE, &mut reading).await {
            Ok(payload) => payload?,
            Err(_) => {
                drop(share);
                let payload = reading.await?;
                share = room.share(length).await;
                payload
            }
        };
        Ok((payload.into(), share))
    }

    async fn read(&mut self, length: usize) -> Result<Vec<u8>, Status> {
        let mut bytes = Vec::with_capacity(length);
        loop {
            bytes.extend_from_slice(
                &self.unread.split_to(self.unread.len().min(length - bytes.len())),
            );
            if bytes.len() == length {
                return Ok(bytes);
            }
            let frame = timeout(SILENCE_TIMEOUT, self.body.frame()).await;
            let frame = frame.map_err(|_| Status::deadline_exceeded("the agent fell silent"))?;
            // An agent that is stopped just hangs up, which HTTP/2 calls a protocol error.
            let data = frame.and_then(Result::ok).and_then(|frame| frame.into_data().ok());
            self.unread = data.ok_or_else(|| Status::unavailable("the agent hung up"))?;
        }
    }
}

/// A framed message, or the stream's last word.
pub type Reply = Result<Bytes, Box<Status>>;

pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(5 + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode_raw(&mut bytes);
    bytes.into()
}

/// The body of a response. It is unset once its status has been sent.
pub struct Replies(pub Option<mpsc::Receiver<Reply>>);

impl hyper::body::Body for Replies {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(replies) = &mut self.0 else { return Poll::Ready(None) };
        let status = match ready!(replies.poll_recv(context)) {
            Some(Ok(message)) => return Poll::Ready(Some(Ok(Frame::data(message)))),
            Some(Err(status)) => *status,
            None => Status::unavailable("the coordinator has dropped the session"),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).ok();
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}

#[cfg(test)]
mod tests {
    use gpufarm_wire::pb;
    use proptest::prelude::*;
    use tonic::Code;

    use super::*;

    fn stream(room: &MemoryBudget) -> (mpsc::Sender<Reply>, Messages) {
        let (sender, receiver) = mpsc::channel(1 << 16);
        (sender, Messages::new(Body::new(Replies(Some(receiver))), room.clone()))
    }

    fn block_on<T>(work: impl Future<Output = T>) -> T {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().build().unwrap().block_on(work)
    }

    /// What is read from these bytes when they come in frames of `size`, and why that ends.
    fn read(bytes: &[u8], size: usize) -> (Vec<Vec<u8>>, Code) {
        let (sender, mut messages) = stream(&MemoryBudget::new());
        bytes
            .chunks(size)
            .for_each(move |piece| sender.try_send(Ok(piece.to_vec().into())).unwrap());
        let mut read = Vec::new();
        block_on(async {
            loop {
                match messages.next().await {
                    Ok((message, _)) => read.push(message.into()),
                    Err(status) => return (read, status.code()),
                }
            }
        })
    }

    proptest! {
        #[test]
        fn messages_come_whole_however_they_are_cut(lengths in prop::collection::vec(0..6000_usize, 0..5), size in 1..9000_usize) {
            let sent: Vec<_> = lengths.iter().map(|&n| pb::BackupChunk { data: vec![n as u8; n] }).collect();
            let bytes: Vec<u8> = sent.iter().flat_map(frame).collect();
            prop_assert_eq!(read(&bytes, size), (sent.iter().map(Message::encode_to_vec).collect(), Code::Unavailable));
        }

        #[test]
        fn any_bytes_end_in_an_error(bytes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..40)) {
            prop_assert_ne!(read(&bytes, 7).1, Code::Ok);
        }
    }

    #[test]
    fn senders_that_stall_in_mid_message_hold_up_nobody() {
        block_on(async {
            let (room, message) =
                (MemoryBudget::new(), frame(&pb::BackupChunk { data: vec![0; ROOM_BYTES / 8] }));
            let mut stalled = tokio::task::JoinSet::new();
            for _ in 0..8 {
                let (sender, mut messages) = stream(&room);
                sender.try_send(Ok(message.slice(..100))).unwrap();
                stalled.spawn(async move { (messages.next().await, sender) });
            }
            while room.0.available_permits() > 0 {
                tokio::task::yield_now().await;
            }
            let (sender, mut messages) = stream(&room);
            sender.try_send(Ok(message)).unwrap();
            messages.next().await.unwrap();
            assert!(stalled.try_join_next().is_none(), "it waited for one to be given up");
        });
    }
}
