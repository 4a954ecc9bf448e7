//! Device printf. It exercises the runtime's path from a running kernel to standard output:
//! its buffer, its atomics, and its formatting.

mod defects;
mod lines;

use gpufarm_kernels::{Arg, Backend, Grid, Kernel, Program, Vendor, args, sources};

use crate::framework::{Case, Check, Result, Stop, Trial};
use lines::Expected;

const GROUPS: usize = 14;
const GROUP: usize = 250;
const ITEMS: usize = GROUPS * GROUP;

const MESSAGES: [&str; 3] = [
    "All clear.",
    "Every work-item prints this line once, and the host counts the copies that reach it whole.",
    "A longer line takes more than one packet on some runtimes, so it shows whether the pieces of \
     different callers are kept apart.",
];
/// Above what one work-item prints, with a runtime's own records.
const BYTES_PER_ITEM: usize = 280;
/// Four times the text is enough on NVIDIA. Every case asks for the same, as only the first can.
const BUFFER_BYTES: usize = 4 * BYTES_PER_ITEM * ITEMS;

pub fn cases() -> Vec<Case> {
    [
        Case::node_wide(
            "printf/multi-device",
            "Each device in turn prints 11,667 lines, and all of them arrive whole",
            multi_device,
        ),
        Case::node_wide(
            "printf/all-at-once",
            "All devices print tagged lines together, and each line arrives once",
            all_at_once,
        ),
        Case::new(
            "printf/lines",
            "Each work-item's own line arrives once, and whole",
            numbered_lines,
        ),
        Case::new(
            "printf/formats",
            "Flags, widths, precisions and conversions print as in C",
            formats,
        ),
    ]
    .into_iter()
    .map(|case| case.programs(|_| [program()]).version(2))
    .chain(defects::cases())
    .map(|case| case.needs("groups of 250", |target| target.largest_group >= GROUP))
    .collect()
}

fn program() -> Program {
    let names = ["MESSAGE_0", "MESSAGE_1", "MESSAGE_2"].into_iter().zip(MESSAGES);
    names.fold(Program::new(sources::PRINTF), |program, (name, text)| {
        program.define_text(name, text)
    })
}

/// A kernel that prints, on a device whose buffer has been sized.
struct Printer {
    kernel: Kernel,
    /// How many groups' text the buffer holds.
    groups_at_once: usize,
}

impl Printer {
    fn new(trial: &Trial<'_>, program: &Program, name: &str) -> Result<Self> {
        // OpenCL's printf fills a buffer, and makes no call to the host.
        if trial.target().backend == Backend::Hip {
            trial.require_pcie_atomics()?;
        }
        let buffer = trial.device.reserve_printf(BUFFER_BYTES)?.unwrap_or(usize::MAX);
        match buffer / (GROUP * BYTES_PER_ITEM) {
            0 => Err(Stop::Unsupported(format!("the printf buffer holds only {buffer} bytes"))),
            groups_at_once => {
                Ok(Self { kernel: trial.device.kernel(program, name)?, groups_at_once })
            }
        }
    }

    /// Starts all the work-items: in one launch, unless a small buffer must be emptied on the way.
    fn start(&self, trial: &Trial<'_>, args: &[Arg<'_>]) -> Result {
        for first in (0..GROUPS).step_by(self.groups_at_once) {
            trial.device.stream().finish()?;
            let grid = Grid::groups(self.groups_at_once.min(GROUPS - first), GROUP);
            trial.launch(&self.kernel, grid, &[args![(first * GROUP) as u32], args].concat())?;
        }
        Ok(trial.device.stream().record().map(drop)?)
    }
}

/// Holds all that `launch` makes the device print against `expected`.
fn expect_printed(
    trial: &mut Trial<'_>,
    expected: &Expected,
    launch: impl FnOnce(&Trial<'_>) -> Result,
) -> Result {
    trial.stdout.take()?;
    launch(trial)?;
    trial.device.stream().finish()?;
    lines::compare(&mut trial.check, expected, trial.stdout.take()?.split_inclusive('\n'));
    Ok(())
}

/// The capture is checked after each device, so that a fault names its device. With D devices it
/// has then held each long message 3500·D times, and the short one 4667·D times.
fn multi_device(trials: &mut [Trial<'_>]) -> Result {
    let times = [ITEMS + ITEMS.div_ceil(3), ITEMS, ITEMS];
    let expected = MESSAGES.iter().map(|message| format!("{message}\n")).zip(times).collect();
    for trial in trials {
        trial.attempt(|trial| {
            let printer = Printer::new(trial, &program(), "messages")?;
            expect_printed(trial, &expected, |trial| printer.start(trial, &[]))
        });
    }
    Ok(())
}

fn tagged_lines(device: usize, salt: u32) -> Expected {
    let token = |item: u32| item.wrapping_add(salt).wrapping_mul(0x9e37_79b1);
    let line = |item| (format!("@{device} item {item} holds {:08x}\n", token(item)), 1);
    (0..ITEMS as u32).map(line).collect()
}

fn numbered_lines(trial: &mut Trial<'_>) -> Result {
    let (printer, salt) = (Printer::new(trial, &program(), "tagged")?, trial.random.u32());
    expect_printed(trial, &tagged_lines(0, salt), |trial| printer.start(trial, args![0u32, salt]))
}

fn all_at_once(trials: &mut [Trial<'_>]) -> Result {
    let Some(first) = trials.first_mut() else { return Ok(()) };
    let (stdout, salt) = (first.stdout, first.random.u32());
    let printers: Vec<_> = trials
        .iter_mut()
        .map(|trial| trial.attempt(|trial| Printer::new(trial, &program(), "tagged")))
        .collect();
    stdout.take()?;
    for (device, (trial, printer)) in (0u32..).zip(trials.iter_mut().zip(&printers)) {
        if let Some(printer) = printer {
            trial.attempt(|trial| printer.start(trial, args![device, salt]));
        }
    }
    let finished: Vec<_> = (0..trials.len())
        .filter(|&device| {
            trials[device].attempt(|trial| Ok(trial.device.stream().finish()?)).is_some()
        })
        .collect();

    let text = stdout.take()?;
    let expected: Vec<_> = finished.iter().map(|&device| tagged_lines(device, salt)).collect();
    let check_device = |(&device, expected)| {
        let own = lines::tagged_pieces(&text).filter(|piece| lines::tag(piece) == Some(device));
        let mut check = Check::default();
        lines::compare(&mut check, expected, own);
        check
    };
    let checks: Vec<_> = finished.iter().zip(&expected).map(check_device).collect();

    let spoilt = checks.iter().filter(|check| !check.mismatches.is_empty()).count();
    if spoilt > 1 && lines::same_bytes(&expected, &text) {
        let target = trials[0].target();
        if (target.vendor, target.backend) == (Vendor::Amd, Backend::OpenCl) {
            return Err(defects::known("it mixes the lines of different devices"));
        }
        let message = "every byte arrived, but the runtime mixed the lines of different devices";
        return Err(Stop::Error(message.into()));
    }
    for (device, check) in finished.into_iter().zip(checks) {
        // This is skipped after a device's fault, which may have cost the others their lines.
        trials[device].attempt(|trial| {
            trial.check.absorb(check);
            Ok(())
        });
    }
    // A stray is the fault of a device that lost a line, or else of nobody that can be named.
    match lines::tagged_pieces(&text)
        .find(|piece| lines::tag(piece).is_none_or(|tag| tag >= trials.len()))
    {
        Some(stray) if spoilt == 0 => {
            Err(Stop::Error(format!("no device should have printed {stray:?}")))
        }
        _ => Ok(()),
    }
}

fn formats(trial: &mut Trial<'_>) -> Result {
    let printer = Printer::new(trial, &program(), "formats")?;
    let (n, wide) = (1 + trial.random.below(0x7fff) as i32, trial.random.u64());
    let (minus, x, letter) = (-n, n as f32 / 8.0, char::from(b'a' + (n % 26) as u8));
    let expected = [
        format!("signed {n} {minus} -2147483648"),
        format!("unsigned {} {n:o} {n:x} {n:X}", minus.cast_unsigned()),
        format!("width [{n:8}] [{n:<8}] [{n:08}] [{minus:08}]"),
        format!("sign [+{n}] [{minus}]"),
        format!("alternate 0x{n:x} 0X{n:X} 0{n:o}"),
        format!("precision [{n:07}] [   {n:07}] [{n:07x}   ]"),
        format!("short {minus} {n}"),
        format!("long {} {wide} {wide:x}", wide.cast_signed()),
        format!("fixed {x:.6} -{x:.3} [{x:12.4}] [{x:<12.4}] [{x:+012.3}]"),
        "exponent 1.536000e+03 1.25E-01 0.5 4.1943e+06".to_owned(),
        format!("character [{letter}] [  b] [c  ]"),
        "string [farm]".to_owned(),
        "right [    farm]".to_owned(),
        "left [farm    ]".to_owned(),
        "cut [far]".to_owned(),
        format!("percent % {n}"),
    ];
    let expected = expected.into_iter().map(|line| (line + "\n", 1)).collect();
    let launch =
        |trial: &Trial<'_>| trial.launch(&printer.kernel, Grid::groups(1, 1), args![n, wide, x]);
    expect_printed(trial, &expected, launch)
}
