//! Every decision that the coordinator makes. Nothing here does I/O or reads a clock, so whole
//! farms can be tested in virtual time.
//!
//! [`Farm`] is the scheduler, a state machine. It hands what must be stored over as a [`Batch`],
//! and starts again from the [`Records`] that were. [`health`] and [`qualify`] judge a node
//! from those records.

pub mod access;
mod bitmap;
mod charts;
pub mod check;
mod criteria;
pub mod drain;
mod evidence;
mod farm;
mod fleet;
pub mod health;
mod inventory_check;
mod knowledge;
mod likeness;
mod load;
mod node;
mod peers;
mod places;
mod plan;
pub mod qualify;
mod records;
mod rerun;
mod retention;
mod run;
mod target;
pub mod telemetry;
mod triage;

pub use charts::distributions;
pub use evidence::Evidence;
pub use farm::{Assignment, Effects, Event, Farm, Refusal, Settings, Sweep};
pub use fleet::FleetSnapshot;
pub use knowledge::Knowledge;
pub use node::{CatalogueId, Contact, NodeRecord};
pub use records::{Batch, Counters, NodeFacts, Records};
pub use rerun::Rerun;
pub use retention::Retention;
pub use run::{Candidate, RunPlan};
pub use target::Target;
pub use triage::TriageJob;
