//! The lines of the kernel's log that are about a GPU.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use gpufarm_model::text::clip;
use gpufarm_model::{LibraryAttempt, LogKind, LogLine, PciAddress};

/// Bounds the work of one sample, however fast the kernel logs.
const RECORDS_PER_READ: usize = 100_000;

pub fn boot_id(root: &Path) -> std::io::Result<String> {
    Ok(fs::read_to_string(root.join("proc/sys/kernel/random/boot_id"))?.trim().into())
}

pub struct KernelLog {
    records: BufReader<File>,
    boot: String,
    /// The lines up to this one were reported before.
    cursor: Option<u64>,
    parser: Parser,
}

impl KernelLog {
    pub fn open(root: &Path, cursor: Option<u64>) -> (Option<Self>, LibraryAttempt) {
        let path = root.join("dev/kmsg");
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
        let log = opened.and_then(|file| {
            let boot = boot_id(root)?;
            // The kernel refuses a read that is shorter than its next record.
            let records = BufReader::with_capacity(16 << 10, file);
            Ok(Self { records, boot, cursor, parser: Parser::default() })
        });
        let cure = "to see Xid errors and GPU resets, run the agent as root or with CAP_SYSLOG";
        let attempt = LibraryAttempt {
            library: path.display().to_string(),
            answer: log.as_ref().map_or_else(ToString::to_string, |_| "readable".into()),
            cure: log.is_err().then(|| cure.into()),
        };
        (log.ok(), attempt)
    }

    /// The new lines. Of those that say the same of one GPU only the last is kept, since a dying
    /// one can log thousands a second.
    pub fn read(&mut self) -> Vec<LogLine> {
        let mut lines: Vec<LogLine> = Vec::new();
        for _ in 0..RECORDS_PER_READ {
            let mut record = Vec::new();
            match self.records.read_until(b'\n', &mut record) {
                // Records were overwritten before they were read, and the next read goes on.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Ok(0) | Err(_) => break,
                Ok(_) => {}
            }
            let line = self.parser.record(&self.boot, &String::from_utf8_lossy(&record));
            if let Some(line) = line.filter(|line| Some(line.sequence) > self.cursor) {
                let gist = |line: &LogLine| {
                    (line.pci, line.kind, line.xid, line.text.contains("Nonfatal"))
                };
                lines.retain(|earlier| gist(earlier) != gist(&line));
                lines.push(line);
            }
        }
        lines
    }
}

#[derive(Default)]
struct Parser {
    /// NVIDIA's driver may name a GPU two lines before it says what became of it.
    last_named: Option<PciAddress>,
}

impl Parser {
    /// Reads `PRIORITY,SEQUENCE,TIME,FLAGS;TEXT`.
    fn record(&mut self, boot: &str, record: &str) -> Option<LogLine> {
        let (header, text) = record.trim_end().split_once(';')?;
        let sequence = header.split(',').nth(1)?.parse().ok()?;
        let mut text = text.replace("\\x0a", " ");
        let (pci, kind, xid) = self.meaning(&text)?;
        clip(&mut text, 300);
        Some(LogLine { boot: boot.into(), sequence, pci, kind, xid, text })
    }

    fn meaning(&mut self, text: &str) -> Option<(PciAddress, LogKind, Option<u32>)> {
        if let Some((_, rest)) = text.split_once("NVRM: Xid (") {
            let (slot, rest) = rest.split_once("): ")?;
            let xid = rest.split([',', ' ']).next()?.parse().ok()?;
            // In MIG mode the instance follows the slot.
            let slot = slot.split(' ').next()?;
            return Some((slot.trim_start_matches("PCI:").parse().ok()?, LogKind::Xid, Some(xid)));
        }
        if text.contains("NVRM:") {
            self.last_named = slot_in(text).or(self.last_named);
            let fell = text.contains("fallen off the bus");
            return Some((self.last_named.filter(|_| fell)?, LogKind::OffTheBus, None));
        }
        let slot = slot_in(text).filter(|_| text.contains("amdgpu"))?;
        let counts_none = |word: &str| text.contains(&format!(" {word} uncorrectable"));
        let kind = if text.contains("GPU reset begin") {
            LogKind::Reset
        } else if text.contains("device lost from bus") {
            LogKind::OffTheBus
        } else if text.contains("uncorrectable hardware error")
            && !counts_none("0")
            && !counts_none("no")
        {
            LogKind::Uncorrectable
        } else {
            return None;
        };
        Some((slot, kind, None))
    }
}

fn slot_in(text: &str) -> Option<PciAddress> {
    let words = text
        .split_whitespace()
        .map(|word| word.trim_start_matches("PCI:").trim_end_matches([':', ',']));
    words.filter(|word| word.matches(':').count() == 2).find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(texts: &[&str], cursor: Option<u64>) -> Vec<String> {
        let root = tempfile::TempDir::new().unwrap();
        let records =
            texts.iter().zip(1..).map(|(text, number)| format!("4,{number},99,-;{text}\n"));
        for (file, text) in
            [("dev/kmsg", records.collect()), ("proc/sys/kernel/random/boot_id", String::new())]
        {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let lines = KernelLog::open(root.path(), cursor).0.unwrap().read();
        lines.iter().map(|l| format!("{} {} {} {:?}", l.sequence, l.pci, l.kind, l.xid)).collect()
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
            assert_eq!(read(texts, None), [found]);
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
        assert_eq!(read(&texts, None), [""; 0]);
    }

    #[test]
    fn old_lines_and_repeats_are_not_reported() {
        let [a, b] = ["NVRM: Xid (PCI:0000:05:00): 48,", "NVRM: Xid (PCI:0000:05:00): 13,"];
        assert_eq!(read(&[a, b, b, b], Some(1)), ["4 0000:05:00.0 xid Some(13)"]);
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
            assert_eq!((line.sequence, line.pci.bus, line.xid), (2, bus, Some(xid)));
            assert!(line.text.len() <= 300);
        }
    }
}
