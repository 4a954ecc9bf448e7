//! The ways to compute a product, and where each keeps its cells.

use gpufarm_kernels::{Source, sources};

use super::operands::Format;
use crate::compute::isa::{HOPPER, Isa};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Wgmma,
    Mma,
    Mfma,
    Portable,
}

impl Path {
    pub fn fastest(isa: Isa, format: Format) -> Option<Self> {
        match (isa, format) {
            (HOPPER, format) if format != Format::F64 => Some(Self::Wgmma),
            (Isa::Ptx(..=88) | Isa::Cdna(2), Format::E4m3 | Format::E5m2) => None,
            (Isa::Ptx(_), _) => Some(Self::Mma),
            (Isa::Cdna(generation), Format::Tf32) if generation != 3 => None,
            (Isa::Cdna(_), _) => Some(Self::Mfma),
            (Isa::Portable, Format::F16 | Format::Bf16) => Some(Self::Portable),
            (Isa::Portable, _) => None,
        }
    }

    /// The path that programs written for earlier GPUs take, if it is not the fastest.
    pub fn older(isa: Isa, format: Format) -> Option<Self> {
        (Self::fastest(isa, format) == Some(Self::Wgmma)).then_some(Self::Mma)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Wgmma => "wgmma",
            Self::Mma => "mma",
            Self::Mfma => "mfma",
            Self::Portable => "portable",
        }
    }

    pub fn source(self) -> Source {
        match self {
            Self::Wgmma => sources::MATRIX_WGMMA,
            Self::Mma => sources::MATRIX_MMA,
            Self::Mfma => sources::MATRIX_MFMA,
            Self::Portable => sources::MATRIX_PORTABLE,
        }
    }

    pub fn group(self) -> usize {
        match self {
            Self::Wgmma => 384,
            Self::Mma => 256,
            Self::Mfma => 512,
            Self::Portable => 128,
        }
    }

    /// The sums that a work-item holds.
    pub fn cells(self, format: Format) -> usize {
        match (self, format) {
            (Self::Wgmma, _) => 120,
            (Self::Mma, Format::F64 | Format::E4m3 | Format::E5m2) | (Self::Mfma, _) => 32,
            (Self::Mma, _) => 64,
            (Self::Portable, _) => 16,
        }
    }

    /// The row and the column of a work-item's cell.
    pub fn place(self, format: Format, item: usize, cell: usize) -> (usize, usize) {
        let (tile, within, tile_columns) = (cell / 4, cell % 4, self.cells(format) / 8);
        let nvidia_tile = |row, column| {
            (row + within / 2 * 8 + item % 32 / 4, column + item % 4 * 2 + within % 2)
        };
        match self {
            Self::Wgmma => nvidia_tile(item / 32 * 16, tile * 8),
            Self::Mma => {
                nvidia_tile(item / 32 * 32 + tile / tile_columns * 16, tile % tile_columns * 8)
            }
            Self::Mfma => {
                let quarter = item % 64 / 16;
                let row =
                    if format == Format::F64 { 4 * within + quarter } else { 4 * quarter + within };
                (
                    item / 64 * 32 + tile / tile_columns * 16 + row,
                    tile % tile_columns * 16 + item % 16,
                )
            }
            Self::Portable => (item * 4 + tile, within),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{Path::*, *};

    #[test]
    fn the_path_follows_the_architecture_and_the_format() {
        let paths = |isa| {
            [Format::Bf16, Format::Tf32, Format::E4m3, Format::F64]
                .map(|format| Path::fastest(isa, format))
        };
        assert_eq!(paths(Isa::Ptx(80)), [Some(Mma), Some(Mma), None, Some(Mma)]);
        assert_eq!(paths(HOPPER), [Wgmma, Wgmma, Wgmma, Mma].map(Some));
        assert_eq!(paths(Isa::Cdna(2)), [Some(Mfma), None, None, Some(Mfma)]);
        assert_eq!(paths(Isa::Cdna(3)), [Some(Mfma); 4]);
        assert_eq!(paths(Isa::Portable), [Some(Portable), None, None, None]);
    }

    #[test]
    fn no_two_sums_of_a_group_are_the_same_cell() {
        for (path, format) in [Wgmma, Mma, Mfma, Portable]
            .into_iter()
            .flat_map(|path| [(path, Format::F16), (path, Format::F64)])
        {
            let cells = path.cells(format);
            let places =
                (0..path.group() * cells).map(|sum| path.place(format, sum / cells, sum % cells));
            assert_eq!(places.collect::<BTreeSet<_>>().len(), path.group() * cells, "{path:?}");
        }
    }
}
