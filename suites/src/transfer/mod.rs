//! Copies over every path to and from a device, with all the data verified. They exercise the
//! PCIe link, the copy engines, and NVLink or xGMI.

mod host;
mod peer;
pub(crate) mod slot;

use std::time::{Duration, Instant};

use gpufarm_kernels::{Grid, Program, args, sources};
use gpufarm_model::{Better, ParamKind, ParamSpec};

use crate::{
    framework::{Case, Result, Trial, median},
    memory::{self, GRANULE, MemoryPass, PassRunner, Pattern},
};
use host::Direction::{self, Down, Up};

const MAX_ON_A_CPU: u64 = 8 << 20;
const LAUNCHES: usize = 201;

pub fn cases() -> Vec<Case> {
    let over_pcie = |name: &str, about: &str, directions: &'static [Direction]| {
        copying(Case::new(&format!("transfer/{name}"), about, move |trial| {
            host::run(trial, directions)
        }))
        .metric("pcie_generation", "generation", Better::Neither)
        .metric("pcie_width", "lanes", Better::Neither)
    };
    vec![
        over_pcie("host-to-device", "Copies from pinned host memory arrive whole", &[Up]),
        over_pcie("device-to-host", "Copies to pinned host memory arrive whole", &[Down]),
        over_pcie(
            "duplex",
            "Copies to and from the host at the same time arrive whole",
            &[Up, Down],
        ),
        copying(Case::new(
            "transfer/device-to-device",
            "Copies within the device arrive whole",
            within_device,
        )),
        Case::new(
            "transfer/latency",
            "Times a launch and the wait for it, and checks that each ran",
            latency,
        )
        .hardware()
        .programs(|_| [Program::new(sources::LATENCY)])
        .metric("launch_seconds", "s", Better::Lower),
        copying(Case::node_wide(
            "transfer/peer",
            "Copies between each pair of devices, alone and all at once, arrive whole",
            peer::run,
        ))
        .metric("together_bytes_per_second", "B/s", Better::Higher)
        .metric("peers", "devices", Better::Neither)
        .metric("direct_peers", "devices", Better::Neither),
    ]
}

fn copying(case: Case) -> Case {
    let size = "The size of one copy; a small device or a CPU takes less";
    let samples = "How many copies to time; the median is reported";
    case.hardware()
        .version(2)
        .programs(|_| [memory::program()])
        .estimate(Duration::from_millis(400))
        .param(ParamSpec::new("size", ParamKind::Bytes, "256MiB", size).between("2MiB", "512MiB"))
        .param(ParamSpec::new("samples", ParamKind::Count, "7", samples).between("1", "100"))
        .metric("bytes_per_second", "B/s", Better::Higher)
}

/// The size of a copy, if the device must hold `buffers` of them.
fn copy_size(trial: &Trial<'_>, buffers: usize) -> Result<usize> {
    let info = trial.device.info();
    let room = if trial.is_cpu() { MAX_ON_A_CPU } else { info.memory_bytes / 4 / buffers as u64 };
    let size = trial.params.bytes("size")?.min(room).min(info.largest_allocation) as usize;
    Ok((size - size % GRANULE).max(GRANULE))
}

fn samples(trial: &Trial<'_>) -> Result<usize> {
    Ok(trial.params.count("samples")? as usize)
}

/// By the host's clock, which sees all that a user of the device would wait for.
fn timed(work: impl FnOnce() -> Result) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn within_device(trial: &mut Trial<'_>) -> Result {
    let (size, stream) = (copy_size(trial, 2)?, trial.device.stream());
    let mut sweeper = PassRunner::new(trial)?;
    let (from, to) = ([trial.device.allocate(size)?], [trial.device.allocate(size)?]);
    let time = median(samples(trial)?, |_| {
        let pattern = Pattern::random(&mut trial.random);
        sweeper.sweep(&from, MemoryPass::leaving(pattern))?;
        sweeper.sweep(&to, MemoryPass::leaving(!pattern))?;
        let time = timed(|| Ok(stream.copy(&to[0], &from[0]).and_then(|()| stream.finish())?))?;
        trial.check.absorb(sweeper.sweep(&to, MemoryPass::expecting(pattern))?);
        Ok(time)
    })?;
    trial.metric("bytes_per_second", size as f64 / time.as_secs_f64());
    Ok(())
}

fn latency(trial: &mut Trial<'_>) -> Result {
    let kernel = trial.device.kernel(&Program::new(sources::LATENCY), "leave_mark")?;
    let expected: Vec<_> = (0..LAUNCHES).map(|_| trial.random.u32()).collect();
    let marks = trial.output::<u32>("marks", LAUNCHES)?;
    let time = median(LAUNCHES, |launch| {
        timed(|| {
            trial.launch(
                &kernel,
                Grid::groups(1, 1),
                args![&marks, launch as u32, expected[launch]],
            )?;
            Ok(trial.device.stream().finish()?)
        })
    })?;
    trial.metric("launch_seconds", time.as_secs_f64());
    marks.expect(&mut trial.check, &expected)
}
