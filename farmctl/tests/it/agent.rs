//! Whom the agent blames: a GPU for its own faults, and never for its node's or its neighbour's.

use gpufarm_testkit::{AmdSystem, Fault, StandInFault};

use super::*;

#[test]
fn a_runtime_that_cannot_start_gives_its_cure_in_the_run_and_in_health() {
    let mut farm = farm(0, 0);
    AmdSystem::new(&farm, "@1", 1).set(0, "unique_id", "abc123");
    farm.add("@1", Runtimes::faulty_hip_stand_in(1, [StandInFault::NoPermission]), "");
    let hint = "this user may open its files in /dev";
    farm.ctl(&format!("submit {RNG}")).exits(3).says("1 error").says("hipInit").says(hint);
    farm.ctl("health @1").says(hint);
    assert_eq!(states(&farm), ["unknown device_unreachable"]);
}

#[test]
fn a_gpu_whose_runtime_stops_starting_is_not_taken_for_missing() {
    let mut farm = farm(0, 0);
    farm.add("@1", Runtimes::hip_stand_in(1), "");
    farm.kill_agent("@1");
    farm.add("@1", Runtimes::faulty_hip_stand_in(1, [StandInFault::NoPermission]), "");
    farm.ctl(&format!("submit {RNG}")).exits(3).says("this user may open its files in /dev");
    assert_eq!(states(&farm), ["unknown device_unreachable"]);
}

#[test]
fn a_program_that_kills_the_compiler_costs_only_its_own_case() {
    let mut farm = farm(0, 0);
    farm.add("@1", Runtimes::faulty_hip_stand_in(1, [StandInFault::SortCrashesCompiler]), "");
    let run = submit(&farm, "--suite printf/multi-device rng/raw sort/keys/i32-i32 rng/init", 3);
    let results = results(&farm, &run);
    let problems = results.iter().filter(|result| result["outcome"] != "pass");
    assert_eq!(distinct(problems, &["case", "outcome"]), ["sort/keys/i32-i32 error".into()].into());
    assert_eq!(counts(&run), "pass 3, error 1");
    assert_eq!(states(&farm), ["unknown untested"]);
}

#[test]
fn a_neighbour_that_cannot_even_be_named_does_not_hold_up_a_sound_gpu() {
    let mut farm = farm(0, 0);
    let system = AmdSystem::new(&farm, "@1", 2);
    farm.add("@1", Runtimes::hip_stand_in(2), "");
    system.block(0, "product_name");
    let run = submit(&farm, &format!("--suite rng/raw --device {}", AmdSystem::slot(1)), 0);
    assert_eq!(counts(&run), "pass 1");
}

#[test]
fn every_conformance_suite_fails_a_device_whose_kernels_do_nothing() {
    let farm = farm(1, 2);
    let sick = devices(&farm, "@1").remove(1);
    farm.faults("@1").plant(1, Fault::IdleLaunch);
    let cases = "printf/multi-device hostcall/inline-format sort/keys/i32-i32 rng/raw \
                 nonuniform/split/basic/w-plus-53";
    let run = submit(&farm, &format!("--suite {cases} --param largest=53 --no-triage"), 1);
    assert_eq!(counts(&run), "pass 5, fail 5");
    for result in results(&farm, &run) {
        assert_eq!(result["outcome"], if result["device"] == *sick { "fail" } else { "pass" });
    }
}
