//! The names of a board's readings. The rule for each is in `coordinator/core/src/telemetry`.

use crate::str_enum;

/// Declares each gauge under its kind.
macro_rules! gauges {
    ($($kind:ident { $($(#[$meta:meta])* $gauge:ident = $word:literal,)+ })+) => {
        str_enum! {
            pub enum Gauge as "gauge" {
                $($($(#[$meta])* $gauge = $word,)+)+
            }
        }

        impl Gauge {
            pub fn kind(self) -> GaugeKind {
                match self {
                    $($(Self::$gauge)|+ => GaugeKind::$kind,)+
                }
            }
        }
    };
}

gauges! {
    Level {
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
        /// A rate is per second, and is absent unless its counter has kept rising.
        PcieReplayRate = "pcie_replay_rate",
        LinkErrorRate = "link_error_rate",
        LinkReplayRate = "link_replay_rate",
        LinkRecoveryRate = "link_recovery_rate",
    }
    Counter {
        CorrectedErrors = "ecc_corrected",
        UncorrectedErrors = "ecc_uncorrected",
        /// Uncorrectable errors in data that no kernel has read yet.
        DeferredErrors = "ecc_deferred",
        /// Remapped rows, or bad pages.
        RetiredMemory = "retired_memory",
        PcieReplays = "pcie_replays",
        /// Errors that NVLink or xGMI detected and corrected.
        LinkErrors = "link_errors",
        LinkReplays = "link_replays",
        LinkRecoveries = "link_recoveries",
        LinkFailedRecoveries = "link_failed_recoveries",
        LinkUncorrected = "link_uncorrected",
    }
    Flag {
        PowerCapped = "power_capped",
        /// The driver lowers the clocks to hold the temperature.
        ThermalSlowdown = "thermal_slowdown",
        /// The board halves its clocks or worse, for any reason.
        HardwareSlowdown = "hardware_slowdown",
        HardwareThermalSlowdown = "hardware_thermal_slowdown",
        PowerBrake = "power_brake",
        PowerCableFault = "power_cable_fault",
        EccOff = "ecc_off",
        RemapPending = "remap_pending",
        RemapFailed = "remap_failed",
        SramThresholdExceeded = "sram_threshold_exceeded",
        UnrepairableMemory = "unrepairable_memory",
        /// A memory channel or a cluster of multiprocessors waits to be swapped for a spare.
        RepairPending = "repair_pending",
        InforomCorrupt = "inforom_corrupt",
        FabricNotReady = "fabric_not_ready",
        FabricFailed = "fabric_failed",
        FabricRouteUnhealthy = "fabric_route_unhealthy",
        FabricMisconfigured = "fabric_misconfigured",
        FabricBandwidthDegraded = "fabric_bandwidth_degraded",
        FabricRecovering = "fabric_recovering",
        MigOn = "mig_on",
    }
    Property {
        /// NVML's number for what the driver asks of the operator.
        RecoveryAction = "recovery_action",
        /// On boards before Ampere.
        RetiredPages = "retired_pages",
        UncorrectableRows = "uncorrectable_rows",
        MemorySlowdownTemperature = "memory_slowdown_temperature_c",
        DefaultPowerLimit = "default_power_limit_w",
        NominalBandwidth = "nominal_bandwidth_gb_s",
        /// The xGMI links that were up when the driver formed the hive.
        LinksConfigured = "links_configured",
        /// The devices that an AMD board's mode divides it into.
        Partitions = "partitions",
        PartitionsMissing = "partitions_missing",
        PersistenceOff = "persistence_off",
        OnNvSwitch = "on_nvswitch",
        /// Copies with the host use NVLink-C2C or xGMI, and not PCIe.
        CoherentHostLink = "coherent_host_link",
        /// The width of its slot is unknown, as in a virtual machine.
        SlotHidden = "slot_hidden",
        /// Errors of its memory reach the CPU as machine checks, and the GPU's driver counts none.
        MemoryErrorsOnHost = "memory_errors_on_host",
    }
}

str_enum! {
    pub enum GaugeKind as "kind of gauge" {
        Level = "level",
        /// Only ever rises, until the board is reset.
        Counter = "counter",
        /// One or zero.
        Flag = "flag",
        /// A standing fact about the board or its set-up, which results do not record.
        Property = "property",
    }
}

impl Gauge {
    /// The sustained rate of a counter of errors that a link corrects.
    pub fn rate(self) -> Option<Self> {
        match self {
            Self::PcieReplays => Some(Self::PcieReplayRate),
            Self::LinkErrors => Some(Self::LinkErrorRate),
            Self::LinkReplays => Some(Self::LinkReplayRate),
            Self::LinkRecoveries => Some(Self::LinkRecoveryRate),
            _ => None,
        }
    }
}

str_enum! {
    /// Why a gauge has no value. A gauge that the hardware lacks has neither a value nor a reason.
    pub enum Unread as "reason for an unread gauge" {
        /// The reading gave an error, and another when it was repeated.
        Failed = "failed",
        Denied = "denied",
        /// The driver lacks the call or the file.
        Missing = "missing",
        UnknownFormat = "unknown_format",
        /// The driver cannot answer now, as during a reset.
        Busy = "busy",
        /// The host shows it to no virtual function.
        HostOnly = "host_only",
    }
}
