//! Qualification by figures: floors, and each profile's own threshold for slow.

use super::sim::*;

/// The case `memory/a`, with these further lines in its profile.
fn with(lines: &str) -> RunRequest {
    let text = format!("{lines}\n[[cases]]\nmatch = 'memory/a'");
    let profile = Some(ProfileSource::File { name: "p".into(), text });
    RunRequest { selection: Selection { profile, ..Selection::default() }, ..Default::default() }
}

fn floor(model: &str) -> String {
    format!("[[floors]]\nmodel = '{model}'\nmatch = 'memory'\nmetric = 'rate'\nleast = 90\n")
}

fn verdicts(sim: &Sim, lines: &str) -> Vec<Verdict> {
    sim.qualify(with(lines).selection, None).nodes.iter().map(|node| node.verdict).collect()
}

#[test]
fn a_floor_for_a_model_that_the_farm_lacks_leaves_the_devices_without_one_untested() {
    use Verdict::*;
    let mut sim = Sim::new(&[("a", 2)]);
    let other = Device { model: "G2".into(), ..gpu("b-0") };
    sim.connect(Hello { inventory: inventory(vec![other]), ..hello("b", 0) });
    sim.run(with(""), all_pass);
    assert_eq!(verdicts(&sim, &floor("G1")), [Pass, Pass]);
    assert_eq!(verdicts(&sim, &floor("G11")), [Incomplete, Incomplete]);

    let both = floor("G1") + &floor("G22");
    assert_eq!(verdicts(&sim, &both), [Pass, Incomplete]);
    let report = sim.qualify(with(&both).selection, None);
    let uses: Vec<_> = report.floors.iter().map(|it| (it.devices, it.is_model_known)).collect();
    assert_eq!(
        (uses, report.models),
        (vec![(2, true), (0, false)], vec!["G1".into(), "G2".into()])
    );
    assert!(report.nodes[1].devices[0].reasons[0].message.contains("\"G22\""));
}

#[test]
fn a_pass_without_the_floors_figure_does_not_meet_the_floor() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(with(""));
    let (node, shard) = sim.take("a-0");
    sim.deliver(&node, records(&shard, all_pass));
    assert_eq!(verdicts(&sim, ""), [Verdict::Pass]);
    assert_eq!(verdicts(&sim, &floor("G1")), [Verdict::Incomplete]);
}

#[test]
fn a_runs_peer_gap_is_its_own_and_so_is_that_of_qualify() {
    let (lenient, strict) = ("limits.peer_gap = 0.9", "limits.peer_gap = 0.02");
    let mut sim = Sim::new(&[("a", 1), ("b", 7)]);
    sim.rate = |device, _| if device == "a-0" { 70.0 } else { 100.0 };
    sim.run(with(lenient), all_pass);
    assert_eq!(
        [lenient, ""].map(|lines| verdicts(&sim, lines)[0]),
        [Verdict::Pass, Verdict::Incomplete]
    );

    sim.run(with(""), all_pass);
    sim.run(with(lenient), all_pass);
    assert!(sim.states("a")[0].starts_with("degraded slow"));
    assert_eq!([lenient, ""].map(|lines| verdicts(&sim, lines)[0]), [Verdict::Pass, Verdict::Fail]);

    sim.rate = |device, _| if device == "a-0" { 95.0 } else { 100.0 };
    sim.run(with(""), all_pass);
    assert_eq!(
        ["", strict].map(|lines| verdicts(&sim, lines)[0]),
        [Verdict::Pass, Verdict::Incomplete]
    );
    let hash = |lines| sim.qualify(with(lines).selection, None).hash;
    assert_ne!(hash(strict), hash(""));
}

#[test]
fn qualify_has_its_own_least_number_of_peers() {
    let mut sim = Sim::new(&[("a", 1), ("b", 2)]);
    sim.rate = |device, _| if device == "a-0" { 30.0 } else { 100.0 };
    sim.run(with(""), all_pass);
    assert_eq!(verdicts(&sim, "")[0], Verdict::Pass);
    assert_eq!(verdicts(&sim, "limits.peer_group = 3")[0], Verdict::Incomplete);
}

fn partition(node: &str) -> Hello {
    let part = Device { compute_units: 38, ..gpu(&format!("{node}-0")) };
    Hello { inventory: inventory(vec![part]), ..hello(node, 0) }
}

#[test]
fn a_partition_is_no_peer_of_whole_boards_and_has_floors_of_its_own() {
    use Verdict::*;
    let mut sim = Sim::new(&[("b", 7)]);
    sim.connect(partition("a"));
    sim.rate = |device, _| if device == "a-0" { 12.0 } else { 100.0 };
    sim.run(with(""), all_pass);
    assert_eq!(verdicts(&sim, ""), [Pass, Pass]);
    let whole = floor("G1") + "units = 1\n";
    assert_eq!(verdicts(&sim, &whole), [Incomplete, Pass]);
    let both = whole + &floor("G1").replace("90", "10") + "units = 38\n";
    assert_eq!(verdicts(&sim, &both), [Pass, Pass]);
}

#[test]
fn with_no_peers_a_whole_board_under_half_of_its_nominal_bandwidth_is_slow() {
    let state = |rate, partitions| {
        let mut sim = Sim::new(&[("a", 1)]);
        let gauges = [(Gauge::NominalBandwidth, 3000.0), (Gauge::Partitions, partitions)];
        let board = BoardReading {
            uuid: Some("a-0".into()),
            gauges: gauges.into_iter().collect(),
            ..BoardReading::new("1:00.0".parse().unwrap())
        };
        sim.step(crate::Event::Sampled(name("a"), TelemetrySnapshot::new(vec![board])));
        sim.rate = rate;
        sim.run(with(""), all_pass);
        (sim.states("a").remove(0), verdicts(&sim, "")[0])
    };
    let sound = ("unknown untested".to_owned(), Verdict::Pass);
    assert_eq!(state(|_, _| 1.4e12, 1.0), ("degraded slow".into(), Verdict::Fail));
    assert_eq!(state(|_, _| 1.6e12, 1.0), sound);
    assert_eq!(state(|_, _| 1.4e12, 8.0), sound);
    assert_eq!(state(|_, purpose| if purpose.counts() { 1e12 } else { 2e12 }, 1.0), sound);
}

#[test]
fn a_suite_shows_its_latest_error_until_that_case_is_judged_again() {
    let mut sim = Sim::new(&[("a", 1)]);
    let mut shown = |case, outcome| {
        sim.run(suite(case), |_, _| outcome);
        sim.health("a").devices[0].suites[0].outcome
    };
    assert_eq!(shown("sort", Outcome::Pass), Outcome::Pass);
    assert_eq!(shown("sort/a", Outcome::Error), Outcome::Error);
    assert_eq!(shown("sort/b", Outcome::Pass), Outcome::Error);
    assert_eq!(shown("sort/a", Outcome::Pass), Outcome::Pass);
}
