//! Runs cases as a worker would. A test uses it inside [`Runtimes::isolate`].

use std::{env, slice, sync::Arc};

use gpufarm_kernels::{Backend, Device, enumerate, open};
use gpufarm_model::{CaseName, Cause, Observation, Outcome, Params, Pattern, Seed};
use gpufarm_suites::{
    Capture, Request, catalogue,
    framework::{self, Case, Trial},
};
use gpufarm_testkit::{Fault, Runtimes, shared_cache};

const SEED: Seed = Seed(0x5eed_0123_4567_89ab);

/// One OpenCL device to plant faults on: PoCL's, or with `GPUFARM_TEST_NVIDIA` set a real GPU.
pub fn one_opencl_device() -> Runtimes {
    if env::var_os("GPUFARM_TEST_NVIDIA").is_some() {
        Runtimes::nvidia()
    } else {
        Runtimes::pocl(1)
    }
}

/// The names of the cases that a pattern such as `memory` or `compute/*/f16` picks.
pub fn cases(pattern: &str) -> Vec<CaseName> {
    let (pattern, catalogue) = (pattern.parse::<Pattern>().expect("a valid pattern"), catalogue());
    let names: Vec<_> =
        pattern.select(&catalogue).into_iter().map(|case| case.name.clone()).collect();
    assert!(!names.is_empty(), "no case matches {pattern}");
    names
}

/// All the devices of one back end.
pub struct Rig {
    pub devices: Vec<Device>,
    /// Each goes to the cases that take it.
    params: Vec<(&'static str, &'static str)>,
}

impl Rig {
    pub fn open(backend: Backend, params: &[(&'static str, &'static str)]) -> Self {
        let cache = shared_cache().join("kernels");
        let devices =
            (0..enumerate(backend).devices.len()).map(|index| open(backend, index, Some(&cache)));
        let devices: Vec<_> = devices.collect::<Result<_, _>>().expect("the devices open");
        assert!(!devices.is_empty(), "{backend} has no device: {:?}", enumerate(backend).probes);
        Self { devices, params: params.to_vec() }
    }

    /// Runs a case on the first device.
    pub fn run(&self, case: impl ToString) -> Observation {
        self.run_on(slice::from_ref(&self.devices[0]), case).remove(0)
    }

    /// Runs a node-wide case on all the devices.
    pub fn run_on_all(&self, case: impl ToString) -> Vec<Observation> {
        self.run_on(&self.devices, case)
    }

    /// Runs a test's own code on the first device, as the body of a case.
    pub fn run_body(&self, body: fn(&mut Trial<'_>) -> framework::Result) -> Observation {
        let (case, stdout) = (Case::new("test", "", body), &Capture::start().expect("a capture"));
        let (devices, params, on_phase) = (&self.devices[..1], &Params::default(), Arc::new(drop));
        let request = Request {
            case: &case.spec().name,
            devices,
            seed: SEED,
            params,
            on_phase,
            stdout,
            network: &Default::default(),
        };
        case.run(&request).observations.remove(0)
    }

    fn run_on(&self, devices: &[Device], case: impl ToString) -> Vec<Observation> {
        let case: &CaseName = &case.to_string().parse().expect("a valid name");
        let spec = catalogue().get(case).expect("a known case").clone();
        let params =
            &self.params.iter().copied().filter(|(name, _)| spec.param(name).is_some()).collect();
        let stdout = &Capture::start().expect("capture standard output");
        let request = Request {
            case,
            devices,
            seed: SEED,
            params,
            on_phase: Arc::new(drop),
            stdout,
            network: &Default::default(),
        };
        let observations = gpufarm_suites::run(&request).observations;
        for seen in &observations {
            let first = seen.mismatches.first.first().map(ToString::to_string).unwrap_or_default();
            eprintln!("{case}: {} {} {first}", seen.outcome, seen.message);
            let declared = |name: &String| spec.metrics.iter().any(|metric| metric.name == *name);
            assert!(seen.metrics.keys().all(declared), "{case} has an undeclared metric: {seen:?}");
        }
        observations
    }
}

#[track_caller]
pub fn assert_passed(seen: &Observation) {
    assert_eq!(seen.outcome, Outcome::Pass, "{seen:?}");
}

#[track_caller]
pub fn assert_wrong_answer(seen: &Observation) {
    assert_eq!((seen.outcome, seen.cause), (Outcome::Fail, Some(Cause::WrongAnswer)), "{seen:?}");
    assert!(!seen.mismatches.first.is_empty(), "no evidence in {seen:?}");
}

/// A whole test: each case fails on a wrong bit, and on a launch that does nothing.
pub fn assert_basic_faults_fail(
    cases: impl IntoIterator<Item = CaseName>,
    params: &[(&'static str, &'static str)],
) {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, params);
        for case in cases {
            for fault in [Fault::WrongBit, Fault::IdleLaunch] {
                faults.plant(0, fault);
                assert_wrong_answer(&rig.run(&case));
            }
        }
    });
}
