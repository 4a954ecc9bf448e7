//! What to tell the site's drain hook as nodes change their states.

use std::fmt;
use std::time::Duration;

use gpufarm_model::{Finding, FindingCode, Health, NodeHealth, ResultId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::evidence::Fault;
use crate::{HookState, NodeFacts};

/// How long a drain waits to hear whether a failure is the software's.
const TRIAGE_WAIT: Duration = Duration::from_secs(900);

/// Room for every GPU of a large node to fail several profiles.
const FAILURES_KEPT: usize = 512;

/// What a node must make good before it goes back into service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probation {
    /// When it went bad. Earlier passes do not count.
    pub since: Timestamp,
    /// What it has failed since then. A `clear` does not forget these.
    failures: Vec<ResultId>,
}

impl Probation {
    /// The failures whose runs' profiles it must pass: all that have not proved to be the software's.
    pub fn failures(&self, health: &NodeHealth) -> Vec<ResultId> {
        let reasons = health.reasons().into_iter().map(|(_, finding)| finding);
        let excused = Vec::from_iter(
            reasons.filter(|it| it.code == FindingCode::SoftwareFault).flat_map(|it| it.result),
        );
        self.failures.iter().copied().filter(|id| !excused.contains(id)).collect()
    }
}

/// The urgent ones first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Drain,
    Resume,
    /// The state has changed, and nothing need be done.
    Note,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Drain => "drain",
            Self::Resume => "resume",
            Self::Note => "note",
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct DrainPolicy {
    pub drain_degraded: bool,
    /// Of the fleet, that may be drained at once.
    pub max_drained_share: f64,
}

/// All that the next call of the drain hook about a node depends on.
#[derive(Debug, Clone, Copy)]
pub struct DrainState {
    pub state: Health,
    pub told: HookState,
    /// The state, leaving out the failures that triage may yet excuse.
    certain: Health,
    /// It is not on hold, and nothing stands against it that is its own.
    pub may_resume: bool,
}

impl HookState {
    /// A call that failed or was cut off may have taken effect, so its node counts towards the share.
    pub fn may_be_drained(self) -> bool {
        self.drained || self.is_pending
    }
}

impl DrainState {
    pub fn new(facts: &NodeFacts, health: &NodeHealth, now: Timestamp) -> Self {
        let reasons = health.reasons();
        let findings = || reasons.iter().map(|&(_, finding)| finding);
        let awaits_triage = |finding: &Finding| {
            let is_awaited = |fault: &Fault| {
                (Some(fault.result), fault.code) == (finding.result, finding.code)
                    && fault.is_for_triage
                    && now.since(fault.at) < TRIAGE_WAIT
            };
            finding.triage.is_none() && facts.evidence.all().flat_map(|e| &e.faults).any(is_awaited)
        };
        let certain =
            findings().filter(|finding| !awaits_triage(finding)).map(|finding| finding.state);
        let is_excused = |finding: &Finding| {
            finding.state == Health::Healthy || finding.code == FindingCode::SoftwareFault
        };
        Self {
            state: health.state,
            told: facts.record.hook,
            certain: certain.max().unwrap_or(Health::Healthy),
            may_resume: facts.record.hold.is_none() && findings().all(is_excused),
        }
    }
}

impl DrainPolicy {
    /// One at least, or a small farm could never drain.
    pub fn most_drained(self, fleet: usize) -> usize {
        // The nudge keeps 29% of 100 from coming to 28.
        ((fleet as f64 * self.max_drained_share + 1e-9) as usize).max(1)
    }

    pub fn is_bad(self, DrainState { certain, .. }: DrainState) -> bool {
        certain == Health::Unhealthy || (certain == Health::Degraded && self.drain_degraded)
    }

    /// A node is on probation from when it goes bad until it is back in service.
    pub fn probation(
        self,
        drain_state: DrainState,
        earlier: Option<&Probation>,
        health: &NodeHealth,
        now: Timestamp,
    ) -> Option<Probation> {
        let mut probation =
            earlier.cloned().unwrap_or(Probation { since: now, failures: Vec::new() });
        let faults = health.reasons().into_iter().filter(|(_, it)| it.state > Health::Unknown);
        for result in faults.flat_map(|(_, finding)| finding.result) {
            if !probation.failures.contains(&result) && probation.failures.len() < FAILURES_KEPT {
                probation.failures.push(result);
            }
        }
        (self.is_bad(drain_state) || drain_state.told.may_be_drained()).then_some(probation)
    }

    /// The action that is due, and what will then have been told. A node is resumed only if it was
    /// drained from here, and is `healthy` but for the software's faults. After a call that is
    /// still pending, whichever of the two fits the node now is repeated.
    pub fn next(self, drain_state: DrainState, may_drain: bool) -> Option<(Action, HookState)> {
        let (DrainState { state, told, may_resume, .. }, is_bad) =
            (drain_state, self.is_bad(drain_state));
        let done = |drained| HookState { state, drained, is_pending: false };
        let may_be_in_service = !told.drained || told.is_pending;
        if is_bad && may_be_in_service && (may_drain || told.may_be_drained()) {
            Some((Action::Drain, done(true)))
        } else if may_resume && told.may_be_drained() {
            Some((Action::Resume, done(false)))
        } else {
            (state != told.state).then_some((Action::Note, HookState { state, ..told }))
        }
    }
}

#[cfg(test)]
mod tests {
    use Health::*;

    use super::*;

    const TERMS: DrainPolicy = DrainPolicy { drain_degraded: false, max_drained_share: 0.29 };

    /// Each step is a state, whether the node is on hold, and whether there is room to drain it.
    fn actions(terms: DrainPolicy, steps: &[(Health, bool, bool)]) -> String {
        let mut told = HookState::default();
        let step = |&(state, is_held, may_drain): &(Health, bool, bool)| {
            let may_resume = state == Healthy && !is_held;
            let due = terms.next(DrainState { state, told, certain: state, may_resume }, may_drain);
            told = due.map_or(told, |(_, told)| told);
            due.map_or("-".into(), |(action, _)| action.to_string())
        };
        steps.iter().map(step).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_node_is_drained_once_and_resumed_only_when_it_is_healthy() {
        let states =
            [Unknown, Healthy, Degraded, Unhealthy, Unhealthy, Unknown, Unhealthy, Healthy];
        let steps = states.map(|state| (state, false, true));
        assert_eq!(actions(TERMS, &steps), "- note note drain - note note resume");
        let strict = DrainPolicy { drain_degraded: true, ..TERMS };
        assert_eq!(actions(strict, &steps), "- note drain note - note note resume");
    }

    #[test]
    fn a_call_that_may_not_have_taken_effect_is_followed_by_the_one_that_fits() {
        for drained in [false, true] {
            let due = [Unhealthy, Healthy, Unknown].map(|state| {
                let told = HookState { state, drained, is_pending: true };
                let drain_state =
                    DrainState { state, told, certain: state, may_resume: state == Healthy };
                TERMS.next(drain_state, true).map(|(action, told)| (action, told.is_pending))
            });
            assert_eq!(due, [Some((Action::Drain, false)), Some((Action::Resume, false)), None]);
        }
    }

    #[test]
    fn a_drain_waits_for_room_and_a_resume_for_the_end_of_a_hold() {
        let bad = |may_drain| (Unhealthy, false, may_drain);
        let good = |is_held| (Healthy, is_held, true);
        let steps = [bad(false), bad(false), bad(true), good(true), good(true), good(false)];
        assert_eq!(actions(TERMS, &steps), "note - drain note - resume");
        assert_eq!([2, 10, 100].map(|fleet| TERMS.most_drained(fleet)), [1, 2, 29]);
    }
}
