//! Telemetry from a sysfs tree and a kernel log of the test's making, beside the HIP stand-in.

use gpufarm_testkit::{AmdSystem, eventually};

use super::*;

/// Lasts until something stops it.
const LOAD: &str = "--suite compute/f32 --param time=1h";

fn amd_node() -> (Farm, AmdSystem) {
    let mut farm = farm(0, 0);
    let system = AmdSystem::new(&farm, "@1", 2);
    farm.add("@1", Runtimes::hip_stand_in(2), "");
    (farm, system)
}

fn await_states(farm: &Farm, expected: [&str; 2]) {
    eventually(&expected.join(", "), || (states(farm) == expected).then_some(()));
}

#[test]
fn a_result_has_its_boards_identity_and_readings_and_no_zero_for_the_unknown() {
    let (farm, _system) = amd_node();
    let results = results(
        &farm,
        &submit(&farm, &format!("--suite rng/raw --device {}", AmdSystem::slot(1)), 0),
    );
    let (setup, telemetry) = (&results[0]["setup"], &results[0]["telemetry"]);
    assert_eq!(
        distinct([setup], &["serial", "vbios", "driver"]),
        [farm.named("SN-@1-1 113-D65209 6.10.5")].into()
    );
    assert_eq!(telemetry["levels"]["temperature_c"]["most"], 45.0);
    assert_eq!(telemetry["counters"]["ecc_uncorrected"], 0);
    assert!(
        telemetry["levels"]["power_w"].is_null() && telemetry["counters"]["pcie_replays"].is_null()
    );
}

#[test]
fn errors_that_ecc_hides_fail_a_case_on_their_own_board() {
    let (farm, system) = amd_node();
    farm.write(
        "strict.toml",
        "limits.corrected_errors = 0\n[[cases]]\nmatch = 'compute/f32'\nparams.time = '1s'",
    );
    let run = detach(&farm, "--profile strict.toml");
    let mut errors = 0;
    let run = eventually("the run to end", || {
        errors += 1;
        system.set(1, "ras/umc_err_count", &format!("ue: 0\nce: {errors}"));
        Some(farm.json(&format!("status {run}"))).filter(|run| run["state"] == "finished")
    });
    assert_eq!(counts(&run), "pass 1, fail 1");
    assert_eq!(run["troubles"][0]["first"]["cause"], "telemetry");
    assert_eq!(states(&farm), ["unknown untested", "unhealthy corrected_errors"]);
}

#[test]
fn a_load_stops_above_the_boards_temperature_or_the_profiles() {
    let (farm, system) = amd_node();
    let run = detach(&farm, &format!("{LOAD} --device {}", AmdSystem::slot(0)));
    system.set(0, "hwmon/hwmon0/temp2_input", "101000");
    farm.ctl(&format!("watch {run}"))
        .exits(1)
        .says("stopped at 101 °C, above its slowdown temperature of 100 °C");

    farm.write("cool.toml", "limits.temperature = 40\n[[cases]]\nmatch = 'compute'");
    let words = format!("submit --profile cool.toml {LOAD} --device {}", AmdSystem::slot(1));
    farm.ctl(&words).exits(1).says("stopped at 45 °C, above the profile's limit of 40 °C");
    assert!(states(&farm).iter().all(|state| state.starts_with("unhealthy overheated")));
}

#[test]
fn a_busy_gpu_is_waited_for_and_then_not_run_unless_forced() {
    let (farm, system) = amd_node();
    system.set(1, "mem_info_vram_used", "30000000000");
    farm.write("brief.toml", "limits.busy_wait = '300ms'\n[[cases]]\nmatch = 'rng/raw'");
    farm.ctl("submit --profile brief.toml")
        .exits(3)
        .says("still busy")
        .says("--force")
        .says("1 pass, 1 not_run");
    assert_eq!(counts(&submit(&farm, "--profile brief.toml --force", 0)), "pass 2");

    let run = detach(&farm, "--suite rng/raw");
    eventually("the idle GPU's result", || {
        (counts(&farm.json(&format!("status {run}"))) == "pass 1").then_some(())
    });
    system.set(1, "mem_info_vram_used", "0");
    assert_eq!(counts(&farm.json(&format!("watch {run}"))), "pass 2");
}

#[test]
fn a_gpu_that_breaks_while_idle_shows_in_health() {
    let (farm, system) = amd_node();
    system.set(0, "ras/umc_err_count", "ue: 1\nce: 0");
    system.log(&format!("NVRM: Xid (PCI:{}): 13, an application's own", AmdSystem::slot(1)));
    system.log(&format!("amdgpu {}: amdgpu: GPU reset begin!", AmdSystem::slot(1)));
    await_states(&farm, ["unhealthy uncorrectable_error", "degraded gpu_was_reset"]);
    farm.ctl("health @1").says("reset the GPU").says("GPU reset begin");
}

#[test]
fn an_old_log_line_is_not_raised_again_after_a_restart() {
    let mut farm = farm(0, 0);
    let system = AmdSystem::new(&farm, "@1", 1);
    system.log(&format!("amdgpu {}: amdgpu: GPU reset begin!", AmdSystem::slot(0)));
    farm.add("@1", Runtimes::hip_stand_in(1), "");
    eventually("the finding", || (states(&farm) == ["degraded gpu_was_reset"]).then_some(()));
    submit(&farm, "--suite rng/raw", 0);
    submit(&farm, "", 0);
    assert_eq!(states(&farm), ["healthy"]);

    farm.kill_agent("@1");
    farm.start_agent("@1");
    // Records come in order, so the line is in once this run's results are.
    submit(&farm, "--suite rng/raw", 0);
    assert_eq!(states(&farm), ["healthy"]);
}

#[test]
fn a_telemetry_call_that_blocks_is_reported_and_stops_nothing_else() {
    let (farm, system) = amd_node();
    system.block(0, "pcie_replay_count");
    await_states(&farm, ["unhealthy unresponsive", "unknown untested"]);
    system.set(1, "ras/features", "feature mask: 0x0");
    await_states(&farm, ["unhealthy unresponsive", "degraded ecc_off"]);
    assert_eq!(connected(&farm), [true]);
    eventually("no child but the sampler", || {
        (farm.agent("@1").children().len() == 1).then_some(())
    });
}

#[test]
fn a_device_that_vanishes_while_idle_is_missed() {
    let farm = farm(1, 2);
    farm.faults("@1").plant(1, gpufarm_testkit::Fault::Hidden);
    await_states(&farm, ["unknown untested", "unhealthy device_missing"]);
}

#[test]
fn a_device_that_a_worker_cannot_find_is_missed_while_its_neighbour_works() {
    let farm = farm(1, 2);
    let [first, second] = devices(&farm, "@1").try_into().unwrap();
    farm.faults("@1").plant(0, gpufarm_testkit::Fault::Hang);
    detach(&farm, &format!("{RNG} --device {first} --case-timeout 1h"));
    farm.await_fault("@1", 0);
    farm.faults("@1").plant(1, gpufarm_testkit::Fault::Hidden);
    submit(&farm, &format!("{RNG} --device {second}"), 3);
    await_states(&farm, ["unknown untested", "unhealthy device_missing"]);
}

#[test]
fn a_visibility_mask_is_reported() {
    let farm = Farm::idle(FARMCTL);
    let mut command = farm.command(&Runtimes::none(), "run");
    let ended = gpufarm_testkit::Process::spawn(command.env("CUDA_VISIBLE_DEVICES", "-1")).wait();
    ended.exits(3).says("no GPU while CUDA_VISIBLE_DEVICES=-1 is set");
}
