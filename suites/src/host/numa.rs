//! The NUMA nodes on which this process may run, and threads that stay on them.

use std::collections::BTreeMap;
use std::{fmt, fs, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::framework::Result;

#[derive(Debug)]
pub struct NumaNode {
    number: u32,
    pub cpus: Vec<usize>,
}

impl fmt::Display for NumaNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NUMA node {}", self.number)
    }
}

pub fn usable_nodes() -> io::Result<Vec<NumaNode>> {
    let allowed = sched_getaffinity(None)?;
    let mut nodes = BTreeMap::<u32, Vec<usize>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        nodes.entry(node_of(cpu).unwrap_or(0)).or_default().push(cpu);
    }
    // More threads than a container's quota pays for would be stopped in mid-pass.
    let quota = thread::available_parallelism()?.get();
    let node = |(number, mut cpus): (u32, Vec<usize>)| {
        cpus.truncate(quota);
        NumaNode { number, cpus }
    };
    Ok(nodes.into_iter().map(node).collect())
}

/// Returns `None` under a kernel without NUMA.
fn node_of(cpu: usize) -> Option<u32> {
    let mut entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// Does `work` for each of `shares` at once, each on the CPU that it is paired with.
pub fn on_cpus<S: Send, T: Send>(
    shares: impl IntoIterator<Item = (usize, S)>,
    work: impl Fn(S) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let pinned = |(cpu, share)| {
        let mut only = CpuSet::new();
        only.set(cpu);
        // Its fellows may be waiting for it at a barrier, so it does its work in any case.
        let pinned = sched_setaffinity(None, &only).map_err(io::Error::from);
        let done = work(share);
        pinned?;
        done
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(shares.into_iter().map(|it| scope.spawn(|| pinned(it))));
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
