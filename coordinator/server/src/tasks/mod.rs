//! What a leader does of its own accord.

pub(crate) mod automation;
pub(crate) mod drain_hook;
pub(crate) mod maintenance;
mod webhook;
