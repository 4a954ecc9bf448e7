use std::collections::BTreeMap;

use gpufarm_kernels::Backend;
use gpufarm_model::{CaseName, Observation, Outcome};
use gpufarm_testkit::{Fault, Faults, Runtimes, StandInFault};

use crate::rig::{Rig, assert_passed, assert_wrong_answer, cases, one_opencl_device};

/// Two launches, of one round each.
const BRIEFLY: &[(&str, &str)] = &[("time", "0s")];
/// Enough for launches of many rounds, even on a busy machine.
const A_WHILE: &[(&str, &str)] = &[("time", "1s")];

const ADDITION: &str = "OPERATION(add_f32) { return as_uint(as_float(a) + as_float(b))";
/// Unit 7 of a GPU, or else one group.
const ON_ONE_UNIT: &str = "(unit_id() == 7 || (unit_id() == NO_UNIT && get_group_id(0) == 1))";

/// Runs a case with `find` replaced in its kernel, and requires a wrong answer.
fn run_patched(
    faults: &Faults,
    case: &str,
    params: &[(&'static str, &'static str)],
    find: &str,
    replace: &str,
) -> Observation {
    faults.plant(0, Fault::Patch { find: find.into(), replace: replace.into() });
    let seen = Rig::open(Backend::OpenCl, params).run(case);
    faults.assert_struck(0);
    assert_wrong_answer(&seen);
    seen
}

/// The result of each compute case that the device supports.
fn run_supported(rig: &Rig) -> BTreeMap<CaseName, Observation> {
    let results = cases("compute").into_iter().map(|case| (case.clone(), rig.run(case)));
    results.filter(|(_, seen)| seen.outcome != Outcome::Unsupported).collect()
}

fn assert_blames_the_one_unit(seen: &Observation) {
    let place = if seen.details.contains_key("wrong_unit.7") { "unit 7," } else { "group 1," };
    assert!(
        seen.mismatches.first.iter().all(|mismatch| mismatch.at.starts_with(place)),
        "{seen:?}"
    );
}

/// The digests that `compute/training` gives for the rig's seed, on any device.
fn assert_training_digests(results: &BTreeMap<CaseName, Observation>) {
    let details = &results[&"compute/training".parse().expect("a valid name")].details;
    assert_eq!(details.keys().filter(|name| name.starts_with("digest.")).count(), 19);
    assert_eq!(details["digest.adam"], "5ff554fc");
}

#[test]
fn a_sound_cpu_passes_and_fails_each_case_on_a_wrong_bit_or_an_idle_launch() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, &[("time", "100ms")]);
        let results = run_supported(&rig);
        assert_eq!(results.len(), 18);
        assert_training_digests(&results);
        for (case, seen) in &results {
            assert_passed(seen);
            assert!(seen.metrics["operations_per_second"] > 0.0);
            assert!(!seen.metrics.contains_key("units"), "PoCL does not name its units");
            for fault in [Fault::WrongBit, Fault::IdleLaunch] {
                faults.plant(0, fault);
                assert_wrong_answer(&rig.run(case));
            }
        }
    });
}

#[test]
fn a_sound_cdna_gpu_passes_on_every_unit_and_through_mfma() {
    Runtimes::hip_stand_in(1).isolate(|| {
        let results = run_supported(&Rig::open(Backend::Hip, BRIEFLY));
        assert_training_digests(&results);
        for seen in results.values() {
            assert_passed(seen);
            assert_eq!(seen.metrics["units"], 4.0);
        }
        let paths: Vec<_> = results.values().filter_map(|seen| seen.details.get("path")).collect();
        assert_eq!((results.len(), paths), (22, vec![&"mfma".to_owned(); 6]));
    });
}

#[test]
fn a_rare_wrong_bit_is_traced_to_its_unit_lane_operation_and_operands() {
    one_opencl_device().isolate_with_faults(|faults| {
        let wrong =
            format!("{ADDITION} ^ ({ON_ONE_UNIT} && context.item == 37 && a % 1024 == 0x155)");
        let seen = run_patched(faults, "compute/convert/add-multiply", A_WHILE, ADDITION, &wrong);
        assert_blames_the_one_unit(&seen);
        let first = &seen.mismatches.first[0];
        assert!(first.at.contains("work-item 37"), "{first}");
        assert_eq!(first.xor.as_deref(), Some("0x00000001"));

        let (_, operands) = first.at.split_once("add_f32(").expect("the operation is named");
        let number = |hex: &str| u32::from_str_radix(&hex[2..10], 16).expect("a word");
        let [a, b] = [operands, &operands[12..]].map(number);
        let (sum, expected) =
            (f32::from_bits(a) + f32::from_bits(b), f32::from_bits(number(&first.expected)));
        assert!(a % 1024 == 0x155 && (sum == expected || sum.is_nan()), "{first}");
    });
}

#[test]
fn a_fault_that_no_replay_repeats_still_names_its_operation() {
    one_opencl_device().isolate_with_faults(|faults| {
        // A replay traces the wrong work-item, so this fault shuns it.
        let find = "channels[channel] = fold_word(channels[channel], results[channel]";
        let wrong = format!(
            "{find} ^ ({ON_ONE_UNIT} && channel == 3 && context.item == 37 && first_traced != 32)"
        );
        let seen = run_patched(faults, "compute/convert/add-multiply", A_WHILE, find, &wrong);
        assert_blames_the_one_unit(&seen);
        let at = &seen.mismatches.first[0].at;
        assert!(at.contains("work-item 37") && at.ends_with("digest of multiply_f32"), "{at}");
    });
}

#[test]
fn a_bad_matrix_unit_is_named_with_its_lane_and_its_operands() {
    Runtimes::faulty_hip_stand_in(1, [StandInFault::BadMatrixUnit { device: 0, unit: 0 }]).isolate(
        || {
            let rig = Rig::open(Backend::Hip, BRIEFLY);
            for case in ["exact/f16", "full-range/f16", "matrix/int8", "matrix/f64"] {
                let seen = rig.run(format!("compute/{case}"));
                assert_wrong_answer(&seen);
                assert_eq!(seen.message, "wrong results on compute unit 0");
                let at = &seen.mismatches.first[0].at;
                assert!(at.starts_with("unit 0, lane 0") && at.contains("product of row"), "{at}");
                assert_eq!(
                    [&seen.details["row_words"], &seen.details["column_words"]].map(String::len),
                    [256; 2]
                );
            }
        },
    );
}

#[test]
fn units_that_are_all_wrong_alike_are_caught_by_the_host() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        for (case, find, replace) in [
            ("compute/convert/add-multiply", ADDITION, &*format!("{ADDITION} ^ 1")),
            ("compute/full-range/bf16", "element < 16", "element < 15"),
            // The results are right here, but no digest would show a wrong one.
            ("compute/convert/add-multiply", "rotate_left(digest, 5) + word", "digest"),
            // And here they are right for operands that are always the same.
            ("compute/convert/add-multiply", "step = number * GOLDEN_RATIO", "step = 7"),
        ] {
            let seen = run_patched(faults, case, BRIEFLY, find, replace);
            assert!(seen.mismatches.first[0].at.starts_with("most units"), "{seen:?}");
        }
    });
}

#[test]
fn units_that_all_differ_fail_with_no_unit_blamed() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        let wrong = format!("{ADDITION} ^ get_group_id(0)");
        let seen = run_patched(faults, "compute/convert/add-multiply", BRIEFLY, ADDITION, &wrong);
        assert!(seen.message.ends_with("no answer has a majority"), "{seen:?}");
    });
}

#[test]
fn a_pulse_loads_every_gpu_and_blames_only_the_bad_one() {
    Runtimes::faulty_hip_stand_in(2, [StandInFault::BadMatrixUnit { device: 1, unit: 2 }]).isolate(
        || {
            let seen = Rig::open(Backend::Hip, BRIEFLY).run_on_all("power/pulse");
            assert_passed(&seen[0]);
            assert_eq!(seen[0].metrics["units"], 4.0);
            assert_wrong_answer(&seen[1]);
            assert_eq!(seen[1].message, "wrong results on compute unit 2");
        },
    );
}
