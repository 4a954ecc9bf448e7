//! Finds silent data corruption, and is the burn-in load.
//!
//! Every compute unit does the same work on operands that never repeat. The units vote on the
//! digests of their results, and the host recomputes a sample of each launch.

mod expected;
mod float;
mod isa;
pub(crate) mod load;
pub(crate) mod matrix;
mod scalar;
mod training;
pub(crate) mod vote;

use crate::framework::Case;

pub fn cases() -> Vec<Case> {
    // The hottest loads come first, so that the others meet a hot chip, and last.
    let [first, last] = matrix::hottest_cases();
    let others = scalar::cases().chain([training::case()]).chain(matrix::other_cases());
    [first].into_iter().chain(others).chain([last]).collect()
}
