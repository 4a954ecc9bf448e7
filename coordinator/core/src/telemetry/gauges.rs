//! The rule for every gauge, or the reason why it has none. `docs/reference/telemetry.md` is made from this.
//!
//! The limits on retired pages, remapped rows and NVLink's CRC errors are DCGM's.

use std::fmt;

use gpufarm_model::{FindingCode, Gauge, RecoveryAction};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// A finding for as long as the gauge is above `limit`.
    Above { limit: f64, code: FindingCode },
    /// Fails a case in which the counter rises. If it `stands`, any count is a finding too.
    Rise { code: FindingCode, stands: bool },
    /// Fails a case in which the flag stays on for the profile's `slowdown`.
    Lasting(FindingCode),
    /// The counter is judged by this rate.
    Rate(Gauge),
    /// Code in `idle` or `case` judges it, in this way.
    Special(&'static str),
    /// It is no finding, for this reason.
    Unjudged(&'static str),
}

const fn above(limit: f64, code: FindingCode) -> Rule {
    Rule::Above { limit, code }
}

const fn on(code: FindingCode) -> Rule {
    above(0.0, code)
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
            PcieReplayRate => above(2.0, Code::LinkErrors),
            LinkErrorRate => above(100.0, Code::LinkErrors),
            LinkReplayRate => above(10.0, Code::LinkErrors),
            LinkRecoveryRate => above(0.0, Code::LinkErrors),
            LinkFailedRecoveries => Rise { code: Code::LinkDown, stands: false },
            LinkUncorrected => Rise { code: Code::LinkDown, stands: true },

            CorrectedErrors => Special("`corrected_errors` above the profile's limit for one case"),
            UncorrectedErrors => Rise { code: Code::UncorrectableError, stands: true },
            DeferredErrors => Rise { code: Code::UncorrectableError, stands: true },
            RetiredMemory => Rise { code: Code::MemoryWearing, stands: false },
            RetiredPages => above(62.0, Code::MemoryWornOut),
            UncorrectableRows => above(511.0, Code::MemoryWornOut),
            SramThresholdExceeded => on(Code::MemoryWornOut),
            UnrepairableMemory => on(Code::MemoryWornOut),
            RemapFailed => on(Code::RemapFailed),
            RemapPending => on(Code::RemapPending),
            RepairPending => on(Code::RemapPending),
            InforomCorrupt => on(Code::InforomCorrupt),
            EccOff => on(Code::EccOff),
            MemoryErrorsOnHost => on(Code::NotChecked),

            PowerCapped => Unjudged("a healthy board under load sits at its power limit"),
            ThermalSlowdown => Lasting(Code::ThermalSlowdown),
            HardwareSlowdown => Lasting(Code::HardwareSlowdown),
            HardwareThermalSlowdown => on(Code::ThermalSlowdown),
            PowerBrake => on(Code::PowerBrake),
            PowerCableFault => on(Code::PowerFault),

            FabricNotReady => on(Code::FabricNotReady),
            FabricFailed => on(Code::FabricFailed),
            FabricRouteUnhealthy => on(Code::FabricFailed),
            FabricMisconfigured => on(Code::FabricFailed),
            FabricBandwidthDegraded => on(Code::FabricDegraded),
            FabricRecovering => on(Code::FabricDegraded),

            RecoveryAction => Special("`needs_reset`, `needs_reboot` or `fabric_degraded`, as the driver asks"),
            PartitionsMissing => on(Code::DeviceUnreachable),
            PersistenceOff => on(Code::PersistenceOff),
            MigOn => Unjudged("it is the operator's choice, and excuses links that are down"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Above { limit: 0.0, code } => write!(f, "`{code}`"),
            Self::Above { limit, code } => write!(f, "`{code}` above {limit}"),
            Self::Rise { code, stands: true } => write!(f, "`{code}` at any count"),
            Self::Rise { code, .. } => write!(f, "`{code}` if it rises during a case"),
            Self::Lasting(code) => write!(f, "`{code}` if it lasts for 5 s during a case"),
            Self::Rate(rate) => write!(f, "Judged as `{rate}`"),
            Self::Special(how) => f.write_str(how),
            Self::Unjudged(why) => write!(f, "None: {why}"),
        }
    }
}

/// The meaning of NVML's recovery action, which Xid 154 also gives.
pub(super) fn recovery_action(action: u32) -> Option<(FindingCode, RecoveryAction)> {
    Some(match action {
        0 => return None,
        1 | 4 => (FindingCode::NeedsReset, RecoveryAction::GpuReset),
        2 | 7 => (FindingCode::NeedsReboot, RecoveryAction::Reboot),
        3 => (FindingCode::FabricDegraded, RecoveryAction::DrainPeerTraffic),
        5 => (FindingCode::FabricDegraded, RecoveryAction::RecoverImexDomain),
        6 => (FindingCode::NeedsReset, RecoveryAction::BusReset),
        _ => (FindingCode::NeedsReset, RecoveryAction::Unknown),
    })
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{BoardState, GaugeKind, GpuBasis, Limits, StrEnum, TelemetrySnapshot};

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
    fn every_gauge_that_gives_a_finding_has_words_for_it() {
        for &gauge in Gauge::ALL {
            let basis = match Rule::of(gauge) {
                Rule::Above { .. } | Rule::Lasting(_) => GpuBasis::Above { gauge, value: 1.0 },
                Rule::Rise { .. } => GpuBasis::Rose { gauge, rise: 1 },
                _ => continue,
            };
            let said = (gpufarm_report::wording::ENGLISH.basis)(&basis.into());
            assert!(!said.contains(gauge.word()), "{said}");
        }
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
