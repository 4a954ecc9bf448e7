use super::sim::*;
use crate::Event;

fn gpus(gpus: u32) -> ExpectedNode {
    ExpectedNode { gpus, ..ExpectedNode::default() }
}

#[test]
fn seven_of_eight_gpus_fail_even_on_the_first_connection() {
    let mut sim = Sim::new(&[]);
    sim.declare("a,b", gpus(8));
    sim.connect(hello("a", 7));
    assert_eq!(sim.health("a").findings[0].code, FindingCode::DeviceMissing);
    assert_eq!(sim.health("b").findings[0].code, FindingCode::NeverConnected);
    assert_eq!(counts(&sim.run(suite("sort/a"), all_pass)), "pass 7, fail 1, not_run 1");
    let verdicts: Vec<_> = sim
        .qualify(suite("sort/a").selection, None)
        .nodes
        .iter()
        .map(|node| node.verdict)
        .collect();
    assert_eq!(verdicts, [Verdict::Fail, Verdict::Incomplete]);
}

#[test]
fn an_inventorys_labels_rank_above_the_agents_until_it_is_replaced() {
    let labels = |rack: &str| Labels::from([("rack".into(), rack.into())]);
    let mut sim = Sim::new(&[]);
    sim.declare("a,never", ExpectedNode { labels: labels("declared"), ..gpus(1) });
    sim.connect(Hello { labels: labels("own"), ..hello("a", 1) });
    assert_eq!(sim.health("a").labels, labels("declared"));
    sim.step(Event::Declare { rows: vec![], replace: true });
    assert_eq!(sim.health("a").labels, labels("own"));
    assert_eq!(sim.run(suite("sort"), all_pass).verdict, Some(Verdict::Pass));
}

#[test]
fn clearing_leaves_a_device_unknown_until_it_passes_again() {
    let mut sim = Sim::new(&[("a", 2)]);
    sim.run(profile("quick"), all_pass);
    sim.run(suite("memory"), only("a-1", "memory/a", Outcome::Fail));
    sim.decide(AdminAction::Clear, "a-1");
    assert_eq!(sim.states("a"), ["healthy", "unknown untested"]);
    sim.run(profile("quick"), all_pass);
    assert_eq!(sim.states("a"), ["healthy"; 2]);
    assert_eq!(
        sim.history("a-1"),
        ["a arrived", "a tested", "a failed", "a tested", "a decided", "a tested"]
    );
}

#[test]
fn a_hold_stops_a_nodes_tests_and_keeps_new_ones_off_until_it_is_released() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let run = sim.submit(suite("sort"));
    let (_, shard) = sim.take("a-0");
    sim.decide(AdminAction::Hold, "a");
    sim.drain(all_pass);
    assert_eq!(
        (counts(&sim.summary(run)).as_str(), &sim.stopped[..]),
        ("pass 4, not_run 4", &[shard.id][..])
    );
    sim.deliver(&name("a"), vec![Record::Ended(shard.id, ShardEnd::default())]);

    assert_eq!(counts(&sim.run(suite("sort"), all_pass)), "pass 4, not_run 1");
    assert_eq!(counts(&sim.run(once(suite("sort")), all_pass)), "pass 4");
    assert!(sim.results.iter().all(
        |result| result.node != Some(name("a")) || result.attempt.outcome() == Outcome::NotRun
    ));
    sim.decide(AdminAction::Release, "a");
    assert_eq!(counts(&sim.run(suite("sort"), all_pass)), "pass 8");
}

#[test]
fn what_is_retired_is_no_longer_expected() {
    let mut sim = Sim::new(&[("a", 2), ("b", 1)]);
    sim.step(Event::Enumerated(name("a"), hello("a", 1).inventory));
    sim.disconnect("b");
    sim.decide(AdminAction::Retire, "a-1");
    sim.decide(AdminAction::Retire, "b");
    assert_eq!(sim.run(profile("quick"), all_pass).verdict, Some(Verdict::Pass));
    assert_eq!(sim.states("a"), ["healthy"]);
    sim.decide(AdminAction::Reinstate, "a-1");
    assert_eq!(sim.states("a"), ["healthy", "unhealthy device_missing"]);
}

#[test]
fn a_history_follows_a_board_from_node_to_node() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.step(Event::Enumerated(name("a"), inventory(vec![])));
    sim.connect(Hello { inventory: hello("a", 1).inventory, ..hello("b", 0) });
    sim.step(Event::Enumerated(
        name("b"),
        inventory(vec![Device { driver: "2.0".into(), ..gpu("a-0") }]),
    ));
    assert_eq!(sim.history("a-0"), ["a arrived", "a vanished", "b arrived", "b changed"]);
}

#[test]
fn a_decision_about_nothing_or_half_of_it_changes_nothing() {
    let mut sim = Sim::new(&[("gpu1", 1)]);
    for (act, subject, told) in [
        (AdminAction::Hold, "gpu[1-2]", "no node or device \"gpu2\""),
        (AdminAction::Hold, "gpu1-0", "only a whole node"),
        (AdminAction::Clear, "gpu[", "brackets"),
        (AdminAction::Waive, "gpu1", "--owner"),
        (AdminAction::RevokeWaiver, "7", "no waiver"),
    ] {
        let refusal = refusal(&sim.try_decide(act, subject, None).unwrap_err());
        assert!(refusal.contains(told), "{refusal}");
    }
    assert_eq!(sim.health("gpu1").hold, None);
}

#[test]
fn clearing_a_node_keeps_the_burn_in_of_its_sound_devices() {
    let mut sim = Sim::new(&[("a", 2)]);
    sim.run(burn(1000), all_pass);
    sim.run(suite("sort"), only("a-1", "sort/a", Outcome::Fail));
    sim.decide(AdminAction::Clear, "a");
    let devices = sim.qualify(burn(1000).selection, None).nodes.remove(0).devices;
    assert_eq!((devices[0].load.as_secs(), devices[0].reasons.len()), (1000, 0));
    assert_eq!((devices[1].load.as_secs(), devices[1].passed), (0, 0));
}

#[test]
fn an_import_that_would_leave_a_node_at_odds_with_itself_changes_nothing() {
    let mut sim = Sim::new(&[]);
    sim.declare("a", ExpectedNode { serials: vec!["S1".into(), "S2".into()], ..gpus(2) });
    let labels = (0..64).map(|key| (key.to_string(), "v".repeat(500))).collect();
    for (nodes, expectation, told) in [
        ("a,b", gpus(1), "a would have 2 serials for 1 GPU"),
        ("b", ExpectedNode { serials: vec!["s2".into()], ..gpus(1) }, "a and b would both have"),
        ("b[1-100000]", ExpectedNode { labels, ..gpus(1) }, "over 128 MiB"),
    ] {
        let rows = vec![Declaration {
            nodes: hostlist::expand(nodes).unwrap(),
            expectation,
            blank: vec![],
        }];
        let refusal =
            refusal(&sim.try_step(Event::Declare { rows, replace: nodes != "b" }).unwrap_err());
        assert!(refusal.contains(told) && sim.stored.nodes.len() == 1, "{refusal}");
    }
}
