use std::collections::BTreeSet;

use super::sim::*;
use crate::Event;

#[test]
fn every_runs_each_case_on_each_device() {
    let mut sim = Sim::new(&[("a", 2), ("b", 2)]);
    let run = sim.run(profile("quick"), all_pass);
    assert_eq!((counts(&run).as_str(), run.verdict), ("pass 20", Some(Verdict::Pass)));
    let cells: BTreeSet<_> =
        sim.results.iter().map(|r| (r.attempt.device(), &r.attempt.case)).collect();
    assert_eq!(cells.len(), 20);
}

#[test]
fn once_runs_each_case_once_for_each_model_and_spreads_them() {
    let mut sim = Sim::new(&[("a", 2), ("b", 2)]);
    let other = Device { model: "G2".into(), ..gpu("c-0") };
    sim.connect(Hello { inventory: inventory(vec![other]), ..hello("c", 0) });
    let run = sim.run(once(suite("sort")), all_pass);
    assert_eq!(counts(&run), "pass 8");
    let devices: BTreeSet<_> = sim.results.iter().map(|result| result.attempt.device()).collect();
    assert_eq!(devices.len(), 5);
}

#[test]
fn conformance_runs_on_each_back_end_and_hardware_on_hip() {
    let mut both = gpu("a-0");
    both.access.push(BackendAccess { backend: Backend::OpenCl, runtime: String::new() });
    let mut sim = Sim::new(&[]);
    sim.connect(Hello { inventory: inventory(vec![both]), ..hello("a", 0) });
    assert_eq!(counts(&sim.run(suite("*/a"), all_pass)), "pass 3");
    let on_opencl = sim.results.iter().filter(|r| r.attempt.backend == Some(Backend::OpenCl));
    assert_eq!(on_opencl.map(|r| r.attempt.case.as_str()).collect::<Vec<_>>(), ["sort/a"]);
}

#[test]
fn nothing_to_test_is_never_a_pass() {
    let opencl = |mut request: RunRequest| {
        request.selection.backend = Some(Backend::OpenCl);
        request
    };
    for (nodes, request, told) in [
        (&[][..], suite("sort"), "the farm has no node"),
        (&[("a", 0)], suite("sort"), "has no device"),
        (&[("a", 0)], once(suite("sort")), "has no device"),
        (&[("a", 1)], named("a,ghost", suite("sort")), "no agent has connected"),
        (&[("a", 1)], named("a,ghost", once(suite("sort"))), "no agent has connected"),
        (&[("a", 1)], opencl(suite("sort")), "no opencl back end"),
    ] {
        let mut sim = Sim::new(nodes);
        let run = sim.run(request, all_pass);
        assert_eq!(run.verdict, Some(Verdict::Incomplete), "{told}");
        let said = [sim.messages(Outcome::NotRun).concat(), run.notes.concat()].concat();
        assert!(said.contains(told), "{said}");
    }
}

#[test]
fn the_verdict_follows_the_outcomes() {
    use {Outcome::*, Verdict::Incomplete};
    for (profile_name, outcome, verdict) in [
        ("quick", Unsupported, Verdict::Pass),
        ("strict", Unsupported, Incomplete),
        ("quick", Error, Incomplete),
        ("quick", NotRun, Incomplete),
        ("quick", Fail, Verdict::Fail),
        ("quick", Timeout, Verdict::Fail),
        ("quick", Crash, Verdict::Fail),
    ] {
        let run = Sim::new(&[("a", 2)]).run(profile(profile_name), only("a-1", "sort/b", outcome));
        assert_eq!(run.verdict, Some(verdict), "{profile_name} {outcome}");
    }
}

#[test]
fn a_device_that_supports_nothing_has_earned_no_pass() {
    let judge =
        |device: &str, _: &str| if device == "a-1" { Outcome::Unsupported } else { Outcome::Pass };
    let run = Sim::new(&[("a", 2)]).run(suite("sort"), judge);
    assert_eq!(run.verdict, Some(Verdict::Incomplete));
    assert_eq!(run.notes, ["a-1 on a supports none of the selected cases"]);
}

#[test]
fn a_case_that_an_agent_lacks_is_not_run() {
    let mut older = hello("a", 1);
    older.catalogue.as_mut().unwrap().cases.retain(|case| case.name.as_str() != "sort/d");
    let mut sim = Sim::new(&[("b", 1)]);
    sim.connect(older);
    assert_eq!(counts(&sim.run(suite("sort"), all_pass)), "pass 7, not_run 1");
    assert_eq!(counts(&sim.run(once(suite("sort")), all_pass)), "pass 4");
}

#[test]
fn labels_and_devices_narrow_a_run_and_must_match_something() {
    let rack = |value: &str| Labels::from([("rack".into(), value.into())]);
    let in_rack = |value| RunRequest {
        nodes: NodeFilter { labels: rack(value).into_iter().collect(), ..NodeFilter::default() },
        ..suite("sort/a")
    };
    let on_device = |id: &str| {
        let mut request = suite("sort/a");
        request.selection.devices.push(id.into());
        request
    };
    let mut sim = Sim::new(&[("a", 2)]);
    sim.connect(Hello { labels: rack("r1"), ..hello("b", 3) });
    assert_eq!(counts(&sim.run(in_rack("r1"), all_pass)), "pass 3");
    assert_eq!(counts(&sim.run(on_device("a-1"), all_pass)), "pass 1");
    assert!(matches!(sim.try_submit(in_rack("r2")), Err(Refusal::NoSuchLabels(_))));
    assert!(matches!(sim.try_submit(on_device("a-9")), Err(Refusal::NoSuchDevice(_))));
}

#[test]
fn a_node_that_is_down_is_waited_for_briefly_and_never_skipped() {
    let mut sim = Sim::new(&[("a", 1), ("b", 1), ("c", 1)]);
    sim.disconnect("b");
    sim.disconnect("c");
    let run = sim.submit(suite("sort"));
    sim.wait(LEASE / 2);
    sim.connect(hello("b", 1));
    sim.wait(LEASE);
    sim.drain(all_pass);
    assert_eq!(counts(&sim.summary(run)), "pass 8, not_run 4");
}

#[test]
fn a_missing_gpu_is_not_run() {
    let mut sim = Sim::new(&[("a", 2)]);
    sim.step(Event::Enumerated(name("a"), hello("a", 1).inventory));
    assert_eq!(counts(&sim.run(profile("quick"), all_pass)), "pass 5, not_run 5");
}

#[test]
fn a_repeated_key_gets_the_first_run() {
    let mut sim = Sim::new(&[("a", 1)]);
    let request = RunRequest { key: Some("k".into()), ..suite("sort") };
    assert_eq!(sim.submit(request.clone()), sim.submit(request));
    assert_eq!(sim.jobs.len(), 1);
}

#[test]
fn a_broken_back_end_is_not_made_up_for_by_the_other_unless_that_is_asked_for() {
    let attempts =
        vec![LibraryAttempt { library: "libOpenCL".into(), answer: "crashed".into(), hint: None }];
    let mut greeting = hello("a", 1);
    greeting.inventory.runtimes.push(Runtime {
        backend: Backend::OpenCl,
        state: RuntimeState::Broken,
        attempts,
    });
    let mut sim = Sim::new(&[]);
    sim.connect(greeting);
    let mut request = suite("sort");
    assert_eq!(counts(&sim.run(request.clone(), all_pass)), "pass 4, error 1");
    request.selection.backend = Some(Backend::Hip);
    assert_eq!(counts(&sim.run(request.clone(), all_pass)), "pass 4");
    let verdicts =
        [suite("sort"), request].map(|request| sim.qualify(request.selection, None).verdict());
    assert_eq!(verdicts, [Verdict::Incomplete, Verdict::Pass]);
}
