//! Nodes, their parts, and what is expected of them.

pub(crate) mod declared;
pub(crate) mod device;
pub(crate) mod expected_node;
pub(crate) mod fact;
pub(crate) mod filter;
pub(crate) mod host;
pub mod hostlist;
pub(crate) mod id;
pub(crate) mod node;
pub(crate) mod port;
