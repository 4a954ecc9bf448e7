//! One run's side of a comparison.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpufarm_model::{Backend, CaseName, CaseResult, DeviceId, NodeName, Outcome, Params, ResultId};

use crate::text::or_dash;

/// Results are compared only if they agree in all of this.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Test {
    pub case: CaseName,
    pub backend: Option<Backend>,
    pub version: u32,
    pub params: BTreeMap<String, String>,
}

/// A test's rounds on one device: the worst outcome, and the figures of all.
#[derive(Debug)]
pub(super) struct Rounds {
    pub outcome: Outcome,
    pub result: ResultId,
    pub message: String,
    pub figures: BTreeMap<String, Vec<f64>>,
}

#[derive(Debug, Default)]
pub(super) struct Board {
    pub node: Option<NodeName>,
    pub model: String,
    pub versions: BTreeMap<String, BTreeSet<String>>,
    pub tests: BTreeMap<Rc<Test>, Rounds>,
}

/// The cells of one run that reached a judgement.
#[derive(Debug, Default)]
pub struct Side {
    /// Each is held once, however many boards ran it.
    tests: BTreeSet<Rc<Test>>,
    pub(super) boards: BTreeMap<DeviceId, Board>,
}

impl Side {
    pub fn add(&mut self, result: CaseResult) {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        let counts = attempt.purpose.counts() && seen.outcome.is_judgement();
        let Some(setup) = attempt.setup.as_ref().filter(|_| counts) else { return };
        let board = self.boards.entry(setup.device.clone()).or_default();
        board.node.clone_from(&result.node);
        board.model.clone_from(&setup.model);
        for (name, version) in [
            ("driver".into(), setup.driver.clone()),
            ("VBIOS".into(), or_dash(setup.vbios.as_ref())),
            (format!("{} runtime", or_dash(attempt.backend)), setup.runtime.clone()),
            ("agent".into(), setup.agent_version.clone()),
            ("node".into(), or_dash(result.node.as_ref())),
        ] {
            board.versions.entry(name).or_default().insert(version);
        }
        let (case, Params(params)) = (attempt.case.clone(), attempt.params.clone());
        let test = Test { case, backend: attempt.backend, version: attempt.case_version, params };
        let test = self.tests.get(&test).cloned().unwrap_or_else(|| Rc::new(test));
        self.tests.insert(test.clone());

        let this = |figures| Rounds {
            outcome: seen.outcome,
            result: result.id,
            message: seen.message.clone(),
            figures,
        };
        let rounds = board.tests.entry(test).or_insert_with(|| this(BTreeMap::new()));
        if rounds.outcome.worst(seen.outcome) != rounds.outcome {
            *rounds = this(std::mem::take(&mut rounds.figures));
        }
        for (name, &value) in &seen.metrics {
            rounds.figures.entry(name.clone()).or_default().push(value);
        }
    }
}
