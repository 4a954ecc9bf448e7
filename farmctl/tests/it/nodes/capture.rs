//! `farmctl devices --capture`, and its replay.

use std::fs;

use gpufarm_testkit::{AmdNode, AmdSystem, NvidiaNode, NvidiaSystem};

use super::*;

/// Captures the test's own node, and returns the file once its replay has given the same report.
fn capture_and_replay(farm: &Farm, boards: usize) -> String {
    let runtimes = Runtimes::hip_stand_in(boards).with_nvml();
    farm.ctl_with(&runtimes, "devices --capture node.json --name @1").exits(0);
    let capture = fs::read_to_string(farm.folder().join("node.json")).unwrap();
    let elsewhere = Farm::idle(FARMCTL);
    System::replay(&elsewhere, ".", &capture);
    let [original, replayed] = [farm, &elsewhere].map(|farm| check(farm, "").exits(1).stdout);
    assert_eq!(original.replace(&farm.named("@1"), "node").replace("train.py", "job"), replayed);
    capture
}

#[test]
fn an_nvidia_node_is_replayed_without_its_serials_and_names() {
    let farm = Farm::idle(FARMCTL);
    let system = NvidiaSystem::new(&farm, ".", NvidiaNode::Gb200);
    system.set_links_up(1, 17);
    system.answer(2, "nvmlDeviceGetSerial", "0 1653724027006");
    system.answer(3, "nvmlDeviceGetMarginTemperature", "0 -9");
    system.log(&farm.named("NVRM: Xid (PCI:fffe:01:00): 119, pid=9, name=train.py, seen on @1"));
    let capture = capture_and_replay(&farm, 4);
    for secret in ["1653724027006", "5e1f-4c2a", "train.py", &farm.named("@1")] {
        assert!(!capture.contains(secret), "{secret}");
    }
}

#[test]
fn an_amd_node_is_replayed_without_its_serials() {
    let farm = Farm::idle(FARMCTL);
    let system = AmdSystem::of_kind(&farm, ".", AmdNode::Mi300x);
    system.write("nvml-answers", "- nvmlInit_v2 = 9");
    system.set(0, "unique_id", "3a9c5e1f77d0b21");
    system.set(1, "ras/aca_umc", "ue: 0\nce: 0\nde: 4");
    system.set_metrics(
        2,
        gpufarm_testkit::GpuMetrics { links_up: 5, links_down: 2, ..Default::default() },
    );
    let capture = capture_and_replay(&farm, 8);
    for secret in ["SN-", "3a9c5e1f77d0b21", "1640494664989747563"] {
        assert!(!capture.contains(secret), "{secret}");
    }
}

#[test]
fn the_capture_of_a_real_h200_passes_a_strict_check() {
    let farm = Farm::idle(FARMCTL);
    System::replay(&farm, ".", include_str!("h200.json"));
    assert_eq!(verdict(&farm, "--strict --gpus 1"), "0");
}
