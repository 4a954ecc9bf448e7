//! Accepts connections, finds out who is at the other end of each, and passes the gate's calls on.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::access::AccessControl;
use crate::access::gate::{ATTACH, ENROL, Peer, PeerAuth};
use crate::access::local_user::is_own_user_or_root;
use crate::engine::Engine;
use crate::now;
use crate::transport::connections::{Connections, Slot};
use crate::transport::handshake_limiter::HandshakeLimiter;

const HANDSHAKE: Duration = Duration::from_secs(10);
const NO_ROOM: &str =
    "there is no room for more connections: if the fleet needs them, raise `ulimit -n`";
/// The first byte of a TLS connection, with which no HTTP/2 connection begins.
const TLS_HANDSHAKE_RECORD: u8 = 22;

/// What a stream may send unasked. The default would let a stalled fleet park ten gigabytes here.
/// A frame of this size fits the 8 KiB that h2 reads into, so that buffer need not grow.
const WINDOW_BYTES: u32 = 8000;
/// For a stream's last word to get out, before its connection is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A call's hold on its connection.
#[derive(Clone, Default)]
pub struct Line(Arc<Notify>);

impl Line {
    /// Closes the connection, which a peer that is gone or frozen never would.
    pub fn hang_up(&self) {
        self.0.notify_one();
    }
}

/// Where a coordinator's callers come from.
#[derive(Debug)]
pub enum Socket {
    Tcp(TcpListener),
    /// From this process alone: see [`gpufarm_wire::Address::in_process`].
    InProcess(mpsc::Receiver<DuplexStream>),
}

enum Caller {
    Tcp(TcpStream, IpAddr),
    InProcess(DuplexStream),
}

pub struct Listener {
    pub access: AccessControl,
    pub engine: Engine,
    pub routes: Routes,
    pub handshake_limiter: HandshakeLimiter,
    pub connections: Arc<Connections>,
}

impl Listener {
    /// Dropping this closes every connection.
    pub async fn serve(self, socket: &mut Socket) -> Infallible {
        let listener = Arc::new(self);
        let mut tasks = JoinSet::new();
        loop {
            let caller = tokio::select! {
                Some(_) = tasks.join_next() => continue,
                caller = socket.accept() => caller,
            };
            match (listener.connections.admit().await, caller) {
                (Some(slot), caller) => _ = tasks.spawn(listener.clone().attend(caller, slot)),
                (None, Caller::Tcp(_, address)) => note_refusal(address, NO_ROOM),
                (None, Caller::InProcess(_)) => {}
            }
        }
    }

    async fn attend(self: Arc<Self>, caller: Caller, slot: Slot) {
        match caller {
            Caller::Tcp(stream, address) => tokio::select! {
                _ = self.receive(stream, address, &slot) => {}
                () = slot.evicted() => note_refusal(address, NO_ROOM),
            },
            Caller::InProcess(stream) => {
                let peer = Peer { auth: PeerAuth::Local, address: Ipv4Addr::LOCALHOST.into() };
                Box::pin(self.converse(stream, peer, &slot)).await;
            }
        }
    }

    /// The stages are boxed so that a connection holds the memory only of the one that it is in.
    async fn receive(
        self: &Arc<Self>,
        stream: TcpStream,
        address: IpAddr,
        slot: &Slot,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        if timeout(HANDSHAKE, stream.peek(&mut first)).await?? == 0 {
            return Ok(());
        }
        let tls = self.access.grpc_tls();
        let auth = match tls {
            Some(_) => PeerAuth::Unencrypted,
            None if Box::pin(is_own_user_or_root(&stream)).await => PeerAuth::Local,
            None => PeerAuth::OtherUser,
        };
        let Some(tls) = tls.filter(|_| first == [TLS_HANDSHAKE_RECORD]) else {
            Box::pin(self.converse(stream, Peer { auth, address }, slot)).await;
            return Ok(());
        };
        let handshake = async { timeout(HANDSHAKE, TlsAcceptor::from(tls).accept(stream)).await };
        let Some(stream) = Box::pin(self.handshake_limiter.pass(handshake)).await else {
            return Ok(());
        };
        let stream = Box::new(stream?.inspect_err(|why| note_refusal(address, explain(why)))?);
        let auth = PeerAuth::of(stream.get_ref().1.peer_certificates().and_then(<[_]>::first));
        let peer = Peer { auth, address };
        if let Some(claim) = peer.claim().filter(|it| self.access.is_newcomer(it)).cloned() {
            let greeted = self.engine.amend(peer.actor(), move |it, now| Ok(it.greet(&claim, now)));
            Box::pin(greeted).await.map_err(io::Error::other)?;
        }
        Box::pin(self.converse(stream, peer, slot)).await;
        Ok(())
    }

    async fn converse(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        slot: &Slot,
    ) {
        let (peer, line) = (Arc::new(peer), Line::default());
        let call = |mut request: hyper::Request<hyper::body::Incoming>| {
            let path = request.uri().path();
            let admission = self.access.check(&peer, path);
            if admission.is_ok() && path != ENROL {
                slot.keep(path == ATTACH);
            }
            let routes = admission.map(|()| self.routes.clone());
            let routes = routes.inspect_err(|why| note_refusal(peer.address, why.message()));
            request.extensions_mut().insert(peer.clone());
            request.extensions_mut().insert(line.clone());
            async move {
                match routes {
                    Ok(routes) => routes.oneshot(request).await,
                    Err(status) => Ok(status.into_http()),
                }
            }
        };
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(60))
            .initial_stream_window_size(WINDOW_BYTES)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(call));
        let hung_up = async {
            line.0.notified().await;
            sleep(CLOSE_TIMEOUT).await;
        };
        tokio::select! {
            // First, so that it has seen the peer let in before any call is.
            biased;
            () = self.access.dismissal(&peer) => {}
            () = hung_up => {}
            _ = connection => {}
        }
    }
}

/// What a standby does with its port.
pub async fn turn_away(socket: &mut Socket) -> Infallible {
    loop {
        socket.accept().await;
    }
}

impl Socket {
    /// Cancel safe.
    async fn accept(&mut self) -> Caller {
        match self {
            Self::InProcess(callers) => match callers.recv().await {
                Some(stream) => Caller::InProcess(stream),
                None => std::future::pending().await,
            },
            Self::Tcp(socket) => loop {
                match socket.accept().await {
                    Ok((stream, from)) => return Caller::Tcp(stream, from.ip().to_canonical()),
                    Err(error) => tracing::warn!("cannot accept a connection: {error}"),
                }
                sleep(Duration::from_secs(1)).await;
            },
        }
    }
}

/// An alert is the other end's objection, and not ours.
fn explain(failure: &io::Error) -> String {
    match failure.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => {
            format!("it turned down this coordinator's certificate ({alert:?}): its log says why")
        }
        _ => failure.to_string(),
    }
}

/// At most once a second, so that a fleet of refused callers cannot fill the log's disk.
pub fn note_refusal(address: IpAddr, why: impl Display) {
    static LAST_SECOND: AtomicU64 = AtomicU64::new(0);
    let second = now().0 / 1000;
    if LAST_SECOND.swap(second, Ordering::Relaxed) != second {
        tracing::warn!("refused {address}: {:?}", why.to_string());
    }
}
