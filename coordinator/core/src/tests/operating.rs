//! What is asked of a farm that has been running for months.

use std::time::Duration;

use super::sim::*;
use crate::Event;
use crate::verdict::charts::trends;

fn mixed_farm() -> Sim {
    let mut sim = Sim::new(&[("a", 1)]);
    let other =
        Device { model: "AMD Instinct MI300X".into(), driver: "6.10.5".into(), ..gpu("b-0") };
    sim.connect(Hello { inventory: inventory(vec![other]), ..hello("b", 0) });
    sim
}

fn with_profile(text: &str) -> RunRequest {
    let mut request = profile("quick");
    request.selection.profile = Some(ProfileSource::File { name: "own".into(), text: text.into() });
    request
}

fn refused(sim: &mut Sim, request: RunRequest) -> String {
    let event = Event::Submit { request: Box::new(request), rerun: None, entropy: 1 };
    refusal(&sim.try_step(event).unwrap_err())
}

#[test]
fn nodes_are_selected_by_model_and_driver_and_a_declared_one_is_not_left_out() {
    let mut sim = mixed_farm();
    let only = |model: &str, driver: Option<&str>| {
        let devices = DeviceFilter { model: Some(model.into()), driver: driver.map(Into::into) };
        RunRequest { nodes: NodeFilter { devices, ..NodeFilter::default() }, ..suite("sort/a") }
    };
    assert_eq!(counts(&sim.run(only("mi300x", Some("6.10")), all_pass)), "pass 1");
    sim.declare(
        "c",
        ExpectedNode { gpus: 1, model: Some("MI300X".into()), ..ExpectedNode::default() },
    );
    assert_eq!(counts(&sim.run(only("MI300X", None), all_pass)), "pass 1, not_run 1");
    assert!(
        refused(&mut sim, only("MI30X", None)).contains("no device of the farm has model MI30X")
    );
}

#[test]
fn a_profiles_entry_may_be_for_one_model_and_a_slip_in_that_passes_nothing() {
    let text = |model: &str| {
        format!("[[cases]]\nmatch = 'sort/a'\n[[cases]]\nmatch = 'memory'\nmodel = '{model}'")
    };
    let mut sim = mixed_farm();
    assert_eq!(counts(&sim.run(with_profile(&text("MI300X")), all_pass)), "pass 4");
    let verdict =
        |sim: &Sim, model| sim.qualify(with_profile(&text(model)).selection, None).verdict();
    assert_eq!(
        ["MI300X", "g1", "MI30X"].map(|it| verdict(&sim, it)),
        [Verdict::Pass, Verdict::Incomplete, Verdict::Incomplete]
    );
    assert!(refused(&mut sim, with_profile(&text("MI30X"))).contains("has model MI30X"));
    let mixed = text("MI300X") + "\nparams.steps = 1\n[[cases]]\nmatch = 'memory'";
    assert!(refused(&mut sim, with_profile(&mixed)).contains("a profile of its own"));
}

#[test]
fn a_board_that_is_cleared_three_times_fails_qualification_until_that_is_long_ago() {
    let mut sim = Sim::new(&[("a", 2)]);
    for times in 1..=3 {
        sim.run(suite("memory"), only("a-1", "memory/a", Outcome::Fail));
        // The second has nothing to lift, and is no repair.
        (0..2).for_each(|_| sim.decide(AdminAction::Clear, "a-1"));
        sim.run(profile("quick"), all_pass);
        assert_eq!(sim.health("a").devices[1].repairs.len(), times);
        let notices = sim.qualify(profile("quick").selection, None).nodes.remove(0).notices;
        assert_eq!(notices.iter().any(|it| it.code == FindingCode::FailedBefore), times < 3);
    }
    sim.decide(AdminAction::Clear, "a");
    assert_eq!(sim.states("a"), ["healthy", "degraded repeat_offender"]);
    assert_eq!(sim.qualify(profile("quick").selection, None).verdict(), Verdict::Fail);
    sim.now = sim.now + 181 * DAY;
    sim.run(profile("quick"), all_pass);
    assert_eq!(sim.states("a"), ["healthy"; 2]);
}

#[test]
fn a_boards_history_has_its_metric_of_each_run() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(suite("memory"), all_pass);
    sim.run(suite("sort"), all_pass);
    sim.rate = |_, _| 96.0;
    sim.run(suite("memory"), all_pass);
    let events = sim.batches.iter().flat_map(|batch| &batch.events).map(|(.., event)| event);
    let [trend] = &trends(&sim.stored.knowledge, &gpu("a-0").id, events)[..] else { panic!() };
    assert_eq!(Vec::from_iter(trend.points.iter().map(|it| it.value)), [100.0, 96.0]);
}

#[test]
fn a_burn_in_tells_its_time_done_its_waiting_nodes_and_its_end() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let mut request = burn(36_000);
    request.pacing.max_parallel.push("1".parse().unwrap());
    let run = sim.submit(request);
    for _ in 0..3 {
        let job = sim.take("a-0");
        sim.finish(job, all_pass);
    }
    sim.now = sim.now + Duration::from_secs(5);
    sim.step(Event::Tick);
    let load = sim.summary(run).load.unwrap();
    assert!((1..3600).contains(&load.done.as_secs()) && load.waiting_nodes == 1, "{load:?}");
    // The second node has all of its time still to come. Each may overrun by a round of 804 s.
    let left = load.expected_end.unwrap().since(sim.now);
    assert!((72_000..73_608).contains(&(left + 2 * load.done).as_secs()), "{left:?}");
}

#[test]
fn a_burn_in_that_is_shorter_than_a_round_is_expected_to_end_with_the_round() {
    // The round takes 804 s, of which 4 are for cases that do not repeat.
    for duration in [1, 803] {
        let mut sim = Sim::new(&[("a", 1)]);
        let run = sim.submit(burn(duration));
        sim.take("a-0");
        sim.now = sim.now + Duration::from_secs(5);
        sim.step(Event::Tick);
        let left = sim.summary(run).load.unwrap().expected_end.unwrap().since(sim.now);
        assert_eq!(left.as_secs(), 804, "of {duration} s");
    }
}

#[test]
fn a_burn_in_shows_progress_before_its_first_shard_ends() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(burn(300));
    let (node, shard) = sim.take("a-0");
    let mut records = records(&shard, all_pass);
    records.pop();
    sim.deliver(&node, records);
    sim.now = sim.now + Duration::from_secs(5);
    sim.step(Event::Tick);
    assert_eq!(sim.summary(run).load.unwrap().done.as_secs(), shard.tasks.len() as u64);
}

#[test]
fn nobody_waits_for_a_node_whose_agent_was_there_for_one_run() {
    let mut sim = Sim::new(&[]);
    ["a", "b", "c"]
        .iter()
        .for_each(|node| sim.connect(Hello { transient: true, ..hello(node, 1) }));
    sim.disconnect("c");
    let unreachable = [(name("c"), "Permission denied".into())].into();
    let run = sim.submit(RunRequest { unreachable, ..named("a,b,c", suite("sort")) });
    sim.take("b-0");
    sim.disconnect("b");
    sim.drain(all_pass);
    sim.now = sim.now + LEASE;
    sim.step(Event::Tick);
    assert_eq!(
        (counts(&sim.summary(run)).as_str(), sim.summary(run).verdict),
        ("pass 4, not_run 5", Some(Verdict::Incomplete))
    );
    assert!(sim.results[0].attempt.observation.message.ends_with("Permission denied"));
}
