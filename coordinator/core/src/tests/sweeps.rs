use std::time::Duration;

use gpufarm_model::*;

use super::sim::*;
use crate::{Event, Sweep};

const HOUR: Duration = Duration::from_secs(3600);

/// Asks for a daily sweep, and returns the nodes that then have work.
fn sweep(sim: &mut Sim, at_once: usize) -> String {
    let (selection, labels) = (suite("sort").selection, Labels::new());
    let sweep = Box::new(Sweep { selection, labels, every: HOUR * 24, at_once });
    sim.step(Event::Sweep { sweep, entropy: 1 });
    hostlist::fold(sim.jobs.iter().map(|(node, _)| node))
}

fn settled(nodes: &[(&str, usize)]) -> Sim {
    let mut sim = Sim::new(nodes);
    sim.wait(HOUR);
    sim
}

#[test]
fn the_oldest_evidence_goes_first_and_a_recent_pass_is_not_repeated() {
    let mut sim = settled(&[("a", 1), ("b", 1), ("c", 1), ("d", 1)]);
    for node in ["c", "b"] {
        sim.run(named(node, suite("sort")), all_pass);
        sim.wait(HOUR * 24);
    }
    sim.run(named("a", suite("sort")), all_pass);
    for expected in ["d", "c", "b", ""] {
        assert_eq!([sweep(&mut sim, 1), sweep(&mut sim, 1)], [expected; 2]);
        sim.drain(all_pass);
    }
    sim.wait(HOUR * 24);
    assert_eq!(sweep(&mut sim, 9), "a,b,c,d");
}

#[test]
fn a_node_that_fails_waits_out_the_interval_even_across_a_restart() {
    let mut sim = settled(&[("a", 1)]);
    sweep(&mut sim, 1);
    sim.drain(|_, _| Outcome::Fail);
    sim.restart();
    sim.connect(hello("a", 1));
    sim.wait(HOUR * 23);
    assert_eq!(sweep(&mut sim, 1), "");
    sim.wait(HOUR);
    assert_eq!(sweep(&mut sim, 1), "a");
}

#[test]
fn only_idle_nodes_are_taken_and_one_that_a_job_took_is_due_again() {
    let mut sim = settled(&[("a", 1), ("b", 1), ("c", 1), ("d", 1), ("e", 1)]);
    sim.step(Event::Occupied(name("a"), true));
    sim.decide(AdminAction::Hold, "b");
    sim.disconnect("c");
    assert_eq!(sweep(&mut sim, 1), "d");

    let (node, shard) = sim.take("d-0");
    sim.step(Event::Occupied(node.clone(), true));
    sim.deliver(
        &node,
        vec![Record::Ended(shard.id, ShardEnd { deferred: true, ..Default::default() })],
    );
    assert_eq!(sweep(&mut sim, 1), "e");
    sim.drain(all_pass);
    sim.wait(HOUR * 3);
    sim.step(Event::Occupied(node, false));
    assert_eq!(sweep(&mut sim, 1), "d");
}

#[test]
fn an_operators_run_goes_before_the_rest_of_a_sweep() {
    let mut sim = settled(&[("a", 1)]);
    let (selection, labels) = (suite("memory").selection, Labels::new());
    let sweep = Box::new(Sweep { selection, labels, every: HOUR, at_once: 1 });
    sim.step(Event::Sweep { sweep, entropy: 1 });
    sim.wait(Duration::from_secs(60));
    let own = sim.submit(suite("sort"));
    let first = sim.take("a-0");
    sim.finish(first, all_pass);
    assert_eq!(sim.take("a-0").1.run, own);
}
