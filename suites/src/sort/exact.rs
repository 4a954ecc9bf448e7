//! Sorts of many sizes, each compared bit for bit with the host's stable sort.

use gpufarm_kernels::Buffer;
use rayon::prelude::*;

use super::{Arrays, MergeSort, Tuning, Types};
use crate::framework::{Guarded, Random, Result, Trial};

const FIXED_SIZES: [usize; 14] =
    [0, 1, 10, 53, 128, 211, 256, 512, 1024, 2048, 5000, 34567, (1 << 17) - 1220, LARGEST];
const LARGEST: usize = (1 << 20) - 123;
const SEEDED_SIZES: usize = 5;
const MAX_SEEDED: usize = 100_000;
/// Keys are few, so that ties abound.
const KEYS: usize = 201;

pub fn run(trial: &mut Trial<'_>, types: Types) -> Result {
    let sort = MergeSort::new(trial.device, types, Tuning::QuickToCompile)?;
    let mut input = Sides::new(trial, types, ["input keys", "input values"])?;
    let mut output = Sides::new(trial, types, ["output keys", "output values"])?;
    let mut temporary = trial.output::<u8>("temporary storage", sort.temporary_bytes(LARGEST))?;

    let largest = trial.params.count("largest")? as usize;
    for _ in 0..trial.params.count("seeds")? {
        let seeded = [(); SEEDED_SIZES].map(|()| 1 + trial.random.below(MAX_SEEDED));
        let sizes = FIXED_SIZES.into_iter().chain(seeded).filter(|&size| size <= largest);
        let draws: Vec<_> = sizes.map(|size| (size, trial.random.split())).collect();
        let sample = |(size, random)| Sample::new(types, size, random);
        let samples: Vec<_> = draws.into_par_iter().with_max_len(1).map(sample).collect();

        for Sample { size, unsorted, sorted } in samples {
            input.load(&unsorted)?;
            output.reset(&sorted)?;
            // The second sort starts from the input as the first left it, so that is checked too.
            for (way, to) in [("out of place", &output), ("in place", &input)] {
                temporary.reset(sort.temporary_bytes(size))?;
                sort.sort(temporary.buffer(), input.arrays(), to.arrays(), size)?;
                to.expect(trial, &format!("{size} {way}"), &sorted)?;
                temporary.check_guards(&mut trial.check)?;
            }
        }
    }
    Ok(())
}

/// The bytes of the keys and of the values.
type Contents = [Vec<u8>; 2];

struct Sample {
    size: usize,
    unsorted: Contents,
    sorted: Contents,
}

impl Sample {
    fn new(types: Types, size: usize, mut random: Random) -> Self {
        let Types { key, value, descending } = types;
        // A key is drawn as its lanes' ranks, which order it as the comparator must.
        let mut draw = |lane| if lane < key.lanes { random.below(KEYS) as u8 } else { 0 };
        let ranks: Vec<[u8; 2]> = (0..size).map(|_| [draw(0), draw(1)]).collect();
        let flip = if descending { u16::MAX } else { 0 };
        let mut order: Vec<_> = (0..)
            .zip(&ranks)
            .map(|(from, &rank)| (u16::from_be_bytes(rank) ^ flip, from))
            .collect();
        order.par_sort_by_key(|&(rank, _): &(u16, u32)| rank);

        let min = if key.scalar.is_signed() { -100 } else { 0 };
        let bits: [u64; KEYS] = std::array::from_fn(|rank| key.scalar.whole(min + rank as i64));
        let contents = |origin: &(dyn Fn(usize) -> usize + Sync)| {
            let keys =
                || key.pack(size, |index, lane| bits[usize::from(ranks[origin(index)][lane])]);
            let values = || match value {
                Some(value) => {
                    value.pack(size, |index, lane| value.scalar.counted(origin(index) + lane))
                }
                None => Vec::new(),
            };
            rayon::join(keys, values).into()
        };
        let (unsorted, sorted) =
            rayon::join(|| contents(&|index| index), || contents(&|index| order[index].1 as usize));
        Self { size, unsorted, sorted }
    }
}

/// Keys and values on the device.
struct Sides {
    arrays: [Guarded<u8>; 2],
    widths: [usize; 2],
}

impl Sides {
    fn new(trial: &mut Trial<'_>, types: Types, [keys, values]: [&'static str; 2]) -> Result<Self> {
        let widths = [types.key.bytes(), types.value_bytes()];
        let keys = trial.output(keys, LARGEST * widths[0])?;
        Ok(Self { arrays: [keys, trial.output(values, LARGEST * widths[1])?], widths })
    }

    fn arrays(&self) -> Arrays<'_> {
        let [keys, values]: [&Buffer; 2] = self.arrays.each_ref().map(Guarded::buffer);
        Arrays { keys, values }
    }

    fn load(&mut self, contents: &Contents) -> Result {
        self.arrays.iter_mut().zip(contents).try_for_each(|(array, bytes)| array.load(bytes))
    }

    fn reset(&mut self, like: &Contents) -> Result {
        self.arrays.iter_mut().zip(like).try_for_each(|(array, bytes)| array.reset(bytes.len()))
    }

    fn expect(&self, trial: &mut Trial<'_>, sort: &str, expected: &Contents) -> Result {
        for (side, name) in ["keys", "values"].into_iter().enumerate() {
            if self.widths[side] > 0 {
                let actual = self.arrays[side].read(&mut trial.check)?;
                let at = |index| format!("{name}[{index}] of {sort}");
                trial.check.bytes_equal(at, self.widths[side], &expected[side], &actual);
            }
        }
        Ok(())
    }
}
