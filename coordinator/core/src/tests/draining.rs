use std::time::Duration;

use super::sim::*;
use crate::Event;
use crate::HookState;
use crate::verdict::drain::{Action, DrainPolicy, DrainState};

/// Tells what is due for node `a`, as the server would.
fn drain(sim: &mut Sim) -> Option<Action> {
    let standing = DrainState::new(&sim.stored.nodes[&name("a")], &sim.health("a"), sim.now);
    let (action, told) =
        DrainPolicy { drain_degraded: false, max_drained_share: 1.0 }.next(standing, true)?;
    sim.step(Event::HookCalled(name("a"), told));
    Some(action)
}

fn all_fail(_: &str, _: &str) -> Outcome {
    Outcome::Fail
}

/// A healthy farm, in which `a-0` has just failed the request.
fn after_a_failure(request: RunRequest) -> Sim {
    let mut sim = Sim::new(&[("a", 2), ("b", 2)]);
    sim.run(profile("quick"), all_pass);
    sim.submit(request);
    let job = sim.take("a-0");
    sim.finish(job, all_fail);
    sim
}

#[test]
fn a_drain_waits_for_triage_and_comes_only_for_the_hardware() {
    for (is_everywhere, action) in [(true, Action::Note), (false, Action::Drain)] {
        let mut sim = after_a_failure(with_triage(suite("sort/a")));
        assert_eq!(drain(&mut sim), Some(Action::Note));
        sim.drain(
            |device, _| {
                if is_everywhere || device == "a-0" { Outcome::Fail } else { Outcome::Pass }
            },
        );
        assert_eq!(drain(&mut sim), Some(action));
    }
    assert_eq!(drain(&mut after_a_failure(suite("sort/a"))), Some(Action::Drain));
}

#[test]
fn a_drain_does_not_wait_for_ever() {
    let mut sim = after_a_failure(with_triage(suite("sort/a")));
    sim.restart();
    assert_eq!(drain(&mut sim), Some(Action::Note));
    sim.now = sim.now + Duration::from_secs(900);
    assert_eq!(drain(&mut sim), Some(Action::Drain));
}

#[test]
fn a_node_is_resumed_when_all_that_stands_against_it_is_the_softwares() {
    let mut sim = after_a_failure(with_triage(suite("sort/a")));
    sim.step(Event::HookCalled(
        name("a"),
        HookState { state: Health::Unhealthy, drained: true, is_pending: false },
    ));
    sim.drain(all_fail);
    assert_eq!(sim.states("a"), ["unknown software_fault"; 2]);
    sim.connect(hello("a", 3));
    assert_eq!(drain(&mut sim), Some(Action::Note), "the new board is untested");
    sim.run(with_triage(suite("sort/a")), all_fail);
    assert_eq!([drain(&mut sim), drain(&mut sim)], [Some(Action::Resume), None]);
}

#[test]
fn probation_keeps_a_later_failure_after_every_gpu_has_failed() {
    let mut sim = Sim::new(&[("a", 8)]);
    let (policy, mut probation) =
        (DrainPolicy { drain_degraded: false, max_drained_share: 1.0 }, None);
    for (case, outcome, kept) in [("sort/a", Outcome::Fail, 8), ("sort/b", Outcome::Timeout, 16)] {
        sim.run(suite(case), |_, _| outcome);
        let health = sim.health("a");
        let state = DrainState::new(&sim.stored.nodes[&name("a")], &health, sim.now);
        probation = policy.probation(state, probation.as_ref(), &health, sim.now);
        assert_eq!(probation.as_ref().unwrap().failures(&health).len(), kept);
    }
}
