use std::time::Duration;

use gpufarm_model::*;

use super::sim::*;
use crate::Event;

pub fn make_way(sim: &mut Sim, node: &str) {
    let (node, shard) = sim.take(&format!("{node}-0"));
    sim.step(Event::Occupied(node.clone(), true));
    let end = ShardEnd { deferred: true, ..ShardEnd::default() };
    sim.deliver(&node, vec![Record::Started(shard.id), Record::Ended(shard.id, end)]);
}

#[test]
fn a_shard_may_make_way_any_number_of_times_and_loses_no_attempt() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(suite("sort"));
    for _ in 0..5 {
        make_way(&mut sim, "a");
        assert!(sim.jobs.is_empty());
        sim.step(Event::Occupied(name("a"), false));
    }
    assert!(sim.jobs.iter().flat_map(|(_, shard)| &shard.tasks).all(|task| task.attempt == 1));
    sim.drain(all_pass);
    assert_eq!(sim.summary(run).verdict, Some(Verdict::Pass));
}

#[test]
fn an_occupied_node_takes_only_forced_runs_and_its_shared_work_moves() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let shared = sim.submit(once(suite("sort")));
    make_way(&mut sim, "a");
    let waiting = sim.submit(named("a", suite("sort")));
    let mut forced = named("a", suite("sort"));
    forced.selection.force = true;
    let forced = sim.submit(forced);
    sim.drain(all_pass);
    let verdicts = [shared, waiting, forced].map(|run| sim.summary(run).verdict);
    assert_eq!(verdicts, [Some(Verdict::Pass), None, Some(Verdict::Pass)]);

    sim.wait(Duration::from_secs(86_400));
    assert!(sim.messages(Outcome::NotRun)[0].contains("not idle"));
}
