//! The finding for each kind of line in the kernel's log.

use gpufarm_model::{
    Advice, Finding, FindingCode, LogKind, LogLine, Severities, TelemetrySnapshot,
};

use super::xid;
use crate::evidence::Incident;

impl Incident {
    pub(crate) fn of(line: &LogLine, code: FindingCode, at: gpufarm_model::Timestamp) -> Self {
        let xid = line.xid.filter(|_| line.kind == LogKind::Xid);
        Self { code, at, xid, slot: None, line: line.text.clone() }
    }
}

pub(crate) fn meaning(
    line: &LogLine,
    snapshot: &TelemetrySnapshot,
    site: &Severities,
) -> Option<FindingCode> {
    use FindingCode as Code;
    let is_listed = || snapshot.boards.iter().any(|board| board.pci.same_board(line.pci));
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
    })
}

pub(crate) fn logged(incident: &Incident, site: &Severities) -> Finding {
    let finding = Finding::new(incident.code, format!("the kernel logged: {}", incident.line));
    site.apply(finding.advising(Advice::OfSignal), incident.xid)
}
