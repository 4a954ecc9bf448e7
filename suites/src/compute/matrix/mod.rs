//! The matrix units, which draw the most power. See `matrix_operands.cl`.

mod model;
mod operands;
mod path;

use gpufarm_kernels::{Program, Target, sources};
use model::Model;
use operands::{BANDS, Band, Data, EPOCH_ROUNDS, Format, Matrix, SLICES};
use path::Path;
use rayon::prelude::*;

use super::{
    isa::{HOPPER, Isa},
    vote::{self, Description, Layout, Session, Step, Trace, Workload, derive_key},
};
use crate::framework::{Case, Result, Stop, Trial};

/// The host recomputes about this many cells of each launch.
const TRACED_CELLS: usize = 256;

/// What one case multiplies, and on which path.
#[derive(Clone, Copy)]
pub struct Product {
    format: Format,
    data: Data,
    path: fn(Isa, Format) -> Option<Path>,
}

/// The load that draws the most power.
pub const HOTTEST: Product = Product::fastest(Format::Bf16, Data::FullRange);

pub fn hottest_cases() -> [Case; 2] {
    [(Format::F16, "2s"), (Format::Bf16, "7s")].map(|(format, time)| {
        let product = Product::fastest(format, Data::FullRange);
        product.case("full-range", time, "over all exponents; the hottest load").version(2)
    })
}

pub fn other_cases() -> Vec<Case> {
    use Format::*;
    let exact = [F16, Bf16].map(|format| {
        let product = Product::fastest(format, Data::Exact);
        product.case("exact", "500ms", "whose partial sums are exact in any order").version(2)
    });
    let others = [(Tf32, "3s"), (E4m3, "2s"), (E5m2, "1s"), (Int8, "500ms"), (F64, "500ms")].map(
        |(format, time)| {
            Product::fastest(format, Data::FullRange).case(
                "matrix",
                time,
                "over the format's whole range",
            )
        },
    );
    let older = [F16, Bf16, Tf32, E4m3, E5m2, Int8].map(|format| {
        let product = Product { format, data: Data::FullRange, path: Path::older };
        product.case("mma", "250ms", "through mma, on a GPU whose fastest path is wgmma")
    });
    exact.into_iter().chain(others).chain(older).collect()
}

impl Product {
    const fn fastest(format: Format, data: Data) -> Self {
        Self { format, data, path: Path::fastest }
    }

    fn case(self, kind: &str, time: &str, claim: &str) -> Case {
        let format = self.format.name();
        let run = move |trial: &mut Trial<'_>| {
            let mut session = self.session(trial)?;
            vote::sustain(trial, &mut session)
        };
        vote::case(
            &format!("{kind}/{format}"),
            &format!("{format} matrix products {claim}"),
            time,
            run,
        )
        .needs("such a matrix instruction that this back end can reach", move |target| {
            self.program(target).is_some()
        })
        .programs(move |target| self.program(target))
    }

    fn path_on(self, target: &Target) -> Option<Path> {
        (self.path)(Isa::of(target), self.format)
    }

    pub fn program(self, target: &Target) -> Option<Program> {
        let path = self.path_on(target)?;
        let program = Isa::of(target)
            .program()
            .then(sources::MATRIX_OPERANDS)
            .then(path.source())
            .then(sources::MATRIX);
        let program = layout(path, self.format)
            .define(program)
            .define("FORMAT", self.format as u8)
            .define("CELLS", path.cells(self.format))
            .define("SLICES", SLICES)
            .define("EPOCH_ROUNDS", EPOCH_ROUNDS)
            .define("BANDS", BANDS);
        Some(if path == Path::Wgmma { program.for_exact_architecture() } else { program })
    }

    pub fn session(self, trial: &mut Trial<'_>) -> Result<Session> {
        let (target, isa) = (trial.target(), Isa::of(trial.target()));
        let (Some(path), Some(program)) = (self.path_on(target), self.program(target)) else {
            return Err(Stop::Unsupported("the device lacks the matrix unit".into()));
        };
        trial.detail("path", path.name());
        if target.architecture.starts_with("sm_10") || target.architecture.starts_with("sm_11") {
            trial.detail("not_checked", "tcgen05, this GPU's own matrix path");
        }
        // Hopper turns an mma of FP8 into several of f16.
        let has_model = isa == HOPPER && (path == Path::Wgmma || self.format.element_bits() > 8);
        let model = match (self.format, self.data) {
            (Format::Int8, _) | (_, Data::Exact) => Model::Exact,
            (format, _) if has_model && format != Format::F64 => Model::Hopper,
            _ => Model::Bound,
        };
        let bands: Vec<_> = (0..BANDS)
            .map(|_| Band::pair(self.format, isa, self.data, &mut trial.random))
            .collect();
        let buffer = trial.input("bands", bytemuck::cast_slice(&bands))?;
        let kernel = trial.device.kernel(&program, "matrix")?;
        let workload = Products { format: self.format, isa, path, model, bands };
        Session::new(trial, Box::new(workload), kernel, Some(buffer))
    }
}

fn layout(path: Path, format: Format) -> Layout {
    let cells = path.cells(format);
    let trace_words = cells * format.sum_bytes() / 4;
    Layout { group: path.group(), channels: 1, traced_items: TRACED_CELLS / cells, trace_words }
}

struct Products {
    format: Format,
    isa: Isa,
    path: Path,
    model: Model,
    bands: Vec<[Band; 2]>,
}

impl Products {
    /// The left and the right matrix of a round.
    fn matrices(&self, Trace { key, round, .. }: Trace<'_>) -> [Matrix; 2] {
        let epoch = round / EPOCH_ROUNDS;
        let [left, right] = self.bands[epoch as usize % BANDS];
        [(derive_key(key, round), left), (derive_key(!key, epoch), right)]
            .map(|(key, band)| Matrix { format: self.format, key, band })
    }
}

impl Workload for Products {
    fn layout(&self) -> Layout {
        layout(self.path, self.format)
    }

    fn operations(&self) -> usize {
        2 * self.path.group()
            * self.path.cells(self.format)
            * SLICES
            * SLICES
            * self.format.slice_length()
    }

    fn steps(&self, trace: Trace<'_>) -> Vec<Step> {
        let ([left, right], bytes) = (self.matrices(trace), self.format.sum_bytes());
        let cells = trace.items(self.layout()).flat_map(|(item, words)| {
            words
                .chunks(bytes / 4)
                .enumerate()
                .map(move |(index, words)| (item, index, vote::join_words(words)))
        });
        let step = |(item, index, actual)| {
            let (row, column) = self.path.place(self.format, item, index);
            let (row, column) = (left.line(self.isa, row), right.line(self.isa, column));
            let expected = self.model.expect(self.format, self.isa, &row, &column);
            Step { item, index, channel: Some(0), expected, actual, bytes }
        };
        cells.collect::<Vec<_>>().into_par_iter().with_min_len(64).map(step).collect()
    }

    fn describe(&self, trace: Trace<'_>, step: &Step) -> Description {
        let ([left, right], (row, column)) =
            (self.matrices(trace), self.path.place(self.format, step.item, step.index));
        let hex = |matrix: Matrix, line| {
            matrix.words(line).as_flattened().iter().map(|word| format!("{word:08x}")).collect()
        };
        Description {
            operation: format!("{} of row {row} and column {column}", self.channel_name(0)),
            details: vec![("row_words", hex(left, row)), ("column_words", hex(right, column))],
        }
    }

    fn channel_name(&self, _: usize) -> String {
        format!("{} {} product", self.path.name(), self.format.name())
    }
}
