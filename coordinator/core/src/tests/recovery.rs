use std::time::Duration;

use super::sim::*;
use crate::Event;

#[test]
fn records_that_come_twice_count_once_even_across_a_restart() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(suite("sort"));
    let (node, shard) = sim.take("a-0");
    let spooled = sim.spool(records(&shard, all_pass));
    sim.step(Event::Delivered(node.clone(), spooled[..3].to_vec()));
    sim.restart();
    sim.connect(Hello { spool_head: sim.sequence, ..hello("a", 1) });
    assert_eq!(sim.jobs, [], "the shard's end is still on its way");
    sim.step(Event::Delivered(node, spooled));
    assert_eq!((counts(&sim.summary(run)).as_str(), sim.results.len()), ("pass 4", 4));
}

#[test]
fn a_shard_that_never_arrived_is_sent_again_as_it_was() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(suite("sort"));
    let (_, lost) = sim.take("a-0");
    sim.restart();
    sim.connect(hello("a", 1));
    assert_eq!(sim.take("a-0").1.tasks, lost.tasks);
}

#[test]
fn a_shard_that_still_runs_is_left_alone() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(suite("sort"));
    let (_, shard) = sim.take("a-0");
    sim.disconnect("a");
    sim.wait(LEASE * 10);
    sim.connect(Hello { running: vec![shard.id, ShardId(3)], ..hello("a", 1) });
    assert_eq!((sim.jobs.len(), &sim.stopped[..]), (0, &[ShardId(3)][..]));
}

#[test]
fn a_case_cut_off_by_the_agents_death_is_retried_twice_and_blames_nobody() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(suite("sort"));
    for (attempt, purpose) in [(1, Purpose::Planned), (2, Purpose::Retry), (3, Purpose::Retry)] {
        let (node, shard) = sim.take("a-0");
        assert_eq!((shard.tasks[0].attempt, shard.tasks[0].purpose), (attempt, purpose));
        assert_eq!(shard.tasks[1].attempt, 1);
        sim.deliver(&node, vec![Record::Started(shard.id)]);
        sim.disconnect("a");
        sim.connect(hello("a", 1));
    }
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 3, error 1");
    assert_eq!(sim.health("a").state, Health::Unknown);
}

#[test]
fn a_reimaged_node_numbers_its_records_afresh() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(suite("sort"), all_pass);
    sim.sequence = 0;
    sim.connect(Hello { spool: SpoolId(2), ..hello("a", 1) });
    assert_eq!(counts(&sim.run(suite("sort"), all_pass)), "pass 4");
}

#[test]
fn a_run_whose_node_never_returns_ends_by_its_deadline() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(suite("sort"));
    sim.disconnect("a");
    sim.wait(Duration::from_secs(3600));
    assert_eq!(sim.summary(run).state, RunState::Running);
    sim.wait(Duration::from_secs(4));
    let run = sim.summary(run);
    assert_eq!((run.state, run.verdict), (RunState::Expired, Some(Verdict::Incomplete)));
    assert_eq!(counts(&run), "not_run 4");
}

#[test]
fn once_work_moves_when_its_lease_ends_and_both_attempts_count_as_one() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let run = sim.submit(once(suite("sort")));
    let (frozen, other) = (sim.take("a-0"), sim.take("b-0"));
    sim.disconnect("a");
    sim.finish(other, all_pass);
    assert_eq!(sim.jobs, []);
    sim.wait(LEASE);
    assert_eq!(cases(&sim.jobs[0].1), cases(&frozen.1));

    sim.connect(Hello { running: vec![frozen.1.id], ..hello("a", 1) });
    assert_eq!(sim.stopped, [frozen.1.id]);
    sim.finish(frozen, only("a-0", "sort/a", Outcome::Fail));
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 3, fail 1");
}

#[test]
fn results_spooled_for_another_farm_count_for_no_run_here() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(suite("sort"));
    let (node, shard) = sim.take("a-0");
    sim.finish((node, Shard { id: ShardId(9), ..shard }), all_pass);
    assert_eq!(sim.summary(run).counts.total(), 0);
    assert!(sim.results.iter().all(|result| result.late));
}

#[test]
fn the_run_of_a_killed_local_command_does_not_resume() {
    let mut sim = Sim::new(&[]);
    sim.connect(Hello { transient: true, ..hello("a", 1) });
    let run = sim.submit(suite("sort"));
    sim.restart();
    sim.wait(Duration::ZERO);
    assert_eq!(sim.summary(run).state, RunState::Cancelled);
}

#[test]
fn a_reboot_in_mid_case_is_the_nodes_finding_and_its_burn_in_goes_on_for_the_time_left() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(profile("quick"), all_pass);
    let run = sim.submit(burn(500));
    for _ in 0..2 {
        let job = sim.take("a-0");
        sim.finish(job, all_pass);
    }
    let (node, shard) = sim.take("a-0");
    sim.deliver(&node, vec![Record::Started(shard.id)]);
    let gauges = [(Gauge::Temperature, 81.0), (Gauge::Power, 690.0)].into();
    let boards = vec![BoardReading { gauges, ..BoardReading::new("1:00.0".parse().unwrap()) }];
    sim.step(Event::Sampled(node.clone(), TelemetrySnapshot::new(boards)));
    sim.step(Event::FellSilent(node));
    assert_eq!(sim.health("a").findings[0].code, FindingCode::Silent);

    sim.connect(Hello { boot: "second".into(), ..hello("a", 1) });
    sim.drain(all_pass);
    assert_eq!(
        (counts(&sim.summary(run)).as_str(), sim.states("a")),
        ("pass 10", vec!["healthy".into()])
    );
    let health = sim.health("a");
    assert_eq!((health.state, health.findings.len()), (Health::Degraded, 1));
    assert!(
        health.findings[0]
            .message
            .ends_with("running memory/a, with its GPUs last at up to 81 °C and 690 W in all")
    );
    assert_eq!(sim.qualify(burn(500).selection, None).verdict(), Verdict::Fail);
    sim.decide(AdminAction::Clear, "a");
    assert_eq!(sim.health("a").findings, []);
}

#[test]
fn a_reboot_between_tests_and_an_agents_own_restart_are_no_finding() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.step(Event::FellSilent(name("a")));
    assert_eq!(sim.health("a").findings, []);
    let rebooted = Hello { boot: "second".into(), ..hello("a", 1) };
    sim.connect(rebooted.clone());
    sim.submit(suite("sort"));
    let (node, shard) = sim.take("a-0");
    sim.deliver(&node, vec![Record::Started(shard.id)]);
    sim.connect(rebooted);
    assert_eq!(sim.health("a").findings, []);
}

#[test]
fn a_reboot_names_only_the_cases_that_were_running() {
    let mut sim = Sim::new(&[("a", 2)]);
    sim.submit(suite("sort"));
    let ((node, first), (_, second)) = (sim.take("a-0"), sim.take("a-1"));
    let mut spooled = records(&first, all_pass);
    spooled.pop();
    spooled.push(Record::Started(second.id));
    sim.deliver(&node, spooled);
    sim.connect(Hello { boot: "second".into(), ..hello("a", 2) });
    assert!(sim.health("a").findings[0].message.ends_with("while running sort/a"));
}

#[test]
fn a_process_that_comes_back_needs_no_catalogue_and_rewrites_no_record() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.restart();
    let brief = |node, instance| Hello { catalogue: None, instance, ..hello(node, 1) };
    let lacks =
        [("a", 1), ("a", 2), ("b", 1)].map(|(n, i)| sim.farm.lacks_catalogue_for(&brief(n, i)));
    assert_eq!(lacks, [false, true, true]);

    let mut rewritten = |hello| {
        sim.farm.step(sim.now, Event::Connected(Box::new(hello))).unwrap();
        sim.farm.take_batch().records.nodes.len()
    };
    assert_eq!(rewritten(brief("a", 1)), 0);
    assert_eq!(rewritten(Hello { boot: "second".into(), ..brief("a", 1) }), 1);
    let run = sim.submit(suite("sort"));
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 4");
}
