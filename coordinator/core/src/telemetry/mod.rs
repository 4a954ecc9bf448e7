//! What telemetry means: during a case, between runs, and in the kernel's log.
//!
//! The rules are tables: `gauges` for readings, `xid` for NVIDIA's catalogue and `log` for other
//! lines. `idle` applies them to a reading and `case` to a result. `expected` says which links,
//! PCIe width and power limit a board should have.

mod case;
mod expected;
mod gauges;
mod idle;
mod log;
mod xid;

pub(crate) use case::alarms_in;
pub(crate) use expected::{Expectations, Expected, History, Norms, Surroundings, vote};
pub use gauges::Rule;
pub(crate) use idle::{blind_spot, board_findings, merged, node_findings};
pub(crate) use log::{logged, meaning};
pub use xid::{XIDS, XidRule};
