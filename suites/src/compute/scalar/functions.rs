//! Maths functions and division. See `functions.cl`.
//!
//! No vendor specifies its approximations bit for bit, so the host holds them only to bounds that
//! are several times those that PTX and OpenCL document.

use std::f64::consts::PI;

use gpufarm_kernels::sources;

use super::{
    Family,
    operation::{Inputs, Operation, operation, ptx},
};
use crate::compute::{
    expected::Expected,
    float::{F32, power_of_two},
};

pub const FAMILIES: &[Family] = &[
    Family {
        name: "functions/special",
        about: "exp2, log2, reciprocal, square roots, tanh, sine and cosine of every f32 in turn",
        time: "8s",
        sources: &[sources::FUNCTIONS],
        operations: &[
            operation("exp2", "a", |x| approximation(x, f64::exp2, FINE, 0.0)),
            operation("log2", "a", |x| approximation(x, f64::log2, FINE, power_of_two(FINE))),
            operation("reciprocal", "a", |x| approximation(x, f64::recip, FINE, 0.0)),
            operation("reciprocal_square_root", "a", |x| {
                approximation(x, |a| a.sqrt().recip(), FINE, 0.0)
            }),
            operation("square_root", "a", |x| approximation(x, f64::sqrt, FINE, 0.0)),
            operation("tanh", "a", |x| approximation(x, f64::tanh, COARSE, power_of_two(FINE))),
            operation("sine", "a", |x| trigonometric(x, f64::sin)),
            operation("cosine", "a", |x| trigonometric(x, f64::cos)),
        ],
        ..Family::DEFAULT
    },
    Family {
        name: "functions/division",
        about: "f32 and integer division",
        sources: &[sources::FUNCTIONS],
        operations: &[
            operation("divide_f32", "ab", |x| divide(x, x.floats(F32))),
            DIVIDE_MASKED,
            DIVIDE_MASKED.on("ba"),
            DIVIDE_MASKED.on("ac"),
            DIVIDE_MASKED.on("ca"),
            DIVIDE_MASKED.on("bc"),
            DIVIDE_MASKED.on("cb"),
            operation("divide_u32", "abc", |x| x.integer(|a, b, c| a / (b >> (c & 31) | 1))),
        ],
        ..Family::DEFAULT
    },
];

/// The exponents of the errors that are allowed.
const FINE: i32 = -18;
const COARSE: i32 = -9;

/// Approximations may flush and overflow a little early, so only values well within range count.
fn is_ordinary(value: f64) -> bool {
    (power_of_two(-124)..power_of_two(124)).contains(&value.abs())
}

fn bounded(operands: &[f64], value: f64, relative: i32, absolute: f64) -> Expected {
    if !operands.iter().chain([&value]).all(|&number| is_ordinary(number)) {
        return Expected::ANY;
    }
    Expected::Near {
        format: F32,
        value,
        tolerance: value.abs() * power_of_two(relative) + absolute,
    }
}

fn approximation(
    inputs: &Inputs<'_>,
    function: fn(f64) -> f64,
    relative: i32,
    absolute: f64,
) -> Expected {
    let [a, ..] = inputs.floats(F32);
    bounded(&[a], function(a), relative, absolute)
}

fn trigonometric(inputs: &Inputs<'_>, function: fn(f64) -> f64) -> Expected {
    let [a, ..] = inputs.floats(F32);
    if a.abs() <= PI {
        bounded(&[a], function(a), FINE, power_of_two(COARSE))
    } else {
        Expected::ANY
    }
}

const DIVIDE_MASKED: Operation = operation("divide_f32_masked", "ab", |x| {
    divide(x, x.operands.map(|bits| F32.decode(bits & 0x8fff_ffff | 0x3000_0000)))
});

fn divide(inputs: &Inputs<'_>, [a, b, _]: [f64; 3]) -> Expected {
    // A quotient of two f32 is never so near a tie that rounding it to f64 first would matter.
    if ptx::<80>(inputs.target) {
        Expected::rounded(F32, a / b)
    } else {
        bounded(&[a, b], a / b, FINE, 0.0)
    }
}
