//! The host suite beside a plain STREAM triad.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use gpufarm_kernels::Device;
use gpufarm_model::{Outcome, Params, Seed};
use tempfile::TempDir;

use crate::baseline::output_of;
use crate::subject::observe;

const TURNS: usize = 5;

pub fn run(device: &Device) -> Result<()> {
    let folder = TempDir::new()?;
    fs::write(folder.path().join("triad.c"), include_str!("../baselines/triad.c"))?;
    let flags = ["-O3", "-march=native", "-fopenmp", "-o", "triad", "triad.c"];
    output_of(Command::new("cc").current_dir(&folder).args(flags))?;
    let mut triad = Command::new(folder.path().join("triad"));
    let measure = |case: &str, metric: &str| {
        let seen = observe(device, &case.parse()?, &Params::default(), Seed(1))?;
        ensure!(seen.outcome == Outcome::Pass, "{case}: {}", seen.message);
        Ok(seen.metrics[metric])
    };

    println!("\n| Triad | `host/bandwidth` | `host/latency` | The suite's time |");
    println!("|{}", " --- |".repeat(4));
    for _ in 0..TURNS {
        let theirs: f64 = output_of(triad.env("OMP_PROC_BIND", "true"))?.trim().parse()?;
        let began = Instant::now();
        let ours = measure("host/bandwidth", "bytes_per_second")?;
        let latency = measure("host/latency", "load_seconds")? * 1e9;
        let (ratio, time) = (ours / theirs, began.elapsed().as_secs_f64());
        let (ours, theirs) = (ours / 1e9, theirs / 1e9);
        println!(
            "| {theirs:.1} GB/s | {ours:.1} GB/s, {ratio:.2}x | {latency:.0} ns | {time:.1} s |"
        );
    }
    Ok(())
}
