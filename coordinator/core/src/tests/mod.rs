//! Whole farms in virtual time.

mod chaos;
mod criteria;
mod decisions;
mod draining;
mod fabric;
mod groups;
mod health;
mod metrics;
mod occupancy;
mod operating;
mod pacing;
mod parts;
mod planning;
mod qualification;
mod recovery;
mod scheduling;
pub mod sim;
mod sweeps;
mod triage;
mod upgrade;
mod waits;
