//! Narrows a wrong digest down to one operation and its operands.

use gpufarm_model::Mismatch;

use super::{
    Session,
    ballot::{Answer, Voter},
    session::{Finished, Launch, name_item},
};
use crate::framework::{Result, Trial};

pub struct Evidence {
    pub mismatch: Mismatch,
    pub details: Vec<(&'static str, String)>,
}

/// A launch in which a voter was outvoted.
pub struct Dissent {
    pub voter: Voter,
    launch: Launch,
    /// A work-item whose digest was wrong, if the launch's own trace does not show why.
    item_to_replay: Option<usize>,
    pub evidence: Evidence,
}

impl Dissent {
    pub fn new(
        session: &Session,
        trial: &Trial<'_>,
        voter: Voter,
        launch: Launch,
        answers @ [majority, own]: [Answer<'_>; 2],
    ) -> Self {
        if let Some(evidence) = wrong_step(session, trial, voter, launch, answers) {
            return Self { voter, launch, item_to_replay: None, evidence };
        }
        let item = own.differing_items(majority).next().unwrap_or(launch.first_traced);
        let (expected, actual) = (majority.digest(item), own.digest(item));
        let channel = expected.differing_channel(actual, session.workload.layout().channels);
        let operation = channel
            .map_or("several operations".into(), |channel| session.workload.channel_name(channel));
        let at = format_args!(
            "{voter}, {}, rounds {} to {}, digest of {operation}",
            name_item(trial, item),
            launch.first_round,
            session.trace(launch, own).round
        );
        let mismatch =
            Mismatch::bits(at, expected.bits().into(), actual.bits().into(), size_of::<u64>());
        Self {
            voter,
            launch,
            item_to_replay: Some(item),
            evidence: Evidence { mismatch, details: Vec::new() },
        }
    }
}

/// Bisects the launch's rounds. Returns `None` if the fault does not recur with the same operands.
pub fn pinpoint(
    session: &mut Session,
    trial: &mut Trial<'_>,
    dissent: &Dissent,
) -> Result<Option<Evidence>> {
    let Some(item) = dissent.item_to_replay else { return Ok(None) };
    if trial.device.is_broken() {
        return Ok(None);
    }
    let layout = session.workload.layout();
    let mut suspect = Launch { first_traced: item - item % layout.traced_items, ..dissent.launch };
    loop {
        let first_half = Launch { rounds: suspect.rounds.div_ceil(2), ..suspect };
        let running = session.queue(trial, first_half)?;
        let Finished { ballot, .. } = session.collect(trial, running)?;
        let Some(majority) = ballot.majority() else { return Ok(None) };
        let is_wrong = |&(voter, own): &(Voter, Answer<'_>)| {
            voter == dissent.voter && own.digest(item) != majority.digest(item)
        };
        let wrong = ballot.answers().find(is_wrong);
        let step = wrong.and_then(|(voter, own)| {
            wrong_step(session, trial, voter, first_half, [majority, own])
        });
        if step.is_some() || suspect.rounds == 1 {
            return Ok(step);
        }
        suspect = if wrong.is_some() {
            first_half
        } else {
            let first_round = suspect.first_round + u64::from(first_half.rounds);
            Launch { first_round, rounds: suspect.rounds - first_half.rounds, ..suspect }
        };
    }
}

/// The first value in which a voter's trace differs from the majority's.
fn wrong_step(
    session: &Session,
    trial: &Trial<'_>,
    voter: Voter,
    launch: Launch,
    [majority, own]: [Answer<'_>; 2],
) -> Option<Evidence> {
    if majority.traces == own.traces {
        return None;
    }
    let [right, wrong] =
        [majority, own].map(|answer| session.workload.steps(session.trace(launch, answer)));
    let differing =
        right.into_iter().zip(wrong).filter(|(right, wrong)| right.actual != wrong.actual);
    let (right, wrong) = differing.min_by_key(|(step, _)| step.index)?;
    let (at, details) =
        session.locate(trial, &voter.to_string(), session.trace(launch, majority), &right);
    let mismatch = Mismatch::bits(at, right.actual.into(), wrong.actual.into(), right.bytes);
    Some(Evidence { mismatch, details })
}
