//! The rule for every gauge, or the reason why it has none. `docs/reference/telemetry.md` is made from this.
//!
//! The limits on retired pages, remapped rows and NVLink's CRC errors are DCGM's.

use std::fmt;

use gpufarm_model::{FindingCode, Gauge};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// A finding for as long as the gauge is above `limit`. In `text`, `{}` stands for its value.
    Above { limit: f64, code: FindingCode, text: &'static str },
    /// Fails a case in which the counter rises. If it `stands`, any count is a finding too.
    Rise { code: FindingCode, noun: &'static str, stands: bool },
    /// Fails a case in which the flag stays on for the profile's `slowdown`.
    Lasting { code: FindingCode, text: &'static str },
    /// The counter is judged by this rate.
    Rate(Gauge),
    /// Code in `idle` or `case` judges it, in this way.
    Special(&'static str),
    /// It is no finding, for this reason.
    Unjudged(&'static str),
}

const fn above(limit: f64, code: FindingCode, text: &'static str) -> Rule {
    Rule::Above { limit, code, text }
}

const fn on(code: FindingCode, text: &'static str) -> Rule {
    above(0.0, code, text)
}

impl Rule {
    #[rustfmt::skip]
    pub fn of(gauge: Gauge) -> Self {
        use FindingCode as Code;
        use Gauge::*;
        use Rule::{Lasting, Rise, Special, Unjudged};
        match gauge {
            Temperature => Special("`overheated` above `slowdown_temperature_c`"),
            MemoryTemperature => Special("`overheated` above `memory_slowdown_temperature_c`"),
            SlowdownTemperature | MemorySlowdownTemperature => Unjudged("it is a limit"),
            Power | Clock | MemoryClock => Unjudged("it follows the load, and a low clock shows as `slow`"),
            PowerLimit => Special("`low_power_limit` below what is expected"),
            PcieGeneration | PcieWidth => Special("`pcie_degraded` below what is expected, during a copy with the host"),
            LinksUp => Special("`link_down` or `fewer_links` below what is expected"),
            PcieBestGeneration | PcieBestWidth | DefaultPowerLimit | NominalBandwidth | LinksConfigured | Partitions
            | OnNvSwitch | CoherentHostLink | SlotHidden => Unjudged("it decides what is expected"),

            PcieReplays => Self::Rate(PcieReplayRate),
            LinkErrors => Self::Rate(LinkErrorRate),
            LinkReplays => Self::Rate(LinkReplayRate),
            LinkRecoveries => Self::Rate(LinkRecoveryRate),
            // PCIe's allowed bit error rate comes to one a second on 16 lanes of generation 6.
            PcieReplayRate => above(2.0, Code::LinkErrors, "PCIe keeps replaying packets, {} a second"),
            LinkErrorRate => above(100.0, Code::LinkErrors, "its links keep correcting errors, {} a second"),
            LinkReplayRate => above(10.0, Code::LinkErrors, "its links keep replaying packets, {} a second"),
            LinkRecoveryRate => above(0.0, Code::LinkErrors, "its links keep retraining, {} times a second"),
            LinkFailedRecoveries => Rise { code: Code::LinkDown, noun: "failed link retraining", stands: false },
            LinkUncorrected => Rise { code: Code::LinkDown, noun: "uncorrectable xGMI error", stands: true },

            CorrectedErrors => Special("`corrected_errors` above the profile's limit for one case"),
            UncorrectedErrors => Rise { code: Code::UncorrectableError, noun: "uncorrectable memory error", stands: true },
            DeferredErrors => Rise { code: Code::UncorrectableError, noun: "deferred uncorrectable error", stands: true },
            RetiredMemory => Rise { code: Code::MemoryWearing, noun: "retired memory region", stands: false },
            RetiredPages => above(62.0, Code::MemoryWornOut, "the board has retired {} pages"),
            UncorrectableRows => above(511.0, Code::MemoryWornOut, "{} rows are remapped for uncorrectable errors"),
            SramThresholdExceeded => on(Code::MemoryWornOut, "uncorrectable SRAM errors have passed NVIDIA's threshold"),
            UnrepairableMemory => on(Code::MemoryWornOut, "the board has memory that it cannot repair"),
            RemapFailed => on(Code::RemapFailed, "the board has failed to retire bad memory"),
            RemapPending => on(Code::RemapPending, "bad memory waits for a reset to be retired"),
            RepairPending => on(Code::RemapPending, "a memory channel or a TPC waits for a reset to be repaired"),
            InforomCorrupt => on(Code::InforomCorrupt, "the InfoROM is corrupt"),
            EccOff => on(Code::EccOff, "ECC is switched off"),
            MemoryErrorsOnHost => on(Code::NotChecked, "errors of its HBM reach the CPU as machine checks, and are not counted"),

            PowerCapped => Unjudged("a healthy board under load sits at its power limit"),
            ThermalSlowdown => Lasting { code: Code::ThermalSlowdown, text: "heat held the clocks down" },
            HardwareSlowdown => Lasting { code: Code::HardwareSlowdown, text: "the board slowed itself" },
            HardwareThermalSlowdown => on(Code::ThermalSlowdown, "heat has tripped the board's emergency slowdown"),
            PowerBrake => on(Code::PowerBrake, "the power supply has applied its brake"),
            PowerCableFault => on(Code::PowerFault, "a power cable is not properly attached"),

            FabricNotReady => on(Code::FabricNotReady, "registration with the NVLink fabric is not complete"),
            FabricFailed => on(Code::FabricFailed, "registration with the NVLink fabric has failed"),
            FabricRouteUnhealthy => on(Code::FabricFailed, "a route through the NVLink fabric is unhealthy"),
            FabricMisconfigured => on(Code::FabricFailed, "the NVLink fabric is configured wrongly"),
            FabricBandwidthDegraded => on(Code::FabricDegraded, "the NVLink fabric's bandwidth is degraded"),
            FabricRecovering => on(Code::FabricDegraded, "the NVLink fabric is recovering a route or a timed-out access"),

            RecoveryAction => Special("`needs_reset`, `needs_reboot` or `fabric_degraded`, as the driver asks"),
            PartitionsMissing => on(Code::DeviceUnreachable, "the driver leaves out {} of the board's partitions"),
            PersistenceOff => on(Code::PersistenceOff, "persistence mode is off"),
            MigOn => Unjudged("it is the operator's choice, and excuses links that are down"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Above { limit: 0.0, code, .. } => write!(f, "`{code}`"),
            Self::Above { limit, code, .. } => write!(f, "`{code}` above {limit}"),
            Self::Rise { code, stands: true, .. } => write!(f, "`{code}` at any count"),
            Self::Rise { code, .. } => write!(f, "`{code}` if it rises during a case"),
            Self::Lasting { code, .. } => write!(f, "`{code}` if it lasts for 5 s during a case"),
            Self::Rate(rate) => write!(f, "Judged as `{rate}`"),
            Self::Special(how) => f.write_str(how),
            Self::Unjudged(why) => write!(f, "None: {why}"),
        }
    }
}

/// The meaning of NVML's recovery action, which Xid 154 also gives.
pub(super) fn recovery_action(action: u32) -> Option<(FindingCode, &'static str)> {
    Some(match action {
        0 => return None,
        1 | 4 => (FindingCode::NeedsReset, "a reset of the GPU"),
        2 | 7 => (FindingCode::NeedsReboot, "a reboot"),
        3 => (FindingCode::FabricDegraded, "traffic between GPUs to be drained"),
        5 => (FindingCode::FabricDegraded, "the IMEX domain to be recovered"),
        6 => (FindingCode::NeedsReset, "a reset of the GPU's PCIe bus"),
        _ => (FindingCode::NeedsReset, "a recovery action that this version does not know"),
    })
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{BoardState, GaugeKind, Limits, StrEnum, TelemetrySnapshot};

    use super::super::case::tests::{codes, trace};
    use super::super::idle::tests::board;
    use super::super::{Expected, board_findings, node_findings};
    use super::*;

    /// Whether a large value of the gauge gives a finding, at rest or during a case.
    fn has_effect(gauge: Gauge) -> bool {
        let reading = board(BoardState::Answering, &[(gauge, 1000.0)]);
        let during = codes("compute/f32", &trace(&[(gauge, 1000)]), &Limits::default());
        !board_findings(&reading, &Expected::default()).is_empty()
            || !node_findings(&TelemetrySnapshot::new(vec![reading])).is_empty()
            || !during.is_empty()
    }

    #[test]
    fn every_counter_and_flag_has_a_rule_that_acts_or_a_reason_to_have_none() {
        for &gauge in Gauge::ALL {
            match Rule::of(gauge) {
                Rule::Unjudged(why) => assert!(!why.is_empty() && !has_effect(gauge), "{gauge}"),
                Rule::Rate(rate) => {
                    assert_eq!(gauge.rate(), Some(rate));
                    assert!(has_effect(rate) && !has_effect(gauge), "{gauge}");
                }
                // These need a limit or an expectation, and have their own tests.
                Rule::Special(_) if gauge.kind() == GaugeKind::Level => {}
                _ => assert!(has_effect(gauge), "{gauge}"),
            }
        }
    }
}
