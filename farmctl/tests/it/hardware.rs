//! Faults that only the hardware suites find, met by real workers.

use gpufarm_testkit::{Cell, Fault, StandInFault};

use super::*;

#[test]
fn each_suite_fails_its_device_alone_and_shows_the_evidence() {
    let farm = farm(1, 2);
    let sick = devices(&farm, "@1").remove(1);
    let stuck =
        Fault::StuckBit { cell: Cell { allocation: 0, offset: 0x1234 }, bit: 9, value: true };
    let wrong_product = Fault::Patch {
        find: "x = fma_f32(factor, y, x)".into(),
        replace: "x = fma_f32(factor, y, x) * (get_global_id(0) == 5 ? 2 : 1)".into(),
    };
    for (fault, flags, evidence) in [
        (stuck, "memory/random --param cpu-bytes=2MiB", "address 0x1234"),
        (wrong_product, "compute/f32 --param time=0s", "work-item 5"),
        (Fault::WrongWrite, "transfer/host-to-device --param size=2MiB", "address 0x100000"),
    ] {
        farm.faults("@1").plant(1, fault);
        let run = submit(&farm, &format!("--suite {flags}"), 1);
        farm.faults("@1").assert_struck(1);
        for result in results(&farm, &run) {
            assert_eq!(result["outcome"], if result["device"] == *sick { "fail" } else { "pass" });
        }
        farm.ctl(&format!("status {}", text(&run["run"]))).says(evidence);
    }
    assert_eq!(states(&farm)[0], "unknown untested");
    assert!(states(&farm)[1].starts_with("unhealthy wrong_answer"));
}

#[test]
fn a_bad_link_marks_its_node_and_neither_of_its_gpus() {
    let mut farm = Farm::start(FARMCTL, "");
    farm.add(
        "@1",
        Runtimes::faulty_hip_stand_in(3, [StandInFault::BadLink { from: 0, to: 2 }]),
        "",
    );
    let run = submit(&farm, "--suite transfer/peer --param size=2MiB samples=1", 1);
    assert_eq!(counts(&run), "pass 1, fail 2");
    let node = &farm.json("health")["nodes"][0];
    assert_eq!(node["state"], "unhealthy");
    assert!(distinct(items(&node["reasons"]), &["code"]).contains("bad_link"), "{node}");
    assert!(states(&farm).iter().all(|state| state.starts_with("unknown")), "{node}");
}

#[test]
fn more_gpus_than_can_be_each_others_peers_copy_through_the_host() {
    let mut farm = Farm::start(FARMCTL, "");
    farm.add("@1", Runtimes::faulty_hip_stand_in(3, [StandInFault::MostPeers(1)]), "");
    let run = submit(&farm, "--suite transfer/peer --param size=2MiB samples=1", 0);
    assert!(results(&farm, &run).iter().all(|result| result["metrics"]["direct_peers"] == 1.0));
}
