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
