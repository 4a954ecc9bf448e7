//! Accepts the dashboard's connections: so many at once, and none for ever.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::access::local_user::is_own_user_or_root;
use crate::transport::connections::Connections;

/// For a handshake, and for each request to come.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Then a connection takes no further request, and has as long again for the one in hand.
const LIFETIME: Duration = Duration::from_secs(1800);

/// Each request carries one. It says whether the caller is the coordinator's own user or root, on a
/// connection without TLS.
#[derive(Debug, Clone, Copy)]
pub struct IsOwner(pub bool);

pub async fn serve(
    socket: TcpListener,
    capacity: usize,
    tls: Option<Arc<ServerConfig>>,
    routes: Router,
) -> Infallible {
    let (connections, mut tasks) = (Connections::new(capacity), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            Some(_) = tasks.join_next() => continue,
            accepted = socket.accept() => accepted,
        };
        // The agents' listener complains of whatever is wrong.
        let Ok((stream, _)) = accepted else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let Some(slot) = connections.admit().await else { continue };
        let served = receive(stream, tls.clone(), routes.clone());
        tasks.spawn(async move {
            tokio::select! {
                _ = served => {}
                () = slot.evicted() => {}
            }
        });
    }
}

async fn receive(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    routes: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => {
            let stream = timeout(TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await??;
            converse(stream, IsOwner(false), routes).await;
        }
        None => {
            timeout(TIMEOUT, stream.readable()).await??;
            let is_owner = IsOwner(is_own_user_or_root(&stream).await);
            converse(stream, is_owner, routes).await;
        }
    }
    Ok(())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_owner: IsOwner,
    routes: Router,
) {
    let service = hyper::service::service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(is_owner);
        routes.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(64 << 10);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(LIFETIME, connection).await.ok();
    }
}
