//! Where coordinators listen.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use gpufarm_model::Invalid;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tonic::transport::Uri;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// Unset if no scheme was given.
    tls: Option<bool>,
    /// An IPv6 address is in its brackets.
    host: String,
    pub(crate) port: u16,
    /// Set for a coordinator in this process, which has no port.
    pub(crate) pipes: Option<Pipes>,
}

/// Takes the far end of each new connection to a coordinator in this process.
#[derive(Debug, Clone)]
pub(crate) struct Pipes(pub mpsc::Sender<DuplexStream>);

impl PartialEq for Pipes {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Eq for Pipes {}

impl Address {
    pub const DEFAULT_PORT: u16 = 7420;

    /// An address that no other process can reach, and the connections that are made to it.
    pub fn in_process() -> (Self, mpsc::Receiver<DuplexStream>) {
        let (pipes, connections) = mpsc::channel(8);
        let (tls, host) = (Some(false), "this-process".into());
        (Self { tls, host, port: 0, pipes: Some(Pipes(pipes)) }, connections)
    }

    pub(crate) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn is_loopback(&self) -> bool {
        let by_number = self.host().parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
        by_number || self.host.eq_ignore_ascii_case("localhost")
    }

    /// A caller that has credentials never falls back to plain text unasked.
    pub(crate) fn wants_tls(&self, has_credentials: bool) -> bool {
        self.tls.unwrap_or(has_credentials || !self.is_loopback())
    }

    pub(crate) fn url(&self, tls: bool) -> String {
        format!("{}://{}:{}", if tls { "https" } else { "http" }, self.host, self.port)
    }
}

impl FromStr for Address {
    type Err = Invalid;

    /// Reads `https://HOST:PORT`. The scheme and the port may be left out.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        // What stands before an @ may be a password.
        let shown = text.rsplit_once('@').map_or(text.into(), |(_, host)| format!("...@{host}"));
        let refuse = |hint| Invalid::new("coordinator address", &shown, hint);
        let malformed = || refuse("write it as in head or head:7420");
        let uri: Uri = text.trim().parse().map_err(|_| malformed())?;
        let host = uri.host().filter(|host| is_host(host) && !text.contains('@'));
        let host = host.ok_or_else(malformed)?;
        let tls = match uri.scheme_str() {
            None => None,
            Some("http") => Some(false),
            Some("https") => Some(true),
            Some(_) => return Err(malformed()),
        };
        let port = match uri.authority().and_then(|all| all.as_str().strip_prefix(host)) {
            Some("") => Self::DEFAULT_PORT,
            _ => uri.port_u16().ok_or_else(malformed)?,
        };
        let address = Self { tls, host: host.into(), port, pipes: None };
        if tls == Some(false) && !address.is_loopback() {
            return Err(refuse(
                "beyond loopback a coordinator takes only TLS, so leave out http://",
            ));
        }
        Ok(address)
    }
}

/// A URI may hold much that is neither a name nor an address.
fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => !text.is_empty() && !text.contains(['[', ']', ':']),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tls {
            Some(tls) => f.write_str(&self.url(tls)),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// The coordinators of one farm, of which one leads. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addresses(pub(crate) Vec<Address>);

impl From<Address> for Addresses {
    fn from(address: Address) -> Self {
        Self(vec![address])
    }
}

impl FromStr for Addresses {
    type Err = Invalid;

    /// Reads addresses with commas between them.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A password may hold commas, and must not be cut into pieces that an error would show.
        text.trim()
            .trim_end_matches(',')
            .splitn(if text.contains('@') { 1 } else { usize::MAX }, ',')
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Address::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_neither_scheme_nor_port() {
        for (typed, full) in [
            ("head", "head:7420"),
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("http://[::1]/", "http://[::1]:7420"),
            ("a, https://b:1,", "a:7420,https://b:1"),
        ] {
            assert_eq!(typed.parse::<Addresses>().unwrap().to_string(), full);
        }
        let torn = ["[@]:0", "me@head:1", "[head]", "a[1]:6"];
        let bad = ["", "ftp://head", "head:port", "head:99999", "a b", ":7420", "a,,b"];
        for bad in bad.into_iter().chain(torn) {
            assert!(bad.parse::<Addresses>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_loopback_goes_without_tls() {
        let tls =
            |text: &str| [false, true].map(|has| text.parse::<Address>().unwrap().wants_tls(has));
        assert_eq!(tls("head"), [true, true]);
        assert_eq!(tls("localhost"), [false, true]);
        assert_eq!(tls("https://127.0.0.1"), [true, true]);
        assert_eq!(tls("http://127.0.0.1"), [false, false]);
        assert!("http://head".parse::<Address>().is_err());
    }
}
