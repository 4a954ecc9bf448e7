//! The faults that can be planted, and the text that carries them between processes.

use std::time::Duration;

/// Smaller buffers hold a case's bookkeeping, and a [`Cell`] never lies in one.
pub const LARGE_ALLOCATION: usize = 1 << 20;

/// What is wrong with a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One bit flips in the middle of everything that is read back.
    WrongBit,
    /// One bit flips in the middle of every write from the host of [`LARGE_ALLOCATION`] bytes or more.
    WrongWrite,
    /// One bit flips in the middle of every copy between buffers.
    WrongCopy,
    /// Every launch succeeds and does nothing.
    IdleLaunch,
    /// Launches of the kernel with this name succeed and do nothing.
    IdleKernel(String),
    /// Every launch answers with this OpenCL error.
    LaunchError(i32),
    /// A launch blocks until the fault is cleared.
    Hang,
    /// A launch writes 256 MiB each to standard output and standard error, and then hangs.
    Flood,
    /// A launch aborts the process.
    Crash,
    /// Every launch takes this much longer.
    Slow(Duration),
    /// The runtime does not list the device.
    Hidden,
    /// No fault of hardware: the device passes for an AMD GPU under ROCm, with the defects of its printf.
    Rocm,
    /// One line of what each launch prints is damaged.
    Printf(LineFault),
    /// One bit of a word of memory keeps its value, whatever a launch wrote.
    StuckBit { cell: Cell, bit: u8, value: bool },
    /// Two addresses share one word of memory.
    Alias(Cell, Cell),
    /// The device runs kernels as if their source had `replace` in place of `find`, which is how a
    /// single wrong product or one bad compute unit is planted. Plant it before the kernels are
    /// compiled. The patched program never reaches a kernel cache.
    Patch { find: String, replace: String },
}

/// What happens to a printed line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFault {
    Lost,
    Doubled,
    /// The next line lands in the middle of it.
    Torn,
}

/// A 32-bit word of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// Counts the device's live buffers of at least [`LARGE_ALLOCATION`] bytes, oldest first.
    pub allocation: usize,
    /// In bytes.
    pub offset: usize,
}

/// Source text holds any character but this one.
const SEPARATOR: char = '\0';

impl Fault {
    pub(crate) fn encode(&self) -> String {
        macro_rules! fields {
            ($($field:expr),+) => { [$($field.to_string()),+].join(&SEPARATOR.to_string()) };
        }
        match self {
            Self::WrongBit => fields!("wrong-bit"),
            Self::WrongWrite => fields!("wrong-write"),
            Self::WrongCopy => fields!("wrong-copy"),
            Self::IdleLaunch => fields!("idle-launch"),
            Self::IdleKernel(name) => fields!("idle-kernel", name),
            Self::LaunchError(code) => fields!("launch-error", code),
            Self::Hang => fields!("hang"),
            Self::Flood => fields!("flood"),
            Self::Crash => fields!("crash"),
            Self::Slow(delay) => fields!("slow", delay.as_micros()),
            Self::Hidden => fields!("hidden"),
            Self::Rocm => fields!("rocm"),
            Self::Printf(LineFault::Lost) => fields!("lost-line"),
            Self::Printf(LineFault::Doubled) => fields!("doubled-line"),
            Self::Printf(LineFault::Torn) => fields!("torn-line"),
            Self::StuckBit { cell, bit, value } => {
                fields!("stuck-bit", cell.allocation, cell.offset, bit, value)
            }
            Self::Alias(a, b) => fields!("alias", a.allocation, a.offset, b.allocation, b.offset),
            Self::Patch { find, replace } => fields!("patch", find, replace),
        }
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        let cell = |allocation: &str, offset: &str| {
            Some(Cell { allocation: allocation.parse().ok()?, offset: offset.parse().ok()? })
        };
        Some(match *text.split(SEPARATOR).collect::<Vec<_>>() {
            ["wrong-bit"] => Self::WrongBit,
            ["wrong-write"] => Self::WrongWrite,
            ["wrong-copy"] => Self::WrongCopy,
            ["idle-launch"] => Self::IdleLaunch,
            ["idle-kernel", name] => Self::IdleKernel(name.into()),
            ["launch-error", code] => Self::LaunchError(code.parse().ok()?),
            ["hang"] => Self::Hang,
            ["flood"] => Self::Flood,
            ["crash"] => Self::Crash,
            ["slow", micros] => Self::Slow(Duration::from_micros(micros.parse().ok()?)),
            ["hidden"] => Self::Hidden,
            ["rocm"] => Self::Rocm,
            ["lost-line"] => Self::Printf(LineFault::Lost),
            ["doubled-line"] => Self::Printf(LineFault::Doubled),
            ["torn-line"] => Self::Printf(LineFault::Torn),
            ["stuck-bit", allocation, offset, bit, value] => Self::StuckBit {
                cell: cell(allocation, offset)?,
                bit: bit.parse().ok()?,
                value: value.parse().ok()?,
            },
            ["alias", a, a_offset, b, b_offset] => {
                Self::Alias(cell(a, a_offset)?, cell(b, b_offset)?)
            }
            ["patch", find, replace] => Self::Patch { find: find.into(), replace: replace.into() },
            _ => return None,
        })
    }
}

impl LineFault {
    /// `text` with its middle line damaged, or `None` if it has no line.
    pub(crate) fn damage(self, text: &[u8]) -> Option<Vec<u8>> {
        let mut lines: Vec<&[u8]> = text.split_inclusive(|&byte| byte == b'\n').collect();
        let middle = lines.len().checked_sub(1)? / 2;
        let line = lines[middle];
        match self {
            Self::Lost => drop(lines.remove(middle)),
            Self::Doubled => lines.insert(middle, line),
            Self::Torn => {
                let (head, tail) = line.split_at(line.len() / 2);
                lines[middle] = head;
                lines.insert((middle + 2).min(lines.len()), tail);
            }
        }
        Some(lines.concat()).filter(|damaged| damaged != text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_survives_the_trip_between_processes() {
        let cell = Cell { allocation: 1, offset: 4096 };
        for fault in [
            Fault::WrongBit,
            Fault::WrongWrite,
            Fault::WrongCopy,
            Fault::IdleLaunch,
            Fault::IdleKernel("merge".into()),
            Fault::LaunchError(-5),
            Fault::Hang,
            Fault::Flood,
            Fault::Crash,
            Fault::Slow(Duration::from_millis(20)),
            Fault::Hidden,
            Fault::Printf(LineFault::Lost),
            Fault::Printf(LineFault::Doubled),
            Fault::Printf(LineFault::Torn),
            Fault::StuckBit { cell, bit: 31, value: true },
            Fault::Alias(cell, Cell { allocation: 0, offset: 8 }),
            Fault::Patch { find: "a\nb".into(), replace: String::new() },
        ] {
            assert_eq!(Fault::decode(&fault.encode()), Some(fault));
        }
    }

    #[test]
    fn the_middle_line_is_damaged() {
        let damage = |fault: LineFault| {
            String::from_utf8(fault.damage(b"aaa\nbbb\nccc\n").unwrap()).unwrap()
        };
        assert_eq!(damage(LineFault::Lost), "aaa\nccc\n");
        assert_eq!(damage(LineFault::Doubled), "aaa\nbbb\nbbb\nccc\n");
        assert_eq!(damage(LineFault::Torn), "aaa\nbbccc\nb\n");
        assert_eq!(LineFault::Lost.damage(b""), None);
    }
}
