//! The local memory of every compute unit.

use std::{collections::BTreeSet, time::Instant};

use bytemuck::{Pod, Zeroable};
use gpufarm_kernels::{Grid, Program, args, sources};
use gpufarm_model::{Better, Cause, Mismatch};

use crate::{
    compute::load::{self, NO_UNIT, Pace, Rate, name_units},
    framework::{Case, Check, Result, Stop, Trial},
};

const GROUP: usize = 256;
/// Where a group may have only a part of its unit's local memory, several share the unit.
const GROUPS_PER_UNIT: usize = 4;
/// Random patterns, each followed by its inverse.
const PIECES: usize = 4;
/// More than any GPU has. CPU devices claim megabytes.
const MAX_BYTES: usize = 256 << 10;

/// See `load.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct GroupReport {
    unit: u32,
    digest: u32,
    wrong: u32,
    /// One wrong result: its repetition, its index, what it should have been and what it was.
    example: [u32; 4],
}

pub fn case() -> Case {
    let about = "Random data and its inverse in the local memory of every compute unit";
    load::load_case("memory/local", about, "200ms", Rate::Bytes, run)
        .programs(|_| [program()])
        .metric("bytes", "B", Better::Neither)
}

fn program() -> Program {
    Program::new(sources::UNIT_ID)
        .then(sources::LOAD)
        .then(sources::LOCAL_MEMORY)
        .define("GROUP", GROUP)
        .define("PIECES", PIECES)
}

fn run(trial: &mut Trial<'_>) -> Result {
    let kernel = trial.device.kernel(&program(), "local_memory")?;
    let words = kernel.spare_local_bytes().min(MAX_BYTES) / size_of::<u32>() / GROUP * GROUP;
    let bytes = words * size_of::<u32>();
    let mut expected = Vec::with_capacity(PIECES * words);
    for _ in 0..PIECES / 2 {
        let pattern: Vec<_> = (0..words).map(|_| trial.random.u32()).collect();
        expected.extend(pattern.iter().copied().chain(pattern.iter().map(|word| !word)));
    }
    let patterns = trial.input("patterns", &expected)?;
    trial.metric("bytes", bytes as f64);

    let time = trial.params.duration("time")?;
    let groups_per_unit = if trial.is_cpu() { 1 } else { GROUPS_PER_UNIT };
    let groups = trial.device.info().compute_units as usize * groups_per_unit;
    let grid = Grid::groups(groups, GROUP).with_local_bytes(bytes);
    let (blank, mut reports) =
        (vec![GroupReport::zeroed(); groups], trial.output("reports", groups)?);
    let weighted = expected.iter().zip((1..).step_by(2));
    let digest =
        weighted.map(|(word, weight)| word.wrapping_mul(weight)).fold(0, u32::wrapping_add);
    let first_salt = trial.poison() << 16;

    let (mut units, mut pace, mut repetitions) = (BTreeSet::new(), Pace::new(time), 1);
    for launch in 0u32.. {
        let (start, salt) = (Instant::now(), first_salt.wrapping_add(launch));
        reports.load(&blank)?;
        trial.launch(&kernel, grid, args![&reports, salt, repetitions, &patterns, words as u32])?;
        let reports = reports.read(&mut trial.check)?;
        let digest = digest.wrapping_mul(repetitions).wrapping_add(salt);
        judge(words, &mut trial.check, &reports, launch, digest)?;
        units.extend(reports.iter().map(|report| report.unit).filter(|&unit| unit != NO_UNIT));

        let took = start.elapsed();
        if launch > 0 {
            pace.record((groups * 2 * PIECES * bytes) as f64 * f64::from(repetitions), took);
        }
        let is_done = pace.spent >= time && launch + 1 >= load::fewest_launches(trial, &units);
        if is_done || !trial.check.mismatches.is_empty() {
            break;
        }
        repetitions = load::next_repetitions(repetitions, took, load::launch_time(time));
    }
    pace.report(trial, Rate::Bytes);
    load::require_all_units(trial, &units)
}

/// Checks one launch, and stops the case if a unit can be named for a wrong result.
fn judge(
    words: usize,
    check: &mut Check,
    reports: &[GroupReport],
    launch: u32,
    digest: u32,
) -> Result {
    let mut bad_units = BTreeSet::new();
    for (group, &GroupReport { unit, digest: reported, wrong, example }) in
        reports.iter().enumerate()
    {
        if wrong == 0 {
            check.equal(
                format_args!("digest of group {group} in launch {launch}"),
                digest.wrapping_add(unit),
                reported,
            );
            check.all_equal(
                format_args!("unused part of the report of group {group}"),
                &[0; 4],
                &example,
            );
            continue;
        }
        let [repetition, index, expected, actual] = example;
        check.that(false, || {
            let place =
                if unit == NO_UNIT { format!("group {group}") } else { format!("unit {unit}") };
            let address = index as usize % words * size_of::<u32>();
            let at = format_args!(
                "{place}, launch {launch}, repetition {repetition}, local address {address:#x}"
            );
            Mismatch::bits(at, expected.into(), actual.into(), size_of::<u32>())
        });
        check.mismatches.count += u64::from(wrong - 1);
        bad_units.extend((unit != NO_UNIT).then_some(unit));
    }
    if bad_units.is_empty() {
        Ok(())
    } else {
        Err(Stop::Fail(Cause::WrongAnswer, name_units(&bad_units)))
    }
}
