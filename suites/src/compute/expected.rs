//! What the host can say of a result. Whatever it leaves open is settled by the units' vote.

use gpufarm_model::Mismatch;

use super::float::Float;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    /// The bits under `mask` are specified.
    Bits { value: u64, mask: u64 },
    /// Only an error bound is.
    Near { format: Float, value: f64, tolerance: f64 },
}

impl Expected {
    pub const ANY: Self = Self::Bits { value: 0, mask: 0 };

    pub fn exactly(value: impl Into<u64>) -> Self {
        Self::Bits { value: value.into(), mask: u64::MAX }
    }

    /// `value`, correctly rounded. Devices differ in a NaN's sign and payload.
    pub fn rounded(format: Float, value: f64) -> Self {
        if value.is_nan() {
            Self::Bits { value: format.exponent_mask(), mask: format.exponent_mask() }
        } else {
            Self::exactly(format.encode(value))
        }
    }

    /// Two results of `bits` each in one word. An error bound on either is dropped.
    pub fn pair(bits: u32, halves: [Self; 2]) -> Self {
        let ones = (1 << bits) - 1;
        let [low, high] = halves.map(|half| match half {
            Self::Bits { value, mask } => (value & ones, mask & ones),
            Self::Near { .. } => (0, 0),
        });
        Self::Bits { value: high.0 << bits | low.0, mask: high.1 << bits | low.1 }
    }

    pub fn admits(self, actual: u64) -> bool {
        match self {
            Self::Bits { value, mask } => (actual ^ value) & mask == 0,
            Self::Near { format, value, tolerance } => {
                (format.decode(actual) - value).abs() <= tolerance
            }
        }
    }

    pub fn mismatch(self, at: String, actual: u64, bytes: usize) -> Mismatch {
        match self {
            Self::Bits { value, mask } => {
                Mismatch::bits(at, (value & mask | actual & !mask).into(), actual.into(), bytes)
            }
            Self::Near { format, value, tolerance } => Mismatch::text(
                at,
                format_args!("{value:e} within {tolerance:.1e}"),
                format_args!("{:e} ({actual:#x})", format.decode(actual)),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::float::{F16, F32},
        *,
    };

    #[test]
    fn a_nan_in_one_half_leaves_the_other_half_checked() {
        let pair = Expected::pair(16, [1.0, f64::NAN].map(|value| Expected::rounded(F16, value)));
        let results = [0x7fff_3c00, 0xfe00_3c00, 0x7fff_3c01, 0x3c00_3c00];
        assert_eq!(results.map(|bits| pair.admits(bits)), [true, true, false, false]);
    }

    #[test]
    fn a_nan_is_within_no_bound() {
        let anything = Expected::Near { format: F32, value: 0.0, tolerance: f64::INFINITY };
        assert!(!anything.admits(f32::NAN.to_bits().into()));
    }
}
