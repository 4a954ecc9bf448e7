//! What is said of each node, and of the paths between them, when the collectives are over.

use std::collections::HashMap;

use gpufarm_model::{
    BadPath, Cause, CollectiveBlame, CollectiveFault, Observation, Outcome, PortOutcome, Remark,
};

use super::{FAILURES_TO_BLAME, Groups, Standings};
use crate::fabric::roster::{NodeIndex, Roster};

pub(super) fn conclude(
    groups: &Groups,
    standings: &Standings,
    roster: &Roster,
) -> (Vec<Option<Observation>>, Vec<BadPath>) {
    // Each node's view of the largest collective that it passed, and the last that it failed.
    let (mut passes, mut failures) = (vec![None; roster.len()], HashMap::new());
    for (number, trial) in groups.trials.iter().enumerate() {
        for (&node, seen) in trial.nodes.iter().zip(&trial.seen) {
            if standings.faults[number].is_some() {
                failures.insert(node, number);
            } else if passes[node].is_none_or(|(size, _)| size < trial.nodes.len()) {
                passes[node] = Some((trial.nodes.len(), seen));
            }
        }
    }
    let say = groups.wording.remark;
    let describe = |number: usize, blame| {
        let nodes = &roster.hostlist(groups.trials[number].nodes.iter().copied());
        say(Remark::BadCollective { nodes, fault: fault(groups, number), blame })
    };
    let (mut paths, mut in_doubt) = (Vec::new(), HashMap::new());
    for set in groups.sets.iter().filter(|set| groups.is_unexplained(set, standings)) {
        let faults = Vec::from_iter(set.trials.iter().filter_map(|&it| standings.faults[it]));
        let outcome = match faults[..] {
            [Cause::BadLink, Cause::BadLink] => PortOutcome::Corrupt,
            // Wrong data is never written off as chance.
            _ if faults.contains(&Cause::BadLink) => {
                let wrong =
                    set.trials.iter().find(|&&it| standings.faults[it] == Some(Cause::BadLink));
                in_doubt.extend(set.nodes.iter().copied().zip(wrong.into_iter().copied().cycle()));
                continue;
            }
            [_, Cause::SlowCollective] => PortOutcome::Slow,
            [_, Cause::NotJoined] => PortOutcome::Blocked,
            [_, _] => PortOutcome::Dead,
            _ => continue,
        };
        let (first, second) = set.nodes.split_at(set.nodes.len() / 2);
        let [from, to] = [first, second].map(|half| roster.hostlist(half.iter().copied()));
        paths.push(BadPath { rail: None, from, to: Some(to), outcome });
    }
    for &probe in groups.probes.iter().filter(|&&it| standings.faults[it] == Some(Cause::BadLink)) {
        let nodes = &groups.trials[probe].nodes;
        if nodes.iter().all(|node| standings.sound.contains(node)) {
            in_doubt.extend(nodes.iter().map(|&node| (node, probe)));
        }
    }

    let of_node = |node: NodeIndex| {
        let unresolved = |number| {
            Observation::fail(Cause::Unresolved, describe(number, CollectiveBlame::AnyMember))
        };
        if standings.sound.contains(&node) {
            return in_doubt
                .get(&node)
                .copied()
                .map(unresolved)
                .or(passes[node].map(|(_, seen)| seen.clone()));
        }
        let against = if standings.suspects.contains_key(&node) {
            groups.evidence_against(node, standings)
        } else {
            Vec::new()
        };
        let last = against.last().or(failures.get(&node)).copied()?;
        let has_sound_likes =
            standings.sound.iter().any(|&other| groups.kinds[other] == groups.kinds[node]);
        Some(match standings.faults[last]? {
            Cause::NotJoined | Cause::Collective if !has_sound_likes => {
                let message = say(Remark::NoCollectiveCompletes(fault(groups, last)));
                Observation::new(Outcome::Error, message)
            }
            Cause::NotJoined => {
                Observation::new(Outcome::Error, describe(last, CollectiveBlame::SetUp))
            }
            cause if against.len() >= FAILURES_TO_BLAME => {
                Observation::fail(cause, describe(last, CollectiveBlame::ThisNode))
            }
            _ => unresolved(last),
        })
    };
    ((0..roster.len()).map(of_node).collect(), paths)
}

fn fault(groups: &Groups, number: usize) -> CollectiveFault<'_> {
    let trial = &groups.trials[number];
    let failed = trial.seen.iter().filter(|seen| seen.outcome.is_failure());
    match failed.min_by_key(|seen| seen.cause != Some(Cause::BadLink)) {
        Some(seen) => CollectiveFault::Failed(&seen.message),
        None => CollectiveFault::Slow { bytes_per_second: trial.rate().unwrap_or(0.0) },
    }
}
