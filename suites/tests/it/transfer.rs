use gpufarm_kernels::Backend;
use gpufarm_model::{Cause, Observation, Outcome};
use gpufarm_testkit::{Cell, Fault, Runtimes, StandInFault};

use crate::rig::{Rig, assert_basic_faults_fail, assert_passed, assert_wrong_answer, cases};

const BRIEFLY: &[(&str, &str)] = &[("size", "2MiB"), ("samples", "1")];
const PEER: &str = "transfer/peer";

fn assert_all_paths_pass(backend: Backend, peer_path: &str) {
    let rig = Rig::open(backend, BRIEFLY);
    for case in cases("transfer").into_iter().filter(|case| case.as_str() != PEER) {
        let seen = rig.run(case);
        assert_passed(&seen);
        assert!(
            seen.metrics.len() == 1 && seen.metrics.values().all(|&figure| figure > 0.0),
            "{seen:?}"
        );
    }
    for seen in rig.run_on_all(PEER) {
        assert_passed(&seen);
        assert_eq!(seen.metrics["peers"], 2.0);
        assert!(seen.details["path"].starts_with(peer_path), "{seen:?}");
    }
    assert_eq!(rig.run(PEER).outcome, Outcome::Unsupported);
}

/// What `transfer/peer` sees on three stand-in devices with these bad links.
fn with_bad_links(links: &[(usize, usize)], check: impl FnOnce([Observation; 3])) {
    let faults = links.iter().map(|&(from, to)| StandInFault::BadLink { from, to });
    Runtimes::faulty_hip_stand_in(3, faults).isolate(|| {
        check(Rig::open(Backend::Hip, BRIEFLY).run_on_all(PEER).try_into().expect("three devices"))
    });
}

#[test]
fn sound_paths_pass_on_opencl() {
    Runtimes::pocl(3).isolate(|| assert_all_paths_pass(Backend::OpenCl, "0 of 2 direct"));
}

#[test]
fn sound_paths_pass_on_hip() {
    Runtimes::hip_stand_in(3).isolate(|| assert_all_paths_pass(Backend::Hip, "2 of 2 direct"));
}

#[test]
fn every_case_fails_on_a_wrong_bit_and_on_a_launch_that_does_nothing() {
    assert_basic_faults_fail(
        cases("transfer").into_iter().filter(|case| case.as_str() != PEER),
        BRIEFLY,
    );
}

#[test]
fn a_bit_flipped_in_a_copy_is_caught_with_its_address() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, BRIEFLY);
        for (fault, case, at) in [
            (Fault::WrongBit, "transfer/device-to-host", "host address 0x100000"),
            (
                Fault::WrongWrite,
                "transfer/host-to-device",
                "address 0x100000 (allocation 0 + 0x100000)",
            ),
            (
                Fault::WrongCopy,
                "transfer/device-to-device",
                "address 0x100000 (allocation 0 + 0x100000)",
            ),
        ] {
            faults.plant(0, fault);
            let seen = rig.run(case);
            assert_wrong_answer(&seen);
            // The untimed upload is checked too.
            let copies = if case.ends_with("host-to-device") { 2 } else { 1 };
            let found = seen.mismatches.first.iter().map(|it| (&*it.at, it.xor.as_deref()));
            assert_eq!(Vec::from_iter(found), vec![(at, Some("0x40000000")); copies]);
        }
    });
}

#[test]
fn a_failed_pair_blames_the_link() {
    with_bad_links(&[(0, 2)], |[sender, bystander, receiver]| {
        assert_passed(&bystander);
        for (seen, partner) in [(sender, "fffe:03:00.0"), (receiver, "fffe:01:00.0")] {
            assert_eq!((seen.cause, &*seen.details["peers"]), (Some(Cause::BadLink), partner));
            assert!(
                seen.mismatches.first[0]
                    .at
                    .starts_with("fffe:01:00.0 to fffe:03:00.0, address 0x100000")
            );
        }
    });
}

#[test]
fn a_device_common_to_the_failures_is_blamed_alone() {
    with_bad_links(&[(1, 0), (2, 1)], |[first, common, last]| {
        assert_wrong_answer(&common);
        [first, last].iter().for_each(assert_passed);
    });
}

#[test]
fn a_device_that_is_bad_by_itself_marks_no_link_and_no_neighbour() {
    Runtimes::pocl(3).isolate_with_faults(|faults| {
        let mut rig = Rig::open(Backend::OpenCl, BRIEFLY);
        let outcomes =
            |rig: &Rig| Vec::from_iter(rig.run_on_all(PEER).iter().map(|seen| seen.outcome));
        for fault in [Fault::WrongBit, Fault::IdleLaunch, Fault::WrongWrite] {
            faults.plant(1, fault);
            assert_eq!(outcomes(&rig), [Outcome::Pass, Outcome::Fail, Outcome::Pass]);
        }
        faults.plant(1, Fault::WrongBit);
        rig.devices.pop();
        assert_eq!(outcomes(&rig), [Outcome::NotRun, Outcome::Fail]);
    });
}

#[test]
fn a_stuck_bit_marks_its_device_and_no_link_whichever_value_it_has() {
    Runtimes::pocl(2).isolate_with_faults(|faults| {
        let rig = Rig::open(Backend::OpenCl, &[("size", "2MiB"), ("samples", "8")]);
        for value in [false, true] {
            let cell = Cell { allocation: 0, offset: 0x12_3454 };
            faults.plant(1, Fault::StuckBit { cell, bit: 9, value });
            let [neighbour, own] = rig.run_on_all(PEER).try_into().expect("two devices");
            assert_wrong_answer(&own);
            assert_eq!(neighbour.outcome, Outcome::NotRun);
        }
    });
}
