//! How the members of a job find each other. Each tells the coordinator where it listens, and the
//! coordinator tells its partners.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// Drawn by a listener for one job. It takes no connection that does not begin with it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 16]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// One end of an RDMA connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuePair {
    /// Zero on RoCE.
    pub lid: u32,
    pub gid: Ipv6Addr,
    pub number: u32,
    pub first_packet: u32,
    /// As verbs numbers it, from 1 for 256 bytes.
    pub mtu: u32,
}

/// Where one port listens. With no address, it could not be opened.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub socket: Option<SocketAddr>,
    pub queue_pair: Option<QueuePair>,
    pub secret: Secret,
}

/// NCCL's or RCCL's unique id, which says where its first rank listens.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bootstrap(pub Vec<u8>);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    /// In step with the shard's ports.
    pub endpoints: Vec<Endpoint>,
    /// Empty but from the first member of a collective.
    pub bootstrap: Bootstrap,
}

/// What one member needs of the others' announcements.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduction {
    /// The partner's, in a pair.
    pub endpoints: Vec<Endpoint>,
    pub bootstrap: Bootstrap,
    /// The rank of the member's first device, among all the devices of the job.
    pub first_rank: u32,
    pub ranks: u32,
}
