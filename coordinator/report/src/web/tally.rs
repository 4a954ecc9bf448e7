//! A run's results by node and suite. It grows with the fleet, and not with the run's length, so it
//! can be kept between one look at a live run and the next.

use std::collections::BTreeMap;

use gpufarm_model::{CaseName, CaseResult, NodeName, Outcome, StrEnum};

use crate::problems::Problems;

/// Results, by outcome.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cell([u32; Outcome::ALL.len()]);

impl Cell {
    pub fn counts(self) -> impl Iterator<Item = (Outcome, u32)> {
        Outcome::ALL.iter().copied().zip(self.0).filter(|&(_, count)| count > 0)
    }

    /// The outcome that a reader should see first. A gap is never hidden behind a pass.
    pub fn gravest(self) -> Option<(Outcome, u32)> {
        self.counts().max_by_key(|&(outcome, count)| (gravity(outcome), count))
    }
}

pub(super) fn gravity(outcome: Outcome) -> (bool, bool, bool) {
    (outcome.is_failure(), outcome.is_problem(), outcome == Outcome::Pass)
}

#[derive(Debug)]
pub struct Tally {
    pub(super) suites: Vec<String>,
    pub(super) nodes: BTreeMap<NodeName, Vec<Cell>>,
    pub(super) results: u64,
    pub(super) problems: Problems,
}

impl Tally {
    pub fn new<'a>(cases: impl IntoIterator<Item = &'a CaseName>) -> Self {
        let (suites, nodes, results, problems) = Default::default();
        let mut tally = Self { suites, nodes, results, problems };
        cases.into_iter().for_each(|case| _ = tally.column(case));
        tally
    }

    fn column(&mut self, case: &CaseName) -> usize {
        self.suites.iter().position(|suite| suite == case.suite()).unwrap_or_else(|| {
            self.suites.push(case.suite().into());
            self.suites.len() - 1
        })
    }

    /// Takes in the result of one of the run's cells, in any order.
    pub fn add(&mut self, result: &CaseResult) {
        self.results += 1;
        if result.attempt.outcome().is_problem() {
            self.problems.add(result);
        }
        let Some(node) = &result.node else { return };
        let column = self.column(&result.attempt.case);
        let row = self.nodes.entry(node.clone()).or_default();
        row.resize(self.suites.len(), Cell::default());
        row[column].0[result.attempt.outcome() as usize] += 1;
    }
}
