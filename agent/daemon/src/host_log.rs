//! The lines of the kernel's log that are about the host: PCIe, CPUs, memory, adapters and drives.

use gpufarm_model::{LogKind, PciAddress};

use crate::kernel_log::slot_in;

/// The bit of a machine check's status that says that the error was not corrected.
const UNCORRECTED: u64 = 1 << 61;

#[derive(Default)]
pub struct HostParser {
    /// Whether the firmware's latest error record, whose lines follow its severity, was corrected.
    is_corrected: Option<bool>,
}

impl HostParser {
    /// What kind of line it is, and which device it names.
    pub fn meaning(&mut self, text: &str) -> Option<(Option<PciAddress>, LogKind)> {
        use LogKind::*;
        let has = |words: &str| text.contains(words);
        let kind = if let Some((_, severity)) = text.split_once("PCIe Bus Error: severity=") {
            if severity.starts_with("Correct") { PcieCorrected } else { PcieUncorrected }
        } else if let Some((_, report)) = text.split_once("[Hardware Error]: ") {
            self.hardware_error(report.trim_start())?
        } else if let Some((_, report)) = text.split_once("EDAC MC") {
            match report.split(' ').nth(2)? {
                "UE" => MemoryUncorrected,
                "CE" => HostCorrected,
                _ => return None,
            }
        } else if has("Uncorrected hardware memory error") {
            MemoryUncorrected
        } else if has("insufficient power on the PCIe slot")
            || (has("Port module event") && has("High Temperature"))
        {
            AdapterAlarm
        } else if !text.starts_with("nvme ") {
            return None;
        } else if has("Disabling device after reset failure") || has("Removing after probe failure")
        {
            DriveFailed
        } else if has("timeout, reset controller") || has("controller is down; will reset") {
            DriveReset
        } else {
            return None;
        };
        let names_device = matches!(kind, PcieCorrected | PcieUncorrected | AdapterAlarm);
        Some((slot_in(text).filter(|_| names_device), kind))
    }

    /// A line of a machine check, or of an error record from the firmware.
    fn hardware_error(&mut self, report: &str) -> Option<LogKind> {
        use LogKind::*;
        if report.contains(": Machine Check") {
            let status = u64::from_str_radix(report.rsplit(' ').next()?, 16).ok()?;
            return Some(if status & UNCORRECTED == 0 { HostCorrected } else { MachineCheck });
        }
        // AMD's decoder words the same status.
        if report.starts_with("CPU:") && report.contains("_STATUS[") {
            return Some(if report.contains("|UE|") { MachineCheck } else { HostCorrected });
        }
        if let Some(severity) = report.strip_prefix("event severity: ") {
            self.is_corrected = Some(!matches!(severity, "fatal" | "recoverable"));
            return None;
        }
        let section = report.strip_prefix("section_type: ").unwrap_or_default();
        let [corrected, uncorrected] = if section == "memory error" {
            [HostCorrected, MemoryUncorrected]
        } else if section.ends_with("processor error") {
            [HostCorrected, MachineCheck]
        } else if report.starts_with("device_id: ") {
            [PcieCorrected, PcieUncorrected]
        } else {
            return None;
        };
        Some(if self.is_corrected? { corrected } else { uncorrected })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_told_apart_and_laid_on_the_device_that_it_names() {
        let lines = [
            (
                "pcieport 0000:15:01.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer, (Receiver ID)",
                "pcie_uncorrected 0000:15:01.0",
            ),
            (
                "mlx5_core 0000:1a:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer",
                "pcie_uncorrected 0000:1a:00.0",
            ),
            (
                "nvme 0000:2d:00.0: PCIe Bus Error: severity=Correctable, type=Physical Layer",
                "pcie_corrected 0000:2d:00.0",
            ),
            ("pcieport 0000:15:01.0: AER: Corrected error received: 0000:1a:00.0", ""),
            (
                "mce: [Hardware Error]: CPU 7: Machine Check Exception: 5 Bank 1: bd80000000100134",
                "machine_check",
            ),
            (
                "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 13: 8c00004000010090",
                "host_corrected",
            ),
            ("mce: [Hardware Error]: Machine check events logged", ""),
            (
                "[Hardware Error]: CPU:2 (19:11:1) MC21_STATUS[Over|UE|MiscV|AddrV|-|-]: 0xfc20",
                "machine_check",
            ),
            (
                "[Hardware Error]: CPU:2 (19:11:1) MC21_STATUS[Over|CE|MiscV|AddrV|-|-]: 0xdc20",
                "host_corrected",
            ),
            (
                "EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0 (channel:0)",
                "memory_uncorrected",
            ),
            ("EDAC MC1: 12 CE memory scrubbing error on DIMM_A1 (channel:0)", "host_corrected"),
            ("EDAC MC0: Giving out device to module i10nm_edac controller Intel_10nm", ""),
            ("{1}[Hardware Error]:   section_type: memory error", ""),
            ("{2}[Hardware Error]: event severity: corrected", ""),
            ("{2}[Hardware Error]:   section_type: memory error", "host_corrected"),
            ("{3}[Hardware Error]: event severity: fatal", ""),
            ("{3}[Hardware Error]:   section_type: PCIe error", ""),
            ("{3}[Hardware Error]:   device_id: 0000:9a:00.0", "pcie_uncorrected 0000:9a:00.0"),
            (
                "mlx5_core 0000:5e:00.0: Port module event[error]: module 0, Cable error, High Temperature",
                "adapter_alarm 0000:5e:00.0",
            ),
            ("mlx5_core 0000:5e:00.0: Port module event: module 0, Cable plugged", ""),
            ("nvme nvme3: I/O 12 QID 0 timeout, reset controller", "drive_reset"),
            ("nvme nvme3: Disabling device after reset failure: -19", "drive_failed"),
        ];
        let mut parser = HostParser::default();
        for (line, meaning) in lines {
            let found = parser.meaning(line).map(|(pci, kind)| match pci {
                Some(pci) => format!("{kind} {pci}"),
                None => kind.to_string(),
            });
            assert_eq!(found.unwrap_or_default(), meaning, "{line}");
        }
    }
}
