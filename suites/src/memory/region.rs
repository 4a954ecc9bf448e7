//! Takes hold of as much of a device's memory as it will give.

use std::fs;

use gpufarm_kernels::{Buffer, DeviceInfo, DeviceKind, Error};
use gpufarm_model::format_bytes;

use super::sweep::{MAX_BUFFER_BYTES, MAX_BUFFERS};
use crate::framework::{Result, Stop, Trial};
use crate::transfer::slot::Slot;

/// Every buffer is a multiple of this, the size of a GPU's large page.
pub const GRANULE: usize = 2 << 20;
/// Left for what the runtime allocates while it launches.
const MAX_HEADROOM: usize = 64 << 20;
/// Taken to be in use where the runtime does not tell what is free. Such a runtime may let us
/// allocate more than there is, and page it to the host, so this errs on the large side.
const ASSUMED_IN_USE: u64 = 768 << 20;

/// The share of all memory that a driver and its context may keep.
const KEPT_BY_DRIVER: f64 = 0.1;
const REPORTED: &str = "as the runtime reports";

pub struct Region {
    pub buffers: Vec<Buffer>,
    /// What there was to test.
    free: usize,
    /// All of the device's memory, unless that is the host's.
    total: Option<u64>,
}

/// Allocates, and reports how much that came to.
pub fn claim(trial: &mut Trial<'_>) -> Result<Region> {
    let (device, info) = (trial.device, trial.device.info());
    let (free, source) = testable(trial)?;
    let free = whole_granules(free as usize);
    let headroom = if trial.is_cpu() { 0 } else { MAX_HEADROOM.min(free / 100) };
    let largest = MAX_BUFFER_BYTES.min(info.largest_allocation as usize);
    let buffers = allocate_in_pieces(free - headroom, largest, |bytes| device.allocate(bytes))?;
    let total = Some(info.memory_bytes).filter(|_| !trial.is_cpu() && !info.shares_host_memory);
    let region = Region { buffers, free, total: total.filter(|_| source == REPORTED) };
    trial.detail("free_memory", format_args!("{}, {source}", format_bytes(free as u64)));
    trial.metric("bytes", region.bytes() as f64);
    trial.metric("coverage", region.coverage());
    if region.buffers.is_empty() {
        return Err(Stop::Error(
            "no device memory could be allocated; stop other work on this device".into(),
        ));
    }
    Ok(region)
}

/// The bytes that there are to test, and how that is known.
fn testable(trial: &Trial<'_>) -> Result<(u64, &'static str)> {
    let info = trial.device.info();
    if trial.is_cpu() {
        return Ok((trial.params.bytes("cpu-bytes")?.min(info.memory_bytes / 2), "a CPU's share"));
    }
    let on_device = match trial.device.free_memory()? {
        Some(free) => (free, REPORTED),
        None => (info.memory_bytes - ASSUMED_IN_USE.min(info.memory_bytes / 2), "estimated"),
    };
    if !info.shares_host_memory {
        let share = partition_share(info).filter(|&share| share < on_device.0);
        return Ok(share.map_or(on_device, |share| (share, "its share of the board's memory")));
    }
    // Taking it all would have the kernel kill the node's other processes.
    let available = available_on_host(&fs::read_to_string("/proc/meminfo")?);
    let available =
        available.ok_or_else(|| Stop::Error("/proc/meminfo has no MemAvailable".into()))?;
    let listed = gpufarm_kernels::enumerate(info.target.backend).devices;
    let sharers =
        listed.iter().filter(|it| it.shares_host_memory && it.target.kind == DeviceKind::Gpu);
    Ok(on_device
        .min((host_share(available, sharers.count()), "its share of what the host can spare")))
}

/// An equal part of an AMD board's memory, if the board has several partitions. In one mode of the
/// driver each of them is offered all of it, and they are tested at once.
fn partition_share(info: &DeviceInfo) -> Option<u64> {
    let board_of =
        |info: &DeviceInfo| Some(info.pci_address.as_ref()?.rsplit_once('.')?.0.to_owned());
    let board = board_of(info)?;
    let memory = Slot::at(&format!("{board}.0")).board_memory()?;
    let listed = gpufarm_kernels::enumerate(info.target.backend).devices;
    let partitions = listed.iter().filter(|it| board_of(it).as_ref() == Some(&board)).count();
    equal_share(memory, partitions)
}

fn equal_share(memory: u64, partitions: usize) -> Option<u64> {
    (partitions > 1).then(|| (memory - memory / 50) / partitions as u64)
}

/// All the GPUs that share the host's memory are tested at once, as an MI300A node's four are.
fn host_share(available: u64, sharers: usize) -> u64 {
    available / 4 * 3 / sharers.max(1) as u64
}

fn available_on_host(meminfo: &str) -> Option<u64> {
    let field = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(field.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

impl Region {
    pub fn bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::bytes).sum()
    }

    fn coverage(&self) -> f64 {
        self.bytes() as f64 / self.free as f64
    }

    pub fn require_coverage(&self, min: f64) -> Result {
        if self.coverage() >= min {
            return require_share_of_all(self.bytes() as u64, self.total, min);
        }
        Err(Stop::Error(format!(
            "only {:.1}% of the free memory could be tested, and {:.1}% is required; stop other work on \
             this device, or lower the parameter coverage",
            100.0 * self.coverage(),
            100.0 * min,
        )))
    }
}

/// Most of what is free is not enough, if something else holds the rest.
fn require_share_of_all(tested: u64, total: Option<u64>, min: f64) -> Result {
    let Some(total) =
        total.filter(|&total| (tested as f64) < total as f64 * (min - KEPT_BY_DRIVER))
    else {
        return Ok(());
    };
    Err(Stop::Error(format!(
        "only {} of the device's {} could be tested; stop other work on it, drop the file cache of a \
         Grace node, or lower the parameter coverage",
        format_bytes(tested),
        format_bytes(total)
    )))
}

fn whole_granules(bytes: usize) -> usize {
    bytes - bytes % GRANULE
}

/// Allocates up to `wanted` bytes, in smaller pieces each time that the device runs out.
fn allocate_in_pieces<T>(
    mut wanted: usize,
    mut largest: usize,
    mut allocate: impl FnMut(usize) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let mut pieces = Vec::new();
    while let bytes @ 1.. = whole_granules(wanted.min(largest))
        && pieces.len() < MAX_BUFFERS
    {
        match allocate(bytes) {
            Ok(piece) => {
                pieces.push(piece);
                wanted -= bytes;
            }
            Err(Error::OutOfMemory { .. }) => largest = bytes / 2,
            Err(error) => return Err(error),
        }
    }
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn all_that_the_device_has_is_taken(wanted in 0usize..300 << 30, has in 0usize..300 << 30) {
            let mut left = has;
            let pieces = allocate_in_pieces(wanted, MAX_BUFFER_BYTES, |bytes| {
                left = left.checked_sub(bytes).ok_or(Error::OutOfMemory { call: "", answer: String::new() })?;
                Ok(bytes)
            });
            let taken: usize = pieces.unwrap().iter().sum();
            prop_assert!(taken <= wanted && taken + 2 * GRANULE > wanted.min(has));
        }
    }

    #[test]
    fn the_hosts_spare_memory_is_read_or_else_unknown() {
        assert_eq!(available_on_host("MemFree:  1 kB\nMemAvailable:   2048 kB\n"), Some(2 << 20));
        assert_eq!(available_on_host("MemFree:  1 kB\n"), None);
    }

    #[test]
    fn gpus_that_share_the_host_leave_it_a_quarter_between_them() {
        assert_eq!([1, 4].map(|gpus| gpus as u64 * host_share(512 << 30, gpus)), [384 << 30; 2]);
    }

    #[test]
    fn partitions_divide_their_board_and_leave_the_driver_a_little() {
        assert_eq!([1, 8].map(|partitions| equal_share(800, partitions)), [None, Some(98)]);
    }

    #[test]
    fn half_of_a_device_is_no_full_coverage_though_it_is_all_that_was_free() {
        let passes =
            |tested: u64, min| require_share_of_all(tested << 30, Some(142 << 30), min).is_ok();
        assert_eq!([passes(140, 0.95), passes(74, 0.95), passes(74, 0.5)], [true, false, true]);
    }

    #[test]
    fn a_fault_is_not_taken_for_a_shortage() {
        let fault = |_| Err::<(), _>(Error::Fault { call: "", answer: String::new() });
        assert!(allocate_in_pieces(GRANULE, GRANULE, fault).is_err());
    }
}
