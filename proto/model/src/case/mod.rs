//! Cases, their parameters, and how a profile picks them.

pub(crate) mod catalogue;
pub(crate) mod limits;
pub(crate) mod params;
pub(crate) mod pattern;
pub(crate) mod profile;
pub(crate) mod selection;
