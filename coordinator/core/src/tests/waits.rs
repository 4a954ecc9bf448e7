use super::groups::{Cluster, with_quota};
use super::sim::*;
use crate::Event;

fn waits(sim: &Sim, run: RunId) -> Vec<String> {
    let describe = |Wait { kind, nodes, awaited, run, quota, holder }| {
        let others =
            [run.map(|it: RunId| it.to_string()), quota.map(|it: Quota| it.to_string()), holder];
        let (nodes, awaited) = (hostlist::fold(&nodes), hostlist::fold(&awaited));
        format!("{nodes} {kind} {awaited}{}", String::from_iter(others.into_iter().flatten()))
    };
    sim.farm.waits(run).into_iter().map(describe).collect()
}

#[test]
fn a_run_says_for_which_node_lock_quota_or_job_it_waits() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1), ("c", 1), ("d", 1), ("e", 1)]);
    sim.disconnect("a");
    sim.step(Event::Occupied(name("b"), true));
    let first = sim.submit(with_quota("1", suite("sort")));
    let (node, shard) = sim.take("c-0");
    sim.deliver(&node, vec![Record::Reached(shard.id, Milestone::Blocked("pid 7".into()))]);
    assert_eq!(waits(&sim, first), ["d,e quota 1", "a node ", "b occupied ", "c lock pid 7"]);

    let second = sim.submit(named("c", suite("sort")));
    assert_eq!(waits(&sim, second), ["c job 1"]);
    let mut request = named("d,e", suite("sort"));
    request.pacing.canary = Some(1);
    let third = sim.submit(request);
    assert_eq!(waits(&sim, third), ["e canary d"]);
}

#[test]
fn a_member_waits_for_the_partner_that_another_job_holds() {
    let mut cluster = Cluster::new("a b");
    cluster.sim.submit(named("b", suite("sort")));
    let run = cluster.sim.submit(suite("site/pair"));
    assert_eq!(waits(&cluster.sim, run), ["b job 1", "a partner b"]);
}
