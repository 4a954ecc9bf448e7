//! What telemetry means: during a case, between runs, and in the kernel's log.

mod case;
mod idle;
mod log;

pub(crate) use case::alarms_in;
pub(crate) use idle::{standing_findings, usual_links};
pub(crate) use log::meaning;
