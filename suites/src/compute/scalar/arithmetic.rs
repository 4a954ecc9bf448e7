//! The integer, f32 and f64 pipelines. See `arithmetic.cl`.

use gpufarm_kernels::{Target, sources};

use super::{
    Family,
    operation::{Inputs, Operation, operation},
};
use crate::compute::{
    expected::Expected,
    float::{F32, F64, Float, fused_multiply_add},
    vote::{fold, scramble},
};

pub const CHAIN_STEPS: usize = 16;

const ARITHMETIC: Family = Family {
    sources: &[sources::ARITHMETIC],
    version: 2,
    time: "1s",
    relates_operands: true,
    ..Family::DEFAULT
};

pub const FAMILIES: &[Family] = &[
    Family {
        name: "int",
        about: "Integer multiplication and addition, with long carries",
        operations: INT,
        ..ARITHMETIC
    },
    Family {
        name: "f32",
        about: "f32 multiply-adds over all exponents, alone and in chains",
        operations: &[
            operation("fma_f32", "abc", |x| x.float(F32, fused_multiply_add)).counting(2),
            operation("fma_f32", "cba", |x| x.float(F32, fused_multiply_add)).counting(2),
            operation("fma_chain_f32", "abc", chain_f32).counting(4 * CHAIN_STEPS),
            operation("fma_chain_f32", "cab", chain_f32).counting(4 * CHAIN_STEPS),
        ],
        ..ARITHMETIC
    },
    Family {
        name: "f64",
        about: "f64 arithmetic and conversions over all exponents",
        needs: "f64",
        operations: DOUBLE,
        word_bytes: 8,
        ..ARITHMETIC
    },
    Family {
        name: "convert/add-multiply",
        about: "f32 addition and multiplication, with denormals and cancellation",
        version: 1,
        time: "2s",
        operations: &[
            operation("add_f32", "ab", |x| x.float(F32, |a, b, _| a + b)),
            operation("add_f32", "ac", |x| x.float(F32, |a, b, _| a + b)),
            operation("add_f32", "cb", |x| x.float(F32, |a, b, _| a + b)),
            operation("multiply_f32", "ac", |x| x.float(F32, |a, b, _| a * b)),
            operation("multiply_f32", "ab", |x| x.float(F32, |a, b, _| a * b)),
            operation("multiply_f32", "cb", |x| x.float(F32, |a, b, _| a * b)),
        ],
        ..ARITHMETIC
    },
];

const INT: &[Operation] = &[
    operation("multiply_add", "abc", |x| x.integer(|a, b, c| a.wrapping_mul(b).wrapping_add(c)))
        .counting(2),
    operation("multiply_high", "ab", |x| {
        x.integer(|a, b, _| ((u64::from(a) * u64::from(b)) >> 32) as u32)
    }),
    operation("multiply_add_wide", "abc", |x| {
        x.integer(|a, b, c| {
            fold_u64(((i64::from(a as i32) * i64::from(b as i32)) as u64).wrapping_add(join(c, a)))
        })
    })
    .counting(2),
    operation("add_three", "abc", |x| x.integer(|a, b, c| a.wrapping_add(b).wrapping_sub(c)))
        .counting(2),
    operation("add_wide", "abc", |x| {
        x.integer(|a, b, c| fold_u64(join(b, a).wrapping_add(join(a, c))))
    }),
    operation("shift_add", "ab", |x| x.integer(|a, b, _| (a << 7).wrapping_add(b))).counting(2),
    operation("multiply_chain", "abc", |x| x.integer(multiply_chain)).counting(5 * CHAIN_STEPS),
    operation("uniform_datapath", "a", |x| x.integer(|a, _, _| a ^ uniform_datapath(x.uniform))),
];

const DOUBLE: &[Operation] = &[
    operation("fma_f64", "abc", |x| x.float(F64, f64::mul_add)).counting(2).only(has_f64),
    operation("multiply_f64", "ab", |x| x.float(F64, |a, b, _| a * b)).only(has_f64),
    operation("add_f64", "ab", |x| x.float(F64, |a, b, _| a + b)).only(has_f64),
    operation("add_f64", "ac", |x| x.float(F64, |a, b, _| a + b)).only(has_f64),
    operation("select_less_f64", "abc", |x| {
        let ([a, b, _], [_, _, c]) = (x.floats(F64), x.operands);
        if x.may_flush(F64, &[a, b]) {
            Expected::ANY
        } else {
            Expected::exactly(if a < b { c } else { !c })
        }
    })
    .only(has_f64),
    operation("f64_to_f32", "b", |x| x.convert(F64, F32, x.floats(F64), x.floats(F64)[0]))
        .only(has_f64),
    operation("f32_to_f64", "a", |x| {
        let value = F32.decode(x.operands[0] >> 32);
        x.convert(F32, F64, [value; 3], value)
    })
    .only(has_f64),
    operation("fma_chain_f64", "abc", |x| chain(x, F64, f64::mul_add))
        .counting(4 * CHAIN_STEPS)
        .only(has_f64),
];

fn has_f64(target: &Target) -> bool {
    target.f64
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn fold_u64(wide: u64) -> u32 {
    fold((wide >> 32) as u32, wide as u32)
}

fn multiply_chain(mut a: u32, b: u32, mut c: u32) -> u32 {
    for _ in 0..CHAIN_STEPS {
        a = a.wrapping_add(b.wrapping_mul(c));
        c = c.rotate_left(13) ^ b.wrapping_mul(a);
    }
    c
}

fn uniform_datapath(uniform: u32) -> u32 {
    let x = scramble(uniform);
    let y = x.wrapping_mul(x).wrapping_add(uniform);
    let chosen = if x < y { x.swap_bytes() } else { y >> (x & 31) };
    fold_u64(u64::from(chosen) * u64::from(y) + u64::from(x)) ^ (y.count_ones() + x.leading_zeros())
}

fn chain_f32(inputs: &Inputs<'_>) -> Expected {
    chain(inputs, F32, |a, b, c| f64::from((a as f32).mul_add(b as f32, c as f32)))
}

fn chain(inputs: &Inputs<'_>, format: Float, fma: impl Fn(f64, f64, f64) -> f64) -> Expected {
    let ([a, b, c], fraction) = (inputs.operands, (1 << format.fraction_bits) - 1);
    let factor = format.decode(b & fraction | format.encode(0.5));
    let (mut x, mut y) =
        (format.decode(a), format.decode(a ^ c & (format.sign_mask() | (2 * fraction + 1))));
    let mut may_flush = inputs.may_flush(format, &[x, y]);
    for _ in 0..CHAIN_STEPS {
        x = fma(factor, y, x);
        y = fma(-factor, x, y);
        may_flush |= inputs.may_flush(format, &[x, y]);
    }
    if may_flush { Expected::ANY } else { Expected::rounded(format, y) }
}
