use gpufarm_testkit::AmdNode::{self, *};
use gpufarm_testkit::{AmdSystem, GpuMetrics, StandInFault, eventually};

use super::*;

fn own_node(kind: AmdNode) -> (Farm, AmdSystem) {
    let farm = Farm::idle(FARMCTL);
    let system = AmdSystem::of_kind(&farm, ".", kind);
    // No NVIDIA driver is loaded.
    system.write("nvml-answers", "- nvmlInit_v2 = 9");
    (farm, system)
}

fn runtimes(kind: AmdNode) -> Runtimes {
    let partitions = StandInFault::Partitions(kind.partitions());
    Runtimes::faulty_hip_stand_in(kind.boards() * kind.partitions(), [partitions])
}

#[test]
fn every_kind_of_sound_node_passes_a_strict_check_and_qualifies() {
    let mut fleet = farm(0, 0);
    let unseen = "0 (not_checked)";
    for (number, (kind, expected)) in (1..).zip([
        (Mi250x, unseen),
        (Mi300x, "0"),
        (Mi300xCpx, "0"),
        (Mi300a, unseen),
        (VirtualFunction, unseen),
    ]) {
        let (farm, _system) = own_node(kind);
        assert_eq!(
            verdict(&farm, &format!("--strict --gpus {}", kind.boards())),
            expected,
            "{kind:?}"
        );
        AmdSystem::of_kind(&fleet, &format!("@{number}"), kind);
        fleet.add(&format!("@{number}"), runtimes(kind), "");
    }
    test_and_qualify(&fleet, COPY).exits(0).says("(5 nodes, 85 devices)");
    fleet.ctl("health @4").says("errors of its HBM reach the CPU");
    let second_die = &fleet.json("health @1")["nodes"][0]["devices"][1]["telemetry"];
    assert!(second_die["temperature_c"] == 45.0 && second_die["power_w"].is_null(), "{second_die}");
}

#[test]
fn each_bad_file_of_one_board_has_its_verdict() {
    for (file, text, expected) in [
        ("ras/aca_umc", "ue: 3\nce: 5000\nde: 0", "1 uncorrectable_error"),
        ("ras/aca_umc", "ue: 0\nce: 0\nde: 4", "1 uncorrectable_error"),
        ("ras/aca_umc", "ue: 0\nce: 5000\nde: 0", "0"),
        ("ras/aca_umc", "Query currently inaccessible", "3 telemetry_missing (not_checked)"),
        ("ras/aca_umc", "uncorrectable=0", "3 telemetry_missing (not_checked)"),
        ("ras/aca_xgmi_wafl", "ue: 2\nce: 90000\nde: 0", "1 link_down"),
        ("ras/features", "feature mask: 0x3000e", "1 ecc_off"),
        ("hwmon/hwmon0/temp3_input", "112000", "1 overheated"),
        ("hwmon/hwmon0/power1_cap", "300000000", "1 low_power_limit"),
        ("gpu_metrics", "\0\0\x01\x2a", "0 (not_checked)"),
        ("current_link_speed", "2.5 GT/s PCIe", "0"),
    ] {
        let (farm, system) = own_node(Mi300x);
        system.set(3, file, text);
        assert_eq!(verdict(&farm, "--strict"), expected, "{file}: {text}");
    }
}

#[test]
fn what_a_board_has_lost_since_boot_is_found() {
    let (farm, system) = own_node(Mi300x);
    system.set_metrics(2, GpuMetrics { links_up: 6, links_down: 1, ..GpuMetrics::default() });
    check(&farm, "").exits(1).says("6 links are up, where it is set up for 7");

    let (farm, system) = own_node(Mi300x);
    system.remove("sys/class/drm/card2/device/ras/aca_umc");
    assert_eq!(verdict(&farm, ""), "3 telemetry_missing (not_checked)");

    let (farm, system) = own_node(Mi300xCpx);
    system.remove("sys/class/kfd/kfd/topology/nodes/64");
    check(&farm, "").exits(3).says("leaves out 1 of the board's partitions");
}

#[test]
fn each_line_of_the_log_has_its_verdict() {
    for (line, expected) in [
        ("amdgpu: Saved bad pages 130 reaches threshold value 128", "1 memory_worn_out"),
        ("{3}poison is consumed by client 10, kick off gpu reset flow", "1 uncorrectable_error"),
        ("{1} Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", "1 hive_error"),
        ("amdgpu: WARN: GPU is throttled, expect performance decrease. HBM.", "0 throttled"),
        ("amdgpu: WARN: GPU is throttled, expect performance decrease. PPT.", "0"),
        ("amdgpu: GPU reset begin!. Source:  5", "0"),
    ] {
        let (farm, system) = own_node(Mi300x);
        system.log(&format!("amdgpu {}: {line}", System::slot(0)));
        assert_eq!(verdict(&farm, ""), expected, "{line}");
    }
}

#[test]
fn a_hives_fatal_error_marks_the_node_and_only_the_gpu_that_counted_it() {
    let mut farm = farm(0, 0);
    let system = AmdSystem::of_kind(&farm, "@1", Mi300a);
    farm.add("@1", runtimes(Mi300a), "");
    for (board, line) in [
        (0, "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"),
        (0, "GPU reset begin!. Source:  2"),
        (2, "{1}socket: 2, die: 0, 1 new uncorrectable hardware errors detected in gfx block"),
    ] {
        system.log(&format!("amdgpu {}: amdgpu: {line}", System::slot(board)));
    }
    let (sound, sick) = ("unknown untested", "unhealthy uncorrectable_error");
    eventually("the finding", || (states(&farm) == [sound, sound, sick, sound]).then_some(()));
    farm.ctl("health @1").says("[hive_error] the kernel logged");
}

#[test]
fn throttling_for_heat_fails_a_load_and_throttling_for_power_does_not() {
    let mut farm = farm(0, 0);
    let system = AmdSystem::of_kind(&farm, "@1", Mi300a);
    farm.add("@1", runtimes(Mi300a), "");
    farm.write(
        "hot.toml",
        "limits.slowdown = '1ms'\n[[cases]]\nmatch = 'compute/f32'\nparams.time = '2s'",
    );
    let run = detach(
        &farm,
        &format!(
            "--profile hot.toml --no-triage --device {} --device {}",
            System::slot(0),
            System::slot(1)
        ),
    );
    let mut ticks = 0;
    eventually("the run to end", || {
        ticks += 100;
        for (board, hbm) in [(0, 0), (1, ticks)] {
            let residency = [ticks, 0, ticks, 0, 0, hbm];
            system
                .set_metrics(board, GpuMetrics { residency, links_up: 6, ..GpuMetrics::default() });
        }
        (farm.json(&format!("status {run}"))["state"] == "finished").then_some(())
    });
    assert_eq!(states(&farm)[..2], ["unknown untested", "unhealthy thermal_slowdown"]);
}

#[test]
fn a_job_that_holds_little_memory_is_seen_by_its_queues() {
    let (farm, system) = own_node(Mi300a);
    system.write("sys/class/kfd/kfd/proc/4242/queues/0/gpuid", "1008");
    farm.write("one.toml", "limits.busy_wait = '1s'\n[[cases]]\nmatch = 'rng/raw'");
    let ended = farm.ctl_with(&runtimes(Mi300a), "run --profile one.toml --name @1").exits(3);
    ended.says("3 pass, 1 not_run").says("process 4242 is using it");
}

#[test]
fn a_neighbours_reset_that_ends_a_worker_blames_no_sound_gpu() {
    let mut farm = farm(0, 0);
    farm.add("@1", Runtimes::faulty_hip_stand_in(2, [StandInFault::ResetOf { board: 1 }]), "");
    let run =
        submit(&farm, &format!("--suite rng/raw --no-triage --device {}", System::slot(0)), 3);
    assert_eq!(counts(&run), "not_run 1");
    assert_eq!(states(&farm), ["unknown untested", "degraded gpu_was_reset"]);
    let run =
        submit(&farm, &format!("--suite rng/raw --no-triage --device {}", System::slot(1)), 1);
    assert_eq!(counts(&run), "crash 1");
}

#[test]
fn rocms_opencl_joins_its_gpu_and_its_known_defects_gate_only_a_profile_that_requires_them() {
    let mut farm = farm(0, 0);
    AmdSystem::of_kind(&farm, "@1", VirtualFunction);
    farm.add("@1", Runtimes::hip_stand_in(1).and(Runtimes::pocl(1)), "");
    farm.faults("@1").plant(0, gpufarm_testkit::Fault::Rocm);
    farm.kill_agent("@1");
    farm.start_agent("@1");
    let devices = &farm.json("nodes")["nodes"][0]["devices"];
    assert_eq!(
        distinct(items(devices), &["pci", "backends"]),
        [r#"fffe:01:00.0 ["hip","opencl"]"#.into()].into()
    );

    let run = submit(&farm, "--suite printf", 0);
    let results = results(&farm, &run);
    let defects =
        distinct(results.iter().filter(|it| it["outcome"] != "pass"), &["backend", "case"]);
    let expected = ["hip string-width", "opencl blank-flag", "opencl trailing-percent"];
    assert_eq!(defects, expected.map(|it| it.replace(' ', " printf/known-defects/")).into());
    farm.ctl("qualify --suite printf").exits(0);
    farm.write("strict.toml", "[[cases]]\nmatch = 'printf'\nrequired = true");
    farm.ctl("qualify --profile strict.toml").exits(3).says("known-defects");
}
