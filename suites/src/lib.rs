//! The test cases: their inputs, their expected answers and their checks.
//!
//! A suite is one module, one file of device code, and one line in `SUITES` below.

pub mod compute;
pub mod fabric;
pub mod framework;
pub mod host;
pub mod hostcall;
pub mod memory;
pub mod nonuniform;
pub mod power;
pub mod printf;
pub mod rng;
pub mod sort;
pub mod transfer;

use std::sync::LazyLock;

use gpufarm_kernels::{Device, Program, Target};
use gpufarm_model::{CaseName, Catalogue, Observation, Outcome};
use rayon::prelude::*;

use framework::Case;
pub use framework::{Capture, Network, PhaseSink, Report, Request};

/// In the order in which they run.
const SUITES: &[fn() -> Vec<Case>] = &[
    printf::cases,
    hostcall::cases,
    sort::cases,
    rng::cases,
    nonuniform::cases,
    memory::cases,
    transfer::cases,
    compute::cases,
    host::cases,
    fabric::cases,
    power::cases,
];

/// The built-in profiles: each one's name, and its text in TOML.
pub const PROFILES: &[(&str, &str)] = &[
    (
        "quick",
        concat!(
            include_str!("../profiles/quick.toml"),
            include_str!("../profiles/quick-cases.toml")
        ),
    ),
    ("conformance", include_str!("../profiles/conformance.toml")),
    ("standard", include_str!("../profiles/standard.toml")),
    ("burn-in", include_str!("../profiles/burn-in.toml")),
    (
        "diagnose",
        concat!(
            include_str!("../profiles/diagnose.toml"),
            include_str!("../profiles/quick-cases.toml")
        ),
    ),
];

static CASES: LazyLock<Vec<Case>> =
    LazyLock::new(|| SUITES.iter().flat_map(|suite| suite()).collect());

pub fn cases() -> &'static [Case] {
    &CASES
}

pub fn catalogue() -> Catalogue {
    Catalogue { cases: CASES.iter().map(|case| case.spec().clone()).collect() }
}

/// Every program that the suites build for such a device.
pub fn programs(target: &Target) -> Vec<Program> {
    programs_of(CASES.iter(), target)
}

/// Compiles what the cases need, on parallel threads. A program that does not compile is
/// reported by each case that uses it, when that runs.
pub fn prepare<'a>(device: &Device, cases: impl IntoIterator<Item = &'a CaseName>) {
    let programs = programs_of(cases.into_iter().filter_map(find), device.target());
    programs.par_iter().with_max_len(1).for_each(|program| drop(device.compile(program)));
}

/// Runs one case, and gives an observation for each of the request's devices.
pub fn run(request: &Request<'_>) -> Report {
    match find(request.case) {
        Some(case) => case.run(request),
        None => {
            let message = format!("this version of farmctl has no case {}", request.case);
            Report::for_all(request, Observation::new(Outcome::NotRun, message))
        }
    }
}

fn find(name: &CaseName) -> Option<&'static Case> {
    CASES.iter().find(|case| case.spec().name == *name)
}

fn programs_of<'a>(cases: impl Iterator<Item = &'a Case>, target: &Target) -> Vec<Program> {
    let mut distinct = Vec::new();
    for program in cases.flat_map(|case| case.programs_for(target)) {
        if !distinct.contains(&program) {
            distinct.push(program);
        }
    }
    distinct
}
