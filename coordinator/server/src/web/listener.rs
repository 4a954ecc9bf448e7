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

/// Agents need the process's other files.
const MOST_CONNECTIONS: usize = 512;
/// For a handshake, and for each request to come.
const PATIENCE: Duration = Duration::from_secs(20);
/// Then a connection takes no further request, and has as long again for the one in hand.
const LIFETIME: Duration = Duration::from_secs(1800);

pub async fn serve(
    socket: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    routes: Router,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(receive(stream, tls.clone(), routes.clone()))),
                // The process is out of files, of which the agents' listener complains.
                Err(_) => sleep(Duration::from_secs(1)).await,
            },
        }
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
            converse(timeout(PATIENCE, TlsAcceptor::from(tls).accept(stream)).await??, routes).await
        }
        None => converse(stream, routes).await,
    }
    Ok(())
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let service = hyper::service::service_fn(|request| routes.clone().oneshot(request));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(LIFETIME, connection).await.ok();
    }
}
