//! What a board says of itself. A gauge that could not be read is absent, and never zero.

pub(crate) mod by_gauge;
pub(crate) mod counter;
pub(crate) mod gauge;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{ByGauge, Counters, Device, Gauge, Host, PciAddress, Port, PortName, Unread, rises};

str_enum! {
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
pub struct BoardReading {
    pub pci: PciAddress,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub driver: Option<String>,
    pub state: BoardState,
    pub gauges: ByGauge<f64>,
    /// The gauges that the board has, but that could not be read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<Gauge, Unread>,
    /// Its files under /dev, each with the address of the partition that it opens.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_files: BTreeMap<String, PciAddress>,
    /// Set where NVLink joins several nodes. The GPUs that it joins have the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlink_domain: Option<String>,
}

impl BoardReading {
    pub fn new(pci: PciAddress) -> Self {
        let (state, gauges, unread, device_files) = Default::default();
        Self {
            pci,
            uuid: None,
            model: None,
            serial: None,
            vbios: None,
            driver: None,
            state,
            gauges,
            unread,
            device_files,
            nvlink_domain: None,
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

/// A node's boards, ports and host at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TelemetrySnapshot {
    pub boards: Vec<BoardReading>,
    /// Why telemetry, though installed, gave no readings.
    #[serde(rename = "trouble")]
    pub read_error: Option<String>,
    /// The boards that their driver counts but cannot name, by their number in its list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unnamed: BTreeMap<String, BoardState>,
    /// The sources that could not be read, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    /// The server's product name.
    #[serde(rename = "host", default, skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    /// Unset if the host and its ports were not read.
    #[serde(rename = "server", default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Box<Host>>,
    /// A read of the host has not returned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_host_silent: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
}

impl TelemetrySnapshot {
    pub fn new(boards: Vec<BoardReading>) -> Self {
        Self { boards, ..Self::default() }
    }

    pub fn unreadable(why: impl Into<String>) -> Self {
        Self { read_error: Some(why.into()), ..Self::default() }
    }

    /// Whether `boards` has every board, so that a board's place in it is its number.
    pub fn is_complete(&self) -> bool {
        self.read_error.is_none() && self.unnamed.is_empty()
    }

    /// How much each port's counters have risen since `before`, for the ports where any has.
    pub fn port_errors_since(&self, before: &Self) -> BTreeMap<PortName, Counters> {
        let risen = |port: &Port| {
            let earlier = before.ports.iter().find(|it| it.slot() == port.slot())?;
            Some((port.name.clone(), rises(&earlier.counters, &port.counters)))
        };
        self.ports.iter().filter_map(risen).filter(|(_, rises)| !rises.is_empty()).collect()
    }

    pub fn of(&self, device: &Device) -> Option<&BoardReading> {
        self.boards.iter().find(|board| board.is_of(device))
    }
}

/// Every result has a dozen, so it is stored without names.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 3]", into = "[f64; 3]")]
pub struct Level {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

impl From<[f64; 3]> for Level {
    fn from([min, mean, max]: [f64; 3]) -> Self {
        Self { min, mean, max }
    }
}

impl From<Level> for [f64; 3] {
    fn from(Level { min, mean, max }: Level) -> Self {
        [min, mean, max]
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

str_enum! {
    pub enum LogKind as "kind of log line" {
        Xid = "xid",
        OffTheBus = "off_the_bus",
        /// amdgpu reset the board.
        Reset = "reset",
        Uncorrectable = "uncorrectable",
        /// An NVSwitch's error. The line's address is the switch's.
        Sxid = "sxid",
        InitFailed = "init_failed",
        /// amdgpu's fatal error, which it logs once for a hive, under any of its GPUs.
        HiveError = "hive_error",
        LinkError = "link_error",
        BadPageLimit = "bad_page_limit",
        BadPageWarning = "bad_page_warning",
        Overheated = "overheated",
        /// For heat or an external signal, and not for power alone.
        Throttled = "throttled",
        ResetFailed = "reset_failed",
        /// amdgpu reset one queue, as an application's own hang can make it do.
        RingReset = "ring_reset",
        /// amdgpu had to recover from one.
        PcieError = "pcie_error",
        PcieUncorrected = "pcie_uncorrected",
        PcieCorrected = "pcie_corrected",
        MachineCheck = "machine_check",
        MemoryUncorrected = "memory_uncorrected",
        /// By a CPU or by the host's memory.
        HostCorrected = "host_corrected",
        AdapterAlarm = "adapter_alarm",
        DriveReset = "drive_reset",
        DriveFailed = "drive_failed",
    }
}

/// A line of the kernel's log that is about the hardware.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// With `sequence`, this tells a line that was seen before from a new one.
    pub boot: String,
    pub sequence: u64,
    /// The device that it names.
    pub pci: Option<PciAddress>,
    pub kind: LogKind,
    pub xid: Option<u32>,
    pub text: String,
}
