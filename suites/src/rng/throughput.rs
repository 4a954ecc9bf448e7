//! Raw values as fast as the device can write them, and then every one checked.

use gpufarm_kernels::{Grid, args};
use rayon::prelude::*;

use super::{GROUP, State, compare_states, initialise, program};
use crate::framework::{Check, Result, Trial, median};

type Quad = [u32; 4];

const GENERATORS_PER_UNIT: usize = 1024;
const MAX_ON_A_CPU: usize = 1 << 22;
const SAMPLES: usize = 7;
/// The generators that one host thread follows at a time.
const BATCH: usize = 1024;

pub fn run(trial: &mut Trial<'_>) -> Result {
    let info = trial.device.info();
    let room = (info.memory_bytes / 2).min(info.largest_allocation / 2) as usize / size_of::<u32>();
    let max = if trial.is_cpu() { MAX_ON_A_CPU } else { room };
    let quads = (trial.params.count("values")? as usize).min(max) / 4;
    let generators = info.compute_units as usize * GENERATORS_PER_UNIT;

    let kernel = trial.device.kernel(&program(), "generate")?;
    let before = initialise(trial, generators / GROUP, trial.seed, 0, 0)?;
    let after = trial.output::<State>("states", generators)?;
    let mut values = trial.output::<Quad>("values", quads)?;
    let grid = Grid::covering(generators, 1 << kernel.largest_group().min(256).ilog2());
    let time = median(SAMPLES, |_| {
        values.reset(quads)?;
        let generate =
            || trial.launch(&kernel, grid, args![&before, &after, &values, quads as u32]);
        trial.device.stream().time(generate)
    })?;

    let seed = trial.seed;
    let batch = |batch| State::series(seed, (batch * BATCH) as u64, 0).take(BATCH);
    let mut hosts: Vec<_> = (0..generators / BATCH).into_par_iter().flat_map_iter(batch).collect();
    values.check_in_chunks(trial, generators, |first, rows| follow(&mut hosts, first, rows))?;
    compare_states(&mut trial.check, &after, &hosts)?;

    trial.metric("values", (4 * quads) as f64);
    trial.metric("values_per_second", (4 * quads) as f64 / time.as_secs_f64());
    Ok(())
}

/// Checks rows that hold one quad from each generator. Only the last row may be short.
fn follow(hosts: &mut [State], first: usize, rows: &[Quad]) -> Check {
    let width = hosts.len();
    let check_batch = |(batch, hosts): (usize, &mut [State])| {
        let (mut check, mut expected) = (Check::default(), Vec::with_capacity(BATCH));
        for start in (batch * BATCH..rows.len()).step_by(width) {
            let actual = &rows[start..rows.len().min(start + BATCH)];
            let draw = |host: &mut State| -> Quad { std::array::from_fn(|_| host.raw()) };
            expected.clear();
            expected.extend(hosts[..actual.len()].iter_mut().map(draw));
            let at = |index| format!("values[{}]", 4 * (first + start) + index);
            let (expected, actual) =
                (bytemuck::cast_slice(&expected), bytemuck::cast_slice(actual));
            check.bytes_equal(at, size_of::<u32>(), expected, actual);
        }
        check
    };
    hosts.par_chunks_mut(BATCH).enumerate().map(check_batch).reduce(Check::default, Check::and)
}
