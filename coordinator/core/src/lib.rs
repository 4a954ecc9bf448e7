//! Every decision that the coordinator makes. Nothing here does I/O or reads a clock, so whole
//! farms can be tested in virtual time.
//!
//! [`Farm`] is a state machine. It routes each event through six parts, each of which owns its
//! state: `fleet`, `scheduler`, `runs`, `evidence`, `triage` and `fabric`. It hands what must be stored
//! over as a [`Batch`], and starts again from the stored [`Records`]. [`verdict`] judges nodes from those.

pub mod access;
mod audit;
mod context;
mod evidence;
mod fabric;
mod farm;
mod fleet;
mod index;
mod parts;
mod records;
mod runs;
mod scheduler;
mod signal;
mod signature;
mod sweeps;
pub mod telemetry;
#[cfg(test)]
mod tests;
mod tracked;
mod triage;
pub mod verdict;

pub use context::{Policy, Settings};
pub use evidence::{Evidence, Knowledge, NodeEvidence};
pub use farm::{Effects, Event, Farm};
pub use fleet::{Contact, HookState, NodeRecord};
pub use index::{CatalogueId, TargetIndex, TriageIndex};
pub use records::{Batch, Counters, FleetSnapshot, NodeFacts, Records, Retention};
pub use runs::{Candidate, Rerun, RunPlan, Target};
pub use scheduler::Job;
pub use sweeps::Sweep;
pub use triage::TriageJob;
