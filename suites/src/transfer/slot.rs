//! What Linux knows of a device's PCI slot. What it does not tell is unknown, and no fault.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The transfer rates of PCIe's generations, as sysfs begins them.
const GENERATIONS: [&str; 7] = ["2.5", "5", "8", "16", "32", "64", "128"];

pub struct Slot(PathBuf);

#[derive(Debug, PartialEq, Eq)]
pub struct Link {
    pub generation: u32,
    pub width: u32,
}

impl Slot {
    pub fn at(pci_address: &str) -> Self {
        let root = std::env::var_os("FARM_SYSTEM_ROOT").unwrap_or("/".into());
        Self(Path::new(&root).join("sys/bus/pci/devices").join(pci_address))
    }

    /// The narrowest link on the way to the host, as it is at this moment.
    pub fn link(&self) -> Option<Link> {
        let folder = self.0.canonicalize().ok()?;
        let path = folder.ancestors().map_while(|bridge| Self(bridge.into()).own_link());
        path.reduce(|a, b| Link {
            generation: a.generation.min(b.generation),
            width: a.width.min(b.width),
        })
    }

    fn own_link(&self) -> Option<Link> {
        let speed = self.read("current_link_speed")?;
        let rate = speed.split(' ').next()?.trim_end_matches(".0");
        let generation = GENERATIONS.iter().position(|&known| known == rate)? as u32 + 1;
        let width = self
            .read("current_link_width")?
            .parse()
            .ok()
            .filter(|width| (1..=32).contains(width))?;
        Some(Link { generation, width })
    }

    /// All of an AMD board's memory, however it is partitioned.
    pub fn board_memory(&self) -> Option<u64> {
        self.read("mem_info_vram_total")?.parse().ok()
    }

    /// A machine that has no NUMA nodes says -1.
    pub fn numa_node(&self) -> Option<u32> {
        self.read("numa_node")?.parse().ok()
    }

    /// Does `work` on the CPUs of the device's NUMA node, where Linux then puts the memory that it
    /// allocates. If this process may use none of them, `work` is done wherever it is.
    pub fn on_nearest_cpus<T>(&self, work: impl FnOnce() -> T) -> T {
        let (Ok(before), Some(nearest)) = (sched_getaffinity(None), self.nearest_cpus()) else {
            return work();
        };
        let mut allowed = CpuSet::new();
        nearest.into_iter().filter(|&cpu| before.is_set(cpu)).for_each(|cpu| allowed.set(cpu));
        sched_setaffinity(None, &allowed).ok();
        let result = work();
        sched_setaffinity(None, &before).ok();
        result
    }

    fn nearest_cpus(&self) -> Option<Vec<usize>> {
        let mut cpus = Vec::new();
        for range in self.read("local_cpulist")?.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(
                first.parse::<usize>().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1),
            );
        }
        Some(cpus)
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(file)).ok()?.trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn slot(files: &[(&str, &str)]) -> (Slot, TempDir) {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), format!("{text}\n")).unwrap();
        }
        (Slot(folder.path().into()), folder)
    }

    #[test]
    fn a_link_is_read_or_else_unknown() {
        let link = |speed, width| {
            slot(&[("current_link_speed", speed), ("current_link_width", width)]).0.link()
        };
        assert_eq!(link("32.0 GT/s PCIe", "16"), Some(Link { generation: 5, width: 16 }));
        assert_eq!(link("2.5 GT/s PCIe", "4"), Some(Link { generation: 1, width: 4 }));
        assert_eq!(link("8 GT/s", "8"), Some(Link { generation: 3, width: 8 }));
        assert_eq!(
            [link("Unknown", "16"), link("8 GT/s", "0"), link("8 GT/s", "63")],
            [None, None, None]
        );
        assert_eq!(slot(&[("numa_node", "-1")]).0.numa_node(), None);
    }

    #[test]
    fn a_link_above_a_switch_counts_too() {
        let (_, switch) = slot(&[("current_link_speed", "8.0 GT/s"), ("current_link_width", "8")]);
        let gpu = Slot(switch.path().join("gpu"));
        fs::create_dir(&gpu.0).unwrap();
        fs::write(gpu.0.join("current_link_speed"), "16.0 GT/s").unwrap();
        fs::write(gpu.0.join("current_link_width"), "16").unwrap();
        assert_eq!(gpu.link(), Some(Link { generation: 3, width: 8 }));
    }

    #[test]
    fn work_moves_to_the_nearest_cpus_and_back() {
        let cpus = || {
            let set = sched_getaffinity(None).unwrap();
            (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect::<Vec<_>>()
        };
        let (all, during) =
            (cpus(), |list: &str| slot(&[("local_cpulist", list)]).0.on_nearest_cpus(cpus));
        assert_eq!(during(&format!("{},5000-9000", all[0])), all[..1]);
        assert_eq!(cpus(), all);
        assert_eq!([during("5000-9000"), during("")], [all.clone(), all]);
    }
}
