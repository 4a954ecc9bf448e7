//! Hopper's kinds of instruction, and the PTX that becomes each.

use std::collections::BTreeSet;

/// The kinds that Nsight Compute counted in `deploy/site-tests/pytorch_step.py`. `opcodes.sh` makes the list.
const TRAINING_STEP: &str = include_str!("../training-step.txt");

pub struct Kind {
    /// As in SASS.
    pub name: &'static str,
    pub unit: &'static str,
    /// Globs of the PTX opcodes that ptxas turns into it.
    pub ptx: &'static [&'static str],
    /// Whether its operands have 32 bits or more, so that a trigger on their values can fire.
    pub has_wide_operands: bool,
}

const fn kind(unit: &'static str, name: &'static str, ptx: &'static [&'static str]) -> Kind {
    Kind { name, unit, ptx, has_wide_operands: true }
}

const fn narrow(unit: &'static str, name: &'static str, ptx: &'static [&'static str]) -> Kind {
    Kind { has_wide_operands: false, ..kind(unit, name, ptx) }
}

const INTEGER: &str = "Integer and logic";
const FLOAT: &str = "f32 and f64";
const PACKED: &str = "Packed 16-bit";
const CONVERT: &str = "Conversions";
const SPECIAL: &str = "Special functions";
const TENSOR: &str = "Tensor cores";
const WARP: &str = "Shuffles and votes";
const MEMORY: &str = "Loads, stores and atomics";

/// The kinds that occur in every kernel come first. Those with no PTX of their own, such as the
/// uniform datapath's and the barriers', are absent, as are the copy engine's, whose results pass
/// through no register.
pub const KINDS: &[Kind] = &[
    kind(INTEGER, "IMAD", &["mad.lo.[su]*", "mul.lo.[su]*", "mul.hi.[su]*", "mul.wide.[su]*"]),
    kind(INTEGER, "IADD3", &["add.[su][36][24]", "sub.[su][36][24]"]),
    kind(INTEGER, "LOP3", &["and.b*", "or.b*", "xor.b*", "not.b*"]),
    kind(INTEGER, "SHF", &["shf.*", "shl.*", "shr.*"]),
    kind(INTEGER, "ISETP", &["setp.*.[sub][36][24]"]),
    kind(INTEGER, "SEL", &["selp.[sub]*"]),
    narrow(INTEGER, "PLOP3", &["and.pred", "or.pred", "xor.pred"]),
    kind(INTEGER, "PRMT", &["prmt.*"]),
    kind(INTEGER, "VIMNMX", &["min.[su]32", "max.[su]32"]),
    kind(INTEGER, "IABS", &["abs.s32"]),
    kind(INTEGER, "POPC", &["popc.*"]),
    kind(INTEGER, "FLO", &["clz.*", "bfind.*"]),
    kind(INTEGER, "BREV", &["brev.*"]),
    kind(FLOAT, "FFMA", &["fma.*.f32"]),
    kind(FLOAT, "FADD", &["add*.f32", "sub*.f32"]),
    kind(FLOAT, "FMUL", &["mul*.f32"]),
    kind(FLOAT, "FMNMX", &["min*.f32", "max*.f32"]),
    kind(FLOAT, "FSETP", &["setp.*.f32"]),
    kind(FLOAT, "FSET", &["set.*.f32.f32"]),
    kind(FLOAT, "FSEL", &["selp.f32"]),
    kind(FLOAT, "FCHK", &["div.rn.f32"]),
    kind(FLOAT, "DFMA", &["fma.*.f64"]),
    kind(FLOAT, "DADD", &["add*.f64", "sub*.f64"]),
    kind(FLOAT, "DMUL", &["mul*.f64"]),
    kind(FLOAT, "DSETP", &["setp.*.f64"]),
    kind(PACKED, "HFMA2", &["fma.*.f16x2"]),
    kind(PACKED, "HFMA2.BF16", &["fma.*.bf16x2"]),
    kind(PACKED, "HADD2", &["add*.f16x2"]),
    kind(PACKED, "HADD2.BF16", &["add*.bf16x2"]),
    kind(PACKED, "HMUL2", &["mul*.f16x2"]),
    kind(PACKED, "HMUL2.BF16", &["mul*.bf16x2"]),
    kind(CONVERT, "F2FP.BF16", &["cvt.rn.bf16x2.f32"]),
    kind(CONVERT, "F2FP.F16", &["cvt.rn.f16x2.f32"]),
    kind(CONVERT, "F2FP.E4M3", &["cvt.*.e4m3x2.f32"]),
    kind(CONVERT, "F2F", &["cvt.rn.bf16.f32", "cvt.rn.f32.f64", "cvt.f64.f32"]),
    kind(CONVERT, "F2I", &["cvt.r?i.[su]*.f32"]),
    kind(CONVERT, "I2F", &["cvt.rp.f32.[su]32", "cvt.r?.f32.[su]64"]),
    kind(CONVERT, "I2FP", &["cvt.rn.f32.[su]32"]),
    kind(CONVERT, "FRND", &["cvt.r?i.f32.f32"]),
    kind(SPECIAL, "MUFU.EX2", &["ex2.approx*"]),
    kind(SPECIAL, "MUFU.LG2", &["lg2.approx*"]),
    kind(SPECIAL, "MUFU.RCP", &["rcp.approx*"]),
    kind(SPECIAL, "MUFU.RSQ", &["rsqrt.approx*"]),
    kind(SPECIAL, "MUFU.SQRT", &["sqrt.approx*"]),
    kind(SPECIAL, "MUFU.TANH", &["tanh.approx*"]),
    kind(SPECIAL, "MUFU.SIN", &["sin.approx*"]),
    kind(SPECIAL, "MUFU.COS", &["cos.approx*"]),
    kind(TENSOR, "HGMMA.BF16", &["wgmma.mma_async.*.bf16"]),
    kind(TENSOR, "HGMMA.TF32", &["wgmma.mma_async.*.tf32"]),
    kind(TENSOR, "QGMMA", &["wgmma.mma_async.*.e?m?"]),
    kind(TENSOR, "HMMA.BF16", &["mma.*.bf16.f32"]),
    kind(TENSOR, "HMMA.TF32", &["mma.*.tf32.f32"]),
    kind(WARP, "SHFL", &["shfl.*"]),
    narrow(WARP, "VOTE", &["vote.*"]),
    kind(WARP, "REDUX", &["redux.*"]),
    kind(MEMORY, "LDG", &["ld.global.*", "ld.volatile.global.*"]),
    kind(MEMORY, "STG", &["st.global.*"]),
    kind(MEMORY, "LDS", &["ld.shared.*", "ld.volatile.shared.*"]),
    kind(MEMORY, "STS", &["st.shared.*"]),
    kind(MEMORY, "LDL", &["ld.local.*"]),
    kind(MEMORY, "STL", &["st.local.*"]),
    kind(MEMORY, "LD", &["ld.shared::cluster.*"]),
    kind(MEMORY, "ST", &["st.shared::cluster.*"]),
    narrow(MEMORY, "LDC", &["ld.const.*"]),
    kind(MEMORY, "LDSM", &["ldmatrix.*"]),
    kind(MEMORY, "STSM", &["stmatrix.*"]),
    kind(MEMORY, "STAS", &["st.async.*"]),
    kind(MEMORY, "LDGSTS", &["cp.async.c?.*"]),
    kind(MEMORY, "ATOMS", &["atom.shared.*"]),
    kind(MEMORY, "ATOMG", &["atom.global.exch.*", "atom.global.cas.*", "atom.global.xor.*"]),
    kind(MEMORY, "REDG", &["atom.global.add.*", "red.global.*"]),
];

/// Every kind of instruction of the training step, whether or not a defect can be planted in it.
pub fn training_step() -> BTreeSet<&'static str> {
    TRAINING_STEP.lines().filter(|line| !line.starts_with('#')).collect()
}

/// The kinds that defects are drawn from.
pub fn of_training_step() -> impl Iterator<Item = &'static Kind> {
    let executed = training_step();
    KINDS.iter().filter(move |kind| executed.contains(kind.name))
}

impl Kind {
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let globs: Vec<_> =
            self.ptx.iter().map(|glob| glob::Pattern::new(glob).expect("a valid glob")).collect();
        move |opcode| globs.iter().any(|glob| glob.matches(opcode))
    }
}
