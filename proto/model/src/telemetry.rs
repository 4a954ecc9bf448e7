//! What a board says of itself. A gauge that could not be read is absent, and never zero.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::words::worded;
use crate::{ByGauge, Device, PciAddress};

worded! {
    pub enum Gauge as "gauge" {
        Temperature = "temperature_c",
        MemoryTemperature = "memory_temperature_c",
        /// Above this the board slows itself down.
        SlowdownTemperature = "slowdown_temperature_c",
        Power = "power_w",
        PowerLimit = "power_limit_w",
        Clock = "clock_mhz",
        MemoryClock = "memory_clock_mhz",
        PcieGeneration = "pcie_generation",
        PcieWidth = "pcie_width",
        /// The best that both the board and its slot can do.
        PcieBestGeneration = "pcie_best_generation",
        PcieBestWidth = "pcie_best_width",
        /// NVLink or xGMI.
        LinksUp = "links_up",

        CorrectedErrors = "ecc_corrected",
        UncorrectedErrors = "ecc_uncorrected",
        /// Remapped rows, or bad pages.
        RetiredMemory = "retired_memory",
        PcieReplays = "pcie_replays",
        LinkErrors = "link_errors",

        PowerCapped = "power_capped",
        /// The driver lowers the clocks to hold the temperature.
        ThermalSlowdown = "thermal_slowdown",
        /// The board halves its clocks or worse, for any reason.
        HardwareSlowdown = "hardware_slowdown",
        HardwareThermalSlowdown = "hardware_thermal_slowdown",
        PowerBrake = "power_brake",
        EccOff = "ecc_off",
        RemapPending = "remap_pending",
        RemapFailed = "remap_failed",
        MigOn = "mig_on",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GaugeKind {
    Level,
    /// Only ever rises, until the board is reset.
    Counter,
    /// One or zero.
    Flag,
}

impl Gauge {
    pub fn kind(self) -> GaugeKind {
        match self {
            _ if self < Self::CorrectedErrors => GaugeKind::Level,
            _ if self < Self::PowerCapped => GaugeKind::Counter,
            _ => GaugeKind::Flag,
        }
    }
}

worded! {
    #[derive(Default)]
    pub enum BoardState as "board state" {
        #[default]
        Answering = "answering",
        /// A call about it has not returned.
        Silent = "silent",
        /// Its driver says that it has fallen off the bus.
        Lost = "lost",
        NeedsReset = "needs_reset",
    }
}

/// One board at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub pci: PciAddress,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub driver: Option<String>,
    pub state: BoardState,
    pub gauges: BTreeMap<Gauge, f64>,
}

impl Reading {
    pub fn new(pci: PciAddress) -> Self {
        let (state, gauges) = Default::default();
        Self {
            pci,
            uuid: None,
            model: None,
            serial: None,
            vbios: None,
            driver: None,
            state,
            gauges,
        }
    }

    pub fn get(&self, gauge: Gauge) -> Option<f64> {
        self.gauges.get(&gauge).copied()
    }

    /// Whether a flag is known to be on, or a counter to be above zero.
    pub fn shows(&self, gauge: Gauge) -> bool {
        self.get(gauge).is_some_and(|value| value > 0.0)
    }

    /// Whether `device` is this board, or a partition of it.
    pub fn is_of(&self, device: &Device) -> bool {
        self.uuid.as_deref() == Some(device.id.as_str())
            || device.pci.is_some_and(|pci| pci.same_board(self.pci))
    }
}

/// A node's boards at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub boards: Vec<Reading>,
    /// Why telemetry, though installed, gave no readings.
    pub trouble: Option<String>,
}

impl Vitals {
    pub fn of(&self, device: &Device) -> Option<&Reading> {
        self.boards.iter().find(|board| board.is_of(device))
    }
}

/// Every result has a dozen, so it is stored without names.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 3]", into = "[f64; 3]")]
pub struct Level {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
}

impl From<[f64; 3]> for Level {
    fn from([least, mean, most]: [f64; 3]) -> Self {
        Self { least, mean, most }
    }
}

impl From<Level> for [f64; 3] {
    fn from(Level { least, mean, most }: Level) -> Self {
        [least, mean, most]
    }
}

/// A board's readings during one case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub samples: u32,
    pub levels: ByGauge<Level>,
    /// How much each counter rose.
    pub counters: ByGauge<u64>,
    /// For each flag that was seen on, the longest that it had been on without a break.
    pub flags: ByGauge<Duration>,
}

worded! {
    pub enum LogKind as "kind of log line" {
        Xid = "xid",
        OffTheBus = "off_the_bus",
        /// amdgpu reset the board.
        Reset = "reset",
        Uncorrectable = "uncorrectable",
    }
}

/// A line of the kernel's log that is about a GPU.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// With `sequence`, this tells a line that was seen before from a new one.
    pub boot: String,
    pub sequence: u64,
    pub pci: PciAddress,
    pub kind: LogKind,
    pub xid: Option<u32>,
    pub text: String,
}
