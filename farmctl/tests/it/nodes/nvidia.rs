use gpufarm_testkit::NvidiaNode::{self, *};
use gpufarm_testkit::{NvidiaSystem, eventually};

use super::*;

const FABRIC: &str = "nvmlDeviceGetGpuFabricInfoV";
const POWER_LIMIT: &str = "nvmlDeviceGetEnforcedPowerLimit";

fn own_node(kind: NvidiaNode) -> (Farm, NvidiaSystem) {
    let farm = Farm::idle(FARMCTL);
    let system = NvidiaSystem::new(&farm, ".", kind);
    (farm, system)
}

/// Adds a node whose runtime lists so many of its GPUs.
fn add(
    farm: &mut Farm,
    name: &str,
    kind: NvidiaNode,
    listed: usize,
    change: impl Fn(&NvidiaSystem),
) {
    change(&NvidiaSystem::new(farm, name, kind));
    farm.add(name, Runtimes::hip_stand_in(listed).with_nvml(), "");
}

fn farm_of(kind: NvidiaNode, change: impl Fn(&NvidiaSystem)) -> Farm {
    let mut farm = farm(0, 0);
    add(&mut farm, "@1", kind, kind.gpus(), change);
    farm
}

#[test]
fn every_kind_of_sound_node_passes_a_strict_check_and_qualifies() {
    let mut fleet = farm(0, 0);
    for (number, (kind, notices)) in (1..).zip([
        (HgxH100, ""),
        (HgxH100Four, ""),
        (HgxA100WithMig, ""),
        (HgxB200, " (persistence_off)"),
        (Gb200, ""),
        (H100NvlBridged, ""),
        (H100NvlUnbridged, ""),
        (CloudL40s, " (pcie_narrow)"),
        (CloudT4, " (pcie_narrow)"),
    ]) {
        let (farm, _system) = own_node(kind);
        let found = verdict(&farm, &format!("--strict --gpus {}", kind.gpus()));
        assert_eq!(found, format!("0{notices}"), "{kind:?}");
        add(&mut fleet, &format!("@{number}"), kind, kind.gpus(), |_| ());
    }
    test_and_qualify(&fleet, COPY).exits(0).says("passed (9)").says("[pcie_narrow]");
    fleet.ctl("health @4").says("notice: [persistence_off] all 8 GPUs");
}

#[test]
fn each_bad_answer_of_one_gpu_has_its_verdict() {
    for (call, answer, expected) in [
        ("nvmlDeviceGetHandleByIndex_v2", "15", "1 off_the_bus"),
        ("nvmlDeviceGetHandleByIndex_v2", "16", "1 needs_reset"),
        ("nvmlDeviceGetHandleByIndex_v2", "999", "1 off_the_bus"),
        ("nvmlDeviceGetHandleByIndex_v2", "4", "3 telemetry_blocked"),
        ("nvmlDeviceGetClockInfo 1", "15", "1 off_the_bus"),
        ("field 230 0", "0 1", "1 needs_reset"),
        ("field 230 0", "0 2", "1 needs_reboot"),
        ("field 230 0", "0 3", "0 fabric_degraded"),
        (FABRIC, "0 3 23 0", "1 fabric_failed"),
        (FABRIC, "0 2 0 0", "3 fabric_not_ready (not_checked)"),
        (FABRIC, "0 3 0 16", "1 fabric_failed"),
        (FABRIC, "0 3 0 1280", "1 fabric_failed"),
        (FABRIC, "0 3 0 1", "0 fabric_degraded"),
        (FABRIC, "25", "0 (not_checked)"),
        ("nvmlDeviceGetSramEccErrorStatus", "0 1", "1 memory_worn_out"),
        ("nvmlDeviceGetUnrepairableMemoryFlag_v1", "0 1", "1 memory_worn_out"),
        ("nvmlDeviceGetRepairStatus", "0 0 1", "0 remap_pending"),
        ("nvmlDeviceValidateInforom", "14", "0 inforom_corrupt"),
        ("nvmlDeviceGetRemappedRows", "14", "0 inforom_corrupt"),
        ("nvmlDeviceGetTemperature 0", "999", "1 unresponsive"),
        ("nvmlDeviceGetTotalEccErrors 1 0", "4", "3 telemetry_missing (not_checked)"),
        ("nvmlDeviceGetPcieReplayCounter", "999", "0 reading_failed"),
        ("nvmlDeviceGetSramEccErrorStatus", "13", "0 (not_checked)"),
        ("nvmlDeviceGetMarginTemperature", "0 -6", "1 overheated"),
        ("nvmlDeviceGetCurrentClocksEventReasons", "0 4", "0"),
        ("nvmlDeviceGetCurrPcieLinkGeneration", "0 1", "0"),
        ("field 165 7", "0 2", "0"),
        ("field 165 7", "0 0", "1 link_down"),
        (POWER_LIMIT, "0 350000", "0 low_power_limit"),
    ] {
        let (farm, system) = own_node(HgxH100);
        system.answer(3, call, answer);
        assert_eq!(verdict(&farm, "--gpus 8"), expected, "{call} = {answer}");
        // A warning fails a strict check, and a notice does not.
        let is_warning = expected.starts_with("0 ") && !expected.starts_with("0 (");
        assert!(!is_warning || check(&farm, "--strict").code == Some(1), "{call} = {answer}");
    }
}

#[test]
fn each_line_of_the_log_has_its_verdict() {
    let xid = |rest: &str| format!("NVRM: Xid (PCI:fffe:04:00): {rest}");
    let sxid = |rest: &str| format!("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): {rest}");
    for (line, expected) in [
        (
            xid("154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"),
            "1 needs_reboot",
        ),
        (xid("13, pid=9, name=job, Graphics Exception"), "0"),
        (xid("31, pid=9, name=job, MMU Fault"), "0"),
        (xid("45, pid=9, name=job, Ch 00000008"), "0"),
        (xid("54, Auxiliary power"), "1 power_fault"),
        (xid("94, Contained: SM"), "1 contained_error"),
        (xid("164, low lifetime"), "0 (driver_event)"),
        (xid("233, something new"), "0 (unknown_xid)"),
        (sxid("20034, Fatal, Link 17 LTSSM Fault Up"), "1 fabric_failed"),
        (sxid("12028, Non-fatal, Link 32 egress non-posted PRIV error"), "0 (driver_event)"),
        ("NVRM: GPU 0000:28:00.0: RmInitAdapter failed! (0x62:0x40:2000)".into(), "1 init_failed"),
    ] {
        let (farm, system) = own_node(HgxH100);
        system.log(&line);
        assert_eq!(verdict(&farm, "--strict"), expected, "{line}");
    }
}

#[test]
fn links_that_are_down_fail_however_many_gpus_share_the_loss() {
    for (gpus, up) in [(8, 0), (8, 14), (3, 0)] {
        let (farm, system) = own_node(HgxH100);
        (0..gpus).for_each(|gpu| system.set_links_up(gpu, up));
        assert_eq!(verdict(&farm, ""), "1 link_down", "{up} links on {gpus} GPUs");
    }
    let (farm, system) = own_node(HgxH100);
    system.set_links(5, 0..18, "3");
    check(&farm, "").exits(1).says(&format!("{}: 0 links are up", System::slot(5)));

    // A guest that was given the GPUs without their links.
    let (farm, system) = own_node(HgxH100Four);
    (0..4).for_each(|gpu| system.set_links(gpu, 0..18, "3"));
    assert_eq!(verdict(&farm, "--strict"), "0");
}

#[test]
fn a_call_that_hangs_for_one_gpu_fails_the_check() {
    let (farm, system) = own_node(HgxH100);
    system.answer(2, "nvmlDeviceGetTemperature 0", "hang");
    system.answer(5, "nvmlDeviceGetHandleByIndex_v2", "hang");
    let ended = check(&farm, "--gpus 8").exits(1);
    ended.says(&format!("[unresponsive] {}", System::slot(2))).says("[unresponsive] NVML's GPU 5");
}

#[test]
fn a_start_that_hangs_does_not_hide_the_xid_that_explains_it() {
    let (farm, system) = own_node(HgxH100);
    system.answer_library("nvmlInit_v2", "hang");
    system.log("NVRM: Xid (PCI:0000:38:00): 119, pid=9, name=job, Timeout after 6s of waiting");
    assert_eq!(verdict(&farm, ""), "1 needs_reset telemetry_blocked");
}

#[test]
fn an_agent_reports_an_xid_while_its_telemetry_hangs() {
    let mut farm = farm(0, 0);
    let system = NvidiaSystem::new(&farm, "@1", CloudL40s);
    farm.add("@1", Runtimes::hip_stand_in(1).with_nvml(), "");
    system.answer_library("nvmlInit_v2", "hang");
    system.answer(0, "nvmlDeviceGetHandleByIndex_v2", "hang");
    system.log("NVRM: Xid (PCI:fffe:01:00): 119, pid=9, name=job, Timeout after 6s of waiting");
    eventually("the Xid", || states(&farm)[0].contains("needs_reset").then_some(()));
}

#[test]
fn a_site_changes_the_severity_of_a_code_or_an_xid_and_the_report_says_so() {
    let (mut farm, system) = own_node(CloudL40s);
    farm.write(
        "site.toml",
        "[severity]\nxid_109 = 'notice'\nxid_13 = 'unhealthy'\npcie_narrow = 'degraded'",
    );
    system.log("NVRM: Xid (PCI:fffe:01:00): 109, pid=9, name=job, CTX SWITCH TIMEOUT");
    assert_eq!(verdict(&farm, ""), "1 needs_reset (pcie_narrow)");
    assert_eq!(verdict(&farm, "--config site.toml"), "0 pcie_narrow (needs_reset)");
    system.log("NVRM: Xid (PCI:fffe:01:00): 13, Graphics Exception");
    check(&farm, "--config site.toml").exits(1).says("unhealthy by this site's config");

    farm.set_environment(vec![("FARM_CONFIG", "site.toml".into())]);
    farm.start_coordinator();
    add(&mut farm, "@1", CloudL40s, 1, |system| {
        system.log("NVRM: Xid (PCI:fffe:01:00): 109, pid=9")
    });
    test_and_qualify(&farm, COPY)
        .exits(1)
        .says("degraded by this site's config; by default notice");
    assert_eq!(states(&farm), ["degraded pcie_narrow"]);
    farm.ctl("health @1").says("notice: [needs_reset]");
}

#[test]
fn broken_nodes_do_not_qualify() {
    let mut farm = farm(0, 0);
    add(&mut farm, "@1", Gb200, 4, |node| (0..4).for_each(|gpu| node.set_links_up(gpu, 0)));
    add(&mut farm, "@2", HgxH100Four, 4, |node| node.answer(1, POWER_LIMIT, "0 350000"));
    add(&mut farm, "@3", HgxH100Four, 3, |node| {
        node.answer_library("nvmlDeviceGetCount_v2", "0 3");
        node.log("NVRM: GPU fffe:04:00.0: RmInitAdapter failed! (0x62:0x40:2000)");
    });
    add(&mut farm, "@4", Gb200, 4, |node| {
        node.log("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 17 LTSSM Fault Up");
    });
    add(&mut farm, "@5", H100NvlBridged, 4, |node| {
        // The second GPU's slot has only eight lanes, and the first has lost half of its sixteen.
        (0..2).for_each(|gpu| node.set_pcie_width(gpu, 8));
        node.set_port(1, "max_link_width", "8");
    });
    test_and_qualify(&farm, COPY).exits(1);

    let report = farm.ctl("qualify --profile cases.toml --format json").json();
    let found = |reasons: &Value| {
        let reasons = items(reasons).iter().filter(|reason| reason["state"] != "unknown");
        Vec::from_iter(distinct(reasons, &["code"])).join(" ")
    };
    let nodes = items(&report["nodes"]);
    let of_nodes: Vec<_> = nodes.iter().map(|node| found(&node["reasons"])).collect();
    assert_eq!(
        of_nodes,
        ["link_down", "low_power_limit", "init_failed", "fabric_failed", "pcie_degraded"]
    );
    let of_gpus = |node: usize| {
        Vec::from_iter(items(&nodes[node]["devices"]).iter().map(|it| found(&it["reasons"])))
    };
    assert_eq!(of_gpus(3), [""; 4]);
    assert_eq!(of_gpus(4), ["pcie_degraded", "", "", ""]);
}

#[test]
fn errors_that_a_link_keeps_correcting_fail_its_gpu() {
    let farm = farm_of(HgxH100Four, |node| {
        node.answer(1, "field 162 4", "0 50/s");
        node.answer(2, "nvmlDeviceGetPcieReplayCounter", "0 50000/s");
    });
    test_and_qualify(&farm, "match = 'compute/f32'\nparams.time = '2s'").exits(1);
    let (sound, marginal) = ("unknown untested", "degraded link_errors");
    eventually("both rates", || {
        (states(&farm) == [sound, marginal, marginal, sound]).then_some(())
    });
}

#[test]
fn a_node_is_held_to_like_nodes_unless_the_inventory_says_otherwise() {
    let mut farm = farm(0, 0);
    add(&mut farm, "@1", CloudL40s, 1, |_| ());
    add(&mut farm, "@2", CloudL40s, 1, |_| ());
    add(&mut farm, "@3", CloudL40s, 1, |node| node.answer(0, POWER_LIMIT, "0 250000"));
    eventually("the finding", || (states(&farm)[2] == "degraded low_power_limit").then_some(()));
    farm.write("fleet.csv", "node,gpus,expected_power_limit,expected_pcie_width\n@3,1,250,16\n");
    farm.ctl("inventory import fleet.csv").exits(0);
    assert_eq!(states(&farm)[2], "unknown untested");
    test_and_qualify(&farm, COPY).exits(1).says("not x16");
}

#[test]
fn a_gpu_whose_sensors_cannot_be_read_qualifies_only_with_a_waiver() {
    let mut farm = farm(0, 0);
    add(&mut farm, "@1", CloudL40s, 1, |node| node.answer(0, "nvmlDeviceGetTemperature 0", "4"));
    add(&mut farm, "@2", CloudL40s, 1, |node| node.answer_library("nvmlInit_v2", "9"));
    test_and_qualify(&farm, COPY).exits(3).says("untested (2)").says("[telemetry_missing]");
    for node in ["@1", "@2"] {
        farm.ctl(&format!(
            "waive {node} --code telemetry_missing --owner me --expires 1d --reason known"
        ))
        .exits(0);
    }
    farm.ctl("qualify --profile cases.toml").exits(0);
}

#[test]
fn an_idle_mps_server_and_graces_file_cache_are_no_users_of_a_gpu() {
    let (farm, system) = own_node(Gb200);
    let runtimes = Runtimes::hip_stand_in(4).with_nvml();
    farm.write("one.toml", "limits.busy_wait = '1s'\n[[cases]]\nmatch = 'rng/raw'");
    system.write("proc/77/comm", "nvidia-cuda-mps");
    for gpu in 0..2 {
        system.answer(gpu, "nvmlDeviceGetComputeRunningProcesses_v3", "0 77");
        system.answer(gpu + 2, "nvmlDeviceGetMemoryInfo", "0 12884901888 85520809984");
    }
    system.answer(1, "nvmlDeviceGetMPSComputeRunningProcesses_v3", "0 78");
    system.write("sys/devices/system/node/node18/meminfo", "Node 18 FilePages:  12000000 kB");
    let ended = farm.ctl_with(&runtimes, "run --profile one.toml --name @1").exits(3);
    ended.says("2 pass, 2 not_run").says("process 78 is using it").says("holds 12 GiB");
}

#[test]
fn the_two_gpus_that_share_a_serial_have_their_histories_and_evidence_together() {
    let farm = farm_of(Gb200, |node| {
        (0..2).for_each(|gpu| node.answer(gpu, "nvmlDeviceGetSerial", "0 1653724027006"));
    });
    let history = farm.json("history 1653724027006");
    let slots = distinct([&history["board"], &history["others"][0]["board"]], &["pci"]);
    assert_eq!(slots, [0, 1].map(|gpu| System::slot(gpu).to_string()).into());
    farm.ctl("evidence 1653724027006 --output both.tar.gz").exits(0);
    let mut tar = std::process::Command::new("tar");
    let listing = tar.args(["-tzf", "both.tar.gz"]).current_dir(farm.folder()).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let folders = BTreeSet::from_iter(listing.lines().map(|it| it.split('/').next()));
    assert_eq!(folders.len(), 2, "{listing}");
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_nvlink_joins_are_known_without_a_label() {
    let mut farm = Farm::start(FARMCTL, "");
    for (name, kind, cluster) in [("@1", Gb200, 7), ("@2", Gb200, 8), ("@3", HgxH100, 0)] {
        add(&mut farm, name, kind, 1, |system| {
            system.answer(0, FABRIC, &format!("0 3 0 0 {cluster} 2"));
        });
    }
    eventually("telemetry", || {
        let nodes = farm.json("health --full")["nodes"].clone();
        (0..3).all(|node| nodes[node]["devices"][0]["telemetry"].is_object()).then_some(())
    });
    let client = gpufarm_wire::Client::new(scripted::address(&farm));
    let nodes = client.health(Default::default(), false).await.unwrap().collect().await.unwrap();
    let readings = nodes.iter().map(|node| node.devices[0].reading.as_ref().unwrap());
    let domains = Vec::from_iter(readings.map(|reading| reading.nvlink_domain.as_deref()));
    assert_eq!(domains, [Some("00000007.2"), Some("00000008.2"), None]);
}
