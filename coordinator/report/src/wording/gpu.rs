//! What a GPU's telemetry shows.

use gpufarm_model::text::counted;
use gpufarm_model::{
    ExpectedBy, ExpectedValue, Gauge, GpuBasis, RecoveryAction, StrEnum, Unread, format_duration,
    format_number,
};

use super::listed;

pub(super) fn basis(basis: &GpuBasis) -> String {
    use GpuBasis::*;
    match *basis {
        Unknown => {
            "no source of telemetry knows the GPU, so its heat and ECC errors go unseen".into()
        }
        Silent => "a telemetry call about the GPU does not return".into(),
        Lost => "the driver has lost contact with the GPU".into(),
        AsksForReset => "the driver asks for a reset of the GPU".into(),
        Recovery(action) => format!("the driver asks for {}", recovery(action)),
        Unread { ref gauges, why } => {
            format!("{} cannot be read: {}", listed(gauges, ", "), unread(why))
        }
        Above { gauge, value } => condition(gauge).replace("{}", &format_number(value)),
        CountedSinceReset { gauge, count } => {
            format!("{} since the last reset", counted(count, noun(gauge)))
        }
        Hot { celsius, limit } => {
            format!("the GPU is at {celsius} °C, above its limit of {limit} °C")
        }
        HotMemory { celsius, limit } => {
            format!("its memory is at {celsius} °C, above its limit of {limit} °C")
        }
        FewLinks { up, expected } => format!("{up} links are up, where {}", wanted(expected)),
        LowPowerLimit { watts, expected } => {
            format!("its power limit is {watts} W, where {} W", wanted(expected))
        }
        LoweredPowerLimit { watts, default } => {
            format!("the power limit is {watts} W, and the default {default} W")
        }
        NarrowInUnknownSlot { width, best } => {
            format!("PCIe is at x{width} of x{best}, and the slot's own width is unknown")
        }
        Rose { gauge, rise } => counted(rise, &format!("new {}", noun(gauge))),
        Lasted { gauge, time } => format!("{} for {}", condition(gauge), format_duration(time)),
        CorrectedErrors { count, limit } => {
            format!("{}, where the limit is {limit}", counted(count, "corrected memory error"))
        }
        MemoryPeaked { celsius, limit } => {
            format!("its memory reached {celsius} °C, above its limit of {limit} °C")
        }
        LinksDropped { up, wanted } => format!("{up} of {wanted} links were up"),
        PcieWidth { actual, wanted } => format!("PCIe ran at x{actual} under load, not x{wanted}"),
        PcieGeneration { actual, wanted } => {
            format!("PCIe ran at generation {actual} under load, not generation {wanted}")
        }
    }
}

/// What it means that the gauge is on, or above its limit. `{}` stands for its value.
fn condition(gauge: Gauge) -> &'static str {
    use Gauge::*;
    match gauge {
        PcieReplayRate => "PCIe keeps replaying packets, {} a second",
        LinkErrorRate => "its links keep correcting errors, {} a second",
        LinkReplayRate => "its links keep replaying packets, {} a second",
        LinkRecoveryRate => "its links keep retraining, {} times a second",
        RetiredPages => "the board has retired {} pages",
        UncorrectableRows => "{} rows are remapped for uncorrectable errors",
        SramThresholdExceeded => "uncorrectable SRAM errors have passed NVIDIA's threshold",
        UnrepairableMemory => "the board has memory that it cannot repair",
        RemapFailed => "the board has failed to retire bad memory",
        RemapPending => "bad memory waits for a reset to be retired",
        RepairPending => "a memory channel or a TPC waits for a reset to be repaired",
        InforomCorrupt => "the InfoROM is corrupt",
        EccOff => "ECC is switched off",
        MemoryErrorsOnHost => {
            "errors of its HBM reach the CPU as machine checks, and are not counted"
        }
        ThermalSlowdown => "heat held the clocks down",
        HardwareSlowdown => "the board slowed itself",
        HardwareThermalSlowdown => "heat has tripped the board's emergency slowdown",
        PowerBrake => "the power supply has applied its brake",
        PowerCableFault => "a power cable is not properly attached",
        FabricNotReady => "registration with the NVLink fabric is not complete",
        FabricFailed => "registration with the NVLink fabric has failed",
        FabricRouteUnhealthy => "a route through the NVLink fabric is unhealthy",
        FabricMisconfigured => "the NVLink fabric is configured wrongly",
        FabricBandwidthDegraded => "the NVLink fabric's bandwidth is degraded",
        FabricRecovering => "the NVLink fabric is recovering a route or a timed-out access",
        PartitionsMissing => "the driver leaves out {} of the board's partitions",
        PersistenceOff => "persistence mode is off",
        other => other.word(),
    }
}

/// What a counter counts.
fn noun(gauge: Gauge) -> &'static str {
    use Gauge::*;
    match gauge {
        LinkFailedRecoveries => "failed link retraining",
        LinkUncorrected => "uncorrectable xGMI error",
        UncorrectedErrors => "uncorrectable memory error",
        DeferredErrors => "deferred uncorrectable error",
        RetiredMemory => "retired memory region",
        other => other.word(),
    }
}

fn wanted(ExpectedValue { value, source }: ExpectedValue) -> String {
    let source = match source {
        ExpectedBy::Inventory => "the inventory says",
        ExpectedBy::Hardware => "it is set up for",
        ExpectedBy::History => "it has had",
        ExpectedBy::Model => "its model has",
        ExpectedBy::Neighbours => "its neighbours have",
        ExpectedBy::Fleet => "most like nodes have",
    };
    format!("{source} {value}")
}

fn recovery(action: RecoveryAction) -> &'static str {
    match action {
        RecoveryAction::GpuReset => "a reset of the GPU",
        RecoveryAction::BusReset => "a reset of the GPU's PCIe bus",
        RecoveryAction::Reboot => "a reboot",
        RecoveryAction::DrainPeerTraffic => "traffic between GPUs to be drained",
        RecoveryAction::RecoverImexDomain => "the IMEX domain to be recovered",
        RecoveryAction::Unknown => "a recovery action that this version does not know",
    }
}

fn unread(why: Unread) -> &'static str {
    match why {
        Unread::Failed => "the driver gave an error twice in a row",
        Unread::Denied => "this user has no permission",
        Unread::Missing => "the driver lacks the call or the file",
        Unread::UnknownFormat => "the driver answers in a format that this version does not know",
        Unread::Busy => "the driver is busy, as during a reset",
        Unread::HostOnly => "the host shows a virtual function no such reading",
    }
}
