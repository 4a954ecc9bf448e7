//! NVIDIA's Xid catalogue, with our finding for each entry. `docs/reference/telemetry.md` is made from this.

use gpufarm_model::FindingCode::{self, *};

use super::gauges::recovery_action;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XidRule {
    Finding(FindingCode),
    /// It is no finding, and no notice either.
    Silent,
    /// The line names the driver's new recovery action.
    RecoveryAction,
    /// The line of an NVLink 5 error says how grave it is, and at which end.
    NvLink5,
}

use XidRule::{Finding, Silent};

#[rustfmt::skip]
pub const XIDS: &[(&[u32], XidRule, &str)] = &[
    (&[8, 11, 13, 25, 31, 32, 69, 80, 137], Silent, "An application's own fault"),
    (&[43, 45, 174], Silent, "A channel was stopped or cleaned up, after another error or a kill"),
    (&[63, 106, 107, 162], Silent, "A row remap, which `remap_pending` shows; test messages; a return to normal"),
    (&[48, 95, 140, 171, 172], Finding(UncorrectableError), "An uncorrectable ECC error"),
    (&[94], Finding(ContainedError), "A contained uncorrectable error"),
    (&[64], Finding(RemapFailed), "A row could not be remapped"),
    (&[92], Finding(MemoryWearing), "A high rate of corrected errors"),
    (&[157, 161], Finding(MemoryWearing), "A unit or a memory channel could not be retired"),
    (&[79], Finding(OffTheBus), "The GPU fell off the bus"),
    (&[54], Finding(PowerFault), "Auxiliary power is not connected"),
    (&[46, 109, 158], Finding(NeedsReset), "The GPU timed out"),
    (&[62, 110, 119, 120, 143], Finding(NeedsReset), "A microcontroller halted, faulted or could not start"),
    (&[156], Finding(NeedsReset), "A unit was retired"),
    (&[151], Finding(NeedsReboot), "A key could not be rotated"),
    (&[154], XidRule::RecoveryAction, "The driver asks for a recovery action"),
    (&[74, 136, 155], Finding(LinkDown), "NVLink failed, or could not be trained"),
    (&[144, 145, 146, 147, 148, 149, 150], XidRule::NvLink5, "An NVLink 5 error"),
    (&[37, 38, 44, 66, 67, 78, 141, 152, 153], Finding(DriverEvent), "An error of the driver, its firmware or a vGPU"),
    (&[39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135], Finding(DriverEvent), "A copy engine's error"),
    (&[60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139, 142], Finding(DriverEvent), "A video or image engine's error"),
    (&[93, 160], Finding(DriverEvent), "InfoROM wear; a memory channel was retired"),
    (&[121, 159, 173], Finding(DriverEvent), "An error on the link to a Grace CPU"),
    (&[163, 164, 165], Finding(DriverEvent), "Power smoothing is off, or worn"),
    (&[166, 167, 168, 169, 170, 175, 176], Finding(DriverEvent), "Newer errors, for which the catalogue gives no action"),
];

pub(super) fn meaning(xid: u32, text: &str) -> Option<FindingCode> {
    match XIDS.iter().find(|(xids, ..)| xids.contains(&xid)) {
        None => Some(UnknownXid),
        Some((_, Silent, _)) => None,
        Some((_, Finding(code), _)) => Some(*code),
        Some((_, XidRule::NvLink5, _)) => Some(nvlink5(xid, text)),
        Some((_, XidRule::RecoveryAction, _)) => match hex_after(text, " to 0x") {
            Some(action) => recovery_action(action).map(|(code, _)| code),
            None => Some(DriverEvent),
        },
    }
}

/// Reads a line such as `NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 0x00000000 …)`.
fn nvlink5(xid: u32, text: &str) -> FindingCode {
    // The link corrected it. If it calls for a reset after all, Xid 154 follows.
    if text.contains("Nonfatal") {
        return DriverEvent;
    }
    let is_link_event = xid == 149 && text.contains("NETIR_LINK_");
    let reason = hex_after(text, "(0x").filter(|_| is_link_event).map(|info| (info >> 20) & 0x3f);
    match reason {
        // The catalogue lays these on the device at the link's other end.
        Some(0x15 | 0x20..=0x25) => FabricFailed,
        // The host or its software took the link down.
        Some(0x26 | 0x28) => DriverEvent,
        _ => LinkDown,
    }
}

fn hex_after(text: &str, marker: &str) -> Option<u32> {
    let digits = text.split_once(marker)?.1.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    u32::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_xid_is_in_two_rows() {
        let all: Vec<_> = XIDS.iter().flat_map(|(xids, ..)| *xids).collect();
        assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), all.len());
    }

    #[test]
    fn an_applications_own_xid_is_silent_and_an_unknown_one_is_not() {
        assert_eq!([8, 13, 31, 32, 43, 45, 69].map(|xid| meaning(xid, "")), [None; 7]);
        assert_eq!(meaning(999, ""), Some(UnknownXid));
    }

    #[test]
    fn a_recovery_action_is_read_from_its_line() {
        let changed =
            |to| meaning(154, &format!("GPU recovery action changed from 0x1 (A) to {to}"));
        assert_eq!(changed("0x2 (Node Reboot Required)"), Some(NeedsReboot));
        assert_eq!(changed("0x4 (Drain and Reset)"), Some(NeedsReset));
        assert_eq!(changed("0x0 (None)"), None);
    }

    #[test]
    fn an_nvlink_error_marks_the_end_that_has_it() {
        let down =
            |info| meaning(149, &format!("NETIR_LINK_EVT Fatal XC0 i0 Link 08 ({info} 0x0)"));
        assert_eq!(down("0x004505c6"), Some(LinkDown));
        assert_eq!(down("0x021505c6"), Some(FabricFailed));
        assert_eq!(down("0x02600011"), Some(DriverEvent));
        assert_eq!(meaning(145, "RLW_SRC_TRACK Fatal XC1 (0x02600007)"), Some(LinkDown));
        assert_eq!(meaning(145, "RLW_SRC_TRACK Nonfatal XC0"), Some(DriverEvent));
    }
}
