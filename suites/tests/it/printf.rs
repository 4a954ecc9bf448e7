use gpufarm_kernels::Backend;
use gpufarm_model::Outcome;
use gpufarm_testkit::{Fault, LineFault, Runtimes, StandInFault};

use crate::rig::{Rig, assert_passed, assert_wrong_answer, cases};

fn assert_all_pass(backend: Backend, devices: usize) {
    let rig = Rig::open(backend, &[]);
    assert_eq!(rig.devices.len(), devices);
    for case in cases("printf") {
        for seen in rig.run_on_all(&case) {
            // The stand-in has ROCm's defect.
            if (backend, case.as_str()) == (Backend::Hip, "printf/known-defects/string-width") {
                assert_eq!(seen.outcome, Outcome::Unsupported);
                assert!(seen.message.contains("a known defect of ROCm's printf"), "{seen:?}");
            } else {
                assert_passed(&seen);
            }
        }
    }
}

#[test]
fn passes_on_two_opencl_runtimes_at_once() {
    Runtimes::pocl(2).and(Runtimes::intel()).isolate(|| assert_all_pass(Backend::OpenCl, 3));
}

#[test]
fn passes_through_hip() {
    Runtimes::hip_stand_in(2).isolate(|| assert_all_pass(Backend::Hip, 2));
}

#[test]
fn a_lost_doubled_or_torn_line_fails_its_own_device_alone() {
    Runtimes::pocl(2).isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, &[]);
        for (fault, named) in [
            (Fault::Printf(LineFault::Lost), "lost"),
            (Fault::Printf(LineFault::Doubled), "repeated"),
            (Fault::Printf(LineFault::Torn), "lost"),
            (Fault::IdleLaunch, "lost"),
        ] {
            // The layer damages whatever is printed during a launch, so it must be the first.
            faults.plant(0, fault);
            for case in
                cases("printf").into_iter().filter(|case| !case.as_str().contains("known-defects"))
            {
                let seen = rig.run_on_all(case);
                assert_passed(&seen[1]);
                assert_wrong_answer(&seen[0]);
                assert!(
                    seen[0].mismatches.first.iter().any(|line| line.at.contains(named)),
                    "{seen:?}"
                );
            }
            faults.assert_struck(0);
        }
    });
}

#[test]
fn one_wrong_bit_in_one_line_fails() {
    Runtimes::intel().isolate_with_faults(|faults| {
        let (find, replace) = ("* 0x9e3779b1u".into(), "* 0x9e3779b1u ^ (item == 77)".into());
        faults.plant(0, Fault::Patch { find, replace });
        let seen = Rig::open(Backend::OpenCl, &[]).run("printf/lines");
        assert_wrong_answer(&seen);
        assert!(seen.mismatches.first.iter().all(|line| line.at.contains("item 77 ")), "{seen:?}");
    });
}

#[test]
fn without_pcie_atomics_an_amd_gpu_is_not_blamed() {
    Runtimes::faulty_hip_stand_in(1, [StandInFault::NoPcieAtomics]).isolate(|| {
        let rig = Rig::open(Backend::Hip, &[]);
        for seen in ["printf/lines", "hostcall/inline-format"].map(|case| rig.run(case)) {
            assert_eq!(seen.outcome, Outcome::Unsupported);
            assert!(seen.message.contains("PCIe atomics"), "{seen:?}");
        }
    });
}

#[test]
fn a_defect_of_rocms_is_a_wrong_answer_on_any_other_runtime() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        faults.plant(0, Fault::Patch { find: "[% d]".into(), replace: "[%d]".into() });
        assert_wrong_answer(
            &Rig::open(Backend::OpenCl, &[]).run("printf/known-defects/blank-flag"),
        );
    });
}
