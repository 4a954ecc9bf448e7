//! Two TCP streams, one each way, that are bound to one interface at each end.
//!
//! Each end makes the stream on which it writes. So a firewall shows as one stream that cannot be
//! made beside one that can, which no broken cable does.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use gpufarm_model::{Endpoint, Secret};
use socket2::{Domain, Socket, Type};

use crate::{Connection, Error, Frame, Listener, NO_PARTNER, Options, Result, silence};

const POLL: Duration = Duration::from_millis(2);
/// Of the connections that have yet to show the secret.
const MAX_STRANGERS: usize = 16;
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub struct Open {
    interface: String,
    listener: TcpListener,
    address: SocketAddr,
    secret: Secret,
    timeout: Duration,
}

/// IPv4 comes first.
fn address_of(interface: &str) -> io::Result<IpAddr> {
    let all = if_addrs::get_if_addrs()?.into_iter();
    let own = all.filter(|it| it.name == interface && !it.is_link_local()).map(|it| it.ip());
    own.min().ok_or_else(|| io::Error::other("it has no IP address; give it one"))
}

fn bound(interface: &str, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind_device(Some(interface.as_bytes()))?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Whether a port at `own` could have a partner at `other`. No order sends it to a node's services,
/// or to a cloud's metadata.
fn is_partner_address(own: IpAddr, other: SocketAddr) -> bool {
    let is_link_local = match other.ip().to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    other.port() >= FIRST_UNPRIVILEGED_PORT
        && other.ip().to_canonical().is_loopback() == own.is_loopback()
        && other.is_ipv4() == own.is_ipv4()
        && !(is_link_local || other.ip().is_unspecified() || other.ip().is_multicast())
}

impl Open {
    pub fn new(interface: &str, secret: Secret, options: Options) -> Result<Self> {
        let listen = || {
            let socket = bound(interface, (address_of(interface)?, options.tcp_port).into())?;
            socket.listen(MAX_STRANGERS as i32)?;
            socket.set_nonblocking(true)?;
            let listener = TcpListener::from(socket);
            io::Result::Ok((listener.local_addr()?, listener))
        };
        let (address, listener) =
            listen().map_err(|error| Error::Setup(format!("it cannot listen: {error}")))?;
        Ok(Self {
            interface: interface.into(),
            listener,
            address,
            secret,
            timeout: options.timeout,
        })
    }

    fn dial(&self, partner: SocketAddr, secret: Secret) -> io::Result<TcpStream> {
        let socket = bound(&self.interface, (self.address.ip(), 0).into())?;
        socket.connect_timeout(&partner.into(), self.timeout)?;
        let mut stream = TcpStream::from(socket);
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(self.timeout))?;
        stream.write_all(&secret.0)?;
        Ok(stream)
    }

    /// The first connection from `partner` that shows the secret. Nothing is ever sent to another.
    fn accept(&self, partner: IpAddr) -> Option<TcpStream> {
        let (deadline, mut strangers) = (Instant::now() + self.timeout, Vec::new());
        while Instant::now() < deadline {
            match self.listener.accept() {
                Ok((stream, from))
                    if from.ip() == partner && stream.set_nonblocking(true).is_ok() =>
                {
                    strangers.push(stream);
                    strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
                }
                Ok(_) => {}
                Err(_) => thread::sleep(POLL),
            }
            let shows_secret = |stream: &mut TcpStream| {
                let mut shown = Secret::default();
                stream.peek(&mut shown.0).is_ok_and(|length| length == shown.0.len())
                    && shown == self.secret
            };
            if let Some(mut stream) = strangers.extract_if(.., shows_secret).next() {
                stream.read_exact(&mut Frame::default()).ok()?;
                return stream.set_nonblocking(false).ok().map(|()| stream);
            }
        }
        None
    }
}

impl Listener for Open {
    fn endpoint(&self) -> Endpoint {
        Endpoint { socket: Some(self.address), queue_pair: None, secret: self.secret }
    }

    fn connect(self: Box<Self>, partner: &Endpoint) -> Result<Box<dyn Connection>> {
        let address = partner.socket.ok_or(NO_PARTNER)?;
        if !is_partner_address(self.address.ip(), address) {
            return Err(Error::Blocked(format!("it will not connect to {address}")));
        }
        let (outgoing, incoming) = thread::scope(|scope| {
            let incoming = scope.spawn(|| self.accept(address.ip()));
            (self.dial(address, partner.secret), incoming.join().ok().flatten())
        });
        let is_answer = |error: &io::Error| {
            use ErrorKind::*;
            matches!(error.kind(), ConnectionRefused | NetworkUnreachable | PermissionDenied)
        };
        match (outgoing, incoming) {
            (Ok(outgoing), Some(incoming)) => Ok(Box::new(Streams {
                outgoing,
                incoming,
                timeout: self.timeout,
                memory: Vec::new(),
            })),
            (Err(error), None) if !is_answer(&error) => {
                Err(Error::Dead(format!("it cannot connect: {error}")))
            }
            (Err(error), None) => Err(Error::Blocked(format!("it cannot connect: {error}"))),
            _ => Err(Error::Blocked("connections get through one way only".into())),
        }
    }
}

struct Streams {
    outgoing: TcpStream,
    incoming: TcpStream,
    timeout: Duration,
    memory: Vec<u64>,
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => silence(),
        _ => Error::Dead(format!("its connection broke: {error}")),
    }
}

fn read(mut stream: &TcpStream, bytes: &mut [u8], timeout: Duration) -> Result {
    stream.set_read_timeout(Some(timeout)).and_then(|()| stream.read_exact(bytes)).map_err(broken)
}

impl Connection for Streams {
    fn send(&mut self, frame: Frame) -> Result {
        self.outgoing.write_all(&frame).map_err(broken)
    }

    fn receive(&mut self, timeout: Duration) -> Result<Frame> {
        let mut frame = Frame::default();
        read(&self.incoming, &mut frame, timeout).map(|()| frame)
    }

    fn allocate(&mut self, words: usize) -> Result {
        self.memory = vec![0; words];
        Ok(())
    }

    fn memory(&mut self) -> &mut [u64] {
        &mut self.memory
    }

    fn write(&mut self, words: usize) -> Result {
        self.outgoing.write_all(bytemuck::cast_slice(&self.memory[..words])).map_err(broken)?;
        self.receive(self.timeout).map(drop)
    }

    fn accept_write(&mut self, words: usize) -> Result {
        read(&self.incoming, bytemuck::cast_slice_mut(&mut self.memory[..words]), self.timeout)?;
        self.send(Frame::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(timeout: Duration) -> Box<Open> {
        let secret = Secret(crate::random().unwrap());
        Box::new(Open::new("lo", secret, Options { timeout, tcp_port: 0 }).unwrap())
    }

    #[test]
    fn strangers_get_nothing_and_keep_no_partner_out_and_then_nothing_listens() {
        let [first, second] = [(); 2].map(|()| open(Duration::from_secs(60)));
        let [of_first, of_second] = [first.endpoint(), second.endpoint()];
        let mut strangers = [&[7; 16][..], &of_first.secret.0[..15], &[]].map(|greeting| {
            let mut stream = TcpStream::connect(of_first.socket.unwrap()).unwrap();
            stream.write_all(greeting).unwrap();
            stream
        });
        thread::scope(|scope| {
            scope.spawn(|| second.connect(&of_first).unwrap().send([1; 16]).unwrap());
            let mut connection = first.connect(&of_second).unwrap();
            assert_eq!(connection.receive(Duration::from_secs(60)), Ok([1; 16]));
            assert!(TcpStream::connect(of_first.socket.unwrap()).is_err());
        });
        assert!(strangers.iter_mut().all(|it| !it.read(&mut [0]).is_ok_and(|length| length > 0)));
    }

    #[test]
    fn a_partner_that_can_be_reached_and_never_connects_is_no_dead_link() {
        let [first, second] = [(); 2].map(|()| open(Duration::from_millis(200)));
        assert!(matches!(first.connect(&second.endpoint()), Err(Error::Blocked(_))));
    }

    #[test]
    fn only_what_could_be_a_partner_is_dialled() {
        let allows = |other: &str| is_partner_address([10, 0, 0, 1].into(), other.parse().unwrap());
        assert!(allows("10.0.0.2:40000"));
        for other in
            ["10.0.0.2:22", "127.0.0.1:7420", "169.254.1.1:8080", "0.0.0.0:7420", "[::1]:7420"]
        {
            assert!(!allows(other), "{other}");
        }
    }
}
