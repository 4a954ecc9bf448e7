//! Binary floating-point formats, from 8 bits to 64.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

/// Which bit patterns are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// All those with the highest exponent.
    Ieee,
    /// Only the one with every bit of the exponent and the fraction set.
    AllOnes,
    /// Only the one that would be negative zero.
    NegativeZero,
}

pub const F64: Float = Float::ieee(11, 52);
pub const F32: Float = Float::ieee(8, 23);
pub const F16: Float = Float::ieee(5, 10);
pub const BF16: Float = Float::ieee(8, 7);
pub const E5M2: Float = Float::ieee(5, 2);
pub const E4M3: Float = Float { specials: Specials::AllOnes, ..Float::ieee(4, 3) };

/// 2 to the power of an exponent of a normal f64.
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + F64.bias) as u64) << F64.fraction_bits)
}

impl Float {
    const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Self {
        let bias = (1 << (exponent_bits - 1)) - 1;
        Self { exponent_bits, fraction_bits, bias, specials: Specials::Ieee }
    }

    /// The variant of an 8-bit format that CDNA 3 has, known as FNUZ.
    pub fn without_negative_zero(self) -> Self {
        Self { bias: self.bias + 1, specials: Specials::NegativeZero, ..self }
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub fn sign_mask(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn exponent_mask(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.bias)
    }

    pub fn largest(self) -> f64 {
        self.decode(match self.specials {
            Specials::Ieee => self.exponent_mask() - 1,
            Specials::AllOnes => self.sign_mask() - 2,
            Specials::NegativeZero => self.sign_mask() - 1,
        })
    }

    pub fn is_denormal(self, value: f64) -> bool {
        value != 0.0 && value.abs() < self.smallest_normal()
    }

    /// The exponent with which this format stores a value: that of a denormal is the lowest.
    pub fn exponent_of(self, value: f64) -> i32 {
        let stored = (value.to_bits() & F64.exponent_mask()) >> F64.fraction_bits;
        (stored as i32 - F64.bias).max(1 - self.bias)
    }

    /// Ignores any bits above the format's own.
    pub fn decode(self, bits: u64) -> f64 {
        if self == F64 {
            return f64::from_bits(bits);
        }
        let (is_negative, size) = (bits & self.sign_mask() != 0, bits & (self.sign_mask() - 1));
        let size = match self.specials {
            Specials::Ieee if size == self.exponent_mask() => f64::INFINITY,
            Specials::Ieee if size > self.exponent_mask() => f64::NAN,
            Specials::AllOnes if size == self.sign_mask() - 1 => f64::NAN,
            Specials::NegativeZero if size == 0 && is_negative => f64::NAN,
            _ => {
                let exponent = (size >> self.fraction_bits).max(1);
                let significand = size - ((exponent - 1) << self.fraction_bits);
                significand as f64
                    * power_of_two(exponent as i32 - self.bias - self.fraction_bits as i32)
            }
        };
        if is_negative { -size } else { size }
    }

    /// Rounds a number to the nearest, and ties to even. A format with no infinity takes only
    /// values up to its largest.
    pub fn encode(self, value: f64) -> u64 {
        if self == F64 {
            return value.to_bits();
        }
        let size = value.abs().min(4.0 * self.largest());
        let exponent = self.exponent_of(size);
        let significand =
            (size * power_of_two(self.fraction_bits as i32 - exponent)).round_ties_even();
        let size = (((exponent + self.bias - 1) as u64) << self.fraction_bits) + significand as u64;
        let size =
            if self.specials == Specials::Ieee { size.min(self.exponent_mask()) } else { size };
        if value.is_sign_negative() { self.sign_mask() | size } else { size }
    }
}

/// `a * b + c` for operands of f32 or narrower, such that rounding it to their format rounds once.
pub fn fused_multiply_add(a: f64, b: f64, c: f64) -> f64 {
    let (product, sum) = (a * b, a * b + c);
    let part = sum - product;
    let lost = (product - (sum - part)) + (c - part);
    // An inexact sum goes to its odd neighbour, which no narrower format takes for a tie.
    match (sum.is_finite() && sum.to_bits().is_multiple_of(2), lost) {
        (true, lost) if lost > 0.0 => sum.next_up(),
        (true, lost) if lost < 0.0 => sum.next_down(),
        _ => sum,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_largest_numbers_are_the_published_ones() {
        let fnuz = [E4M3, E5M2].map(Float::without_negative_zero);
        let largest = [F16, E4M3, E5M2, fnuz[0], fnuz[1]].map(Float::largest);
        assert_eq!(largest, [65504.0, 448.0, 57344.0, 240.0, 57344.0]);
    }

    #[test]
    fn every_number_of_a_narrow_format_survives_decoding_and_encoding() {
        for format in [F16, BF16, E4M3, E5M2, E4M3.without_negative_zero()] {
            for bits in (0..1 << format.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{format:?}");
            }
        }
    }

    #[test]
    fn a_tiny_addend_breaks_a_tie() {
        let (a, b) = (1.0 + power_of_two(-4), 1.0 + power_of_two(-4));
        let rounded = |c| BF16.encode(fused_multiply_add(a, b, c));
        assert_eq!(rounded(power_of_two(-100)), rounded(0.0) + 1);
    }

    proptest! {
        #[test]
        fn f32_rounds_as_the_processor_does(a: u32, b: u32, c: u32) {
            let [x, y, z] = [a, b, c].map(f32::from_bits);
            let [a, b, c] = [a, b, c].map(|bits| F32.decode(bits.into()));
            prop_assume!(!x.mul_add(y, z).is_nan());
            prop_assert_eq!(F32.encode(fused_multiply_add(a, b, c)), u64::from(x.mul_add(y, z).to_bits()));
        }
    }
}
