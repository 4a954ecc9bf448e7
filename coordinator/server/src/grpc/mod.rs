//! The agents' and the operators' services.

pub(crate) mod agents;
pub(crate) mod decode;
mod histories;
pub(crate) mod operators;
pub(crate) mod streams;
