//! The known defects of ROCm's printf, each in a case of its own. An operator cannot mend them, so on
//! an AMD GPU a case that meets its defect is `unsupported`, which gates only a profile that requires it.

use gpufarm_kernels::{Grid, Program, Vendor, args, sources};

use super::{Printer, expect_printed};
use crate::framework::{Case, Result, Stop, Trial};

struct Defect {
    name: &'static str,
    about: &'static str,
    /// What ROCm does instead.
    defect: &'static str,
    expected: fn(i32) -> String,
}

const DEFECTS: [Defect; 4] = [
    Defect {
        name: "string-width",
        about: "The arguments after a string with a width print rightly",
        defect: "it steps over a string by its printed width, and loses the next argument",
        expected: |n| format!("[    farm] {n} {}\n", n + 1),
    },
    Defect {
        name: "several-strings",
        about: "Several strings in one call print rightly",
        defect: "it garbles several strings in one call",
        expected: |n| format!("[farm] [field] {n}\n"),
    },
    Defect {
        name: "blank-flag",
        about: "The blank flag puts a space before a positive number",
        defect: "it drops the blank flag",
        expected: |n| format!("[ {n}]\n"),
    },
    Defect {
        name: "trailing-percent",
        about: "A doubled percent sign after the last argument prints as one",
        defect: "it leaves a percent sign after the last argument doubled",
        expected: |n| format!("{n}%\n"),
    },
];

pub fn cases() -> impl Iterator<Item = Case> {
    DEFECTS.iter().map(|defect| {
        let name = format!("printf/known-defects/{}", defect.name);
        Case::new(&name, defect.about, |trial| probe(trial, defect)).programs(|_| [program()])
    })
}

fn program() -> Program {
    Program::new(sources::PRINTF_DEFECTS)
}

fn probe(trial: &mut Trial<'_>, defect: &Defect) -> Result {
    let printer = Printer::new(trial, &program(), &defect.name.replace('-', "_"))?;
    let n = 1 + trial.random.below(0x7fff) as i32;
    let launch = |trial: &Trial<'_>| trial.launch(&printer.kernel, Grid::groups(1, 1), args![n]);
    expect_printed(trial, &[((defect.expected)(n), 1)].into(), launch)?;
    if trial.check.mismatches.is_empty() || trial.target().vendor != Vendor::Amd {
        return Ok(());
    }
    trial.check = Default::default();
    Err(known(defect.defect))
}

pub fn known(defect: &str) -> Stop {
    Stop::Unsupported(format!("a known defect of ROCm's printf: {defect}"))
}
