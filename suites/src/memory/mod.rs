//! Patterns over all of a device's free memory, held at once so that aliasing shows. They
//! exercise the cells, the address decoders, the data lines and refresh.

mod local;
mod pattern;
mod region;
mod sweep;

use std::{
    thread,
    time::{Duration, Instant},
};

use gpufarm_model::{Better, ParamKind, ParamSpec};

use crate::framework::{Case, Result, Trial};
use pattern::STRIDE;
pub use pattern::{Pattern, Shape, Vector};
pub use region::GRANULE;
pub use sweep::{MemoryPass, PassRunner, program};

/// One pass over all the memory under test.
#[derive(Clone, Copy, Debug)]
enum Step {
    MemoryPass(MemoryPass),
    /// Exchanges the halves of each allocation.
    Swap,
    Pause(Duration),
}

type Plan = fn(&mut Trial<'_>) -> Result<Vec<Step>>;

pub fn cases() -> Vec<Case> {
    let walk = |name, about, plan| {
        let steps = "How many of the 32 positions the bit takes in each word";
        case(name, about, 2000, plan)
            .param(ParamSpec::new("steps", ParamKind::Count, "32", steps).between("1", "32"))
    };
    let pause = "How long the memory is left alone, in two halves";
    vec![
        case(
            "own-address",
            "Each word holds its own address, so that a faulty decoder shows",
            150,
            own_address,
        ),
        walk("walking-ones", "A lone one moves through every word", |trial| walking(trial, 0)),
        walk("walking-zeros", "A lone zero moves through every word", |trial| walking(trial, !0)),
        case(
            "moving-inversions",
            "Each word is checked and inverted, upwards and then downwards",
            400,
            moving_inversions,
        ),
        case("random", "Seeded random data and its inverse", 150, |trial| {
            Ok(both_ways(Pattern::random(&mut trial.random)))
        }),
        case(
            "block-move",
            "Random data survives being moved about in large blocks",
            250,
            block_move,
        ),
        case(
            "stride",
            "Every seventh line keeps its data while those between are rewritten",
            800,
            stride,
        ),
        case("retention", "Data and its inverse each survive a pause", 150, retention)
            .param(ParamSpec::new("pause", ParamKind::Duration, "2s", pause)),
        local::case(),
    ]
}

fn case(name: &str, about: &str, milliseconds: u64, plan: Plan) -> Case {
    let coverage = "The least share of a GPU's free memory that must be tested";
    let cpu_bytes = "How much to test on a CPU device, whose memory is the host's";
    Case::new(&format!("memory/{name}"), about, move |trial| run(trial, plan))
        .version(2)
        .hardware()
        .programs(|_| [program()])
        .estimate(Duration::from_millis(milliseconds))
        .param(ParamSpec::new("coverage", ParamKind::Number, "0.95", coverage).between("0", "1"))
        .param(
            ParamSpec::new("cpu-bytes", ParamKind::Bytes, "32MiB", cpu_bytes)
                .between("2MiB", "1TiB"),
        )
        .metric("bytes", "B", Better::Neither)
        .metric("coverage", "ratio", Better::Neither)
        .metric("bytes_per_second", "B/s", Better::Higher)
}

fn run(trial: &mut Trial<'_>, plan: Plan) -> Result {
    let steps = plan(trial)?;
    // First, while there is still room for its code and its reports.
    let mut sweeper = PassRunner::new(trial)?;
    let region = region::claim(trial)?;
    let (mut traffic, mut busy) = (0.0, Duration::ZERO);
    for step in steps {
        let start = Instant::now();
        traffic += match step {
            Step::MemoryPass(sweep) => {
                trial.check.absorb(sweeper.sweep(&region.buffers, sweep)?);
                sweep.traffic()
            }
            Step::Swap => sweeper.swap(&region.buffers).map(|()| 2.0)?,
            Step::Pause(pause) => {
                thread::sleep(pause);
                continue;
            }
        };
        busy += start.elapsed();
        if !trial.check.mismatches.is_empty() {
            return Ok(());
        }
    }
    trial.metric("bytes_per_second", traffic * region.bytes() as f64 / busy.as_secs_f64());
    region.require_coverage(trial.params.number("coverage")?)
}

/// Memory is fastest when it only writes or only reads, so these are two passes.
fn write_and_check(pattern: Pattern) -> [Step; 2] {
    [MemoryPass::leaving(pattern), MemoryPass::expecting(pattern)].map(Step::MemoryPass)
}

/// Has every bit hold both values.
fn both_ways(pattern: Pattern) -> Vec<Step> {
    [pattern, !pattern].map(write_and_check).concat()
}

fn own_address(trial: &mut Trial<'_>) -> Result<Vec<Step>> {
    Ok(both_ways(Pattern { shape: Shape::Address, mask: trial.random.u32() }))
}

fn walking(trial: &mut Trial<'_>, mask: u32) -> Result<Vec<Step>> {
    let first = trial.random.below(32) as u32;
    let positions = first..first + trial.params.count("steps")? as u32;
    Ok(positions
        .flat_map(|position| write_and_check(Pattern { shape: Shape::Walk(position), mask }))
        .collect())
}

fn moving_inversions(trial: &mut Trial<'_>) -> Result<Vec<Step>> {
    let invert = |pattern: Pattern, descending| MemoryPass {
        leave: Some(!pattern),
        descending,
        ..MemoryPass::expecting(pattern)
    };
    let sweeps = [0, trial.random.u32()].into_iter().flat_map(|mask| {
        let solid = Pattern { shape: Shape::Solid, mask };
        [
            MemoryPass::leaving(solid),
            invert(solid, false),
            invert(!solid, true),
            MemoryPass::expecting(solid),
        ]
    });
    Ok(sweeps.map(Step::MemoryPass).collect())
}

fn block_move(trial: &mut Trial<'_>) -> Result<Vec<Step>> {
    let pattern = Pattern::random(&mut trial.random);
    let check =
        |swapped| Step::MemoryPass(MemoryPass { swapped, ..MemoryPass::expecting(pattern) });
    Ok(vec![
        Step::MemoryPass(MemoryPass::leaving(pattern)),
        Step::Swap,
        check(true),
        Step::Swap,
        check(false),
    ])
}

fn stride(trial: &mut Trial<'_>) -> Result<Vec<Step>> {
    let sweeps = (0..STRIDE).flat_map(|victim| {
        let mask = trial.random.u32();
        let stride = Pattern { shape: Shape::Stride(victim), mask };
        let writes = [Pattern { shape: Shape::Solid, mask }, stride, !stride, stride]
            .map(MemoryPass::leaving);
        writes.into_iter().chain([MemoryPass::expecting(stride)])
    });
    Ok(sweeps.map(Step::MemoryPass).collect())
}

fn retention(trial: &mut Trial<'_>) -> Result<Vec<Step>> {
    let pause = Step::Pause(trial.params.duration("pause")? / 2);
    let pattern = Pattern::random(&mut trial.random);
    Ok([pattern, !pattern]
        .map(write_and_check)
        .map(|[write, check]| [write, pause, check])
        .concat())
}
