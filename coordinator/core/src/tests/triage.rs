use std::cell::Cell;
use std::time::Duration;

use super::sim::*;

fn fleet(nodes: usize) -> Sim {
    let mut sim = Sim::new(&[]);
    (0..nodes).for_each(|node| sim.connect(hello(&format!("n{node}"), 2)));
    sim.run(profile("quick"), all_pass);
    sim
}

fn classes(run: &RunSummary) -> Vec<String> {
    run.diagnoses
        .iter()
        .map(|found| format!("{} {} {}", found.device, found.case, found.triage))
        .collect()
}

fn attempts(sim: &Sim, purpose: Purpose) -> Vec<&Attempt> {
    sim.results
        .iter()
        .map(|result| &result.attempt)
        .filter(|attempt| attempt.purpose == purpose)
        .collect()
}

fn everywhere(case: &str, outcome: Outcome) -> impl Fn(&str, &str) -> Outcome {
    move |_, own| if own == case { outcome } else { Outcome::Pass }
}

#[test]
fn a_failure_that_repeats_where_a_peer_passes_is_hardware() {
    for outcome in [Outcome::Fail, Outcome::Timeout, Outcome::Crash] {
        let mut sim = fleet(3);
        let run = sim.run(with_triage(suite("sort")), only("n1-0", "sort/b", outcome));
        assert_eq!(classes(&run), ["n1-0 sort/b hardware"]);
        assert_eq!((run.counts.total(), run.counts[outcome], run.open_triage_jobs), (24, 1, 0));
        let triage = attempts(&sim, Purpose::Triage);
        assert!(triage.len() <= 3 && triage.iter().all(|attempt| attempt.seed == run.seed));
        assert_eq!(sim.health("n1").devices[0].reasons[0].triage, Some(Class::Hardware));
    }
}

#[test]
fn a_failure_that_does_not_repeat_is_intermittent_and_still_stands() {
    for (outcome, state) in
        [(Outcome::Fail, "unhealthy wrong_answer"), (Outcome::Timeout, "unhealthy hang")]
    {
        let (mut sim, struck) = (fleet(2), Cell::new(false));
        let once = |device: &str, _: &str| {
            if device == "n0-0" && !struck.replace(true) { outcome } else { Outcome::Pass }
        };
        let run = sim.run(with_triage(suite("sort")), once);
        assert_eq!(
            (classes(&run), run.verdict),
            (vec!["n0-0 sort/a intermittent".into()], Some(Verdict::Fail))
        );
        assert_eq!(sim.states("n0")[0], state);
    }
}

#[test]
fn a_failure_of_the_whole_fleet_is_settled_once_and_blames_no_device() {
    let mut sim = fleet(50);
    let run = sim.run(with_triage(suite("sort")), everywhere("sort/c", Outcome::Fail));
    assert_eq!(
        (classes(&run), run.verdict),
        (vec!["n0-0 sort/c software".into()], Some(Verdict::Fail))
    );
    assert_eq!(attempts(&sim, Purpose::Triage).len(), 4);
    sim.restart();
    assert!((0..50).all(|node| sim.states(&format!("n{node}")) == ["unknown software_fault"; 2]));
}

#[test]
fn a_software_failure_is_lifted_by_a_pass_and_excuses_no_later_one() {
    let mut sim = fleet(2);
    sim.run(with_triage(suite("sort")), everywhere("sort/c", Outcome::Fail));
    sim.run(with_triage(suite("sort")), only("n1-1", "sort/c", Outcome::Fail));
    assert_eq!(
        [sim.states("n0"), sim.states("n1")].concat(),
        ["healthy", "healthy", "healthy", "unhealthy wrong_answer"]
    );
}

#[test]
fn several_devices_that_fail_alike_are_hardware_while_any_peer_is_sound() {
    let mut sim = fleet(3);
    let judge =
        |device: &str, _: &str| if device == "n2-1" { Outcome::Pass } else { Outcome::Timeout };
    let run = sim.run(with_triage(suite("sort/a")), judge);
    assert_eq!(
        run.diagnoses.iter().map(|found| found.triage).collect::<Vec<_>>(),
        [Class::Hardware; 5]
    );
}

#[test]
fn a_device_that_fails_everything_is_looked_into_once() {
    let mut sim = fleet(2);
    let judge =
        |device: &str, _: &str| if device == "n0-0" { Outcome::Fail } else { Outcome::Pass };
    assert_eq!(classes(&sim.run(with_triage(profile("quick")), judge)), ["n0-0 sort/a hardware"]);
}

#[test]
fn with_no_peer_to_be_had_it_is_inconclusive_and_held_nodes_are_not_asked() {
    let mut sim = Sim::new(&[("a", 1), ("held", 1)]);
    sim.decide(AdminAction::Hold, "held");
    let run =
        sim.run(with_triage(named("a", suite("sort/a"))), everywhere("sort/a", Outcome::Fail));
    assert_eq!(classes(&run), ["a-0 sort/a inconclusive"]);
    assert_eq!(sim.states("a"), ["unhealthy wrong_answer"]);
}

#[test]
fn triage_is_bounded_in_time_and_outlasts_a_restart() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let run = sim.submit(with_triage(named("a", suite("sort/a"))));
    let job = sim.take("a-0");
    sim.finish(job, everywhere("sort/a", Outcome::Fail));
    let (own, peer) = (sim.take("a-0"), sim.take("b-0"));
    assert!(!peer.1.safeguards.force && peer.1.tasks[0].purpose == Purpose::Triage);

    sim.restart();
    sim.connect(Hello { running: vec![own.1.id], ..hello("a", 1) });
    sim.connect(Hello { running: vec![peer.1.id], ..hello("b", 1) });
    sim.finish(own, everywhere("sort/a", Outcome::Fail));
    sim.wait(Duration::from_secs(600));
    assert_eq!(sim.summary(run).open_triage_jobs, 1);
    sim.wait(Duration::from_secs(600));
    assert_eq!(
        (classes(&sim.summary(run)), &sim.stopped[..]),
        (vec!["a-0 sort/a inconclusive".into()], &[peer.1.id][..])
    );
    assert_eq!(sim.summary(run).state, RunState::Finished);
}

#[test]
fn a_third_of_the_speed_is_caught_among_eight_and_lifted_when_it_is_back() {
    let mut sim = fleet(4);
    sim.rate = |device, _| if device == "n2-1" { 33.0 } else { 100.0 };
    let run = sim.run(with_triage(suite("memory/a")), all_pass);
    assert_eq!(
        (classes(&run), attempts(&sim, Purpose::Confirm).len()),
        (vec!["n2-1 memory/a slow".into()], 2)
    );
    assert_eq!(sim.states("n2"), ["healthy", "degraded slow"]);
    assert_eq!(sim.health("n2").devices[1].figures[0].relative, Some(0.33));

    sim.run(with_triage(named("n2", suite("memory/a"))), all_pass);
    assert_eq!(
        (sim.states("n2")[1].as_str(), attempts(&sim, Purpose::Confirm).len()),
        ("degraded slow", 2)
    );
    sim.rate = |_, _| 100.0;
    sim.run(with_triage(named("n2", suite("memory/a"))), all_pass);
    assert_eq!(sim.states("n2"), ["healthy"; 2]);
}

#[test]
fn a_slow_figure_that_does_not_repeat_flags_nothing() {
    let mut sim = fleet(4);
    sim.rate = |device, purpose| {
        if (device, purpose) == ("n2-1", Purpose::Planned) { 33.0 } else { 100.0 }
    };
    let run = sim.run(with_triage(suite("memory/a")), all_pass);
    assert_eq!((run.diagnoses.len(), attempts(&sim, Purpose::Confirm).len()), (0, 1));
    assert_eq!(sim.states("n2"), ["healthy"; 2]);
}

#[test]
fn too_few_peers_are_no_baseline_but_a_floor_still_holds() {
    let mut sim = fleet(2);
    sim.rate = |_, _| 50.0;
    sim.run(with_triage(suite("memory/a")), all_pass);
    let figure = sim.health("n0").devices[0].figures[0].clone();
    assert_eq!((figure.peers, figure.median), (4, None));
    assert!(!sim.qualify(suite("memory/a").selection, None).nodes[0].devices[0].has_baseline);

    assert_eq!(sim.qualify(profile("floored").selection, None).verdict(), Verdict::Fail);
    assert_eq!(sim.run(with_triage(profile("floored")), all_pass).verdict, Some(Verdict::Fail));
    assert_eq!(sim.states("n0"), ["unhealthy out_of_limit"; 2]);
}

#[test]
fn a_software_fault_everywhere_does_not_make_bad_hardware_look_like_another() {
    let mut sim = Sim::new(&[("a", 4), ("m", 2), ("z", 1)]);
    let judge = |device: &str, case: &str| match case {
        "sort/a" => Outcome::Fail,
        "sort/b" if !device.starts_with('m') => Outcome::Fail,
        _ => Outcome::Pass,
    };
    sim.run(with_triage(suite("sort")), judge);
    assert!(
        [sim.states("a"), sim.states("z")]
            .concat()
            .iter()
            .all(|state| state.starts_with("unhealthy"))
    );
    assert_eq!(sim.states("m"), ["unknown software_fault"; 2]);
}
