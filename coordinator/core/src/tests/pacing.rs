use std::collections::BTreeSet;

use super::occupancy::make_way;
use super::sim::*;
use crate::Event;

fn racks() -> Sim {
    let mut sim = Sim::new(&[]);
    for node in ["a1", "a2", "a3", "b1", "b2", "b3"] {
        sim.connect(Hello { labels: [("rack".into(), node[..1].into())].into(), ..hello(node, 2) });
    }
    sim
}

fn paced(quotas: &[&str], canary: Option<u32>, request: RunRequest) -> RunRequest {
    let max_parallel = quotas.iter().map(|quota| quota.parse().unwrap()).collect();
    RunRequest { pacing: Pacing { max_parallel, canary }, ..request }
}

fn working(sim: &Sim) -> String {
    let nodes: BTreeSet<_> = sim.jobs.iter().map(|(node, _)| node).collect();
    hostlist::fold(nodes)
}

#[test]
fn quotas_hold_throughout_a_burn_in_and_every_node_gets_its_turn() {
    for (quotas, first) in
        [(&["2"][..], "a[1-2]"), (&["rack=1"], "a1,b1"), (&["rack=2", "3"], "a[1-2],b1")]
    {
        let mut sim = racks();
        let run = sim.submit(paced(quotas, None, burn(500)));
        assert_eq!(working(&sim), first);
        let max = hostlist::expand(first).unwrap().len();
        while !sim.jobs.is_empty() {
            assert!(hostlist::expand(&working(&sim)).unwrap().len() <= max);
            let job = sim.jobs.remove(0);
            sim.finish(job, all_pass);
        }
        assert_eq!(
            (counts(&sim.summary(run)).as_str(), sim.summary(run).verdict),
            ("pass 120", Some(Verdict::Pass))
        );
    }
}

#[test]
fn a_place_outlasts_a_restart_but_not_its_nodes_death() {
    let mut sim = racks();
    sim.submit(paced(&["1"], None, burn(500)));
    sim.jobs.clear();
    sim.restart();
    sim.connect(hello("b1", 2));
    assert_eq!(working(&sim), "");
    sim.wait(LEASE);
    assert_eq!(working(&sim), "b1");
}

#[test]
fn the_default_deadline_allows_for_the_turns() {
    let mut sim = racks();
    let run = sim.submit(paced(&["1"], None, burn(86_400)));
    assert!(sim.summary(run).deadline > sim.now + 6 * DAY);
}

#[test]
fn canaries_stop_the_rest_only_if_most_fail_alike() {
    let failing = |failures: &'static [(&str, &str)]| {
        move |device: &str, case: &str| {
            if failures.contains(&(device, case)) { Outcome::Fail } else { Outcome::Pass }
        }
    };
    for (failures, not_run) in [
        (&[][..], 0),
        (&[("a1-0", "sort/a"), ("a1-1", "sort/a")], 0),
        (&[("a1-0", "sort/a"), ("a2-0", "sort/b")], 0),
        (&[("a1-0", "sort/a"), ("a3-1", "sort/a")], 24),
    ] {
        let mut sim = racks();
        let run = sim.submit(paced(&[], Some(3), suite("sort")));
        assert_eq!(working(&sim), "a[1-3]");
        sim.drain(failing(failures));
        sim.wait(LEASE);
        sim.drain(failing(failures));
        let run = sim.summary(run);
        assert_eq!(
            (run.state, run.counts[Outcome::NotRun]),
            (RunState::Finished, not_run),
            "{failures:?}"
        );
    }
}

#[test]
fn each_model_has_its_own_canaries() {
    let mut sim = racks();
    sim.connect(Hello {
        inventory: inventory(vec![Device { model: "G2".into(), ..gpu("c-0") }]),
        ..hello("c", 0)
    });
    sim.submit(paced(&[], Some(1), suite("sort")));
    assert_eq!(working(&sim), "a1,c");
}

#[test]
fn a_quota_on_a_label_that_no_node_has_is_refused() {
    let refusal = racks().try_submit(paced(&["rak=1"], None, suite("sort"))).unwrap_err();
    assert!(
        matches!(&refusal, Refusal::NoSuchQuotaLabel(told) if told.nearest.as_deref() == Some("rack")),
        "{refusal:?}"
    );
}

#[test]
fn a_rerun_repeats_only_what_failed_or_did_not_run() {
    let mut sim = Sim::new(&[("a", 2), ("b", 1), ("c", 1)]);
    let first = sim.run(named("a,b,c,late", suite("sort")), |device, case| match (device, case) {
        ("a-1", "sort/b") => Outcome::Timeout,
        ("b-0", "sort/d") => Outcome::Error,
        _ => Outcome::Pass,
    });
    sim.connect(hello("late", 1));
    let second = sim.rerun(first.id).unwrap();
    let work: Vec<_> = sim
        .jobs
        .iter()
        .map(|(_, shard)| format!("{} {}", shard.devices[0], cases(shard)))
        .collect();
    assert_eq!(work, ["a-1 sort/b", "b-0 sort/d", "late-0 sort/a sort/b sort/c sort/d"]);
    assert!(sim.jobs.iter().all(|(_, shard)| shard.seed == first.seed));
    assert_eq!(sim.rerun(second), Err(Refusal::StillRunning(second)));

    sim.drain(all_pass);
    assert_eq!(sim.qualify(suite("sort").selection, None).verdict(), Verdict::Pass);
    assert_eq!(sim.rerun(second), Err(Refusal::NothingToRepeat(second)));
}

#[test]
fn canaries_share_their_places_until_all_are_through() {
    let mut sim = racks();
    let run = sim.submit(paced(&["rack=1"], Some(3), burn(86_400)));
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 36");
    sim.wait(LEASE);
    assert_eq!(working(&sim), "a1,b1");
}

#[test]
fn a_node_that_a_job_takes_gives_up_its_place_and_waits_for_another() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1)]);
    let run = sim.submit(paced(&["1"], None, suite("sort")));
    make_way(&mut sim, "a");
    assert_eq!(working(&sim), "b");
    sim.step(Event::Occupied(name("a"), false));
    assert_eq!(working(&sim), "b");
    sim.drain(all_pass);
    assert_eq!(sim.summary(run).verdict, Some(Verdict::Pass));
}

#[test]
fn canaries_are_idle_nodes_and_one_that_a_job_takes_is_relieved() {
    for (outcome, expected) in [(Outcome::Pass, "pass 16"), (Outcome::Fail, "not_run 12")] {
        let mut sim = Sim::new(&[("a", 1), ("b", 1), ("c", 1), ("d", 1)]);
        sim.step(Event::Occupied(name("a"), true));
        let run = sim.submit(paced(&[], Some(1), suite("sort")));
        assert_eq!(working(&sim), "b");
        make_way(&mut sim, "b");
        sim.wait(LEASE);
        assert_eq!(working(&sim), "c");

        sim.restart();
        for node in ["a", "b", "c", "d"] {
            let own = sim.jobs.iter().filter(|(on, _)| *on == name(node));
            let running = own.map(|(_, shard)| shard.id).collect();
            sim.connect(Hello { running, ..hello(node, 1) });
            sim.step(Event::Occupied(name(node), false));
        }
        sim.wait(LEASE);
        assert_eq!(working(&sim), "c");
        sim.drain(|_, _| outcome);
        sim.wait(LEASE);
        sim.drain(|_, _| outcome);
        assert!(counts(&sim.summary(run)).contains(expected), "{:?}", sim.summary(run));
    }
}

#[test]
fn a_rerun_keeps_to_its_runs_quotas() {
    let mut sim = racks();
    let first = sim.run(paced(&["rack=1"], None, suite("sort/a")), |_, _| Outcome::Error);
    sim.rerun(first.id).unwrap();
    assert_eq!(working(&sim), "a1,b1");
}
