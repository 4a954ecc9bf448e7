//! Plants defects in the first NVIDIA GPU, runs a profile's compute cases, and tabulates what they caught.

mod report;
mod run;
mod worker;

use std::{env, path::PathBuf, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use gpufarm_injector::{
    defect::{Defect, TriggerKind},
    kinds::KINDS,
    nvrtc::{SETTINGS, Settings},
};
use gpufarm_kernels::{Backend, Vendor};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The built-in profile whose compute cases are run.
    #[arg(long, default_value = "quick")]
    profile: String,
    /// When the defects strike. With several, they take turns.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "always")]
    trigger: Vec<TriggerKind>,
    #[arg(long, default_value_t = 28, value_parser = clap::value_parser!(u32).range(1..=32))]
    rarity: u32,
    /// How many defects to draw.
    #[arg(long, default_value_t = 100)]
    defects: usize,
    /// The most defects in a run, each on its own SM. One result names no more than 48 SMs.
    #[arg(long, default_value_t = 34, value_parser = clap::value_parser!(u8).range(1..))]
    per_run: u8,
    /// Decides the defects and the cases' operands [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The CUDA toolkit, for NVRTC and ptxas.
    #[arg(long, default_value = "/usr/local/cuda")]
    cuda: PathBuf,
    /// List every defect with the evidence against its SM, and not only the missed ones.
    #[arg(long)]
    verbose: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if env::var_os(SETTINGS).is_some() {
        return worker::run(&arguments.profile, arguments.seed.unwrap_or_default());
    }
    let devices = gpufarm_kernels::enumerate(Backend::Hip).devices;
    let gpu = devices.first().filter(|gpu| gpu.target.vendor == Vendor::Nvidia);
    let gpu = gpu.context("no NVIDIA GPU was found; `farmctl devices` says why")?;
    ensure!(
        2 * u32::from(arguments.per_run) < gpu.compute_units,
        "sound SMs must be the majority: lower --per-run"
    );
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("{}, driver {}, profile {}, seed {seed}", gpu.model, gpu.driver, arguments.profile);

    let nvrtc =
        glob::glob(&arguments.cuda.join("lib*/libnvrtc.so.*").to_string_lossy())?.flatten().next();
    let nvrtc = nvrtc
        .with_context(|| format!("{} holds no NVRTC: give --cuda", arguments.cuda.display()))?;
    let control = Settings { nvrtc, ptxas: arguments.cuda.join("bin/ptxas"), defects: Vec::new() };
    let batches = draw_batches(&arguments, seed, gpu.compute_units);
    let planted = batches.into_iter().map(|defects| Settings { defects, ..control.clone() });
    // The control shows that the rewriting alone fails nothing, for which `quick` has every kernel.
    let plans: Vec<_> = [("quick", control.clone())]
        .into_iter()
        .chain(planted.map(|settings| (&*arguments.profile, settings)))
        .collect();

    // The runs compile side by side, and take turns on the GPU.
    let runs = thread::scope(|scope| {
        let runs: Vec<_> = plans
            .iter()
            .map(|(profile, settings)| scope.spawn(move || run::run(profile, seed, settings)))
            .collect();
        runs.into_iter()
            .map(|run| run.join().map_err(|_| anyhow!("a run panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    print!("{}", report::Report { runs: &runs, verbose: arguments.verbose });
    ensure!(runs[0].passed(), "the run with no defect did not pass");
    Ok(())
}

fn draw_batches(arguments: &Arguments, seed: u64, sms: u32) -> Vec<Vec<Defect>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let triggers = arguments.trigger.iter().cycle().take(arguments.defects);
    let mut defects: Vec<_> =
        triggers.map(|&trigger| Defect::draw(&mut random, trigger, arguments.rarity)).collect();
    // A launch lasts as long as its slowest SM takes, so the kinds that slow every kernel share a run.
    defects.sort_by_key(|defect| KINDS.iter().position(|kind| kind.name == defect.kind));
    let place = |batch: &[Defect]| {
        let mut sms: Vec<_> = (0..sms).collect();
        random.shuffle(&mut sms);
        batch.iter().zip(sms).map(|(defect, sm)| Defect { sm, ..defect.clone() }).collect()
    };
    defects.chunks(arguments.per_run.into()).map(place).collect()
}
