//! The types that are sorted, and how the host writes numbers in them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_signed(self) -> bool {
        !matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The device's type for it, and the macro that makes that comparable.
    pub fn on_device(self) -> (Self, &'static str) {
        match self {
            Self::F16 => (Self::U16, "from_f16"),
            Self::Bf16 => (Self::U16, "from_bf16"),
            _ => (self, "as_is"),
        }
    }

    /// The bits of a whole number. Integers wrap; the 16-bit floats are exact up to 256.
    pub fn whole(self, number: i64) -> u64 {
        let single = u64::from((number as f32).to_bits());
        match self {
            Self::F64 => (number as f64).to_bits(),
            Self::F32 => single,
            Self::Bf16 => single >> 16,
            Self::F16 if number == 0 => 0,
            Self::F16 => {
                (single >> 16 & 0x8000) | (((single & 0x7fff_ffff) >> 13) - ((127 - 15) << 10))
            }
            _ => number.cast_unsigned() & u64::MAX >> (64 - 8 * self.bytes()),
        }
    }

    /// The bits of a count. The 16-bit floats count through their finite bit patterns.
    pub fn counted(self, count: usize) -> u64 {
        match self {
            Self::F16 => count as u64 % 0x7c00,
            Self::Bf16 => count as u64 % 0x7f80,
            _ => self.whole(count as i64),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A scalar, or a struct of two that is ordered by its first field and then its second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Element {
    pub const fn one(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }

    pub const fn two(scalar: Scalar) -> Self {
        Self { scalar, lanes: 2 }
    }

    pub fn bytes(self) -> usize {
        self.lanes * self.scalar.bytes()
    }

    /// The bytes of `count` elements, given the bits of each element's each lane.
    pub fn pack(self, count: usize, bits: impl Fn(usize, usize) -> u64) -> Vec<u8> {
        // Each write of eight bytes is partly overwritten by the next.
        let (width, mut at) = (self.scalar.bytes(), 0);
        let mut bytes = vec![0; count * self.bytes() + 8];
        for index in 0..count {
            for lane in 0..self.lanes {
                bytes[at..at + 8].copy_from_slice(&bits(index, lane).to_le_bytes());
                at += width;
            }
        }
        bytes.truncate(at);
        bytes
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.lanes == 2 { "vec2_" } else { "" }, self.scalar)
    }
}

/// What one build of the sort works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types {
    pub key: Element,
    pub value: Option<Element>,
    pub descending: bool,
}

impl Types {
    pub fn value_bytes(self) -> usize {
        self.value.map_or(0, Element::bytes)
    }

    pub fn uses_f64(self) -> bool {
        self.value.into_iter().chain([self.key]).any(|element| element.scalar == Scalar::F64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_have_their_standard_bits() {
        assert_eq!([0, 1, -2, 100].map(|n| Scalar::F16.whole(n)), [0, 0x3c00, 0xc000, 0x5640]);
        assert_eq!([0, 1, -2, 100].map(|n| Scalar::Bf16.whole(n)), [0, 0x3f80, 0xc000, 0x42c8]);
        assert_eq!([Scalar::I8.whole(-1), Scalar::U8.counted(257)], [0xff, 1]);
    }

    #[test]
    fn lanes_are_packed_in_order() {
        let bytes =
            Element::two(Scalar::I16).pack(2, |index, lane| (0x100 * index + lane + 1) as u64);
        assert_eq!(bytes, [1, 0, 2, 0, 1, 1, 2, 1]);
    }
}
