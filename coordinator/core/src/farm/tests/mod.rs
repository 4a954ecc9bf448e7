//! Whole farms in virtual time.

mod announcing;
mod chaos;
mod criteria;
mod decisions;
mod figures;
mod health;
mod inquiries;
mod occupancy;
mod pacing;
mod planning;
mod qualification;
mod recovery;
mod scheduling;
pub mod sim;
mod sweeps;
