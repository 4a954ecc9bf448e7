//! Conversions, and arithmetic on pairs of 16-bit numbers. See `convert.cl`.

use gpufarm_kernels::{Target, Vendor, sources};

use super::{
    Family,
    operation::{Inputs, Operation, hip, operation, ptx},
};
use crate::compute::{
    expected::Expected,
    float::{BF16, E4M3, E5M2, F16, F32, Float, fused_multiply_add},
    isa::Isa,
};

const CONVERT: Family = Family { sources: &[sources::CONVERT], ..Family::DEFAULT };

pub const FAMILIES: &[Family] = &[
    Family {
        name: "convert/floats",
        about: "Conversions between f32, f16, bf16 and FP8, of every f32 in turn",
        operations: FLOATS,
        ..CONVERT
    },
    Family {
        name: "convert/integers",
        about: "Rounding, and conversions to and from integers, of every 32-bit value in turn",
        time: "4s",
        operations: INTEGERS,
        ..CONVERT
    },
    Family {
        name: "convert/packed",
        about: "Arithmetic on pairs of f16 and of bf16",
        needs: "packed 16-bit arithmetic that this back end can reach",
        operations: PACKED,
        relates_operands: true,
        ..CONVERT
    },
];

const FLOATS: &[Operation] = &[
    operation("f32_to_f16_pair", "ab", |x| narrow_pair(x, F16)),
    TO_BF16_PAIR,
    TO_BF16_PAIR.on("bc"),
    TO_BF16_PAIR.on("ca"),
    TO_BF16,
    TO_BF16.on("b"),
    TO_BF16.on("c"),
    operation("f32_to_e4m3_pair", "ab", |x| fp8_pair(x, E4M3)).only(has_fp8),
    operation("f32_to_e5m2_pair", "ab", |x| fp8_pair(x, E5M2)).only(has_fp8),
    operation("f16_to_f32", "a", |x| x.convert(F16, F32, x.floats(F16), x.floats(F16)[0])),
    operation("e4m3_to_f16_pair", "a", |x| {
        Expected::pair(
            16,
            [0, 8].map(|shift| Expected::rounded(F16, E4M3.decode(x.operands[0] >> shift))),
        )
    })
    .only(ptx::<89>),
];

const INTEGERS: &[Operation] = &[
    operation("f32_to_i32", "a", |x| truncate(x, i32::MIN.into(), i32::MAX.into())),
    operation("f32_to_u32", "b", |x| truncate(x, 0.0, u32::MAX.into())),
    operation("i32_to_f32", "a", |x| x.integer(|a, _, _| (a as i32 as f32).to_bits())),
    operation("u32_to_f32", "b", |x| x.integer(|a, _, _| (a as f32).to_bits())),
    operation("u32_to_f32_upwards", "a", |x| {
        let upwards =
            |a: u32| if f64::from(a as f32) < a.into() { (a as f32).next_up() } else { a as f32 };
        x.integer(|a, _, _| upwards(a).to_bits())
    })
    .only(ptx::<80>),
    operation("i64_to_f32", "abc", |x| {
        x.integer(|a, b, c| (((i64::from(a) << 32 | i64::from(b)) >> (c & 31)) as f32).to_bits())
    }),
    operation("round_to_even", "a", |x| round(x, f64::round_ties_even)),
    operation("round_down", "c", |x| round(x, f64::floor)),
];

const PACKED: &[Operation] = &[
    FMA_F16_PAIR,
    FMA_F16_PAIR.on("bca"),
    FMA_F16_PAIR.on("cab"),
    ADD_F16_PAIR,
    ADD_F16_PAIR.on("bc"),
    ADD_F16_PAIR.on("ca"),
    operation("multiply_f16_pair", "ac", |x| packed(x, F16, |a, b, _| a * b))
        .counting(2)
        .only(has_f16_pairs),
    operation("maximum_f16_pair", "ab", |x| packed(x, F16, maximum)).counting(2).only(ptx::<80>),
    operation("fma_bf16_pair", "abc", |x| packed(x, BF16, fused_multiply_add))
        .counting(4)
        .only(ptx::<80>),
    operation("add_bf16_pair", "ac", |x| packed(x, BF16, |a, b, _| fused_multiply_add(a, 1.0, b)))
        .counting(2)
        .only(ptx::<90>),
    operation("multiply_bf16_pair", "ab", |x| packed(x, BF16, |a, b, _| a * b))
        .counting(2)
        .only(ptx::<90>),
    operation("maximum_bf16_pair", "ab", |x| packed(x, BF16, maximum)).counting(2).only(ptx::<80>),
    operation("less_bf16_pair", "ab", |x| {
        let is_less = |[a, b, _]: [f64; 3]| Expected::exactly(if a < b { u16::MAX } else { 0 });
        Expected::pair(16, halves(x, BF16).map(is_less))
    })
    .counting(2)
    .only(ptx::<90>),
];

const TO_BF16_PAIR: Operation =
    operation("f32_to_bf16_pair", "ab", |x| narrow_pair(x, BF16)).only(ptx::<80>);

const TO_BF16: Operation =
    operation("f32_to_bf16", "a", |x| x.of_f32(|a, _| Expected::rounded(BF16, a))).only(ptx::<80>);

const FMA_F16_PAIR: Operation =
    operation("fma_f16_pair", "abc", |x| packed(x, F16, fused_multiply_add))
        .counting(4)
        .only(has_f16_pairs);

const ADD_F16_PAIR: Operation =
    operation("add_f16_pair", "ab", |x| packed(x, F16, |a, b, _| a + b))
        .counting(2)
        .only(has_f16_pairs);

fn has_fp8(target: &Target) -> bool {
    ptx::<89>(target) || Isa::of(target).cdna() >= 3
}

fn has_f16_pairs(target: &Target) -> bool {
    ptx::<80>(target) || (hip(target) && target.vendor == Vendor::Amd)
}

fn narrow_pair(inputs: &Inputs<'_>, format: Float) -> Expected {
    let [a, b, _] = inputs.floats(F32);
    Expected::pair(
        format.bits(),
        [a, b].map(|value| inputs.convert(F32, format, [value; 3], value)),
    )
}

/// PTX saturates. On AMD, what becomes of a value out of range depends on a mode.
fn fp8_pair(inputs: &Inputs<'_>, format: Float) -> Expected {
    let ([a, b, _], isa) = (inputs.floats(F32), Isa::of(inputs.target));
    let format = isa.fp8(format);
    let narrow = |value: f64| match isa {
        Isa::Ptx(_) => Expected::rounded(format, value.clamp(-format.largest(), format.largest())),
        _ if (format.smallest_normal()..=format.largest()).contains(&value.abs()) => {
            Expected::rounded(format, value)
        }
        _ => Expected::ANY,
    };
    Expected::pair(format.bits(), [a, b].map(narrow))
}

/// Only PTX is held to its saturation.
fn truncate(inputs: &Inputs<'_>, lowest: f64, highest: f64) -> Expected {
    let [a, ..] = inputs.floats(F32);
    if (lowest..=highest).contains(&a) || (ptx::<80>(inputs.target) && !a.is_nan()) {
        Expected::exactly(a.clamp(lowest, highest) as i64 as u32)
    } else {
        Expected::ANY
    }
}

/// Some libraries lose the sign of a zero.
fn round(inputs: &Inputs<'_>, function: fn(f64) -> f64) -> Expected {
    inputs.of_f32(|a, _| match function(a) {
        0.0 if !ptx::<80>(inputs.target) => Expected::Bits { value: 0, mask: !F32.sign_mask() },
        rounded => Expected::rounded(F32, rounded),
    })
}

fn halves(inputs: &Inputs<'_>, format: Float) -> [[f64; 3]; 2] {
    [0, 16].map(|shift| inputs.operands.map(|bits| format.decode(bits >> shift)))
}

fn packed(inputs: &Inputs<'_>, format: Float, compute: fn(f64, f64, f64) -> f64) -> Expected {
    let half =
        |operands @ [a, b, c]: [f64; 3]| inputs.convert(format, format, operands, compute(a, b, c));
    Expected::pair(16, halves(inputs, format).map(half))
}

/// As PTX has it: a number beats a NaN, and +0 beats -0.
fn maximum(a: f64, b: f64, _: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) }
}
