//! The operands of the matrix products, as `matrix_operands.cl` makes them.

use std::array;

use bytemuck::{Pod, Zeroable};

use crate::{
    compute::{
        float::{self, Float, Specials},
        isa::Isa,
        vote::scramble,
    },
    framework::Random,
};

pub const SLICES: usize = 4;
pub const SLICE_WORDS: usize = 8;
/// The rounds that share a right matrix, and a band of exponents on each side.
pub const EPOCH_ROUNDS: u64 = 64;
pub const BANDS: usize = 4096;
/// The fraction bits of an exact product's two factors together. With a binade of spread on each
/// side, a sum of 256 then fits in 22 bits, which leaves two to spare for units that align their
/// terms before they add.
const EXACT_FRACTION_BITS: u32 = 10;

/// In the order of `matrix_operands.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    Tf32,
    E4m3,
    E5m2,
    Int8,
    F64,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
            Self::E4m3 => "fp8-e4m3",
            Self::E5m2 => "fp8-e5m2",
            Self::Int8 => "int8",
            Self::F64 => "f64",
        }
    }

    /// How an element is stored, unless it is an integer.
    pub fn float(self, isa: Isa) -> Option<Float> {
        match self {
            Self::F16 => Some(float::F16),
            Self::Bf16 => Some(float::BF16),
            Self::Tf32 => Some(float::F32),
            Self::E4m3 => Some(isa.fp8(float::E4M3)),
            Self::E5m2 => Some(isa.fp8(float::E5M2)),
            Self::Int8 => None,
            Self::F64 => Some(float::F64),
        }
    }

    pub fn element_bits(self) -> u32 {
        self.float(Isa::Portable).map_or(8, Float::bits)
    }

    pub fn slice_length(self) -> usize {
        SLICE_WORDS * 32 / self.element_bits() as usize
    }

    /// How a floating-point sum is stored.
    pub fn accumulator(self) -> Float {
        if self == Self::F64 { float::F64 } else { float::F32 }
    }

    pub fn sum_bytes(self) -> usize {
        self.accumulator().bits() as usize / 8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Short significands and near exponents, so that no partial sum is rounded.
    Exact,
    /// Random significands and all exponents, so that sums are rounded in the unit's own way.
    FullRange,
}

/// The bits of a word that are random, and those that are set.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Band {
    random_bits: u32,
    set_bits: u32,
}

impl Band {
    /// The bands of the left and the right matrix. Their operands are finite, and their sums
    /// cannot overflow, which would hide a wrong product.
    pub fn pair(format: Format, isa: Isa, data: Data, random: &mut Random) -> [Self; 2] {
        let Some(float) = format.float(isa) else {
            return [Self { random_bits: u32::MAX, set_bits: 0 }; 2];
        };
        let (exponents, limit) = (1 << float.exponent_bits, format.accumulator().bias);
        let (spread, fractions, stored_exponents, products) = match data {
            Data::Exact => {
                let widest = float.fraction_bits.min(EXACT_FRACTION_BITS);
                let left =
                    widest - random.below((2 * widest - EXACT_FRACTION_BITS + 1) as usize) as u32;
                (1, [left, EXACT_FRACTION_BITS - left], 2..exponents - 2, 27 - limit..limit - 12)
            }
            Data::FullRange => {
                let spread = [1, 2, 2, 2, 3, 5][random.below(6)].min(float.exponent_bits);
                let fraction =
                    if format == Format::Tf32 { float::F16 } else { float }.fraction_bits;
                (spread, [fraction; 2], 0..exponents, -10 - limit..limit - 12)
            }
        };
        loop {
            let highest = [(); 2].map(|()| {
                (stored_exponents.start + random.below(stored_exponents.len()))
                    | ((1 << spread) - 1)
            });
            if products.contains(&((highest[0] + highest[1]) as i32 - 2 * float.bias)) {
                return [0, 1]
                    .map(|side| Self::new(float, highest[side] as u64, spread, fractions[side]));
            }
        }
    }

    /// Numbers whose stored exponent differs from `highest` in its lowest `spread` bits.
    fn new(float: Float, highest: u64, spread: u32, fraction_bits: u32) -> Self {
        let varying =
            ((1 << (spread + fraction_bits)) - 1) << (float.fraction_bits - fraction_bits);
        let (mut random_bits, mut set_bits) =
            (float.sign_mask() | varying, highest << float.fraction_bits & !varying);
        let reaches_top = highest << float.fraction_bits == float.exponent_mask();
        match float.specials {
            Specials::Ieee if reaches_top => random_bits &= !(1 << float.fraction_bits),
            Specials::AllOnes if reaches_top => random_bits &= !1,
            Specials::NegativeZero if set_bits == 0 => set_bits = 1,
            _ => {}
        }
        let fill_word = |element: u64| match float.bits() {
            64 => (element >> 32) as u32,
            bits => element as u32 * (u32::MAX / (u32::MAX >> (32 - bits))),
        };
        Self { random_bits: fill_word(random_bits), set_bits: fill_word(set_bits) }
    }
}

#[derive(Clone, Copy)]
pub struct Matrix {
    pub format: Format,
    pub key: u32,
    pub band: Band,
}

impl Matrix {
    /// The slices of a row of the left matrix, or of a column of the right one.
    pub fn words(self, line: usize) -> [[u32; SLICE_WORDS]; SLICES] {
        let word = |slice: usize, word: usize| {
            let bits = scramble(
                self.key.wrapping_add(((line * SLICES + slice) * SLICE_WORDS + word) as u32),
            );
            let is_low_half = self.format == Format::F64 && word < SLICE_WORDS / 2;
            if is_low_half { bits } else { bits & self.band.random_bits | self.band.set_bits }
        };
        array::from_fn(|slice| array::from_fn(|index| word(slice, index)))
    }

    /// The same, as numbers.
    pub fn line(self, isa: Isa, line: usize) -> Vec<f64> {
        let (float, bits) = (self.format.float(isa), self.format.element_bits() as usize);
        let element = |words: [u32; SLICE_WORDS], index: usize| match bits {
            64 => u64::from(words[index + SLICE_WORDS / 2]) << 32 | u64::from(words[index]),
            _ => u64::from(words[index * bits / 32] >> (index * bits % 32)),
        };
        let elements =
            |words| (0..self.format.slice_length()).map(move |index| element(words, index));
        let decode = |bits| float.map_or(f64::from(bits as i8), |float| float.decode(bits));
        self.words(line).into_iter().flat_map(elements).map(decode).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{Format::*, *};

    /// A row and a column from each of many pairs of bands.
    fn lines(format: Format, isa: Isa, data: Data) -> impl Iterator<Item = [Vec<f64>; 2]> {
        let mut random = Random::new(0, format.name());
        (0..BANDS).map(move |_| {
            Band::pair(format, isa, data, &mut random)
                .map(|band| Matrix { format, key: random.u32(), band }.line(isa, 0))
        })
    }

    fn terms<'a>([row, column]: &'a [Vec<f64>; 2]) -> impl Iterator<Item = f64> + 'a {
        let length = row.len() / SLICES;
        (0..row.len()).flat_map(move |index| {
            column[index % length..].iter().step_by(length).map(move |b| row[index] * b)
        })
    }

    #[test]
    fn full_range_operands_take_every_finite_exponent_and_no_sum_overflows() {
        for (format, isa) in [F16, Bf16, Tf32, E4m3, E5m2, F64]
            .into_iter()
            .flat_map(|format| [(format, Isa::Ptx(90)), (format, Isa::Cdna(3))])
        {
            let (float, mut exponents, mut has_denormal) =
                (format.float(isa).unwrap(), BTreeSet::new(), false);
            for lines in lines(format, isa, Data::FullRange) {
                assert!(
                    terms(&lines).map(f64::abs).sum::<f64>() < format.accumulator().largest(),
                    "{format:?}"
                );
                exponents.extend(lines.iter().flatten().map(|&value| float.exponent_of(value)));
                has_denormal |= lines.iter().flatten().any(|&value| float.is_denormal(value));
            }
            // Keeping clear of infinity costs the highest band its odd exponents, which others may not make up for.
            let all = (float.exponent_of(float.largest()) + float.bias) as usize;
            assert!(
                has_denormal && exponents.len() + 1 >= all,
                "{format:?}: {} of {all}",
                exponents.len()
            );
        }
    }

    #[test]
    fn exact_sums_fit_in_22_bits_in_any_order() {
        let lowest_bit = |value: f64| {
            let bits = value.abs().to_bits();
            float::power_of_two(
                (bits >> 52) as i32 - 1075 + (bits | 1 << 52).trailing_zeros() as i32,
            )
        };
        for lines in
            [F16, Bf16].into_iter().flat_map(|format| lines(format, Isa::Portable, Data::Exact))
        {
            let unit = terms(&lines).map(lowest_bit).fold(f64::INFINITY, f64::min);
            assert!(unit >= float::F32.smallest_normal());
            assert!(terms(&lines).map(f64::abs).sum::<f64>() / unit < f64::from(1 << 22));
        }
    }
}
