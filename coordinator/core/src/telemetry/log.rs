//! The finding for each kind of line in the kernel's log.

use gpufarm_model::{
    Advice, FindingCode, LogKind, LogLine, NodeBasis, RawFinding, Severities, TelemetrySnapshot,
};

use super::xid;
use crate::evidence::Incident;

impl Incident {
    pub(crate) fn of(line: &LogLine, code: FindingCode, at: gpufarm_model::Timestamp) -> Self {
        let xid = line.xid.filter(|_| line.kind == LogKind::Xid);
        Self { code, at, xid, slot: None, line: line.text.clone() }
    }

    /// Whether a driver of the host's logged it, and not a GPU's.
    pub(crate) fn is_of_part(&self) -> bool {
        use FindingCode::*;
        matches!(
            self.code,
            PcieError
                | MachineCheck
                | HostMemoryError
                | PastErrors
                | AdapterAlarm
                | HostErrors
                | DriveFailed
        )
    }
}

pub(crate) fn meaning(
    line: &LogLine,
    snapshot: &TelemetrySnapshot,
    site: &Severities,
) -> Option<FindingCode> {
    use FindingCode as Code;
    let is_listed = || {
        snapshot.boards.iter().any(|board| line.pci.is_some_and(|pci| board.pci.same_board(pci)))
    };
    Some(match line.kind {
        LogKind::Xid => {
            let xid = line.xid?;
            let is_wanted = site.names_xid(xid).then_some(Code::DriverEvent);
            return xid::meaning(xid, &line.text).or(is_wanted);
        }
        // The switch's driver gives each SXid its severity.
        LogKind::Sxid if line.text.contains(", Fatal") => Code::FabricFailed,
        LogKind::Sxid | LogKind::RingReset => Code::DriverEvent,
        LogKind::OffTheBus => Code::OffTheBus,
        // A later attempt has started the GPU.
        LogKind::InitFailed if is_listed() => Code::DriverEvent,
        LogKind::InitFailed => Code::InitFailed,
        LogKind::Reset => Code::GpuWasReset,
        LogKind::ResetFailed => Code::NeedsReboot,
        LogKind::Uncorrectable => Code::UncorrectableError,
        LogKind::HiveError => Code::HiveError,
        LogKind::LinkError => Code::LinkDown,
        LogKind::PcieError => Code::LinkErrors,
        LogKind::BadPageLimit => Code::MemoryWornOut,
        LogKind::BadPageWarning => Code::MemoryWearing,
        LogKind::Overheated => Code::Overheated,
        LogKind::Throttled => Code::Throttled,
        LogKind::PcieUncorrected => Code::PcieError,
        LogKind::MachineCheck => Code::MachineCheck,
        LogKind::MemoryUncorrected => Code::HostMemoryError,
        // Their counters tell whether they go on.
        LogKind::PcieCorrected | LogKind::HostCorrected => Code::PastErrors,
        LogKind::AdapterAlarm => Code::AdapterAlarm,
        LogKind::DriveReset => Code::HostErrors,
        LogKind::DriveFailed => Code::DriveFailed,
    })
}

pub(crate) fn logged(incident: &Incident, site: &Severities) -> RawFinding {
    let finding = RawFinding::new(incident.code, NodeBasis::Logged(incident.line.clone()));
    site.apply(finding.advising(Advice::OfSignal), incident.xid)
}
