//! The method alone, on simulated fabrics.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{Counter, Culprit, Labels, Seed};

use super::*;
use crate::fabric::roster::Node;

const LINE_RATE: f64 = 49e9;

/// A node's number, and a rail's.
type End = (usize, usize);

struct Fabric {
    nodes: usize,
    rails: u8,
    /// The nodes under a leaf, a spine and a core, as far as they are known.
    tiers: &'static [usize],
}

#[derive(Default)]
struct Found {
    rounds: usize,
    /// The ports that did not pass.
    ports: BTreeMap<End, PortResult>,
    paths: Vec<String>,
}

impl Found {
    fn blamed(&self) -> String {
        let ports =
            self.ports.iter().map(|((node, rail), it)| format!("{node}/{rail} {}", it.outcome));
        Vec::from_iter(ports.chain(self.paths.iter().cloned())).join(", ")
    }
}

impl Fabric {
    /// `link` gives the share of the line rate that two ends achieve, or how they fail.
    fn survey(
        &self,
        seed: u64,
        mut link: impl FnMut(End, End) -> Result<f64, PortOutcome>,
    ) -> Found {
        let node = |number: usize| {
            let switches = gpufarm_model::topology::TIERS.iter().zip(self.tiers);
            let labels: Labels = switches
                .map(|(&tier, size)| (tier.into(), format!("{tier}{}", number / size)))
                .collect();
            Node::new(number.to_string().parse().unwrap(), &labels, Seed(seed))
        };
        let mut roster = Roster((0..self.nodes).map(node).collect());
        roster.0.sort_by_cached_key(Node::order);
        let number = |node: NodeIndex| roster[node].name.as_str().parse::<usize>().unwrap();
        let port = |rail| PortFindings {
            port: gpufarm_sim::port(rail),
            is_used: true,
            findings: Vec::new(),
        };
        let mut pairs = Pairs::new(
            (0..self.nodes).map(|_| (None, (0..self.rails).map(port).collect())).collect(),
            0.1,
            gpufarm_report::wording::ENGLISH,
        );

        let mut found = Found::default();
        while let tests @ [_, ..] = &pairs.next_round(&roster, &|_| true)[..] {
            found.rounds += 1;
            let members = Vec::from_iter(tests.iter().flat_map(|test| &test.nodes));
            assert_eq!(
                BTreeSet::from_iter(&members).len(),
                members.len(),
                "a node is in two pairs"
            );
            assert!(found.rounds < 32);
            for test in tests {
                let mut view = |place: usize| {
                    let ports = test.ports.iter().map(|ends| {
                        let [own, other] = [place, 1 - place].map(|it| &pairs.ports[ends[it]]);
                        let result = |outcome| PortResult::new(own.name.clone(), outcome, "so");
                        match link((number(own.node), own.rail), (number(other.node), other.rail)) {
                            Ok(share) => PortResult {
                                bytes_per_second: Some(share * LINE_RATE),
                                latency_seconds: Some(2e-6),
                                ..result(PortOutcome::Pass)
                            },
                            Err(outcome) => result(outcome),
                        }
                    });
                    Seen {
                        observation: Observation { ports: ports.collect(), ..Observation::pass() },
                        port_errors: [].into(),
                    }
                };
                let seen = [view(0), view(1)];
                pairs.take(&roster, test, &seen);
            }
        }
        let (observations, paths) = pairs.conclude(&roster);
        for (node, seen) in observations.into_iter().enumerate() {
            let ports = seen
                .unwrap()
                .ports
                .into_iter()
                .enumerate()
                .filter(|(_, it)| it.outcome != PortOutcome::Pass);
            found.ports.extend(ports.map(|(rail, it)| ((number(node), rail), it)));
        }
        found.paths = paths.iter().map(ToString::to_string).collect();
        found
    }
}

/// Normally distributed about 1, by the Box-Muller transform.
fn noise(random: &mut fastrand::Rng, deviation: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    1.0 + deviation * radius * (std::f64::consts::TAU * random.f64()).cos()
}

#[test]
fn five_rounds_name_every_slow_port_and_no_other_however_large_the_fleet() {
    for (nodes, tiers, seeds) in
        [(1024, &[][..], 3), (1024, &[32], 3), (1024, &[32, 256], 3), (10_000, &[32, 1024], 1)]
    {
        for seed in 0..seeds {
            let mut random = fastrand::Rng::with_seed(seed);
            let ends = (0..nodes).flat_map(|node| (0..8).map(move |rail| (node, rail)));
            let slow = BTreeSet::from_iter(ends.filter(|_| random.f64() < 0.01));
            let found = Fabric { nodes, rails: 8, tiers }.survey(seed, |a, b| {
                Ok(noise(&mut random, 0.02)
                    * if slow.contains(&a) || slow.contains(&b) { 0.8 } else { 1.0 })
            });
            println!(
                "{nodes} nodes, tiers {tiers:?}: {} slow ports in {} rounds",
                slow.len(),
                found.rounds
            );
            assert!(found.ports.keys().eq(&slow) && found.paths.is_empty(), "{}", found.blamed());
            assert!(found.ports.values().all(|it| it.outcome == PortOutcome::Slow));
            assert!(found.rounds <= 5, "{} rounds", found.rounds);
        }
    }
}

#[test]
fn one_bad_port_is_named_among_any_number_of_nodes_from_three() {
    let faults = [
        (Ok(0.8), "slow"),
        (Err(PortOutcome::Dead), "dead"),
        (Err(PortOutcome::Corrupt), "corrupt"),
    ];
    for (nodes, tiers, seed) in (3..12)
        .flat_map(|nodes| [&[][..], &[1], &[2], &[4]].map(|tiers| (nodes, tiers, nodes as u64)))
    {
        for (fault, word) in faults {
            let found = Fabric { nodes, rails: 2, tiers }
                .survey(seed, |a, b| if [a, b].contains(&(2, 1)) { fault } else { Ok(1.0) });
            assert_eq!(found.blamed(), format!("2/1 {word}"), "{nodes} nodes, tiers {tiers:?}");
        }
    }
}

#[test]
fn a_port_that_goes_bad_after_it_has_passed_is_named() {
    for (tiers, passes) in [(&[][..], 1), (&[4], 1), (&[4], 2)] {
        for (fault, word) in [(Ok(0.5), "slow"), (Err(PortOutcome::Dead), "dead")] {
            let mut views = 0;
            let found = Fabric { nodes: 8, rails: 1, tiers }.survey(1, |a, b| {
                let is_in = a.0 == 3 || b.0 == 3;
                views += usize::from(is_in);
                if is_in && views > 2 * passes { fault } else { Ok(1.0) }
            });
            assert_eq!(found.blamed(), format!("3/0 {word}"), "tiers {tiers:?}, {passes} passes");
        }
    }
}

#[test]
fn two_separate_fabrics_in_one_run_make_no_port_dead() {
    for seed in 0..8 {
        let found = Fabric { nodes: 64, rails: 1, tiers: &[] }
            .survey(seed, |a, b| if a.0 % 2 == b.0 % 2 { Ok(1.0) } else { Err(PortOutcome::Dead) });
        assert!(
            found.ports.values().all(|it| it.outcome != PortOutcome::Dead),
            "{}",
            found.blamed()
        );
        assert!(!found.paths.is_empty());
    }
}

#[test]
fn one_partners_wrong_data_does_not_make_a_slow_port_corrupt() {
    let mut views = 0;
    let found = Fabric { nodes: 8, rails: 1, tiers: &[] }.survey(1, |a, b| {
        let is_in = a.0 == 3 || b.0 == 3;
        views += usize::from(is_in);
        if is_in && views == 1 {
            Err(PortOutcome::Corrupt)
        } else {
            Ok(if is_in { 0.5 } else { 1.0 })
        }
    });
    assert_eq!(found.ports[&(3, 0)].outcome, PortOutcome::Slow);
}

#[test]
fn two_nodes_cannot_tell_which_end_is_at_fault() {
    let found = Fabric { nodes: 2, rails: 4, tiers: &[] }
        .survey(0, |(_, rail), _| Ok(if rail == 3 { 0.7 } else { 1.0 }));
    assert_eq!(found.blamed(), "0/3 suspect, 1/3 suspect");
}

#[test]
fn a_fault_between_switches_blames_the_path_and_no_node() {
    let leaf = |(node, _): End| node / 4;
    let fabric = |nodes| Fabric { nodes, rails: 2, tiers: &[4] };
    let found = fabric(8).survey(1, |a, b| {
        if leaf(a) != leaf(b) && a.1 == 1 { Err(PortOutcome::Dead) } else { Ok(1.0) }
    });
    assert_eq!(found.blamed(), "the path between leaf0 and leaf1 on rail mlx5_1:1 is dead");

    let found = fabric(64)
        .survey(1, |a, b| Ok(if (leaf(a) == 5) != (leaf(b) == 5) && a.1 == 0 { 0.5 } else { 1.0 }));
    assert_eq!(found.blamed(), "the way through leaf5 on rail mlx5_0:1 is slow");

    let found = fabric(16).survey(1, |a, b| {
        if (leaf(a) == 3 || leaf(b) == 3) && a.1 == 0 { Err(PortOutcome::Dead) } else { Ok(1.0) }
    });
    let leaf_3 = "12/0 error, 13/0 error, 14/0 error, 15/0 error, the way through leaf3 on rail mlx5_0:1 is dead";
    assert_eq!(found.blamed(), leaf_3);
}

#[test]
fn uplinks_that_are_slow_only_while_all_pairs_load_them_are_no_fault() {
    let mut crossings = 0;
    let found = Fabric { nodes: 64, rails: 1, tiers: &[16] }.survey(1, |a, b| {
        crossings += usize::from(a.0 / 16 != b.0 / 16);
        Ok(if a.0 / 16 != b.0 / 16 && crossings <= 56 { 0.4 } else { 1.0 })
    });
    assert_eq!(found.blamed(), "");
    assert!(found.rounds <= 8, "{}", found.rounds);
}

#[test]
fn a_firewall_marks_no_hardware_whether_on_one_node_or_on_all() {
    let fabric = Fabric { nodes: 6, rails: 1, tiers: &[] };
    let found = fabric
        .survey(1, |a, b| if a.0 == 4 || b.0 == 4 { Err(PortOutcome::Blocked) } else { Ok(1.0) });
    assert_eq!(found.blamed(), "4/0 blocked");
    let found = fabric.survey(1, |_, _| Err(PortOutcome::Dead));
    let verdicts = BTreeSet::from_iter(found.ports.values().map(|it| (it.outcome, &it.message)));
    assert_eq!(
        (found.ports.len(), verdicts.len(), found.ports[&(0, 0)].outcome),
        (6, 1, PortOutcome::Blocked)
    );
}

#[test]
fn ports_that_are_all_far_below_their_rate_do_not_pass() {
    let found = Fabric { nodes: 4, rails: 1, tiers: &[] }.survey(1, |_, _| Ok(0.3));
    assert_eq!(found.blamed(), "0/0 suspect, 1/0 suspect, 2/0 suspect, 3/0 suspect");
}

#[test]
fn wrong_data_that_comes_now_and_then_is_never_passed() {
    let survey = |strikes: &[usize]| {
        let mut sent = 0;
        Fabric { nodes: 8, rails: 1, tiers: &[] }.survey(1, |own, _| {
            sent += usize::from(own.0 == 3);
            if own.0 == 3 && strikes.contains(&sent) { Err(PortOutcome::Corrupt) } else { Ok(1.0) }
        })
    };
    assert_eq!(survey(&[1, 5]).blamed(), "3/0 corrupt");
    let once = survey(&[2]);
    assert_eq!((once.ports.len(), once.ports[&(3, 0)].outcome), (2, PortOutcome::Suspect));
}

#[test]
fn the_counters_choose_between_adapter_cable_and_switch() {
    use verdict::culprit;
    assert_eq!(culprit(PortOutcome::Slow, &[(Counter::SymbolError, 9)].into()), Culprit::Cable);
    assert_eq!(
        culprit(PortOutcome::Slow, &[(Counter::TransmitDiscards, 9)].into()),
        Culprit::Switch
    );
    assert_eq!(culprit(PortOutcome::Dead, &[].into()), Culprit::Switch);
    assert_eq!(culprit(PortOutcome::Corrupt, &[].into()), Culprit::Adapter);
}

#[test]
fn a_port_stays_on_its_rail_when_a_lost_adapter_shifts_its_name() {
    let port = |slot, name| {
        let port = Port { name: gpufarm_sim::port(name).name, ..gpufarm_sim::port(slot) };
        PortFindings { port, is_used: true, findings: Vec::new() }
    };
    let whole = || (None, vec![port(0, 0), port(1, 1), port(2, 2)]);
    let (_, rails) = rails::assign(&[whole(), whole(), (None, vec![port(0, 0), port(2, 1)])]);
    assert_eq!(rails[2], [0, 2]);
}
