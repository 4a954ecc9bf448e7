//! Where a result arrives: it is judged, counted for its cell, and given its place in the log.

use gpufarm_model::{Alarm, Attempt, CaseResult, NodeName, Outcome, ResultId, ShardId};

use super::Farm;
use crate::criteria::Criteria;

impl Farm {
    pub(super) fn take_result(&mut self, name: &NodeName, shard: ShardId, mut attempt: Attempt) {
        let expected = self.expected_of(name, &attempt).unwrap_or_default();
        let issued = shard <= self.counters.shard;
        let kept = self.nodes[name].shards.get(&shard).and_then(|shard| shard.criteria.clone());
        let site = self.settings.policy.severities.clone();
        let record = self.nodes[name].facts.record.clone();
        let device = attempt.device().and_then(|id| record.device(id));
        let run = self.run_mut(attempt.run).filter(|run| issued && shard > run.plan.shard_floor);
        let criteria = run.as_ref().map(|run| &*run.plan.criteria).or(kept.as_deref());
        let alarms =
            criteria.unwrap_or(&Criteria::default()).judge(&mut attempt, device, &expected, &site);

        if attempt.purpose.counts() {
            let counted = run.and_then(|run| run.count(name, &attempt)).is_some();
            let failure = (counted && attempt.outcome().is_failure()).then(|| attempt.clone());
            let result = self.log(Some(name.clone()), attempt, alarms, !counted);
            if let Some(failure) = failure {
                self.consider_triage(name, &failure, result);
            }
        } else {
            let is_late = run.is_none();
            let result = self.log(Some(name.clone()), attempt.clone(), alarms, is_late);
            self.take_reply(name, shard, &attempt, result);
        }
    }

    /// Gives an attempt its id and its place in the log.
    pub(super) fn log(
        &mut self,
        node: Option<NodeName>,
        attempt: Attempt,
        alarms: Vec<Alarm>,
        late: bool,
    ) -> ResultId {
        self.counters.result.0 += 1;
        let result =
            CaseResult { id: self.counters.result, at: self.now, node, late, attempt, alarms };
        if result.attempt.outcome().is_judgement() {
            self.take_as_evidence(&result);
            self.trace_burn(&result);
        } else if result.attempt.outcome() == Outcome::Error && result.attempt.purpose.counts() {
            self.note_error(&result);
        }
        self.changes.results.push(result);
        self.counters.result
    }
}
