//! Sockets, TLS handshakes, framing, and the limits on them.

pub(crate) mod connections;
pub(crate) mod framing;
pub(crate) mod handshake_limiter;
pub(crate) mod listener;
pub(crate) mod rate_limiter;
