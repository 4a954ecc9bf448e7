//! What holds for all five conformance suites.

use std::{
    slice,
    sync::{Arc, Mutex},
};

use gpufarm_kernels::Backend;
use gpufarm_model::{Outcome, Params, Phase, Seed};
use gpufarm_suites::{Capture, Request, catalogue};
use gpufarm_testkit::{Fault, Runtimes};

use crate::rig::{Rig, assert_passed, assert_wrong_answer, cases, one_opencl_device};

const SMALL: &[(&str, &str)] = &[("largest", "5000"), ("keys", "20000"), ("values", "2^16")];

/// A case for each kind of check, which reads its results back from device memory.
const READ_BACK: [&str; 11] = [
    "sort/keys/i32-i32",
    "sort/throughput",
    "rng/state",
    "rng/init",
    "rng/raw",
    "rng/normal",
    "rng/poisson/20",
    "rng/throughput",
    "nonuniform/split/basic/w-plus-53",
    "nonuniform/split/atomics/w-plus-53",
    "nonuniform/split/barriers/w-plus-53",
];

#[test]
fn each_family_of_cases_is_whole() {
    let counts = ["sort/keys", "sort/pairs", "nonuniform/1d", "nonuniform/split", "rng/poisson"];
    assert_eq!(counts.map(|prefix| cases(prefix).len()), [14, 14, 33, 27, 6]);
}

#[test]
fn no_two_cases_share_a_name() {
    let mut names: Vec<_> =
        catalogue().cases.into_iter().map(|case| case.name.to_string()).collect();
    names.sort();
    assert!(names.array_windows().all(|[name, next]| name != next));
}

#[test]
fn a_launch_that_does_nothing_fails_and_so_does_a_wrong_bit() {
    one_opencl_device().isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, SMALL);
        READ_BACK.iter().for_each(|case| assert_passed(&rig.run(case)));
        for fault in [Fault::IdleLaunch, Fault::WrongBit] {
            faults.plant(0, fault);
            READ_BACK.iter().for_each(|case| assert_wrong_answer(&rig.run(case)));
            faults.assert_struck(0);
        }
    });
}

/// Each edit spoils one output, and leaves the guards and everything else as they should be.
#[test]
fn one_wrong_output_is_found_and_named() {
    let edits = [
        (
            "rng/raw",
            "values[index] = (expression);",
            "values[index] = (expression) ^ (index == 8191);",
            "seed 0, values[8191]",
        ),
        (
            "rng/throughput",
            "make_u32x4(x, y, z, w);",
            "make_u32x4(x, y, z, w ^ (index == count - 1));",
            "values[65535]",
        ),
        (
            "sort/pairs/i32-i32",
            "values[i * THREADS] = item.value;",
            "values[i * THREADS] = item.value ^ (size == 53 && id == 52);",
            "values[52] of 53 out of place",
        ),
        (
            "nonuniform/split/basic/w-plus-53",
            "*record++ = get_work_dim();",
            "*record++ = get_work_dim() ^ (first + index == 7) << 4;",
            "work-item 7, dimensions",
        ),
        (
            "hostcall/many-callers",
            "results[1] = slot[RESULTS_AT + 1];",
            "results[1] = slot[RESULTS_AT + 1] ^ (get_global_id(0) == 3);",
            "results[7]",
        ),
    ];
    Runtimes::intel().isolate_with_faults(|faults| {
        for (case, find, replace, at) in edits {
            faults.plant(0, Fault::Patch { find: find.into(), replace: replace.into() });
            let seen = Rig::open(Backend::OpenCl, SMALL).run(case);
            faults.assert_struck(0);
            assert_wrong_answer(&seen);
            assert_eq!(seen.mismatches.first[0].at, at);
            assert!(seen.mismatches.count <= 2, "{seen:?}");
        }
    });
}

#[test]
fn a_write_just_past_an_array_is_found() {
    Runtimes::intel().isolate_with_faults(|faults| {
        let (find, replace) = ("sizes[1] =".into(), "sizes[2] = 0; sizes[1] =".into());
        faults.plant(0, Fault::Patch { find, replace });
        let seen = Rig::open(Backend::OpenCl, &[]).run("rng/state");
        assert_wrong_answer(&seen);
        assert_eq!(seen.mismatches.first[0].at, "byte 0 of the guard after sizes");
    });
}

#[test]
fn a_program_that_does_not_compile_says_nothing_of_the_device() {
    Runtimes::intel().isolate_with_faults(|faults| {
        faults.plant(0, Fault::Patch { find: "} State;".into(), replace: "} oops;".into() });
        let seen = Rig::open(Backend::OpenCl, &[]).run("rng/raw");
        assert_eq!(seen.outcome, Outcome::Error);
        assert!(seen.message.starts_with("xorwow.cl did not compile"), "{seen:?}");
    });
}

#[test]
fn compiling_and_checking_lie_outside_the_devices_phase() {
    Runtimes::hip_stand_in(1).isolate(|| {
        let rig = Rig::open(Backend::Hip, &[]);
        let phases = Arc::new(Mutex::new(Vec::new()));
        let sink = phases.clone();
        gpufarm_suites::run(&Request {
            network: &Default::default(),
            case: &"rng/raw".parse().unwrap(),
            devices: slice::from_ref(&rig.devices[0]),
            seed: Seed(1),
            params: &Params::default(),
            on_phase: Arc::new(move |phase| sink.lock().unwrap().push(phase)),
            stdout: &Capture::start().unwrap(),
        });
        let phases = phases.lock().unwrap();
        assert_eq!(phases[..4], [Phase::Host, Phase::Compile, Phase::Host, Phase::Device(0)]);
        assert_eq!(phases.last(), Some(&Phase::Host));
    });
}
