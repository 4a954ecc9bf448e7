//! The lines of the kernel's log that are about the hardware. The agent reads them itself, so that no call
//! into a driver that hangs can hide them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use gpufarm_model::text::clip;
use gpufarm_model::{LibraryAttempt, LogKind, LogLine, PciAddress};
use gpufarm_pipe::system_root;
use rustix::fs::OFlags;

use crate::host_log::HostParser;

/// Bounds the work of one read, however fast the kernel logs.
const RECORDS_PER_READ: usize = 100_000;
const LINES_PER_READ: usize = 1024;
/// A part can correct errors for months on end, and its counters tell how many.
const CORRECTED_INTERVAL: Duration = Duration::from_secs(3600);

/// amdgpu's messages, in lower case. The first that a line contains decides.
const AMDGPU: [(&str, Option<LogKind>); 23] = [
    ("errevent_athub_interrupt", Some(LogKind::HiveError)),
    ("uncorrectable error detected in umc", Some(LogKind::Uncorrectable)),
    ("poison is consumed", Some(LogKind::Uncorrectable)),
    ("poison consumption is issued", Some(LogKind::Uncorrectable)),
    ("reaches threshold value", Some(LogKind::BadPageLimit)),
    ("exceed threshold", Some(LogKind::BadPageLimit)),
    ("% of threshold", Some(LogKind::BadPageWarning)),
    ("device lost from bus", Some(LogKind::OffTheBus)),
    ("pci error: detected callback", Some(LogKind::PcieError)),
    ("fatal error during gpu init", Some(LogKind::InitFailed)),
    // The error that caused this reset has its own line, which may name another GPU of the hive.
    ("gpu reset begin!. source: 2", None),
    // An operator asked for this one.
    ("gpu reset begin!. source: 5", None),
    ("gpu reset begin", Some(LogKind::Reset)),
    ("asic reset failed", Some(LogKind::ResetFailed)),
    ("gpu recovery failed", Some(LogKind::ResetFailed)),
    ("pcie error recovery failed", Some(LogKind::ResetFailed)),
    (" ring reset", Some(LogKind::RingReset)),
    ("but soft recovered", Some(LogKind::RingReset)),
    ("over temperature range", Some(LogKind::Overheated)),
    ("critical temperature fault", Some(LogKind::Overheated)),
    // A sound board under load sits at its power limit.
    ("gpu is throttled, expect performance decrease. ppt.", None),
    ("gpu is throttled", Some(LogKind::Throttled)),
    ("thermal throttling temperature reached", Some(LogKind::Throttled)),
];

/// The kernel's boot id, or an empty one if it cannot be read.
pub fn boot_id() -> String {
    read_boot_id(&system_root()).unwrap_or_default()
}

fn read_boot_id(root: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(root.join("proc/sys/kernel/random/boot_id"))?.trim().into())
}

pub struct KernelLog {
    records: BufReader<File>,
    boot: String,
    parser: Parser,
    /// When a corrected error of each part was last passed on.
    corrected: BTreeMap<Option<PciAddress>, Instant>,
}

impl KernelLog {
    pub fn open(root: &Path) -> io::Result<Self> {
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(root.join("dev/kmsg"))?;
        // The kernel refuses a read that is shorter than its next record.
        let records = BufReader::with_capacity(16 << 10, file);
        Ok(Self {
            records,
            boot: read_boot_id(root)?,
            parser: Parser::default(),
            corrected: BTreeMap::new(),
        })
    }

    /// Whether the log can be read, as a source of telemetry.
    pub fn attempt(root: &Path) -> LibraryAttempt {
        let error = Self::open(root).err();
        let hint = "to see Xid errors and GPU resets, run the agent as root or with CAP_SYSLOG";
        LibraryAttempt {
            library: root.join("dev/kmsg").display().to_string(),
            answer: error.as_ref().map_or("readable".into(), ToString::to_string),
            hint: error.map(|_| hint.into()),
        }
    }

    /// The new lines, in order. Of those that say the same of one GPU only the last is kept, since a
    /// dying one can log thousands a second.
    pub fn read(&mut self) -> Vec<LogLine> {
        let mut latest = BTreeMap::new();
        for _ in 0..RECORDS_PER_READ {
            let mut record = Vec::new();
            match self.records.read_until(b'\n', &mut record) {
                // Records were overwritten before they were read, and the next read goes on.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Ok(0) | Err(_) => break,
                Ok(_) => {}
            }
            if let Some(line) = self.parser.record(&self.boot, &String::from_utf8_lossy(&record)) {
                latest.insert((line.pci, line.kind, line.xid, variant(&line.text)), line);
            }
            if latest.len() == LINES_PER_READ {
                break;
            }
        }
        let mut lines = Vec::from_iter(latest.into_values());
        self.corrected.retain(|_, told| told.elapsed() < CORRECTED_INTERVAL);
        lines.retain(|line| {
            let is_corrected = matches!(line.kind, LogKind::PcieCorrected | LogKind::HostCorrected);
            let is_news = !is_corrected || !self.corrected.contains_key(&line.pci);
            if is_corrected && is_news {
                self.corrected.insert(line.pci, Instant::now());
            }
            is_news
        });
        lines.sort_by_key(|line| line.sequence);
        lines
    }
}

/// What sets lines with one number apart: whether they are fatal, and NVLink's reason.
fn variant(text: &str) -> Option<String> {
    let reason = text.split_once("(0x").and_then(|(_, status)| status.get(..8)).unwrap_or_default();
    text.contains(" Fatal").then(|| reason.into())
}

#[derive(Default)]
struct Parser {
    /// NVIDIA's driver may name a GPU two lines before it says what became of it.
    last_named: Option<PciAddress>,
    host: HostParser,
}

impl Parser {
    /// Reads `PRIORITY,SEQUENCE,TIME,FLAGS;TEXT`.
    fn record(&mut self, boot: &str, record: &str) -> Option<LogLine> {
        let (header, text) = record.trim_end().split_once(';')?;
        let sequence = header.split(',').nth(1)?.parse().ok()?;
        let mut text = text.replace("\\x0a", " ");
        let of_host = self.host.meaning(&text).map(|(pci, kind)| (pci, kind, None));
        let of_gpu = || self.meaning(&text).map(|(pci, kind, xid)| (Some(pci), kind, xid));
        let (pci, kind, xid) = of_host.or_else(of_gpu)?;
        clip(&mut text, 300);
        Some(LogLine { boot: boot.into(), sequence, pci, kind, xid, text })
    }

    fn meaning(&mut self, text: &str) -> Option<(PciAddress, LogKind, Option<u32>)> {
        if let Some((_, rest)) = text.split_once("NVRM: Xid (") {
            return numbered(rest, LogKind::Xid);
        }
        // Further lines with the same number only add data.
        if let Some((_, rest)) = text.split_once(": SXid (") {
            let has_severity = rest.contains(", Fatal") || rest.contains(", Non-fatal");
            return numbered(rest, LogKind::Sxid).filter(|_| has_severity);
        }
        if text.contains("NVRM:") {
            self.last_named = slot_in(text).or(self.last_named);
            let events = [
                ("fallen off the bus", LogKind::OffTheBus),
                ("RmInitAdapter failed", LogKind::InitFailed),
            ];
            let (_, kind) = events.into_iter().find(|(words, _)| text.contains(words))?;
            return Some((self.last_named?, kind, None));
        }
        let slot = slot_in(text).filter(|_| text.contains("amdgpu"))?;
        Some((slot, amdgpu(text)?, None))
    }
}

/// Reads `PCI:0000:05:00): 79, …`. In MIG mode the instance follows the slot.
fn numbered(text: &str, kind: LogKind) -> Option<(PciAddress, LogKind, Option<u32>)> {
    let (slot, rest) = text.split_once("): ")?;
    let number = rest.split([',', ' ']).next()?.parse().ok()?;
    Some((slot.split(' ').next()?.trim_start_matches("PCI:").parse().ok()?, kind, Some(number)))
}

fn amdgpu(text: &str) -> Option<LogKind> {
    let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((_, kind)) = AMDGPU.into_iter().find(|(words, _)| text.contains(words)) {
        return kind;
    }
    if text.contains("gpu reset(") && text.contains(") failed") {
        return Some(LogKind::ResetFailed);
    }
    // As in `2 new uncorrectable hardware errors detected in umc block`. A total is no news.
    let kinds = [" uncorrectable hardware error", " deferred hardware error"];
    let (before, after) = kinds.into_iter().find_map(|kind| text.split_once(kind))?;
    let count = before.trim_end_matches(" new").rsplit([' ', '}']).next()?.parse::<u64>().ok()?;
    let kind = if after.contains("xgmi") { LogKind::LinkError } else { LogKind::Uncorrectable };
    (count > 0 && !after.contains("in total")).then_some(kind)
}

pub fn slot_in(text: &str) -> Option<PciAddress> {
    let words = text
        .split_whitespace()
        .map(|word| word.trim_start_matches("PCI:").trim_end_matches([':', ',']));
    words.filter(|word| word.matches(':').count() == 2).find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(texts: &[&str]) -> Vec<String> {
        let root = tempfile::TempDir::new().unwrap();
        let records =
            texts.iter().zip(1..).map(|(text, number)| format!("4,{number},99,-;{text}\n"));
        for (file, text) in
            [("dev/kmsg", records.collect()), ("proc/sys/kernel/random/boot_id", String::new())]
        {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let lines = KernelLog::open(root.path()).unwrap().read();
        lines
            .iter()
            .map(|l| format!("{} {} {} {:?}", l.sequence, l.pci.unwrap(), l.kind, l.xid))
            .collect()
    }

    #[test]
    fn finds_the_gpu_and_the_event_in_each_form_of_line() {
        for (texts, found) in [
            (
                &["NVRM: Xid (PCI:0000:05:00): 79, pid=1, GPU has fallen off the bus."][..],
                "1 0000:05:00.0 xid Some(79)",
            ),
            (&["NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7"], "1 0000:01:00.0 xid Some(94)"),
            (&["NVRM: Xid (0000:c1:00): 48, DBE"], "1 0000:c1:00.0 xid Some(48)"),
            (
                &["NVRM: GPU 0000:18:00.0: GPU has fallen off the bus."],
                "1 0000:18:00.0 off_the_bus None",
            ),
            (
                &[
                    "NVRM: The NVIDIA GPU 0000:18:00.0",
                    "NVRM: (PCI ID: 10de:2330) installed",
                    "NVRM: fallen off the bus and",
                ],
                "3 0000:18:00.0 off_the_bus None",
            ),
            (
                &["NVRM: The NVIDIA GPU 0000:18:00.0\\x0aNVRM: fallen off the bus"],
                "1 0000:18:00.0 off_the_bus None",
            ),
            (&["amdgpu 0000:3b:00.0: amdgpu: GPU reset begin!"], "1 0000:3b:00.0 reset None"),
            (
                &["amdgpu 0000:3b:00.0: amdgpu: 2 uncorrectable hardware errors detected"],
                "1 0000:3b:00.0 uncorrectable None",
            ),
        ] {
            assert_eq!(read(texts), [found]);
        }
    }

    #[test]
    fn other_lines_are_passed_over() {
        let texts = [
            "pcieport 0000:00:01.0: AER: uncorrectable hardware error",
            "amdgpu 0000:3b:00.0: amdgpu: 0 uncorrectable hardware errors detected",
            "amdgpu 0000:3b:00.0: amdgpu: [gfxhub] no-retry page fault",
            "NVRM: loading NVIDIA UNIX x86_64 Kernel Module at 12:01:02",
            "NVRM: Xid (",
        ];
        assert_eq!(read(&texts), [""; 0]);
    }

    #[test]
    fn repeats_are_dropped_but_a_fatal_line_is_not_hidden_by_a_lesser_one() {
        let [a, b] = ["NVRM: Xid (PCI:0000:05:00): 48,", "NVRM: Xid (PCI:0000:05:00): 13,"];
        assert_eq!(
            read(&[b, a, b]),
            ["2 0000:05:00.0 xid Some(48)", "3 0000:05:00.0 xid Some(13)"]
        );
        let link = ["Fatal (0x004505c6", "Fatal (0x02600011", "Nonfatal (0x004505c6"];
        let link = link.map(|end| format!("NVRM: Xid (PCI:0000:05:00): 149, NETIR_LINK_EVT {end}"));
        assert_eq!(read(&link.each_ref().map(String::as_str)).len(), 3);
    }

    #[test]
    fn each_of_amdgpus_messages_has_its_kind() {
        use LogKind::*;
        for (text, kind) in [
            (
                "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
                Some(HiveError),
            ),
            (
                "{1} Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
                Some(HiveError),
            ),
            (
                "{2}socket: 1, die: 0, 1 new uncorrectable hardware errors detected in umc block",
                Some(Uncorrectable),
            ),
            (
                "{2}socket: 1, die: 0, 4 new deferred hardware errors detected in umc block",
                Some(Uncorrectable),
            ),
            ("{2}1 uncorrectable hardware errors detected in xgmi_wafl block", Some(LinkError)),
            (
                "{2}socket: 1, die: 0, 1 uncorrectable hardware errors detected in total in umc block",
                None,
            ),
            ("{2}socket: 1, die: 0, 9 new correctable hardware errors detected in umc block", None),
            ("Uncorrectable error detected in UMC inst: 1, chan_idx: 2", Some(Uncorrectable)),
            ("RAS records:130 exceed threshold:128", Some(BadPageLimit)),
            ("RAS records:120 exceeds 90% of threshold:128", Some(BadPageWarning)),
            ("WARN: GPU is throttled, expect performance decrease. PPT.", None),
            ("WARN: GPU is throttled, expect performance decrease. PPT and HBM.", Some(Throttled)),
            (
                "WARN: GPU is throttled, expect performance decrease. Prochot and PPT.",
                Some(Throttled),
            ),
            ("ERROR: GPU over temperature range(SW CTF) detected!", Some(Overheated)),
            ("ERROR: GPU HW Critical Temperature Fault(aka CTF) detected!", Some(Overheated)),
            ("GPU reset begin!. Source:  1", Some(Reset)),
            ("GPU reset begin!. Source:  5", None),
            ("GPU reset(2) failed with error -62", Some(ResetFailed)),
            ("GPU reset(2) succeeded!", None),
            ("Starting comp_1.0.0 ring reset", Some(RingReset)),
            ("Fatal error during GPU init", Some(InitFailed)),
        ] {
            assert_eq!(amdgpu(&format!("amdgpu 0000:18:00.0: amdgpu: {text}")), kind, "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn an_xid_is_found_whatever_is_logged_around_it(
            bus: u8,
            xid: u32,
            tail in "\\PC{0,400}",
            before in "(NVRM: |Xid \\(|PCI:|0000:3b:00|\\): |amdgpu |fallen off the bus|[0-9,;é ]){0,9}",
        ) {
            let mut parser = Parser::default();
            parser.record("", &before);
            parser.record("", &format!("4,1,99,-;{before}"));
            let record = format!("4,2,99,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {xid}, {tail}\n");
            let line = parser.record("", &record).unwrap();
            assert_eq!((line.sequence, line.pci.unwrap().bus, line.xid), (2, bus, Some(xid)));
            assert!(line.text.len() <= 300);
        }
    }
}
