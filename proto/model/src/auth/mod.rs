//! Who may call, and what they did.

pub(crate) mod audit;
pub(crate) mod credential;
