//! Which user of this host is at the other end of a connection over loopback. TCP has no
//! `SO_PEERCRED`, but the kernel's table of sockets names the owner of the caller's.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use rustix::process::{Uid, geteuid};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

/// A reading takes a file and a thread, so only a few go on at once.
static READINGS: Semaphore = Semaphore::const_new(4);
/// The table is read in pieces, and may skip a line when sockets come and go meanwhile.
const ATTEMPTS: usize = 3;
const ESTABLISHED: &str = "01";

/// Whether the caller is this process's own user, or root.
pub async fn is_own_user_or_root(stream: &TcpStream) -> bool {
    let (Ok(caller), Ok(own)) = (stream.peer_addr(), stream.local_addr()) else { return false };
    let _reading = READINGS.acquire().await;
    let lookup =
        tokio::task::spawn_blocking(move || (0..ATTEMPTS).find_map(|_| owner(caller, own)));
    matches!(lookup.await, Ok(Some(user)) if user.is_root() || user == geteuid())
}

/// The owner of the socket that is connected from one address to the other.
fn owner(from: SocketAddr, to: SocketAddr) -> Option<Uid> {
    // A socket of IPv6 may be connected to an address of IPv4, as those of gRPC's C library are.
    type Spelling = fn(IpAddr) -> IpAddr;
    let tables: [(_, Spelling); 2] = [
        ("/proc/net/tcp", |ip| ip.to_canonical()),
        (
            "/proc/net/tcp6",
            |ip| if let IpAddr::V4(ip) = ip { ip.to_ipv6_mapped().into() } else { ip },
        ),
    ];
    tables.into_iter().find_map(|(table, in_family)| {
        let ends = [from, to].map(|end| as_listed(in_family(end.ip()), end.port()));
        let mut lines = BufReader::new(File::open(table).ok()?).lines().map_while(Result::ok);
        lines.find_map(|line| owner_in(&line, &ends))
    })
}

/// The kernel prints each 32 bits of an address as a number, in the host's byte order.
fn as_listed(ip: IpAddr, port: u16) -> String {
    let bytes = match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{port:04X}", words.collect::<String>())
}

/// A socket that its process has closed is listed as root's, with no inode, and must not count.
fn owner_in(line: &str, ends: &[String; 2]) -> Option<Uid> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, ESTABLISHED, _, _, _, user, _, inode, ..]
            if *ends == [from, to] && inode != "0" =>
        {
            user.parse().ok().map(Uid::from_raw)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_caller_is_known_for_as_long_as_it_holds_its_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, from) = listener.accept().unwrap();
        let to = accepted.local_addr().unwrap();
        assert_eq!(owner(from, to), Some(geteuid()));
        drop(caller);
        assert_eq!(owner(from, to), None);
    }
}
