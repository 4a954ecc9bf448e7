use std::time::Duration;

use super::sim::*;
use crate::Event;

fn give_up(sim: &mut Sim, (node, shard): Job) {
    let given_up = vec![(shard.devices[0].clone(), "it keeps crashing".into())];
    sim.deliver(&node, vec![Record::Ended(shard.id, ShardEnd { given_up, ..ShardEnd::default() })]);
}

#[test]
fn a_run_queues_while_its_devices_are_taken() {
    let mut sim = Sim::new(&[("a", 1)]);
    let (first, second) = (sim.submit(suite("sort")), sim.submit(suite("sort")));
    assert_eq!((sim.jobs.len(), sim.summary(second).state), (1, RunState::Queued));
    let job = sim.take("a-0");
    sim.finish(job, all_pass);
    assert_eq!(sim.summary(first).state, RunState::Finished);
    assert_eq!(sim.summary(second).state, RunState::Running);
}

#[test]
fn a_shard_is_at_most_ten_minutes_long() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(profile("burn"));
    assert_eq!(cases(&sim.take("a-0").1), "sort/a sort/b sort/c sort/d memory/a");
}

#[test]
fn a_node_wide_case_runs_last_and_reserves_devices_as_they_come_free() {
    let mut sim = Sim::new(&[("a", 2)]);
    sim.submit(profile("quick"));
    sim.submit(suite("memory"));
    let (first, second) = (sim.take("a-0"), sim.take("a-1"));
    sim.finish(first, all_pass);
    assert_eq!(sim.jobs, []);
    sim.finish(second, all_pass);
    let (_, shard) = sim.take("a-0");
    assert_eq!((cases(&shard).as_str(), shard.devices.len()), ("printf/all", 2));
}

#[test]
fn under_once_a_node_wide_cell_counts_once_by_its_worst_device() {
    let run =
        Sim::new(&[("a", 2)]).run(once(suite("printf")), only("a-1", "printf/all", Outcome::Fail));
    assert_eq!((counts(&run).as_str(), run.verdict), ("fail 1", Some(Verdict::Fail)));
}

#[test]
fn a_device_that_was_given_up_is_left_out_of_the_rest() {
    let mut sim = Sim::new(&[("a", 2)]);
    let run = sim.submit(profile("quick"));
    let job = sim.take("a-1");
    give_up(&mut sim, job);
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 5, not_run 5");
    assert_eq!(sim.messages(Outcome::NotRun), ["it keeps crashing"; 5]);
}

#[test]
fn under_once_its_cells_go_to_another_while_there_is_one() {
    for (given_up, expected) in [(1, "pass 4"), (2, "not_run 4")] {
        let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
        let run = sim.submit(once(suite("sort")));
        for device in &["a-0", "b-0"][..given_up] {
            let job = sim.take(device);
            give_up(&mut sim, job);
        }
        sim.drain(all_pass);
        assert_eq!(counts(&sim.summary(run)), expected);
    }
}

#[test]
fn cancelling_stops_shards_and_holds_their_devices_until_they_end() {
    let mut sim = Sim::new(&[("a", 1)]);
    let (run, next) = (sim.submit(suite("sort")), sim.submit(suite("sort")));
    let job = sim.take("a-0");
    sim.step(Event::Cancel(run));
    let ended = sim.summary(run);
    assert_eq!((ended.state, ended.verdict), (RunState::Cancelled, Some(Verdict::Incomplete)));
    assert_eq!((&sim.stopped[..], sim.jobs.len()), (&[job.1.id][..], 0));

    sim.finish(job, only("a-0", "sort/a", Outcome::Fail));
    assert_eq!(sim.summary(run), ended, "a late attempt never changes a run that has ended");
    assert_eq!(sim.health("a").state, Health::Unhealthy, "but it feeds health");
    assert_eq!(sim.take("a-0").1.run, next);
}

#[test]
fn cancelling_a_large_run_goes_on_over_ticks_and_a_restart() {
    let mut sim = Sim::new(&[("a", 5000)]);
    let run = sim.submit(profile("quick"));
    sim.step(Event::Cancel(run));
    assert!(sim.farm.is_behind());
    sim.restart();
    sim.wait(Duration::ZERO);
    let run = sim.summary(run);
    assert_eq!((run.state, counts(&run).as_str()), (RunState::Cancelled, "not_run 25000"));
}

#[test]
fn a_duration_adds_rounds_of_the_repeating_cases_with_new_seeds() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.run(burn(500), all_pass);
    assert_eq!(
        (counts(&run).as_str(), run.cells, run.verdict),
        ("pass 10", 10, Some(Verdict::Pass))
    );
    let last = &sim.results.last().unwrap().attempt;
    assert_eq!((last.round, last.seed), (3, run.seed.for_round(3)));
}

#[test]
fn a_burn_in_with_nothing_to_repeat_is_incomplete() {
    let judge = |_: &str, case: &str| {
        if case.starts_with("memory") { Outcome::Unsupported } else { Outcome::Pass }
    };
    assert_eq!(Sim::new(&[("a", 1)]).run(burn(500), judge).verdict, Some(Verdict::Incomplete));
}

#[test]
fn operators_go_before_a_burn_in_but_cannot_starve_it() {
    let mut sim = Sim::new(&[("a", 1)]);
    let burn_in = sim.submit(burn(100_000));
    let mut served = Vec::new();
    for _ in 0..5 {
        sim.wait(Duration::from_secs(400));
        sim.submit(suite("sort"));
        let job = sim.take("a-0");
        served.push(job.1.run == burn_in);
        sim.finish(job, all_pass);
    }
    assert_eq!(served, [true, false, false, true, false]);
}

#[test]
fn a_full_queue_refuses_a_run_until_one_has_ended() {
    let mut sim = Sim::new(&[("a", 1)]);
    let runs: Vec<_> = (0..bounds::QUEUED_RUNS).map(|_| sim.submit(suite("sort/a"))).collect();
    let refusal = refusal(&sim.try_submit(suite("sort/a")).unwrap_err());
    assert!(refusal.starts_with("1000 runs are waiting already"), "{refusal}");
    sim.step(Event::Cancel(runs[500]));
    sim.submit(suite("sort/a"));
}

#[test]
fn burn_ins_that_take_turns_have_the_time_for_it_unless_a_deadline_was_set() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let on = |node| named(node, burn(10_000));
    let fixed = sim.submit(RunRequest { deadline: Some(DAY), ..on("a") });
    let runs = [on("a"), on("b"), on("a"), on("a")].map(|request| sim.submit(request));
    let deadlines = runs.map(|run| sim.summary(run).deadline.since(sim.now).as_secs() / 10_000);
    assert_eq!(deadlines, [4, 1, 4, 4]);
    assert_eq!(sim.summary(fixed).deadline, sim.now + DAY);
}

#[test]
fn once_does_not_wait_for_a_back_end_that_only_a_long_gone_node_has() {
    let mut sim = Sim::new(&[("a", 1)]);
    let mut both = gpu("gone-0");
    both.access.push(BackendAccess { backend: Backend::OpenCl, runtime: String::new() });
    sim.connect(Hello { inventory: inventory(vec![both]), ..hello("gone", 0) });
    sim.disconnect("gone");
    sim.wait(LEASE);
    assert_eq!(sim.run(once(suite("sort")), all_pass).verdict, Some(Verdict::Pass));
}
