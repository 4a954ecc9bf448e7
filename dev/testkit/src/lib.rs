//! What gpufarm's tests stand on. Nothing here is shipped, and everything panics on failure.

mod amd_system;
mod browser;
mod cache;
mod farm;
mod faults;
mod host;
mod http;
mod isolate;
mod nvidia_system;
mod postgres;
mod process;
mod relay;
mod runtimes;
mod server;
mod stand_in;
mod system;
pub mod tools;

pub use amd_system::{AmdNode, AmdSystem, GpuMetrics};
pub use browser::Browser;
pub use cache::shared_cache;
pub use farm::Farm;
pub use faults::Faults;
pub use gpufarm_fault_layer::{Cell, Fault, LARGE_ALLOCATION, LineFault};
pub use host::{Disk, Environment, Unkillable, clock_set_off};
pub use http::{Answer, fetch};
pub use isolate::isolate;
pub use nvidia_system::{NvidiaNode, NvidiaSystem};
pub use postgres::Postgres;
pub use process::{Ended, Process, Signal, eventually, is_alive, kill, signal};
pub use relay::Relay;
pub use runtimes::Runtimes;
pub use server::Server;
pub use stand_in::StandInFault;
pub use system::System;
