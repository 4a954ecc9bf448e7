//! The host's memory, one NUMA node at a time: its DIMMs, its channels and its controllers. The
//! devices only stand by, and all get the one outcome.

mod bandwidth;
mod latency;
mod numa;

use std::time::Duration;

use gpufarm_model::{Better, Cause, ParamKind, ParamSpec};

use self::numa::NumaNode;
use crate::framework::{Case, Check, Random, Result, Stop, Trial};

pub fn cases() -> Vec<Case> {
    let case = |case: Case, size| {
        let about = "The memory to use on each NUMA node. It should dwarf the caches";
        case.hardware()
            .estimate(Duration::from_secs(2))
            .param(ParamSpec::new("size", ParamKind::Bytes, size, about).between("1MiB", "64GiB"))
    };
    vec![
        case(
            Case::node_wide(
                "host/bandwidth",
                "All cores of each NUMA node stream through its memory, and every word is checked",
                bandwidth,
            ),
            "768MiB",
        )
        .metric("bytes_per_second", "B/s", Better::Higher)
        .metric("balance", "slowest/fastest", Better::Higher)
        .metric("threads", "threads", Better::Neither),
        case(
            Case::node_wide(
                "host/latency",
                "One core of each NUMA node follows a chain through its memory, and checks each link",
                latency,
            ),
            "256MiB",
        )
        .metric("load_seconds", "s", Better::Lower),
    ]
}

fn bandwidth(trials: &mut [Trial<'_>]) -> Result {
    let rates = on_each_node(trials, bandwidth::measure)?;
    let (slowest, fastest) = range(rates.iter().map(|&(_, rate)| rate));
    let (fewest, most) = range(rates.iter().map(|(node, _)| node.cpus.len() as f64));
    for trial in trials {
        trial.metric("bytes_per_second", slowest);
        trial.metric("threads", fewest);
        // A NUMA node of which this process has few CPUs is slower through no fault of its own.
        if rates.len() > 1 && fewest >= most * 0.9 {
            trial.metric("balance", slowest / fastest);
        }
        for (node, rate) in &rates {
            trial.detail(&node.to_string(), format_args!("{:.1} GB/s", rate / 1e9));
        }
    }
    Ok(())
}

fn latency(trials: &mut [Trial<'_>]) -> Result {
    let times = on_each_node(trials, latency::measure)?;
    let (_, longest) = range(times.iter().map(|&(_, time)| time));
    for trial in trials {
        trial.metric("load_seconds", longest);
        for (node, time) in &times {
            trial.detail(&node.to_string(), format_args!("{:.0} ns", time * 1e9));
        }
    }
    Ok(())
}

/// Takes a figure on each NUMA node, and stops at the first whose memory gives wrong data.
fn on_each_node(
    trials: &mut [Trial<'_>],
    measure: fn(&NumaNode, usize, &mut Random) -> Result<(f64, Check)>,
) -> Result<Vec<(NumaNode, f64)>> {
    let bytes = trials[0].params.bytes("size")? as usize;
    let mut figures = Vec::new();
    for node in numa::usable_nodes()? {
        let (figure, check) = measure(&node, bytes, &mut trials[0].random)?;
        trials.iter_mut().for_each(|trial| trial.check.absorb(check.clone()));
        if !check.mismatches.is_empty() {
            let message = format!("the memory of {node} gave back wrong data");
            return Err(Stop::Fail(Cause::HostMemory, message));
        }
        figures.push((node, figure));
    }
    Ok(figures)
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, 0.0), |(min, max), value| (min.min(value), max.max(value)))
}

/// Untouched, so that its pages come from the NUMA node of the thread that first writes them.
fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let mut memory = Vec::new();
    let refused = |_| Stop::Error("the host has too little free memory: lower `size`".into());
    memory.try_reserve_exact(count).map_err(refused)?;
    Ok(memory)
}
