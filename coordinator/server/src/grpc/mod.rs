//! The agents' and the operators' services.

pub(crate) mod agents;
pub(crate) mod decode;
pub(crate) mod operators;
pub(crate) mod streams;
