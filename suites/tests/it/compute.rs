use gpufarm_kernels::Backend;
use gpufarm_model::Observation;
use gpufarm_testkit::{Fault, Faults, Runtimes, StandInFault};

use crate::rig::{
    Rig, assert_basic_faults_fail, assert_passed, assert_wrong_answer, cases, one_opencl_device,
};

/// Two launches, of one repetition each.
const BRIEFLY: &[(&str, &str)] = &[("time", "0s")];

/// Runs `compute/f32` on a device that makes a product 0.1% too large whenever `condition` holds.
fn with_wrong_products(faults: &Faults, condition: &str) -> (Rig, Observation) {
    let find = "x[c] = next_x(a[2 * step], x[c], y[c])";
    faults.plant(
        0,
        Fault::Patch {
            find: find.into(),
            replace: format!("{find} * ({condition} ? 1.001f : 1.0f)"),
        },
    );
    let rig = Rig::open(Backend::OpenCl, BRIEFLY);
    let seen = rig.run("compute/f32");
    faults.assert_struck(0);
    assert_wrong_answer(&seen);
    (rig, seen)
}

#[test]
fn sound_arithmetic_passes() {
    Runtimes::pocl(1).isolate(|| {
        let rig = Rig::open(Backend::OpenCl, &[("time", "20ms")]);
        for seen in cases("compute").into_iter().map(|case| rig.run(case)) {
            assert_passed(&seen);
            assert!(seen.metrics["operations_per_second"] > 0.0);
            assert!(!seen.metrics.contains_key("units"), "PoCL does not name its units");
        }
    });
}

#[test]
fn every_unit_is_covered_and_the_mfma_path_agrees_with_the_host() {
    Runtimes::hip_stand_in(1).isolate(|| {
        let rig = Rig::open(Backend::Hip, BRIEFLY);
        for (case, path) in [
            ("compute/f32", None),
            ("compute/exact/f16", Some("mfma")),
            ("compute/exact/bf16", Some("mfma")),
        ] {
            let seen = rig.run(case);
            assert_passed(&seen);
            assert_eq!(
                (seen.metrics["units"], seen.details.get("path").map(String::as_str)),
                (4.0, path)
            );
        }
    });
}

#[test]
fn every_case_fails_on_a_wrong_bit_and_on_a_launch_that_does_nothing() {
    assert_basic_faults_fail(cases("compute"), BRIEFLY);
}

#[test]
fn one_wrong_product_in_the_very_last_step_is_caught() {
    one_opencl_device().isolate_with_faults(|faults| {
        let last_step = "(salt & 0xffff) == 1 && turn == repetitions * PIECES - 1 && fold == FOLDS - 1 && step == STEPS - 1";
        let (_, seen) = with_wrong_products(faults, &format!("{last_step} && get_global_id(0) == 5 && c == 0"));
        assert_eq!(seen.mismatches.count, 1);
        let at = &seen.mismatches.first[0].at;
        assert!(at.ends_with(", launch 1, repetition 0, work-item 5, piece 3"), "{at}");
    });
}

#[test]
fn one_bad_unit_is_named_or_else_its_group() {
    one_opencl_device().isolate_with_faults(|faults| {
        let (rig, seen) = with_wrong_products(
            faults,
            "(unit_id() == 7 || (unit_id() == NO_UNIT && get_group_id(0) == 0))",
        );
        let names_units = !rig.devices[0].target().architecture.is_empty();
        let place = if names_units { "unit 7," } else { "group 0," };
        assert!(
            seen.mismatches.first.iter().all(|mismatch| mismatch.at.starts_with(place)),
            "{seen:?}"
        );
        assert_eq!(seen.message == "wrong results on compute unit 7", names_units);
    });
}

#[test]
fn a_bad_matrix_unit_is_named_even_if_it_helped_to_set_the_answer() {
    Runtimes::faulty_hip_stand_in(1, [StandInFault::BadMatrixUnit { device: 0, unit: 0 }]).isolate(
        || {
            let rig = Rig::open(Backend::Hip, BRIEFLY);
            for seen in ["compute/exact/f16", "compute/full-range/f16"].map(|case| rig.run(case)) {
                assert_wrong_answer(&seen);
                assert_eq!(seen.message, "wrong results on compute unit 0");
            }
        },
    );
}

#[test]
fn units_that_agree_on_a_wrong_product_are_caught_by_the_host() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        faults.plant(
            0,
            Fault::Patch { find: "turn < PASSES * DEPTH / 2".into(), replace: "turn < 31".into() },
        );
        assert_wrong_answer(&Rig::open(Backend::OpenCl, BRIEFLY).run("compute/full-range/bf16"));
    });
}
