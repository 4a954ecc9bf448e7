//! A survey among the farm's other concerns: cells, evidence, lost members, holds and restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sim::*;

const TICK: Duration = Duration::from_secs(1);

fn hello_with_fabric(node: &str) -> Hello {
    let mut catalogue = catalogue();
    catalogue.cases.push(CaseSpec::new(
        "fabric/pair".parse().unwrap(),
        Scope::Pair,
        Family::Hardware,
    ));
    Hello { catalogue: Some(catalogue), ..hello(node, 2) }
}

fn cluster(nodes: &[&str]) -> Sim {
    let mut sim = Sim::new(&[]);
    for node in nodes {
        sim.add_server(node, |snapshot| snapshot.ports.truncate(2));
        sim.connect(hello_with_fabric(node));
    }
    sim
}

/// A node, or two with a comma between, and what the second rail does to each pair that has them.
type Fault<'a> = Option<(&'a str, PortOutcome)>;

impl Sim {
    /// Takes the jobs that have been given out through their barriers, to their ends.
    fn play_pairs(&mut self, fault: Fault<'_>) {
        let mut jobs = BTreeMap::<ShardId, Vec<Job>>::new();
        self.jobs.drain(..).for_each(|job| jobs.entry(job.1.id).or_default().push(job));
        for (id, members) in jobs {
            let is_member = |bad| members.iter().any(|(node, _)| node.as_str() == bad);
            let outcome = fault.filter(|(bad, _)| bad.split(',').all(is_member));
            for milestone in [
                Milestone::Claimed,
                Milestone::Announced(Announcement::default()),
                Milestone::Finished(None),
            ] {
                members.iter().for_each(|(node, _)| {
                    self.deliver(node, vec![Record::Reached(id, milestone.clone())])
                });
            }
            for (node, shard) in &members {
                let port = |name: &PortName| match outcome.filter(|_| name.as_str() == "mlx5_1:1") {
                    Some((_, outcome)) => PortResult::new(name.clone(), outcome, "so"),
                    None => PortResult {
                        bytes_per_second: Some(49e9),
                        latency_seconds: Some(2e-6),
                        ..PortResult::new(name.clone(), PortOutcome::Pass, "")
                    },
                };
                let seen = Observation::of_ports(shard.ports.iter().map(port).collect());
                let setup = Setup::new(&gpu(shard.devices[0].as_str()), shard.backend, "1");
                let result =
                    Record::Result(id, shard.attempt(&shard.tasks[0], None, setup, seen).into());
                self.deliver(node, vec![result, Record::Ended(id, ShardEnd::default())]);
            }
        }
    }

    fn survey(&mut self, run: RunId, fault: Fault<'_>) -> String {
        for _ in 0..30 {
            self.wait(TICK);
            self.play_pairs(fault);
        }
        assert!(self.summary(run).state.has_ended());
        counts(&self.summary(run))
    }
}

#[test]
fn a_dead_port_marks_itself_alone_and_a_rerun_with_its_partners_lifts_that() {
    let mut sim = cluster(&["a", "b", "c", "d"]);
    let run = sim.submit(suite("fabric"));
    assert_eq!(sim.survey(run, Some(("c", PortOutcome::Dead))), "pass 6, fail 2");
    assert_eq!(
        ["a", "b", "c", "d"].map(|node| sim.parts(node)),
        ["", "", "mlx5_1:1 port_dead", ""]
    );
    assert_eq!(
        (sim.health("c").state, sim.states("c")),
        (Health::Unhealthy, vec!["unknown untested".into(); 2])
    );
    let suite_of = |node| sim.health(node).devices[0].suites[0].outcome;
    assert_eq!(["b", "c"].map(suite_of), [Outcome::Pass, Outcome::Fail]);
    let verdicts = Vec::from_iter(
        sim.qualify(suite("fabric").selection, None)
            .nodes
            .iter()
            .map(|it| (it.verdict, it.has_fabric_pass)),
    );
    assert_eq!(verdicts[1..3], [(Verdict::Pass, true), (Verdict::Fail, false)]);

    let rerun = sim.rerun(run).unwrap();
    assert_eq!((&*sim.survey(rerun, None), &*sim.parts("c")), ("pass 2", ""));
}

#[test]
fn a_bad_path_is_shown_at_the_sound_ports_at_its_ends() {
    let mut sim = cluster(&["a", "b", "c", "d"]);
    let run = sim.submit(suite("fabric"));
    sim.survey(run, Some(("a,c", PortOutcome::Dead)));
    let path = |sim: &Sim, node| Some(sim.health(node).ports[1].bad_path.as_ref()?.to_string());
    let dead = Some("the path between a and c on rail mlx5_1:1 is dead".to_owned());
    assert_eq!(["a", "b", "c"].map(|node| path(&sim, node)), [dead.clone(), None, dead]);

    let evidence = &mut sim.stored.nodes.get_mut(&name("a")).unwrap().evidence;
    let mut host = evidence.of_host().clone();
    host.port_tests.iter_mut().for_each(|it| it.found.outcome = PortOutcome::Suspect);
    evidence.insert(Component::Host, host.into());
    assert_eq!(path(&sim, "a"), None);
}

#[test]
fn wrong_data_stands_until_the_node_is_cleared() {
    let mut sim = cluster(&["a", "b", "c"]);
    for fault in [Some(("a", PortOutcome::Corrupt)), None] {
        let run = sim.submit(suite("fabric"));
        sim.survey(run, fault);
        assert_eq!(sim.parts("a"), "mlx5_1:1 port_corrupt");
    }
    sim.decide(AdminAction::Clear, "a");
    assert_eq!(sim.parts("a"), "");
}

#[test]
fn a_port_that_is_down_fails_its_node_without_being_paired() {
    let mut sim = cluster(&["a", "b", "c"]);
    sim.resample("b", |snapshot| snapshot.ports[1].state = LinkState::Down);
    let run = sim.submit(suite("fabric"));
    assert_eq!(
        (&*sim.survey(run, None), &*sim.parts("b")),
        ("pass 4, fail 2", "mlx5_1:1 port_down")
    );
}

#[test]
fn a_lost_member_frees_its_partner_and_is_tested_when_it_returns() {
    let mut sim = cluster(&["a", "b", "c", "d"]);
    let run = sim.submit(suite("fabric"));
    sim.wait(TICK);
    let (_, shard) = sim.take("b-0");
    sim.disconnect("b");
    let partner = sim.jobs.remove(sim.jobs.iter().position(|job| job.1.id == shard.id).unwrap()).0;
    assert_eq!(sim.stopped, [shard.id]);
    sim.deliver(&partner, vec![Record::Ended(shard.id, ShardEnd::default())]);
    for _ in 0..10 {
        sim.play_pairs(None);
        sim.wait(TICK);
    }
    assert_eq!(counts(&sim.summary(run)), "pass 6");
    sim.connect(hello_with_fabric("b"));
    assert_eq!(sim.survey(run, None), "pass 8");
}

#[test]
fn a_survey_begins_again_after_a_restart() {
    let mut sim = cluster(&["a", "b", "c"]);
    let run = sim.submit(suite("fabric"));
    sim.wait(TICK);
    sim.jobs.clear();
    sim.restart();
    ["a", "b", "c"].into_iter().for_each(|node| sim.connect(hello_with_fabric(node)));
    assert_eq!(sim.survey(run, Some(("a", PortOutcome::Dead))), "pass 4, fail 2");
}

#[test]
fn a_held_node_is_left_out_and_a_quota_bounds_the_pairs_at_work() {
    let mut sim = cluster(&["a", "b", "c", "d", "e"]);
    let pacing = Pacing { max_parallel: vec!["2".parse().unwrap()], canary: None };
    let run = sim.submit(RunRequest { pacing, ..suite("fabric") });
    sim.decide(AdminAction::Hold, "e");
    sim.wait(TICK);
    assert_eq!(sim.jobs.len(), 2);
    assert_eq!(sim.survey(run, None), "pass 8, not_run 2");
}

#[test]
fn each_member_is_told_only_what_its_partner_announced() {
    let mut sim = cluster(&["a", "b"]);
    sim.submit(suite("fabric"));
    sim.wait(TICK);
    let id = sim.jobs[0].1.id;
    let endpoints = |secret| vec![Endpoint { secret: Secret([secret; 16]), ..Endpoint::default() }];
    ["a", "b"]
        .into_iter()
        .for_each(|node| sim.deliver(&name(node), vec![Record::Reached(id, Milestone::Claimed)]));
    sim.connect(hello_with_fabric("stranger"));
    for (node, secret) in [("stranger", 9), ("b", 2), ("a", 1)] {
        let own = Announcement { endpoints: endpoints(secret), ..Announcement::default() };
        sim.deliver(&name(node), vec![Record::Reached(id, Milestone::Announced(own))]);
    }
    let told = sim.orders.iter().filter_map(|(node, order)| match order {
        Order::Introduce(_, it) => Some((node.as_str(), it.endpoints.clone(), it.first_rank)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(told), [("a", endpoints(2), 0), ("b", endpoints(1), 2)]);
}
