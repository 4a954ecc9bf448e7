//! One connection to one coordinator.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::text::printable;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{Address, ClientError};

/// A frozen coordinator's kernel still accepts connections, and only silence gives it away. A quiet
/// connection is pinged after this long, and dropped after as long again.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// How far a list may run ahead of its reader.
const WINDOW_BYTES: u32 = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn channel(
    address: &Address,
    tls: Option<Arc<ClientConfig>>,
) -> Result<Channel, ClientError> {
    let failed = |error: tonic::transport::Error| ClientError::of_transport(address, &error);
    let origin = address.url(tls.is_some()).parse();
    let origin = origin.map_err(|error| ClientError::unreachable(address, error))?;
    // The connector does the TLS, so tonic must not take this for its own job.
    let endpoint = (Endpoint::from_shared(address.url(false)).map_err(failed)?)
        .origin(origin)
        .timeout(Duration::from_secs(60))
        .initial_stream_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(SILENCE_TIMEOUT)
        .keep_alive_timeout(SILENCE_TIMEOUT);
    let target = address.clone();
    let connector = tower::service_fn(move |_| {
        let (address, tls) = (target.clone(), tls.clone());
        async move {
            let opened = timeout(SILENCE_TIMEOUT, open(&address, tls)).await;
            let opened = opened.map_err(|_| ClientError::unreachable(&address, "no answer"))?;
            opened.map(TokioIo::new).map_err(|error| explain(&address, &error))
        }
    });
    endpoint.connect_with_connector(connector).await.map_err(failed)
}

async fn open(address: &Address, tls: Option<Arc<ClientConfig>>) -> io::Result<Box<dyn Stream>> {
    if let Some(pipes) = &address.pipes {
        let (near, far) = tokio::io::duplex(WINDOW_BYTES as usize);
        pipes.0.send(far).await.map_err(|_| io::ErrorKind::ConnectionRefused)?;
        return Ok(Box::new(near));
    }
    let socket = TcpStream::connect((address.host(), address.port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let name = ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?;
    let mut stream = TlsConnector::from(tls).connect(name, socket).await?;
    // In TLS 1.3 the server judges our certificate after our handshake has ended. What it sends
    // next is either its HTTP/2 settings or its objection.
    stream.fill_buf().await?;
    Ok(Box::new(stream))
}

fn explain(address: &Address, error: &io::Error) -> ClientError {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) else {
        return match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof => {
                ClientError::unreachable(address, "it hung up: it stands by, or is overloaded")
            }
            _ => ClientError::unreachable(address, error),
        };
    };
    let cause = match error {
        InvalidMessage(_) => {
            let plain = address.url(false);
            format!("it does not speak TLS; on loopback, start it with --pki, or name it {plain}")
        }
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not from the CA of this token or these credentials: check that \
             they are this farm's"
                .into()
        }
        InvalidCertificate(why @ CertificateError::NotValidForNameContext { .. }) => {
            format!("{why}: use such a name, or add this one with `farmctl pki hosts`")
        }
        InvalidCertificate(why) => format!("{why}: check its certificate and this host's clock"),
        AlertReceived(AlertDescription::CertificateExpired) => {
            "our certificate has expired, or is not valid yet: get a new one".into()
        }
        AlertReceived(alert) => {
            format!("it does not accept our certificate ({alert:?}): get one from its CA")
        }
        other => other.to_string(),
    };
    ClientError::Untrusted { address: address.to_string(), cause: printable(&cause).into_owned() }
}
