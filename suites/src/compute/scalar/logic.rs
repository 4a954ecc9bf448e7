//! Minimum, compare, select and bit operations. See `logic.cl`.

use gpufarm_kernels::sources;

use super::{
    Family,
    operation::{Inputs, Operation, hip, operation, ptx},
};
use crate::compute::{expected::Expected, float::F32};

const LOGIC: Family = Family { sources: &[sources::LOGIC], ..Family::DEFAULT };

pub const FAMILIES: &[Family] = &[
    Family {
        name: "convert/compare",
        about: "Minimum, maximum, compare and select",
        time: "4s",
        operations: COMPARE,
        relates_operands: true,
        ..LOGIC
    },
    Family {
        name: "convert/bits",
        about: "Shifts, permutes and other bit operations, and the bit counts of every 32-bit value in turn",
        time: "4s",
        operations: BITS,
        ..LOGIC
    },
];

const COMPARE: &[Operation] = &[
    operation("minimum_f32", "ab", |x| extreme(x, f64::min)),
    operation("maximum_f32", "ac", |x| extreme(x, f64::max)),
    operation("maximum_f32", "cb", |x| extreme(x, f64::max)),
    SELECT_F32,
    SELECT_F32.on("bca"),
    SELECT_F32.on("cab"),
    IS_LESS,
    IS_LESS.on("ca"),
    operation("minimum_i32", "ab", |x| x.integer(|a, b, _| (a as i32).min(b as i32) as u32)),
    MAXIMUM_U32,
    MAXIMUM_U32.on("cb"),
    SELECT_I32,
    SELECT_I32.on("cab"),
    operation("select_by_parity", "abc", |x| {
        x.integer(|a, b, c| if (a < b) ^ (b < c) ^ ((c as i32) < a as i32) { b } else { c })
    }),
];

const BITS: &[Operation] = &[
    operation("majority", "abc", |x| x.integer(|a, b, c| a & b | a & c | b & c)),
    operation("shift_left", "ab", |x| x.integer(|a, b, _| a.wrapping_shl(b))),
    operation("shift_right_signed", "ac", |x| {
        x.integer(|a, b, _| (a as i32).wrapping_shr(b) as u32)
    }),
    operation("funnel_shift", "abc", |x| {
        x.integer(|a, b, c| ((u64::from(a) << 32 | u64::from(b)) >> (c & 31)) as u32)
    }),
    COUNT_ONES,
    COUNT_ONES.on("b"),
    COUNT_ONES.on("c"),
    LEADING_ZEROS,
    LEADING_ZEROS.on("b"),
    LEADING_ZEROS.on("c"),
    ABSOLUTE,
    ABSOLUTE.on("b"),
    ABSOLUTE.on("c"),
    REVERSE_BITS,
    REVERSE_BITS.on("b"),
    REVERSE_BITS.on("c"),
    PERMUTE_BYTES,
    PERMUTE_BYTES.on("bac"),
    PERMUTE_BYTES.on("cab"),
    operation("dot_i8", "abc", |x| x.integer(dot_i8)).only(ptx::<80>),
];

const SELECT_F32: Operation = operation("select_less_f32", "abc", |x| {
    x.of_f32(|a, b| Expected::exactly(x.operands[if a < b { 2 } else { 0 }]))
});
const IS_LESS: Operation =
    operation("is_less_f32", "ab", |x| x.of_f32(|a, b| Expected::rounded(F32, f64::from(a < b))))
        .only(ptx::<80>);
const MAXIMUM_U32: Operation = operation("maximum_u32", "ac", |x| x.integer(|a, b, _| a.max(b)));
const SELECT_I32: Operation = operation("select_less_i32", "abc", |x| {
    x.integer(|a, b, c| if (a as i32) < b as i32 { c } else { a })
});
const COUNT_ONES: Operation = operation("count_ones", "a", |x| x.integer(|a, _, _| a.count_ones()));
const LEADING_ZEROS: Operation =
    operation("leading_zeros", "a", |x| x.integer(|a, _, _| a.leading_zeros()));
const ABSOLUTE: Operation =
    operation("absolute", "a", |x| x.integer(|a, _, _| (a as i32).unsigned_abs()));
const REVERSE_BITS: Operation =
    operation("reverse_bits", "a", |x| x.integer(|a, _, _| a.reverse_bits())).only(hip);
const PERMUTE_BYTES: Operation =
    operation("permute_bytes", "abc", |x| x.integer(permute_bytes)).only(hip);

/// Devices differ on signalling NaNs, and on which of two zeros is the smaller.
fn extreme(inputs: &Inputs<'_>, choose: fn(f64, f64) -> f64) -> Expected {
    inputs.of_f32(|a, b| {
        let is_open = a.is_nan() || b.is_nan() || (a == 0.0 && b == 0.0);
        if is_open { Expected::ANY } else { Expected::rounded(F32, choose(a, b)) }
    })
}

fn permute_bytes(a: u32, b: u32, selectors: u32) -> u32 {
    let bytes = (u64::from(b) << 32 | u64::from(a)).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| bytes[(selectors >> shift & 7) as usize]))
}

fn dot_i8(a: u32, b: u32, c: u32) -> u32 {
    let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    c.wrapping_add_signed(pairs.map(|(a, b)| i32::from(a as i8) * i32::from(b as i8)).sum())
}
