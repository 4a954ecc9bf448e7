//! Calls from a running kernel to the host. They exercise coherence and ordering across the
//! link between the device and host memory, in both directions.

mod functions;
mod mailbox;

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use gpufarm_kernels::{Backend, Grid, Program, Target, Vendor, args, sources};
use gpufarm_model::Mismatch;

use crate::framework::{Case, Result, Stop, Trial};
use functions::{HostFunction, KERNEL_NAME};

/// How often a caller looks for its answer before it gives up. A look takes a GPU about a
/// microsecond and a CPU under a nanosecond, so either waits some ten seconds.
const MAX_POLLS_ON_A_GPU: u64 = 1 << 23;
const MAX_POLLS_ON_A_CPU: u64 = 1 << 35;
/// A host that stalled for longer than this may be why a caller gave up.
const HOST_STALL: Duration = Duration::from_secs(1);
/// Words of poison on each side of the results.
const GUARD_WORDS: usize = 16;

pub fn cases() -> Vec<Case> {
    [
        Case::new(
            "hostcall/inline-format",
            "The host prints a format that a kernel sends it",
            inline_format,
        ),
        Case::new(
            "hostcall/host-pointer",
            "The host prints a string whose address a kernel returns",
            host_pointer,
        ),
        Case::new(
            "hostcall/many-callers",
            "Many work-items call at once, and each gets its own answer",
            many_callers,
        ),
    ]
    .into_iter()
    .map(|case| {
        case.needs("memory that a running kernel shares with the host", |target| {
            target.mapped_memory
        })
    })
    .map(|case| case.programs(|target| [program(target)]))
    .collect()
}

fn has_ockl(target: &Target) -> bool {
    (target.backend, target.vendor) == (Backend::Hip, Vendor::Amd)
}

fn program(target: &Target) -> Program {
    let transport =
        if has_ockl(target) { Program::new(sources::HOSTCALL_OCKL) } else { mailbox::program() };
    transport.then(sources::HOSTCALL)
}

fn inline_format(trial: &mut Trial<'_>) -> Result {
    call_to_print(trial, "inline_format", functions::print_inline, 0, "(42 -> 0)\n")
}

fn host_pointer(trial: &mut Trial<'_>) -> Result {
    let (address, line) = (KERNEL_NAME.as_ptr() as u64, "kernel host_pointer, thread 0\n");
    call_to_print(trial, KERNEL_NAME, functions::print_name, address, line)
}

fn many_callers(trial: &mut Trial<'_>) -> Result {
    // A CPU's work-items wait one after another, each for the host's thread to get its turn.
    let grid = if trial.is_cpu() { Grid::groups(4, 8) } else { Grid::groups(64, 64) };
    let given = trial.random.u64() | 1;
    let answer = |caller: u64| {
        let mut results = [0; 2];
        functions::digest(
            &mut results,
            &std::array::from_fn(|i| given.wrapping_mul(7 * caller + i as u64 + 1)),
        );
        results
    };
    let expected: Vec<_> = (0..grid.global[0] as u64).flat_map(answer).collect();
    call(trial, "many_callers", grid, functions::digest, given, &expected)
}

fn call_to_print(
    trial: &mut Trial<'_>,
    kernel: &str,
    function: HostFunction,
    given: u64,
    line: &str,
) -> Result {
    trial.stdout.take()?;
    call(trial, kernel, Grid::groups(1, 1), function, given, &[line.len() as u64, 0])?;
    let printed = trial.stdout.take()?;
    let describe =
        || Mismatch::text("printed text", format_args!("{line:?}"), format_args!("{printed:?}"));
    trial.check.that(printed == line, describe);
    Ok(())
}

/// Launches callers of `function`, and compares the results that they store with `expected`.
fn call(
    trial: &mut Trial<'_>,
    kernel: &str,
    grid: Grid,
    function: HostFunction,
    given: u64,
    expected: &[u64],
) -> Result {
    trial.require_pcie_atomics()?;
    let (device, by_ockl) = (trial.device, has_ockl(trial.target()));
    trial.detail("path", if by_ockl { "__ockl_call_host_function" } else { "mailbox" });
    let kernel = device.kernel(&program(trial.target()), kernel)?;
    let mailbox = mailbox::allocate(device, grid.global[0])?;
    let results = device.allocate_mapped(expected.len() + 2 * GUARD_WORDS)?;
    let poison = u64::from(trial.poison()) * 0x1_0000_0001;
    results.words().iter().for_each(|word| word.store(poison, Relaxed));

    let patience = if trial.is_cpu() { MAX_POLLS_ON_A_CPU } else { MAX_POLLS_ON_A_GPU };
    let (address, launched) = (function as usize as u64, Instant::now());
    trial.launch(
        &kernel,
        grid,
        args![&results, GUARD_WORDS as u32, &mailbox, address, patience, given],
    )?;
    let ended = device.stream().record()?;
    let stall = if by_ockl {
        Duration::ZERO
    } else {
        launched.elapsed().max(mailbox::serve(&mailbox, function, &ended)?)
    };
    device.stream().finish()?;

    let actual: Vec<_> = results.words().iter().map(|word| word.load(Relaxed)).collect();
    let (before, rest) = actual.split_at(GUARD_WORDS);
    let (answers, after) = rest.split_at(expected.len());
    if stall > HOST_STALL && answers.contains(&poison) && mailbox::was_used(&mailbox) {
        let hint = "run it again on a less busy host, with no tool that makes launches wait";
        return Err(Stop::Error(format!("the host answered no call for {stall:.1?}; {hint}")));
    }
    trial.check.all_equal("results", expected, answers);
    trial.check.all_equal(
        "the guards of the results",
        &[poison; 2 * GUARD_WORDS],
        &[before, after].concat(),
    );
    Ok(())
}
