use super::sim::*;
use crate::Event;

fn tested(gpus: usize) -> Sim {
    let mut sim = Sim::new(&[("a", gpus)]);
    sim.run(profile("quick"), all_pass);
    sim
}

fn enumerate(sim: &mut Sim, inventory: DeviceList) {
    sim.step(Event::Enumerated(name("a"), inventory));
}

#[test]
fn healthy_takes_every_supported_quick_case() {
    let mut sim = Sim::new(&[("a", 1)]);
    assert_eq!(sim.states("a"), ["unknown untested"]);
    sim.run(suite("sort"), only("a-0", "sort/b", Outcome::Unsupported));
    assert!(
        sim.health("a").reasons()[0].1.message.contains("1 of 5 quick cases, such as printf/all")
    );
    sim.run(suite("printf"), all_pass);
    assert_eq!(sim.states("a"), ["healthy"]);
}

#[test]
fn supporting_nothing_is_not_healthy() {
    let mut sim = Sim::new(&[("a", 1), ("empty", 0)]);
    sim.run(profile("quick"), |_, _| Outcome::Unsupported);
    assert_eq!([sim.health("a").state, sim.health("empty").state], [Health::Unknown; 2]);
}

#[test]
fn a_later_pass_lifts_all_but_a_wrong_answer_and_no_neighbour_is_blamed() {
    for (outcome, at_first, after_a_pass) in [
        (Outcome::Fail, "unhealthy wrong_answer", "unhealthy wrong_answer"),
        (Outcome::Timeout, "unhealthy hang", "healthy"),
        (Outcome::Crash, "unhealthy crash", "healthy"),
        (Outcome::Error, "healthy", "healthy"),
        (Outcome::NotRun, "healthy", "healthy"),
    ] {
        let mut sim = tested(2);
        sim.run(suite("sort"), only("a-1", "sort/b", outcome));
        sim.run(suite("sort/a"), all_pass);
        sim.run(suite("sort/b"), |_, _| Outcome::Error);
        assert_eq!(sim.states("a"), ["healthy", at_first]);
        sim.restart();
        sim.connect(hello("a", 2));
        sim.run(suite("sort/b"), all_pass);
        assert_eq!(sim.states("a"), ["healthy", after_a_pass]);
    }
}

#[test]
fn hangs_that_keep_returning_degrade_a_device() {
    let mut sim = tested(1);
    for expected in ["healthy", "healthy", "degraded recurring_hangs"] {
        sim.wait(DAY);
        sim.run(suite("sort"), |_, _| Outcome::Timeout);
        sim.run(suite("sort"), all_pass);
        assert_eq!(sim.states("a"), [expected]);
    }
}

#[test]
fn a_pass_expires_and_belongs_to_its_driver() {
    let mut sim = tested(1);
    sim.wait(6 * DAY);
    assert_eq!(sim.states("a"), ["healthy"]);
    sim.wait(DAY);
    assert_eq!(sim.states("a"), ["unknown evidence_stale"]);

    let mut sim = tested(1);
    enumerate(&mut sim, inventory(vec![Device { driver: "2.0".into(), ..gpu("a-0") }]));
    assert_eq!(sim.states("a"), ["unknown driver_changed"]);
}

#[test]
fn a_gpu_is_missing_only_if_the_set_up_cannot_explain_it() {
    let one = || hello("a", 1).inventory;
    let mut broken = inventory(vec![]);
    broken.runtimes[0].state = RuntimeState::Absent;
    for (inventory, second) in [
        (one(), "unhealthy device_missing"),
        (
            DeviceList { masks: vec!["CUDA_VISIBLE_DEVICES=0".into()], ..one() },
            "unknown device_unreachable",
        ),
        (broken, "unknown device_unreachable"),
    ] {
        let mut sim = tested(2);
        enumerate(&mut sim, inventory);
        assert_eq!(sim.states("a")[1], second);
        enumerate(&mut sim, hello("a", 2).inventory);
        assert_eq!(sim.states("a"), ["healthy"; 2]);
    }
}

#[test]
fn a_new_board_in_the_same_slot_starts_unknown() {
    let in_slot = |id| inventory(vec![Device { pci: "3b:00.0".parse().ok(), ..gpu(id) }]);
    let mut sim = tested(1);
    enumerate(&mut sim, in_slot("a-0"));
    enumerate(&mut sim, in_slot("spare"));
    assert_eq!(sim.states("a"), ["unknown untested"]);
}

#[test]
fn a_board_takes_its_faults_to_another_node_and_leaves_its_passes() {
    let mut sim = tested(2);
    sim.run(suite("sort"), only("a-1", "sort/a", Outcome::Fail));
    sim.restart();
    sim.connect(Hello { inventory: hello("a", 2).inventory, ..hello("b", 0) });
    assert_eq!(sim.states("b"), ["unknown untested", "unhealthy wrong_answer"]);
}

#[test]
fn evidence_does_not_grow_with_the_number_of_runs() {
    let mut sim = tested(1);
    for _ in 0..50 {
        sim.run(profile("quick"), only("a-0", "sort/a", Outcome::Fail));
    }
    let evidence = sim.stored.nodes[&name("a")].evidence.all().next().unwrap();
    assert_eq!((evidence.pass_sets.len(), evidence.faults.len()), (1, 2));
}

/// A node whose GPUs are on buses 0 and 1, and have passed.
fn slotted() -> Sim {
    let in_slot =
        |bus| Device { pci: format!("{bus}:00.0").parse().ok(), ..gpu(&format!("a-{bus}")) };
    let mut sim = tested(2);
    enumerate(&mut sim, inventory(vec![in_slot(0), in_slot(1)]));
    sim
}

fn xid(sim: &mut Sim, boot: &str, bus: u8, xid: u32) {
    let pci = format!("{bus}:00").parse().ok();
    let (boot, text) = (boot.into(), format!("Xid {xid}"));
    let line = LogLine { boot, sequence: 9, pci, kind: LogKind::Xid, xid: Some(xid), text };
    sim.deliver(&name("a"), vec![Record::Logged(line)]);
}

#[test]
fn a_logged_fault_stands_until_a_later_pass_and_is_not_raised_twice() {
    let mut sim = slotted();
    xid(&mut sim, "boot-1", 1, 119);
    assert_eq!(sim.states("a"), ["healthy", "unhealthy needs_reset"]);
    sim.wait(DAY);
    sim.run(profile("quick"), all_pass);
    xid(&mut sim, "boot-1", 1, 119);
    assert_eq!(sim.states("a"), ["healthy"; 2]);
    let upgraded =
        sim.health("a").devices.into_iter().map(|d| Device { driver: "2.0".into(), ..d.device });
    enumerate(&mut sim, inventory(upgraded.collect()));
    assert_eq!(sim.states("a"), ["unknown driver_changed"; 2]);
    xid(&mut sim, "boot-2", 1, 119);
    assert_eq!(sim.health("a").state, Health::Unhealthy);
}

#[test]
fn a_gpu_that_died_before_it_was_listed_is_a_finding_of_the_node() {
    let mut sim = slotted();
    xid(&mut sim, "boot-1", 7, 79);
    assert_eq!(sim.states("a"), ["healthy"; 2]);
    assert_eq!(sim.health("a").findings[0].code, FindingCode::OffTheBus);
}

#[test]
fn a_standing_condition_lasts_as_long_as_telemetry_shows_it() {
    let mut sim = slotted();
    for (pending, second) in [(1.0, "degraded remap_pending"), (0.0, "healthy")] {
        let gauges = [(Gauge::RemapPending, pending)].into();
        let [first, other] =
            ["0:00.0", "1:00.0"].map(|slot| BoardReading::new(slot.parse().unwrap()));
        sim.step(Event::Sampled(
            name("a"),
            TelemetrySnapshot::new(vec![first, BoardReading { gauges, ..other }]),
        ));
        assert_eq!(sim.states("a"), ["healthy", second]);
    }
    sim.step(Event::Sampled(name("a"), TelemetrySnapshot::default()));
    assert_eq!(sim.states("a"), ["unknown telemetry_missing"; 2]);
}

#[test]
fn telemetry_fails_a_case_whose_answers_were_right() {
    let mut sim = tested(1);
    let run = sim.submit(suite("sort/a"));
    let (node, shard) = sim.take("a-0");
    let mut spooled = records(&shard, all_pass);
    let Record::Result(_, attempt) = &mut spooled[1] else { panic!("a result follows the start") };
    attempt.telemetry = Some(Trace {
        counters: [(Gauge::UncorrectedErrors, 1)].into_iter().collect(),
        ..Trace::default()
    });
    sim.deliver(&node, spooled);
    assert_eq!(sim.summary(run).verdict, Some(Verdict::Fail));
    assert_eq!(sim.states("a"), ["unhealthy uncorrectable_error"]);
}

#[test]
fn half_a_driver_upgrade_is_an_error_with_its_cure_and_blames_no_gpu() {
    let mut both = gpu("a-0");
    both.access.push(BackendAccess { backend: Backend::OpenCl, runtime: String::new() });
    let mut sim = tested(1);
    enumerate(&mut sim, inventory(vec![both]));
    sim.declare("a", ExpectedNode { gpus: 1, ..ExpectedNode::default() });

    let (answer, hint) = ("driver mismatch".into(), Some("reboot".into()));
    let attempts = vec![LibraryAttempt { library: "libcuda".into(), answer, hint }];
    let hip = Runtime { backend: Backend::Hip, state: RuntimeState::Broken, attempts };
    let opencl =
        Runtime { backend: Backend::OpenCl, state: RuntimeState::Answered, attempts: vec![] };
    enumerate(&mut sim, DeviceList { runtimes: vec![hip, opencl], ..DeviceList::default() });
    assert_eq!(counts(&sim.run(suite("sort/a"), all_pass)), "error 3");
    assert_eq!(sim.messages(Outcome::Error)[0], "libcuda: driver mismatch; reboot");
    assert_eq!(sim.health("a").state, Health::Unknown);
}

#[test]
fn a_board_that_was_pulled_keeps_its_wrong_answer_across_a_restart() {
    let board = || hello("a", 1).inventory;
    let mut sim = tested(1);
    enumerate(&mut sim, inventory(vec![]));
    sim.connect(Hello { inventory: board(), ..hello("b", 0) });
    sim.run(named("b", suite("sort")), only("a-0", "sort/a", Outcome::Fail));
    sim.step(Event::Enumerated(name("b"), inventory(vec![])));
    sim.restart();
    sim.connect(Hello { inventory: board(), ..hello("c", 0) });
    assert_eq!(sim.states("c"), ["unhealthy wrong_answer"]);
}

#[test]
fn no_retry_erases_wrong_data_on_a_link() {
    let mut sim = tested(2);
    sim.submit(suite("printf"));
    let (node, shard) = sim.take("a-0");
    let mut spooled = records(&shard, |_, _| Outcome::Fail);
    for record in &mut spooled {
        if let Record::Result(_, attempt) = record {
            attempt.observation.cause = Some(Cause::BadLink);
        }
    }
    sim.deliver(&node, spooled);
    sim.run(suite("printf"), all_pass);
    assert_eq!(sim.health("a").findings[0].code, FindingCode::BadLink);
    assert_eq!(sim.states("a"), ["healthy"; 2]);
}

#[test]
fn no_lighter_pass_lifts_a_failure() {
    let mut sim = tested(1);
    let mut run = |steps, outcome| {
        let mut request = suite("memory/b");
        request.selection.params = Params::from_iter([("steps", steps)]);
        sim.run(request, |_, _| outcome);
        sim.health("a").reasons().first().map(|(_, reason)| reason.message.clone())
    };
    run("10", Outcome::Timeout);
    assert!(!run("100", Outcome::Timeout).unwrap().contains("has passed since"));
    assert!(run("99", Outcome::Pass).unwrap().ends_with("has yet to with steps=100"));
    assert_eq!(run("100", Outcome::Pass), None);
}

#[test]
fn only_a_pass_as_heavy_as_a_wrong_answer_suggests_a_repair() {
    let mut sim = tested(1);
    let mut suggests_repair = |steps, outcome| {
        let mut request = suite("memory/b");
        request.selection.params = Params::from_iter([("steps", steps)]);
        request.selection.no_triage = true;
        sim.run(request, |_, _| outcome);
        sim.health("a").reasons()[0].1.action.contains("if it was repaired")
    };
    assert!(!suggests_repair("100", Outcome::Fail));
    assert!(!suggests_repair("99", Outcome::Pass));
    assert!(suggests_repair("100", Outcome::Pass));
    assert!(!suggests_repair("100", Outcome::Fail));
}
