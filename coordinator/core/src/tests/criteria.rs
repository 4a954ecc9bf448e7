//! A result is held to its run's limits and floors, whenever it comes.

use super::sim::*;
use crate::Event;

/// Ends the device's shard with `outcome`, and so many corrected errors in each case.
fn finish_with(sim: &mut Sim, outcome: Outcome, corrected: u64) {
    let (node, shard) = sim.take("a-0");
    let mut spooled = records(&shard, |_, _| outcome);
    for record in &mut spooled {
        if let Record::Result(_, attempt) = record {
            let counters = [(Gauge::CorrectedErrors, corrected)].into_iter().collect();
            attempt.telemetry = Some(Trace { counters, ..Trace::default() });
            attempt.observation.message = "as it was".into();
        }
    }
    sim.deliver(&node, spooled);
}

#[test]
fn a_result_that_outlasts_its_run_and_a_restart_is_held_to_that_runs_limits() {
    for (corrected, state) in [(500, "unknown untested"), (501, "unhealthy corrected_errors")] {
        let mut sim = Sim::new(&[("a", 1)]);
        let run = sim.submit(profile("narrow"));
        sim.step(Event::Cancel(run));
        sim.restart();
        sim.connect(Hello { running: vec![sim.jobs[0].1.id], ..hello("a", 1) });
        finish_with(&mut sim, Outcome::Pass, corrected);
        assert!(sim.results.last().unwrap().late);
        assert_eq!(sim.states("a"), [state]);
    }
}

#[test]
fn a_late_result_below_a_floor_is_no_pass() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.rate = |_, _| 50.0;
    let run = sim.submit(profile("floored"));
    sim.step(Event::Cancel(run));
    sim.drain(all_pass);
    assert_eq!(sim.states("a"), ["unhealthy out_of_limit"]);
}

#[test]
fn an_alarm_does_not_hide_the_error_of_its_case() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(suite("sort/a"));
    finish_with(&mut sim, Outcome::Error, 101);
    assert!(sim.messages(Outcome::Fail)[0].ends_with("had an error: as it was"));
}

#[test]
fn a_replay_and_its_rerun_have_their_runs_floors_and_timeout_but_not_its_duration() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.rate = |_, _| 50.0;
    let mut request = profile("narrow");
    request.selection.case_timeout = Some(DAY);
    let first = sim.run(request, all_pass).id;
    let mut replay = RunRequest::replay(&sim.results[0], None).unwrap();
    sim.plan(first).lend_terms(&mut replay.selection);
    let replay = sim.run(replay, all_pass);
    assert_eq!((counts(&replay).as_str(), replay.duration), ("fail 1", None));
    assert_eq!(sim.plan(replay.id).into_cases()[0].timeout, DAY);
    let rerun = sim.rerun(replay.id).unwrap();
    assert_eq!(sim.summary(rerun).duration, None);
}
