use std::time::Duration;

use super::sim::*;
use crate::Event;

/// The verdict, and the first reason for it.
fn standing(sim: &Sim, request: RunRequest, since: Option<Timestamp>) -> (Verdict, String) {
    let qualification = sim.qualify(request.selection, since);
    let reasons = qualification
        .nodes
        .iter()
        .flat_map(|node| &node.devices)
        .flat_map(|device| &device.reasons);
    (
        qualification.verdict(),
        reasons.map(|finding| finding.message.clone()).next().unwrap_or_default(),
    )
}

#[track_caller]
fn assert_untested(sim: &Sim, request: RunRequest, since: Option<Timestamp>, why: &str) {
    let (verdict, told) = standing(sim, request, since);
    assert!(verdict == Verdict::Incomplete && told.contains(why), "{verdict}: {told}");
}

fn with_steps(steps: &str) -> RunRequest {
    let mut request = suite("memory");
    request.selection.params = Params::from_iter([("steps", steps)]);
    request
}

#[test]
fn passes_add_up_across_runs_and_one_untested_cell_blocks() {
    let mut sim = Sim::new(&[("a", 2)]);
    assert_eq!(Sim::new(&[]).qualify(Selection::default(), None).verdict(), Verdict::Incomplete);
    sim.run(suite("sort"), only("a-0", "sort/a", Outcome::Unsupported));
    sim.run(suite("printf"), only("a-1", "printf/all", Outcome::Error));
    assert_untested(
        &sim,
        profile("quick"),
        None,
        "no pass for 1 test, such as printf/all on hip, which has not run",
    );
    sim.run(suite("printf"), all_pass);
    assert_eq!(standing(&sim, profile("quick"), None).0, Verdict::Pass);
    assert_untested(&sim, profile("strict"), None, "does not support");
}

#[test]
fn a_pass_counts_only_for_its_board_node_driver_vbios_and_time() {
    let changed = |device: Device| Event::Enumerated(name("a"), inventory(vec![device]));
    let moved =
        Event::Connected(Box::new(Hello { inventory: hello("a", 1).inventory, ..hello("b", 0) }));
    for (change, why) in [
        (changed(Device { driver: "2.0".into(), ..gpu("a-0") }), "another driver or VBIOS"),
        (changed(Device { vbios: Some("new".into()), ..gpu("a-0") }), "another driver or VBIOS"),
        (changed(gpu("spare")), "has not run"),
        (moved, "has not run"),
    ] {
        let mut sim = Sim::new(&[("a", 1)]);
        sim.run(suite("sort"), all_pass);
        sim.step(change);
        if sim.health("a").state == Health::Unhealthy {
            sim.decide(AdminAction::Retire, "a-0");
        }
        assert_untested(&sim, suite("sort"), None, why);
    }
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(suite("sort"), all_pass);
    sim.wait(DAY);
    assert_untested(&sim, suite("sort"), Some(sim.now), "too long ago to count");
}

#[test]
fn a_lighter_pass_neither_counts_nor_takes_a_heavier_one_away() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(with_steps("1"), all_pass);
    assert_untested(&sim, suite("memory"), None, "lighter parameters");
    sim.run(with_steps("20"), all_pass);
    sim.run(with_steps("1"), all_pass);
    assert_eq!(standing(&sim, suite("memory"), None).0, Verdict::Pass);

    sim.run(with_steps("1"), only("a-0", "memory/b", Outcome::Timeout));
    assert_eq!(standing(&sim, suite("memory"), None).0, Verdict::Fail);
    sim.run(with_steps("1"), all_pass);
    assert_untested(&sim, suite("memory"), None, "memory/b");
}

#[test]
fn a_burn_in_earns_exactly_the_time_that_it_was_asked_for() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(burn(1000), all_pass);
    let passed = sim.qualify(burn(1000).selection, None);
    assert_eq!(
        (passed.verdict(), passed.nodes[0].devices[0].load),
        (Verdict::Pass, Duration::from_secs(1000))
    );
    assert_untested(&sim, burn(2000), None, "under load for 16m 40s of the required 33m 20s");
    sim.run(burn(1000), all_pass);
    assert_eq!(standing(&sim, burn(2000), None).0, Verdict::Pass);
}

#[test]
fn the_hash_changes_with_the_standard_and_with_nothing_else() {
    let mut sim = Sim::new(&[("a", 1)]);
    let before = sim.qualify(suite("memory").selection, None).hash;
    sim.run(suite("memory"), all_pass);
    let hash = |request: RunRequest| sim.qualify(request.selection, None).hash;
    assert_eq!([hash(suite("memory")), hash(with_steps("10"))], [before.clone(), before.clone()]);
    assert!(
        ![hash(with_steps("11")), hash(profile("floored")), hash(suite("memory/a"))]
            .contains(&before)
    );
}

#[test]
fn a_waiver_excuses_what_it_names_until_it_expires_and_leaves_health_alone() {
    let waive = |sim: &mut Sim, subject, cases: &[&str], codes: &[FindingCode]| {
        let cases = cases.iter().map(|case| case.parse().unwrap()).collect();
        let terms = WaiverTerms {
            owner: "ops".into(),
            expires: sim.now + DAY,
            suites: cases,
            codes: codes.into(),
        };
        sim.try_decide(AdminAction::Waive, subject, Some(terms)).unwrap();
    };
    for (subject, cases, codes, verdict) in [
        ("a-1", &["sort/b"][..], &[][..], Verdict::Pass),
        ("a", &["sort"], &[], Verdict::Pass),
        ("a", &[], &[], Verdict::Pass),
        ("a", &[], &[FindingCode::WrongAnswer], Verdict::Incomplete),
        ("a-1", &["sort/c"], &[], Verdict::Fail),
        ("a-0", &[], &[], Verdict::Fail),
    ] {
        let mut sim = Sim::new(&[("a", 2)]);
        sim.run(suite("sort"), only("a-1", "sort/b", Outcome::Fail));
        waive(&mut sim, subject, cases, codes);
        let qualification = sim.qualify(suite("sort").selection, None);
        assert_eq!(
            (qualification.verdict(), qualification.nodes[0].waivers.len()),
            (verdict, 1),
            "{subject} {cases:?}"
        );
        assert_eq!(sim.health("a").state, Health::Unhealthy);
        sim.wait(DAY);
        assert_eq!(standing(&sim, suite("sort"), None).0, Verdict::Fail);
    }
}

#[test]
fn a_slow_device_that_was_tested_before_its_peers_does_not_slip_through() {
    let mut sim = Sim::new(&[("a", 1), ("b", 7)]);
    sim.rate = |device, _| if device == "a-0" { 33.0 } else { 100.0 };
    sim.run(with_triage(named("a", suite("memory"))), all_pass);
    sim.run(with_triage(named("b", suite("memory"))), all_pass);
    assert_untested(&sim, suite("memory"), None, "looks slow");
}

#[test]
fn a_node_wide_case_that_had_too_few_devices_has_not_been_tested() {
    let mut sim = Sim::new(&[("a", 2)]);
    let mut alone = profile("quick");
    alone.selection.devices.push("a-1".into());
    sim.run(profile("quick"), all_pass);
    sim.run(alone.clone(), only("a-1", "printf/all", Outcome::Unsupported));
    assert_eq!(standing(&sim, profile("quick"), None).0, Verdict::Pass, "the earlier pass stands");

    sim.decide(AdminAction::Clear, "a-1");
    sim.run(alone, only("a-1", "printf/all", Outcome::Unsupported));
    assert_eq!(sim.states("a"), ["healthy"; 2]);
    assert_untested(&sim, profile("quick"), None, "with all of the node's devices");
}

#[test]
fn an_outlier_whose_confirmation_never_ran_does_not_slip_through() {
    let mut sim = Sim::new(&[("a", 8), ("dead", 1)]);
    sim.rate = |device, _| if device == "a-0" { 33.0 } else { 100.0 };
    let run = sim.submit(with_triage(suite("memory/a")));
    sim.take("dead-0");
    sim.drain(all_pass);
    sim.step(Event::Cancel(run));
    sim.decide(AdminAction::Retire, "dead");
    assert_untested(&sim, suite("memory/a"), None, "looks slow");
}

#[test]
fn a_pass_of_an_older_version_of_the_case_does_not_count() {
    let mut sim = Sim::new(&[("a", 1)]);
    sim.submit(suite("sort/a"));
    let (node, shard) = sim.take("a-0");
    let mut spooled = records(&shard, all_pass);
    let Record::Result(_, attempt) = &mut spooled[1] else { panic!("a result follows the start") };
    attempt.case_version = 0;
    sim.deliver(&node, spooled);
    assert_untested(&sim, suite("sort/a"), None, "older version");
}

#[test]
fn repeating_conformance_cases_earns_their_own_duration_and_no_burn_in() {
    let mut soak = suite("sort");
    soak.selection.duration = Some(Duration::from_secs(1000));
    let mut sim = Sim::new(&[("a", 1)]);
    sim.run(soak.clone(), all_pass);
    sim.run(suite("memory"), all_pass);
    assert_eq!(standing(&sim, soak, None).0, Verdict::Pass);
    assert_untested(&sim, burn(1000), None, "under load for 3m 20s");
}

#[test]
fn a_case_qualifies_at_a_heavier_setting_after_any_number_of_others() {
    let mut sim = Sim::new(&[("a", 1)]);
    for steps in 1..=100 {
        sim.run(with_steps(&steps.to_string()), all_pass);
    }
    assert_eq!(standing(&sim, with_steps("100"), None).0, Verdict::Pass);
    assert_untested(&sim, with_steps("101"), None, "lighter parameters");
    assert_eq!(sim.health("a").devices[0].figures.len(), 64);
}

#[test]
fn a_pass_that_is_dated_in_the_future_is_not_fresh() {
    let mut sim = Sim::new(&[("a", 1)]);
    let today = sim.now;
    sim.wait(365 * DAY);
    sim.run(profile("quick"), all_pass);
    sim.now = today;
    assert_eq!(sim.states("a"), ["unknown evidence_stale"]);
    assert_untested(&sim, profile("quick"), Some(today - DAY), "a clock that was ahead");
    sim.run(profile("quick"), all_pass);
    assert_eq!(sim.states("a"), ["healthy"]);
}

#[test]
fn a_burn_in_that_earns_its_load_slowly_outlasts_its_first_deadline() {
    let mut sim = Sim::new(&[("a", 1)]);
    let run = sim.submit(burn(10_000));
    let first = sim.summary(run).deadline;
    while let Some(job) = sim.jobs.pop() {
        sim.wait(Duration::from_secs(400));
        sim.finish(job, all_pass);
    }
    assert!(sim.now > first && sim.summary(run).verdict == Some(Verdict::Pass));
    assert_eq!(standing(&sim, burn(10_000), None).0, Verdict::Pass);
}
