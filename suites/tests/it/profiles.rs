//! The built-in profiles hold what their descriptions promise.

use std::{collections::BTreeSet, time::Duration};

use gpufarm_model::{CaseName, CaseRequest, CaseSpec, Family, ProfileSource, Selection};
use gpufarm_suites::{PROFILES, catalogue};

fn cases_of(profile: &str) -> Vec<CaseRequest> {
    let selection =
        Selection { profile: Some(ProfileSource::BuiltIn(profile.into())), ..Selection::default() };
    let profile = selection.read_profile(PROFILES).expect("the profile parses");
    selection.cases(profile.as_ref(), &catalogue()).expect("the profile selects")
}

/// All but those that stress the building's supply.
fn ordinary_cases() -> Vec<CaseSpec> {
    catalogue().cases.into_iter().filter(|case| case.name.suite() != "power").collect()
}

#[test]
fn no_profile_pulses_the_power() {
    for (profile, _) in PROFILES {
        assert!(cases_of(profile).iter().all(|case| case.name.suite() != "power"), "{profile}");
    }
}

fn suites<'a>(names: impl Iterator<Item = &'a CaseName>) -> BTreeSet<&'a str> {
    names.map(CaseName::suite).collect()
}

#[test]
fn quick_has_a_slice_of_every_gpu_suite_and_every_compute_case() {
    let (quick, mut all) = (cases_of("quick"), ordinary_cases());
    all.retain(|case| !case.name.is_of_node());
    let is_in_quick = |case: &CaseSpec| quick.iter().any(|chosen| chosen.name == case.name);
    assert!(all.iter().filter(|case| case.name.suite() == "compute").all(is_in_quick));
    assert_eq!(
        suites(quick.iter().map(|case| &case.name)),
        suites(all.iter().map(|case| &case.name))
    );
}

#[test]
fn conformance_has_every_conformance_case_and_no_other() {
    let cases = cases_of("conformance");
    assert!(cases.iter().all(|case| case.family == Family::Conformance));
    assert_eq!(
        cases.len(),
        catalogue().cases.iter().filter(|case| case.family == Family::Conformance).count()
    );
}

#[test]
fn diagnose_has_quick_and_the_whole_fabric_suite() {
    let (fabric, others): (Vec<_>, Vec<_>) =
        cases_of("diagnose").into_iter().partition(|it| it.name.is_fabric());
    assert_eq!(others, cases_of("quick"));
    assert_eq!(fabric.len(), ordinary_cases().iter().filter(|it| it.name.is_fabric()).count());
}

#[test]
fn standard_has_every_case_within_a_node_and_at_most_70_seconds_of_compute() {
    let cases = cases_of("standard");
    assert!(cases.iter().all(|case| !case.scope.is_multi_node()));
    assert_eq!(cases.len(), ordinary_cases().iter().filter(|it| !it.scope.is_multi_node()).count());
    let compute = cases.iter().filter(|case| case.name.suite() == "compute");
    assert!(compute.map(|case| case.dwell).sum::<Duration>() <= Duration::from_secs(70));
}

#[test]
fn burn_in_has_every_case_and_repeats_memory_and_compute() {
    let cases = cases_of("burn-in");
    assert_eq!(cases.len(), ordinary_cases().len());
    for case in cases {
        assert_eq!(
            case.repeat,
            ["memory", "compute"].contains(&case.name.suite()),
            "{}",
            case.name
        );
    }
}
