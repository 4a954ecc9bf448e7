//! The gRPC API and its client.
//!
//! Generated types stop at this boundary, since proto3 turns "unknown" into zero: [`Wire`] converts
//! them to and from the model, and refuses what is malformed.

mod address;
mod client;
mod convert;
mod coordinators;
mod dial;
mod error;
mod leader;

/// The generated code of the package `gpufarm.v1`.
#[allow(clippy::large_enum_variant, unused_qualifications)]
pub mod pb {
    tonic::include_proto!("gpufarm.v1");
}

use std::time::Duration;

pub use address::{Address, Addresses};
pub use client::{Client, Items};
pub use convert::{Malformed, Wire};
pub use coordinators::{Coordinators, Dialler, Link};
pub use error::ClientError;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// An agent says something at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(5);

/// What an agent puts in one delivery. A fleet with a backlog takes turns by the delivery.
pub const DELIVERY_BYTES: usize = 64 << 10;
