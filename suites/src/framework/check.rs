//! The tally of comparisons that a judgement rests on.

use std::fmt::Display;

use bytemuck::Pod;
use gpufarm_model::{Mismatch, Mismatches};

/// How many values were compared, and which were wrong. A case that compares nothing cannot pass.
#[derive(Debug, Clone, Default)]
pub struct Check {
    pub compared: u64,
    pub mismatches: Mismatches,
}

impl Check {
    /// Counts one comparison.
    pub fn that(&mut self, right: bool, describe: impl FnOnce() -> Mismatch) {
        self.compared += 1;
        if !right {
            self.mismatches.push(describe);
        }
    }

    /// Compares one value of up to 16 bytes, bit for bit.
    pub fn equal<T: Pod>(&mut self, at: impl Display, expected: T, actual: T) {
        let (expected, actual) = (bytemuck::bytes_of(&expected), bytemuck::bytes_of(&actual));
        self.that(expected == actual, || difference(at, expected, actual));
    }

    /// Compares two arrays of values of up to 16 bytes, bit for bit.
    pub fn all_equal<T: Pod>(&mut self, name: impl Display, expected: &[T], actual: &[T]) {
        let (expected, actual) = (bytemuck::cast_slice(expected), bytemuck::cast_slice(actual));
        self.bytes_equal(|index| format!("{name}[{index}]"), size_of::<T>(), expected, actual);
    }

    /// Compares two arrays of elements that are `width` bytes each. `at` names an element.
    pub fn bytes_equal(
        &mut self,
        at: impl Fn(usize) -> String,
        width: usize,
        expected: &[u8],
        actual: &[u8],
    ) {
        assert_eq!(expected.len(), actual.len(), "compared arrays differ in length");
        if expected == actual {
            self.compared += (expected.len() / width) as u64;
            return;
        }
        let pairs = expected.chunks(width).zip(actual.chunks(width));
        for (index, (expected, actual)) in pairs.enumerate() {
            self.that(expected == actual, || difference(at(index), expected, actual));
        }
    }

    /// Compares a number within a tolerance. NaN is within none.
    pub fn near(&mut self, at: impl Display, expected: f64, tolerance: f64, actual: f64) {
        self.that((actual - expected).abs() <= tolerance, || {
            Mismatch::text(at, format_args!("{expected} within {tolerance:.1e}"), actual)
        });
    }

    /// Adds a tally that was kept apart, as on another thread.
    pub fn absorb(&mut self, later: Self) {
        self.compared += later.compared;
        self.mismatches.merge(later.mismatches);
    }

    /// [`absorb`](Self::absorb) in the shape that `reduce` takes.
    pub fn and(mut self, later: Self) -> Self {
        self.absorb(later);
        self
    }
}

fn difference(at: impl Display, expected: &[u8], actual: &[u8]) -> Mismatch {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u128::from(byte));
    Mismatch::bits(at, number(expected), number(actual), expected.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_gives_its_index_and_bits() {
        let mut check = Check::default();
        check.all_equal("keys", &[1u16, 0x0102, 3], &[1, 0x0106, 3]);
        assert_eq!((check.compared, check.mismatches.count), (3, 1));
        let shown = check.mismatches.first[0].to_string();
        assert_eq!(shown, "keys[1]: expected 0x0102, got 0x0106, xor 0x0004");
    }

    #[test]
    fn nan_is_near_nothing() {
        let mut check = Check::default();
        check.near("mean", 0.0, f64::INFINITY, f64::NAN);
        assert_eq!(check.mismatches.count, 1);
    }
}
