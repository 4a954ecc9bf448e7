//! How a case ends, and how a run's cases add up to a verdict.

use std::collections::BTreeMap;
use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::StrEnum;
use crate::str_enum;

str_enum! {
    pub enum Outcome as "outcome" {
        /// Checked and right.
        Pass = "pass",
        /// The device says that it lacks the feature.
        Unsupported = "unsupported",
        /// A wrong answer, a device fault, or a figure outside its limit.
        Fail = "fail",
        /// The device hung.
        Timeout = "timeout",
        /// The device killed its worker.
        Crash = "crash",
        /// The tool or the set-up prevented a test. Says nothing of the hardware.
        Error = "error",
        /// Absent, busy, cancelled or given up.
        NotRun = "not_run",
    }
}

impl Outcome {
    /// Whether the outcome counts against the device.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::Timeout | Self::Crash)
    }

    /// Whether the outcome says anything about the device.
    pub fn is_judgement(self) -> bool {
        !matches!(self, Self::Error | Self::NotRun)
    }

    /// Whether the device did the case's work, rightly or wrongly.
    pub fn is_tested(self) -> bool {
        self == Self::Pass || self.is_failure()
    }

    /// Whether the outcome stands between a run and `pass`.
    pub fn is_problem(self) -> bool {
        !matches!(self, Self::Pass | Self::Unsupported)
    }

    /// What a cell counts as after two attempts: the worst that reached a judgement.
    pub fn worst(self, other: Self) -> Self {
        let weight = |outcome: &Self| match outcome {
            Self::NotRun => 0,
            Self::Error => 1,
            Self::Unsupported => 2,
            Self::Pass => 3,
            Self::Timeout => 4,
            Self::Crash => 5,
            Self::Fail => 6,
        };
        std::cmp::max_by_key(self, other, weight)
    }
}

str_enum! {
    /// Ordered from best to worst.
    pub enum Verdict as "verdict" {
        Pass = "pass",
        Incomplete = "incomplete",
        Fail = "fail",
    }
}

/// Cells by outcome. Every outcome has an entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(BTreeMap<Outcome, u64>);

impl Default for Counts {
    fn default() -> Self {
        Self(Outcome::ALL.iter().map(|&outcome| (outcome, 0)).collect())
    }
}

impl Counts {
    pub fn add(&mut self, outcome: Outcome, count: u64) {
        *self.0.entry(outcome).or_default() += count;
    }

    /// Takes back one cell, whose outcome has changed.
    pub fn remove(&mut self, outcome: Outcome) {
        self.0.entry(outcome).and_modify(|count| *count = count.saturating_sub(1));
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The outcomes that occurred.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u64)> + '_ {
        self.0.iter().map(|(&outcome, &count)| (outcome, count)).filter(|&(_, count)| count > 0)
    }
}

impl Index<Outcome> for Counts {
    type Output = u64;

    fn index(&self, outcome: Outcome) -> &u64 {
        self.0.get(&outcome).unwrap_or(&0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_judgement_outweighs_none_and_a_failure_outweighs_a_pass() {
        for &a in Outcome::ALL {
            for &b in Outcome::ALL {
                let worst = a.worst(b);
                assert_eq!(worst, b.worst(a));
                assert_eq!(worst.is_judgement(), a.is_judgement() || b.is_judgement());
                assert_eq!(worst.is_failure(), a.is_failure() || b.is_failure());
            }
        }
    }
}
