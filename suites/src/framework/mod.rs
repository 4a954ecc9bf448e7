//! What every case is built from. It owns seeds, phases, poison and the final judgement.

#[allow(unsafe_code)]
mod capture;
mod case;
mod check;
mod guarded;
mod network;
mod random;
mod run;
mod stopwatch;
mod trial;

pub use capture::Capture;
pub use case::Case;
pub use check::Check;
pub use guarded::Guarded;
pub use network::Network;
pub use random::{Random, mix};
pub use run::{PhaseSink, Report, Request};
pub use stopwatch::{Stopwatch, while_ticking};
pub use trial::{Result, Stop, Trial, median};
