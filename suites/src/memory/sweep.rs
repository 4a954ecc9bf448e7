//! Writes and checks patterns on the device, and checks the device's account of doing so.

use bytemuck::{Pod, Zeroable};
use gpufarm_kernels::{Buffer, Grid, Kernel, Program, Stream, args, sources};
use gpufarm_model::Mismatch;

use super::pattern::{Pattern, STRIDE, Shape, Vector, scramble};
use crate::framework::{Check, Guarded, Random, Result, Trial};

const GROUP: usize = 256;
const VECTORS_PER_ITEM: usize = 4;
const TILE: usize = GROUP * VECTORS_PER_ITEM;
/// The host recomputes one vector of one tile in this many. As a prime, it favours no work-item.
const SAMPLE_PERIOD: usize = 61;
const COUNTERS: usize = 512;
/// How many wrong words the device describes for each buffer.
const KEPT: usize = 8;
pub const MAX_BUFFERS: usize = 128;
/// The kernel numbers a buffer's words in 32 bits.
pub const MAX_BUFFER_BYTES: usize = 8 << 30;

pub fn program() -> Program {
    Pattern::define(Program::new(sources::MEMORY))
        .define("GROUP", GROUP)
        .define("VECTORS_PER_ITEM", VECTORS_PER_ITEM)
        .define("SAMPLE_PERIOD", SAMPLE_PERIOD)
        .define("COUNTERS", COUNTERS)
        .define("KEPT", KEPT)
}

/// One pass, which checks a pattern, writes one, or does both to each word in turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryPass {
    pub expect: Option<Pattern>,
    /// The halves of each buffer have changed places since `expect` was written.
    pub swapped: bool,
    pub leave: Option<Pattern>,
    pub descending: bool,
}

impl MemoryPass {
    pub fn expecting(pattern: Pattern) -> Self {
        Self { expect: Some(pattern), ..Self::default() }
    }

    pub fn leaving(pattern: Pattern) -> Self {
        Self { leave: Some(pattern), ..Self::default() }
    }

    /// The bytes read and written for each byte swept.
    pub(super) fn traffic(self) -> f64 {
        let written = match self.leave.map(|pattern| pattern.shape) {
            None => 0.0,
            Some(Shape::Stride(_)) => 1.0 - 1.0 / f64::from(STRIDE),
            Some(_) => 1.0,
        };
        written + f64::from(self.expect.is_some())
    }
}

/// What the device says of one buffer.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Report {
    tiles: [u32; COUNTERS],
    digest: u32,
    wrong: u32,
    /// Each is a word's index, what it should hold, and what it held.
    first: [[u32; 3]; KEPT],
}

/// One buffer's part in a sweep. Lengths and places are in vectors.
struct Stretch {
    number: usize,
    base: u64,
    length: u32,
    moved: u32,
    first_sample: u32,
}

pub struct PassRunner {
    sweep: Kernel,
    swap: Kernel,
    stream: Stream,
    reports: Guarded<Report>,
    random: Random,
}

impl PassRunner {
    pub fn new(trial: &mut Trial<'_>) -> Result<Self> {
        Ok(Self {
            sweep: trial.device.kernel(&program(), "memory_sweep")?,
            swap: trial.device.kernel(&program(), "memory_swap")?,
            stream: trial.device.stream().clone(),
            reports: trial.output("reports", MAX_BUFFERS)?,
            random: trial.random.split(),
        })
    }

    /// Sweeps buffers of whole [granules](super::GRANULE) as one range of memory, and waits.
    pub fn sweep(&mut self, buffers: &[Buffer], sweep: MemoryPass) -> Result<Check> {
        let stretches = self.stretches(buffers, sweep.swapped);
        self.reports.load(&vec![Report::zeroed(); buffers.len()])?;
        let [old_shape, old_key, old_mask] = Pattern::encode(sweep.expect);
        let [new_shape, new_key, new_mask] = Pattern::encode(sweep.leave);
        let mut order: Vec<_> = stretches.iter().collect();
        if sweep.descending {
            order.reverse();
        }
        for &Stretch { number, base, length, moved, first_sample } in order {
            #[rustfmt::skip]
            let args = args![
                &buffers[number], base, u32::from(sweep.descending),
                old_shape, old_key, old_mask, moved,
                new_shape, new_key, new_mask,
                first_sample, &self.reports, number as u32,
            ];
            self.stream.launch(&self.sweep, Grid::groups(length as usize / TILE, GROUP), args)?;
        }

        let mut check = Check::default();
        let Some(pattern) = sweep.expect else { return Ok(self.stream.finish().map(|()| check)?) };
        // The host works these out while the device sweeps.
        let digests: Vec<_> = stretches.iter().map(|stretch| stretch.digest(pattern)).collect();
        let reports = self.reports.read(&mut check)?;
        for ((stretch, digest), report) in stretches.iter().zip(digests).zip(reports) {
            check.absorb(stretch.judge(report, digest));
        }
        Ok(check)
    }

    /// Exchanges the halves of each buffer, and waits.
    pub fn swap(&self, buffers: &[Buffer]) -> Result {
        for buffer in buffers {
            let tiles = buffer.bytes() / size_of::<Vector>() / TILE;
            self.stream.launch(&self.swap, Grid::groups(tiles / 2, GROUP), args![buffer])?;
        }
        Ok(self.stream.finish()?)
    }

    fn stretches(&mut self, buffers: &[Buffer], swapped: bool) -> Vec<Stretch> {
        let mut end = 0;
        let stretch = |(number, buffer): (usize, &Buffer)| {
            let (base, length) = (end, (buffer.bytes() / size_of::<Vector>()) as u32);
            end += u64::from(length);
            let moved = if swapped { length / 2 } else { 0 };
            Stretch {
                number,
                base,
                length,
                moved,
                first_sample: self.random.below(SAMPLE_PERIOD) as u32,
            }
        };
        buffers.iter().enumerate().map(stretch).collect()
    }
}

impl Stretch {
    fn digest(&self, pattern: Pattern) -> u32 {
        let tile_length = TILE as u32;
        let share = |tile: u32| {
            let index = tile * tile_length + tile % tile_length;
            let words = pattern.vector(self.base, (index + self.moved) % self.length);
            let weighted =
                words.iter().zip([1, 3, 5, 7]).map(|(word, weight)| word.wrapping_mul(weight));
            scramble(weighted.fold(tile, u32::wrapping_add))
        };
        let tiles = (self.first_sample..self.length / tile_length).step_by(SAMPLE_PERIOD);
        tiles.map(share).fold(0, u32::wrapping_add)
    }

    fn judge(&self, mut report: Report, digest: u32) -> Check {
        let (mut check, number) = (Check::default(), self.number);
        if report.wrong == 0 {
            check.equal(
                format_args!("tiles checked in allocation {number}"),
                self.length / TILE as u32,
                report.tiles.into_iter().fold(0, u32::wrapping_add),
            );
            check.equal(format_args!("digest of allocation {number}"), digest, report.digest);
            let notes = format_args!("unused part of the report on allocation {number}");
            check.all_equal(notes, &[0; 3 * KEPT], report.first.as_flattened());
            return check;
        }
        let described = &mut report.first[..KEPT.min(report.wrong as usize)];
        described.sort_unstable();
        for &mut [word, expected, actual] in described {
            let offset = u64::from(word) * size_of::<u32>() as u64;
            let address = self.base * size_of::<Vector>() as u64 + offset;
            let at = format_args!("address {address:#x} (allocation {number} + {offset:#x})");
            check.that(false, || {
                Mismatch::bits(at, expected.into(), actual.into(), size_of::<u32>())
            });
        }
        check.mismatches.count = report.wrong.into();
        check
    }
}
