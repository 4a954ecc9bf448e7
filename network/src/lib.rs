//! A connection between two network ports, through RDMA verbs or TCP.
//!
//! Each end [`listen`]s, learns the other's [`Endpoint`] from elsewhere, and connects. The
//! connection carries short frames for the two to keep in step, and copies one end's memory to the
//! other's. libibverbs is not linked: it is looked for when it is first needed.

mod tcp;
#[allow(unsafe_code)]
mod verbs;

use std::time::Duration;

use gpufarm_model::{Endpoint, Port, PortKind, Secret};

pub use self::verbs::probe as probe_verbs;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// This node lacks something.
    #[error("{0}")]
    Setup(String),
    /// The partner could not open its port, or no connection is made for this kind of port.
    #[error("{0}")]
    Untested(&'static str),
    /// The network answers, but a firewall or a route is in the way.
    #[error("{0}")]
    Blocked(String),
    /// Nothing gets through.
    #[error("{0}")]
    Dead(String),
    #[error("a message arrived garbled")]
    Garbled,
}

const NO_PARTNER: Error = Error::Untested("its partner could not be opened");

pub type Frame = [u8; 16];

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// The longest wait for any one step of the partner's.
    pub timeout: Duration,
    /// Where an Ethernet interface listens. With 0 the kernel chooses.
    pub tcp_port: u16,
}

pub trait Listener: Send {
    fn endpoint(&self) -> Endpoint;

    /// Both ends call this at about the same time. Each shows the other's secret.
    fn connect(self: Box<Self>, partner: &Endpoint) -> Result<Box<dyn Connection>>;
}

pub trait Connection: Send {
    fn send(&mut self, frame: Frame) -> Result;

    fn receive(&mut self, timeout: Duration) -> Result<Frame>;

    /// Gives the connection its memory. Both ends call this, with the same number.
    fn allocate(&mut self, words: usize) -> Result;

    /// It is only steady while the partner is known not to [`write`](Self::write).
    fn memory(&mut self) -> &mut [u64];

    /// Copies the first words of this end's memory over the partner's, and waits until they have
    /// arrived. The partner may read them once it has had a later frame.
    fn write(&mut self, words: usize) -> Result;

    /// The partner's part in a [`write`](Self::write).
    fn accept_write(&mut self, words: usize) -> Result;
}

/// Opens a port for one connection.
pub fn listen(port: &Port, options: Options) -> Result<Box<dyn Listener>> {
    let secret = Secret(random()?);
    Ok(match port.kind {
        _ if !port.is_active() => return Err(Error::Dead(format!("it is {}", port.state))),
        Some(PortKind::Ethernet) => Box::new(tcp::Open::new(port.name.as_str(), secret, options)?),
        Some(PortKind::Efa) => return Err(Error::Untested("only the collectives cover EFA")),
        _ => Box::new(verbs::QueuePair::new(&port.name, secret, options.timeout)?),
    })
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::Setup(error.to_string()))?;
    Ok(bytes)
}

fn silence() -> Error {
    Error::Dead("its partner's data stopped coming".into())
}
