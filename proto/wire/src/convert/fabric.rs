//! Tests of the network between nodes.

use std::net::{Ipv6Addr, SocketAddr};

use gpufarm_model::{
    Announcement, BadPath, Bootstrap, Culprit, Endpoint, Introduction, PortOutcome, PortResult,
    QueuePair, Secret,
};

use super::scalar::wire;
use super::{Malformed, Wire, enumeration, message};
use crate::pb;

enumeration!(PortOutcome => pb::PortOutcome {
    Untested, Pass, Error, Blocked, Suspect, Unfit, Slow, Dead, Corrupt
});
enumeration!(Culprit => pb::Culprit { Adapter, Cable, Switch });

wire!(SocketAddr, Ipv6Addr => String, |address| address.to_string(), |text| {
    text.parse().map_err(|_| Malformed("an address cannot be read".into()))?
});
wire!(Secret => Vec<u8>, |secret| secret.0.into(), |bytes| {
    Self(bytes.try_into().map_err(|_| Malformed("a secret is not 16 bytes long".into()))?)
});
wire!(Bootstrap => Vec<u8>, |id| id.0, |bytes| Self(bytes));

message!(QueuePair => pb::QueuePair { lid, gid, number, first_packet, mtu });
message!(Endpoint => pb::Endpoint { socket, queue_pair, secret });
message!(Announcement => pb::Announcement { endpoints, bootstrap });
message!(Introduction => pb::Introduction { endpoints, bootstrap, first_rank, ranks });
message!(BadPath => pb::BadPath { rail, from, to, outcome });
message!(PortResult => pb::PortResult {
    port, outcome, message, bytes_per_second, latency_seconds, culprit, bad_path,
});
