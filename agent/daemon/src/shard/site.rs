//! The site's own tests. A coordinator only names one, and the node's partners in it.
//! All else comes from the node's own file.

use gpufarm_model::{
    Device, NodeName, Observation, Outcome, Scope, Shard, Task, TelemetrySnapshot, format_duration,
};
use gpufarm_pipe::{SiteWork, Tag};
use gpufarm_site::SiteTest;

use crate::Node;

pub fn declared<'a>(node: &'a Node, task: &Task) -> Option<&'a SiteTest> {
    node.config.site_tests.iter().find(|test| test.name == task.case)
}

/// The outcome of a task that cannot be run as it was asked for.
pub fn unusable_reason(
    test: Option<&SiteTest>,
    task: &Task,
    shard: &Shard,
    node: &NodeName,
) -> Option<Observation> {
    let is_member = shard.group.as_ref().is_some_and(|group| group.rank_of(node).is_some());
    let is_too_wide = shard.scope == Scope::Device && shard.devices.len() > 1;
    let (outcome, why) = match test {
        None if task.case.is_sites() => (Outcome::NotRun, "the node does not declare this test"),
        Some(test) if test.scope() != shard.scope || is_too_wide => {
            (Outcome::Error, "nodes declare this test with different scopes: give them one file")
        }
        _ if shard.scope.is_multi_node() != is_member
            || (is_member && test.is_none() && !task.case.is_fabric()) =>
        {
            (Outcome::Error, "the case was not sent with the group that its scope needs")
        }
        Some(_) if !task.params.0.is_empty() => (Outcome::Error, "the test takes no parameter"),
        _ => return None,
    };
    Some(Observation::new(outcome, why))
}

pub fn work(
    test: &SiteTest,
    shard: &Shard,
    devices: &[Device],
    snapshot: &TelemetrySnapshot,
) -> SiteWork {
    // A board that cannot be named would shift the numbers of the others.
    let place = |device| {
        let own = snapshot.of(device).filter(|_| snapshot.is_complete())?;
        Some(snapshot.boards.iter().filter(|board| board.pci < own.pci).count())
    };
    SiteWork {
        declaration: test.text.clone(),
        boards: devices.iter().map(place).collect(),
        tag: Tag(fastrand::u32(..)),
        group: shard.group.clone(),
    }
}

/// What the loss of its worker means, given what it would mean for a built-in case.
pub fn lost(test: &SiteTest, seen: Observation) -> Observation {
    let overdue = format!("the command did not finish within {}", format_duration(test.timeout));
    match seen.outcome {
        Outcome::Timeout => test.lay_blame(Observation::new(Outcome::Timeout, overdue)),
        // It is the command that calls the device, and never the worker.
        _ => Observation::new(Outcome::Error, seen.message),
    }
}
