//! How hard the hardware suites work the card: memory and units covered, and power drawn.

use std::{
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use gpufarm_kernels::Device;
use gpufarm_model::{
    CaseName, Observation, Outcome, Params, ProfileSource, Seed, Selection, format_bytes,
};

use gpufarm_suites::framework::Case;

use crate::{baseline::output_of, subject::observe};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(devices: &[Device], time: &str) -> Result<()> {
    let burn_in = Some(ProfileSource::BuiltIn("burn-in".into()));
    let selection = Selection { profile: burn_in, ..Selection::default() };
    let profile = selection.read_profile(gpufarm_suites::PROFILES)?;
    let mut loads = selection.cases(profile.as_ref(), &gpufarm_suites::catalogue())?;
    loads.retain(|case| case.name.suite() == "compute");
    for device in devices {
        let (backend, units) = (device.target().backend, device.info().compute_units);
        let memory = passed(device, &"memory/own-address".parse()?, &Params::default())?.metrics;
        let bytes = format_bytes(memory["bytes"] as u64);
        println!(
            "\n{backend}: {bytes} tested, {:.2}% of the free memory",
            100.0 * memory["coverage"]
        );

        gpufarm_suites::prepare(device, loads.iter().map(|case| &case.name));
        let limit = watts(device, "enforced.power.limit")?;
        println!(
            "\n| {backend} | Tera-operations/s | Units, of {units} | Power, of {limit} W |\n|{}",
            " --- |".repeat(4)
        );
        let (mut joules, mut seconds) = (0.0, 0.0);
        for request in &loads {
            let case = &request.name;
            let is_case = |known: &&Case| known.spec().name == *case;
            let programs = gpufarm_suites::cases()
                .iter()
                .find(is_case)
                .map(|case| case.programs_for(device.target()));
            if programs.is_none_or(|programs| programs.is_empty()) {
                continue;
            }
            let (seen, power) =
                with_power(device, || passed(device, case, &Params::from_iter([("time", time)])))?;
            let figure =
                |name| seen.metrics.get(name).with_context(|| format!("{case} gave no {name}"));
            let (rate, covered) = (figure("operations_per_second")? / 1e12, figure("units")?);
            println!(
                "| {case} | {rate:.1} | {covered} | {power:.0} W, {:.0}% |",
                100.0 * power / limit
            );
            joules += power * request.dwell.as_secs_f64();
            seconds += request.dwell.as_secs_f64();
        }
        let mean = joules / seconds;
        println!(
            "\nWeighted by their {seconds:.0} s in a round of burn-in: {mean:.0} W, {:.1}%",
            100.0 * mean / limit
        );
    }
    Ok(())
}

/// A load counts only if it was verified.
fn passed(device: &Device, case: &CaseName, params: &Params) -> Result<Observation> {
    let seen = observe(device, case, params, Seed(1))?;
    ensure!(seen.outcome == Outcome::Pass, "{case}: {}: {}", seen.outcome, seen.message);
    Ok(seen)
}

/// Also gives the mean power over the second half of the work, when the card has settled.
fn with_power<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut samples = Vec::new();
            while finished.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                samples.push(watts(device, "power.draw.instant")?);
            }
            // The work may have ended during the last.
            samples.pop();
            anyhow::Ok(samples)
        });
        let result = work();
        drop(working);
        let (value, samples) = (result?, sampler.join().ok().context("the sampler panicked")??);
        let settled = &samples[samples.len() / 2..];
        ensure!(!settled.is_empty(), "the load ended before power was read: give a longer --time");
        Ok((value, settled.iter().sum::<f64>() / settled.len() as f64))
    })
}

fn watts(device: &Device, field: &str) -> Result<f64> {
    let uuid =
        device.info().uuid.as_deref().context("power is read by UUID, and the device has none")?;
    let mut query = Command::new("nvidia-smi");
    let text = output_of(
        query
            .args([format!("--id={uuid}"), format!("--query-gpu={field}")])
            .arg("--format=csv,noheader,nounits"),
    )?;
    text.trim().parse().with_context(|| format!("nvidia-smi gave {text:?} for {field}"))
}
