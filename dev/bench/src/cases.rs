//! Runs cases with no agent around them.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gpufarm_kernels::Device;
use gpufarm_model::{Counts, Outcome, Pattern, ProfileSource, Seed, Selection};

use crate::subject::observe;

#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in profile.
    #[arg(long)]
    profile: Option<String>,
    /// A suite, the start of a case's name, or a glob.
    #[arg(long)]
    suite: Vec<Pattern>,
    #[arg(long, value_name = "K=V")]
    param: Vec<String>,
    /// Run every case with each of the seeds from 1 to this.
    #[arg(long, default_value_t = 1)]
    seeds: u64,
}

pub fn run(devices: &[Device], arguments: Arguments) -> Result<()> {
    let params =
        arguments.param.iter().map(|pair| pair.split_once('=').context("write --param K=V"));
    let selection = Selection {
        profile: arguments.profile.map(ProfileSource::BuiltIn),
        suites: arguments.suite,
        params: params.collect::<Result<_>>()?,
        ..Selection::default()
    };
    let profile = selection.read_profile(gpufarm_suites::PROFILES)?;
    let cases = selection.cases(profile.as_ref(), &gpufarm_suites::catalogue())?;

    let mut counts = Counts::default();
    for device in devices {
        let (backend, began) = (device.target().backend, Instant::now());
        gpufarm_suites::prepare(device, cases.iter().map(|case| &case.name));
        println!("{backend:6} {:8.1} ms  compiling", began.elapsed().as_secs_f64() * 1e3);
        for (seed, case) in
            (1..=arguments.seeds).flat_map(|seed| cases.iter().map(move |case| (seed, case)))
        {
            let began = Instant::now();
            let seen = observe(device, &case.name, &case.params, Seed(seed))?;
            let milliseconds = began.elapsed().as_secs_f64() * 1e3;
            print!("{backend:6} {milliseconds:8.1} ms  {} {}", seen.outcome, case.name);
            seen.metrics.iter().for_each(|(name, value)| print!(" {name}={value:.4e}"));
            println!(" {}", seen.message);
            seen.mismatches
                .first
                .iter()
                .for_each(|mismatch| println!("    seed {seed}: {mismatch}"));
            if seen.outcome == Outcome::Fail {
                seen.details.iter().for_each(|(name, value)| println!("    {name}: {value}"));
            }
            counts.add(seen.outcome, 1);
        }
        println!("{backend:6} {:8.1} ms  in all", began.elapsed().as_secs_f64() * 1e3);
    }
    counts.iter().for_each(|(outcome, count)| println!("{count} {outcome}"));
    ensure!(
        counts[Outcome::Pass] + counts[Outcome::Unsupported] == counts.total(),
        "some cases did not pass"
    );
    Ok(())
}
