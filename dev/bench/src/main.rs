//! Times gpufarm's kernels beside the vendors' libraries, on the first GPU of each back end.

mod baseline;
mod cases;
mod compare;
mod host;
mod stress;
mod subject;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    #[command(flatten)]
    devices: subject::Choice,
    /// Keep compiled kernels in this folder.
    #[arg(long, global = true)]
    cache: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run our kernels and NVIDIA's libraries on the same card, and print the ratios. Needs nvcc.
    Compare {
        /// Run only the comparisons whose case starts with one of these.
        prefixes: Vec<String>,
    },
    /// Print the memory and the units that the hardware suites cover, and the power that each load
    /// draws. Needs nvidia-smi.
    Stress {
        /// How long each load lasts.
        #[arg(long, default_value = "5s")]
        time: String,
    },
    /// Run the host suite and a plain STREAM triad by turns. Needs cc. On a host with several NUMA
    /// nodes, bind it to one with `numactl -N 0`.
    Host,
    /// Run cases in this one process, as profilers and sanitizers need, and print their times.
    Cases(cases::Arguments),
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let subjects = arguments.devices.open(arguments.cache.as_deref())?;
    match arguments.command {
        Command::Compare { prefixes } => compare::run(&subjects, &prefixes),
        Command::Stress { time } => stress::run(&subjects, &time),
        Command::Host => host::run(&subjects[0]),
        Command::Cases(arguments) => cases::run(&subjects, arguments),
    }
}
