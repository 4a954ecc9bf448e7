//! A row of the operations' tables, and what its reference is given.

use gpufarm_kernels::{Backend, Target};

use crate::compute::{
    expected::Expected,
    float::{F32, Float},
    isa::Isa,
};

pub struct Operation {
    /// As in the device file.
    pub name: &'static str,
    /// Which of a set's operands it takes, in their order, as in `"ac"`.
    pub operands: &'static str,
    /// What the host expects of it.
    pub reference: fn(&Inputs<'_>) -> Expected,
    pub is_available: fn(&Target) -> bool,
    /// How many operations it counts as in a rate. A multiply-add is two.
    pub count: usize,
}

pub const fn operation(
    name: &'static str,
    operands: &'static str,
    reference: fn(&Inputs<'_>) -> Expected,
) -> Operation {
    Operation { name, operands, reference, is_available: |_| true, count: 1 }
}

impl Operation {
    pub const fn only(self, is_available: fn(&Target) -> bool) -> Self {
        Self { is_available, ..self }
    }

    /// The same on other operands of the set. Each repeat gives a rare defect another chance.
    pub const fn on(self, operands: &'static str) -> Self {
        Self { operands, ..self }
    }

    pub const fn counting(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Its operands out of a set's `a`, `b` and `c`. The first stands in for any that it does not take.
    pub fn pick<T: Copy>(&self, set: &[T]) -> [T; 3] {
        let names = self.operands.as_bytes();
        [0, 1, 2].map(|place| set[usize::from(names.get(place).unwrap_or(&names[0]) - b'a')])
    }
}

/// Whether PTX of this compute capability may be used.
pub fn ptx<const CAPABILITY: u32>(target: &Target) -> bool {
    Isa::of(target).ptx() >= CAPABILITY
}

pub fn hip(target: &Target) -> bool {
    target.backend == Backend::Hip
}

pub struct Inputs<'a> {
    pub operands: [u64; 3],
    pub target: &'a Target,
    pub item: usize,
    pub group: usize,
    /// The word that all work-items share in the round.
    pub uniform: u32,
    /// Any work-item's operand `a`.
    pub a_of: &'a dyn Fn(usize) -> u32,
}

impl Inputs<'_> {
    pub fn words(&self) -> [u32; 3] {
        self.operands.map(|bits| bits as u32)
    }

    pub fn integer(&self, compute: impl FnOnce(u32, u32, u32) -> u32) -> Expected {
        let [a, b, c] = self.words();
        Expected::exactly(compute(a, b, c))
    }

    pub fn floats(&self, format: Float) -> [f64; 3] {
        self.operands.map(|bits| format.decode(bits))
    }

    /// PTX specifies what becomes of denormals. Elsewhere a device may flush them to zero.
    pub fn may_flush(&self, format: Float, values: &[f64]) -> bool {
        !ptx::<80>(self.target) && values.iter().any(|&value| format.is_denormal(value))
    }

    /// A correctly rounded operation from one format to another.
    pub fn convert(&self, from: Float, to: Float, operands: [f64; 3], result: f64) -> Expected {
        if self.may_flush(from, &operands) || self.may_flush(to, &[result]) {
            Expected::ANY
        } else {
            Expected::rounded(to, result)
        }
    }

    /// A correctly rounded operation within one format.
    pub fn float(&self, format: Float, compute: impl FnOnce(f64, f64, f64) -> f64) -> Expected {
        let operands @ [a, b, c] = self.floats(format);
        self.convert(format, format, operands, compute(a, b, c))
    }

    /// An operation that looks at f32 operands, and gives bits.
    pub fn of_f32(&self, compute: impl FnOnce(f64, f64) -> Expected) -> Expected {
        let [a, b, _] = self.floats(F32);
        if self.may_flush(F32, &[a, b]) { Expected::ANY } else { compute(a, b) }
    }
}
