//! Tests of the network between nodes.

pub(crate) mod meeting;
pub(crate) mod port_result;
pub mod topology;
