//! The PCIe path from a device to its host. The narrowest link on it is the one that matters.

use gpufarm_model::{Gauge, Lanes, PcieLink};

use super::sheet::Sheet;
use super::sysfs::SysPath;

/// The rate of a lane in GT/s, by generation.
const LANE_RATES: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];
const FILES: [(Gauge, &str); 4] = [
    (Gauge::PcieWidth, "current_link_width"),
    (Gauge::PcieBestWidth, "max_link_width"),
    (Gauge::PcieGeneration, "current_link_speed"),
    (Gauge::PcieBestGeneration, "max_link_speed"),
];

/// The bridges above a board.
pub struct Upstream(Vec<SysPath>);

impl Upstream {
    /// A guest has none that can be believed, since its ports are emulated.
    pub fn of(board: Option<&SysPath>, is_guest: bool) -> Self {
        let first = board.and_then(SysPath::parent).filter(|_| !is_guest);
        let above = std::iter::successors(first, SysPath::parent);
        Self(above.take_while(|bridge| bridge.join("max_link_width").number().is_ok()).collect())
    }

    /// Lowers the board's own figures to the path's.
    pub fn narrow(&self, sheet: &mut Sheet<'_>) {
        sheet.note(Gauge::SlotHidden, Some(self.0.is_empty()));
        for (gauge, file) in FILES {
            if let Some(own) = sheet.0.gauges.get_mut(&gauge) {
                *own = self.0.iter().filter_map(|it| read(it, file)).fold(*own, f64::min);
            }
        }
    }
}

/// A device's own link, as sysfs has it.
pub fn read_link(device: &SysPath, sheet: &mut Sheet<'_>) {
    FILES.into_iter().for_each(|(gauge, file)| sheet.note(gauge, read(device, file)));
}

/// The narrowest and slowest link between a device and the CPU.
pub fn path_link(device: &SysPath, is_guest: bool) -> Option<PcieLink> {
    let Upstream(bridges) = Upstream::of(Some(device), is_guest);
    let least = |file: String| {
        let own = read(device, &file)?;
        Some(bridges.iter().filter_map(|bridge| read(bridge, &file)).fold(own, f64::min) as u8)
    };
    let lanes = |which: &str| {
        Some(Lanes {
            generation: least(format!("{which}_link_speed"))?,
            width: least(format!("{which}_link_width"))?,
        })
    };
    Some(PcieLink { now: lanes("current")?, best: lanes("max").filter(|_| !bridges.is_empty()) })
}

fn read(device: &SysPath, file: &str) -> Option<f64> {
    let value = device.join(file).number().ok().filter(|&value| value > 0.0)?;
    if file.ends_with("width") {
        return Some(value);
    }
    LANE_RATES.iter().position(|&rate| rate == value).map(|place| place as f64 + 1.0)
}

/// Whether the CPU says that it runs under a hypervisor.
pub fn is_guest(root: &SysPath) -> bool {
    let first_cpu = root.join("proc/cpuinfo").head(4096).unwrap_or_default();
    String::from_utf8_lossy(&first_cpu).split_whitespace().any(|flag| flag == "hypervisor")
}
