//! The host's memory: its NUMA nodes, its DIMMs and the errors that they have counted.

use std::collections::BTreeMap;

use gpufarm_model::{Counter, Counters, Dimm, Hidden, NumaNode};

use crate::telemetry::sysfs::{Errno, SysPath};

/// The numbers in a list such as `0-3,8`.
pub fn cpu_list(file: &SysPath) -> Option<Vec<u32>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(u32::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    let ranges: Option<Vec<_>> = file.word()?.split(',').map(range).collect();
    Some(ranges?.into_iter().flatten().collect())
}

/// The bytes on a line such as `Node 0 MemTotal: 1056 kB`.
pub fn meminfo(text: &str, key: &str) -> Option<u64> {
    let kibibytes = text.split_once(key)?.1.split_whitespace().next()?;
    kibibytes.parse::<u64>().ok()?.checked_mul(1024)
}

/// Those without CPUs are left out: a GPU's memory can be one, and comes and goes with its driver.
pub fn numa_nodes(root: &SysPath) -> Vec<NumaNode> {
    let read = |folder: &SysPath| {
        Some(NumaNode {
            number: folder.name().strip_prefix("node")?.parse().ok()?,
            cpus: cpu_list(&folder.join("cpulist"))?.len() as u32,
            bytes: meminfo(&folder.join("meminfo").word()?, "MemTotal:")?,
        })
    };
    let folders = root.join("sys/devices/system/node").children();
    let mut nodes = Vec::from_iter(folders.iter().filter_map(read));
    nodes.sort_by_key(|node| node.number);
    nodes
}

pub fn dimms(root: &SysPath) -> Result<Vec<Dimm>, Hidden> {
    let mut entries = root.join("sys/firmware/dmi/entries").children();
    entries.retain(|entry| entry.name().starts_with("17-"));
    let mut dimms = Vec::new();
    for entry in entries {
        match entry.join("raw").bytes() {
            Ok(raw) => dimms.extend(memory_device(&raw)),
            Err(Errno(libc::EACCES)) => return Err(Hidden::NeedsRoot),
            Err(_) => return Err(Hidden::NotOffered),
        }
    }
    dimms.sort_by(|a, b| a.slot.cmp(&b.slot));
    Some(dimms).filter(|dimms| !dimms.is_empty()).ok_or(Hidden::NotOffered)
}

/// An SMBIOS structure of type 17, unless its slot is empty.
fn memory_device(raw: &[u8]) -> Option<Dimm> {
    let (fields, strings) = raw.split_at_checked(usize::from(*raw.get(1)?))?;
    let word = |at: usize| Some(u16::from_le_bytes(*fields.get(at..)?.first_chunk()?));
    let string = |at: usize| {
        let text =
            strings.split(|&byte| byte == 0).nth(usize::from(*fields.get(at)?).checked_sub(1)?)?;
        Some(String::from_utf8_lossy(text).trim().to_owned())
    };
    let bytes = match word(0x0c)? {
        0 | 0xffff => return None,
        0x7fff => u64::from(u32::from_le_bytes(*fields.get(0x1c..)?.first_chunk()?)) << 20,
        size if size & 0x8000 != 0 => u64::from(size & 0x7fff) << 10,
        size => u64::from(size) << 20,
    };
    // Some boards number their slots anew in each bank.
    let slot = Vec::from_iter([string(0x11), string(0x10)].into_iter().flatten()).join(" ");
    let speed = word(0x20).filter(|speed| !matches!(speed, 0 | 0xffff)).map(u32::from);
    Some(Dimm { slot, bytes, speed })
}

/// EDAC's counts that are above zero, or nothing if no memory controller keeps count.
pub fn errors(root: &SysPath) -> Option<BTreeMap<String, Counters>> {
    let read = |folder: &SysPath, prefix: &str| {
        let count = |kind| folder.join(format!("{prefix}{kind}_count")).count();
        Some([count("ce")?, count("ue")?])
    };
    let mut counted = BTreeMap::<String, [u64; 2]>::new();
    for controller in root.join("sys/devices/system/edac/mc").children() {
        let Some(mut rest) = read(&controller, "") else { continue };
        for dimm in controller.children() {
            let Some((own, label)) = read(&dimm, "dimm_").zip(dimm.join("dimm_label").word())
            else {
                continue;
            };
            rest = [0, 1].map(|kind| rest[kind].saturating_sub(own[kind]));
            let sum = counted.entry(label).or_default();
            *sum = [0, 1].map(|kind| sum[kind].saturating_add(own[kind]));
        }
        counted.insert(controller.name().to_owned(), rest);
    }
    let named = |(part, [corrected, uncorrected]): (String, [u64; 2])| {
        (part, [(Counter::Corrected, corrected), (Counter::Uncorrected, uncorrected)].into())
    };
    let is_counted = !counted.is_empty();
    is_counted.then(|| counted.into_iter().filter(|(_, it)| *it != [0, 0]).map(named).collect())
}
