//! What the host expects of one cell of a product.

use super::operands::{Format, SLICES};
use crate::compute::{
    expected::Expected,
    float::{F32, Float, power_of_two},
    isa::Isa,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// No partial sum is rounded.
    Exact,
    /// Hopper's tensor cores, bit for bit.
    Hopper,
    /// A bound that holds however a unit rounds, and whether or not it flushes denormals.
    Bound,
}

/// The factors of one instruction's products.
type Block<'a> = (&'a [f64], &'a [f64]);

impl Model {
    pub fn expect(self, format: Format, isa: Isa, row: &[f64], column: &[f64]) -> Expected {
        let length = row.len() / SLICES;
        let blocks: Vec<Block<'_>> =
            row.chunks(length).flat_map(|a| column.chunks(length).map(move |b| (a, b))).collect();
        let exact_sum =
            || blocks.iter().flat_map(|&block| factors(block)).map(|(a, b)| a * b).sum::<f64>();
        let Some(float) = format.float(isa) else {
            return Expected::exactly(exact_sum() as i32 as u32);
        };
        let sum = match self {
            Self::Exact => Some(exact_sum()),
            Self::Hopper => {
                blocks.iter().try_fold(0.0, |sum, &block| hopper_step(float, sum, block))
            }
            Self::Bound => None,
        };
        match sum {
            Some(0.0) => Expected::Bits { value: 0, mask: !F32.sign_mask() },
            Some(sum) => Expected::rounded(F32, sum),
            None => bound(float, format.accumulator(), &blocks),
        }
    }
}

fn factors<'a>((a, b): Block<'a>) -> impl Iterator<Item = (f64, f64)> + 'a {
    a.iter().copied().zip(b.iter().copied())
}

/// Hopper aligns a block's exact products and the sum so far to the largest exponent among them,
/// truncates each, adds them exactly, and truncates the result. A product's exponent is the sum of
/// its factors'.
///
/// Returns `None` where that has not been compared with a GPU: near the bottom of f32's range, and
/// where a zero would have the largest exponent.
fn hopper_step(float: Float, sum: f64, block: Block<'_>) -> Option<f64> {
    let (term_bits, sum_bits) = if float.bits() == 8 { (13, 13) } else { (25, 23) };
    let products =
        || factors(block).map(|(a, b)| (a * b, float.exponent_of(a) + float.exponent_of(b)));
    let terms = || products().chain([(sum, F32.exponent_of(sum))]);
    let (largest, is_nonzero) = terms().map(|(value, exponent)| (exponent, value != 0.0)).max()?;
    let truncate = |value: f64, exponent: i32| {
        (value * power_of_two(-exponent)).trunc() * power_of_two(exponent)
    };
    let total: f64 = terms().map(|(value, _)| truncate(value, largest - term_bits)).sum();
    (is_nonzero && largest - term_bits > -F32.bias)
        .then(|| truncate(total, F32.exponent_of(total) - sum_bits))
}

fn bound(float: Float, accumulator: Float, blocks: &[Block<'_>]) -> Expected {
    let (mut sum, mut magnitude, mut peak, mut flushable, mut count) = (0.0, 0.0, 0.0, 0.0, 0.0);
    for &block in blocks {
        let (sum_before, magnitude_before) = (f64::abs(sum), magnitude);
        for (a, b) in factors(block) {
            sum += a * b;
            // A unit may align its terms as if a denormal factor were normal.
            magnitude +=
                a.abs().max(float.smallest_normal()) * b.abs().max(float.smallest_normal());
            if float.is_denormal(a) || float.is_denormal(b) {
                flushable += (a * b).abs();
            }
            count += 1.0;
        }
        peak = f64::max(peak, sum_before + magnitude - magnitude_before);
    }
    // Some units keep only 13 bits of an FP8 sum. They do add in order, so the sum's peak bounds a step's error.
    let step_error = if float.bits() == 8 {
        peak * power_of_two(-12)
    } else {
        magnitude * power_of_two(2 - accumulator.fraction_bits as i32)
    };
    let tolerance = count * (step_error + 2.0 * accumulator.smallest_normal()) + flushable;
    Expected::Near { format: accumulator, value: sum, tolerance }
}

#[cfg(test)]
mod tests {
    use super::{
        super::operands::{Band, Data, Matrix},
        *,
    };
    use crate::{
        compute::{float::BF16, isa::HOPPER},
        framework::Random,
    };

    #[test]
    fn hopper_drops_what_lies_more_than_25_bits_below_the_largest_term() {
        let cancelling =
            |small| hopper_step(BF16, 0.0, (&[1.0, -1.0, power_of_two(small)], &[1.0; 3]));
        assert_eq!([-25, -26].map(cancelling), [Some(power_of_two(-25)), Some(0.0)]);
    }

    #[test]
    fn the_bound_admits_hoppers_sums_and_often_refuses_a_lost_slice() {
        let mut random = Random::new(0, "bound");
        for format in [Format::F16, Format::Bf16, Format::Tf32, Format::E4m3, Format::E5m2] {
            let mut refused = 0;
            for _ in 0..1000 {
                let bands = Band::pair(format, HOPPER, Data::FullRange, &mut random);
                let [mut row, column] =
                    bands.map(|band| Matrix { format, key: random.u32(), band }.line(HOPPER, 0));
                let bound = Model::Bound.expect(format, HOPPER, &row, &column);
                let bits =
                    |model: Model, row: &[f64]| match model.expect(format, HOPPER, row, &column) {
                        Expected::Bits { value, .. } => Some(value),
                        Expected::Near { .. } => None,
                    };
                assert!(
                    bits(Model::Hopper, &row).is_none_or(|sum| bound.admits(sum)),
                    "{format:?}"
                );
                row[..format.slice_length()].fill(0.0);
                refused +=
                    usize::from(bits(Model::Exact, &row).is_some_and(|sum| !bound.admits(sum)));
            }
            assert!(refused > 400, "{format:?}: {refused}");
        }
    }
}
