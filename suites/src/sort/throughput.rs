//! One large sort, timed, and then proved right in linear time.
//!
//! Key i is a seeded permutation of i over all of u32. So `count` keys that rise strictly, and
//! that each lead back to an index below `count`, are exactly the input, sorted.

use gpufarm_kernels::{Program, Target};
use gpufarm_model::Mismatch;
use rayon::prelude::*;

use super::{
    Arrays, MergeSort, Tuning, Types,
    types::{Element, Scalar},
};
use crate::framework::{Check, Guarded, Result, Trial, median};

const MAX_ON_A_CPU: usize = 1 << 20;
const SAMPLES: usize = 5;
/// The keys that one host thread checks at a time.
const BATCH: usize = 1 << 16;

pub fn program(pairs: bool, target: &Target) -> Program {
    MergeSort::program(types(pairs), Tuning::QuickToRun, target)
}

fn types(pairs: bool) -> Types {
    let word = Element::one(Scalar::U32);
    Types { key: word, value: pairs.then_some(word), descending: false }
}

pub fn run(trial: &mut Trial<'_>) -> Result {
    let pairs = trial.params.count("pairs")? == 1;
    let info = trial.device.info();
    // Input, output and temporary storage each hold every item, and must leave room to spare.
    let room =
        (info.memory_bytes / 4).min(info.largest_allocation / 2) as usize / size_of::<[u32; 2]>();
    let max = if trial.is_cpu() { MAX_ON_A_CPU } else { room };
    let count = (trial.params.count("keys")? as usize).min(max);
    let value_count = if pairs { count } else { 0 };

    let sort = MergeSort::new(trial.device, types(pairs), Tuning::QuickToRun)?;
    let permutation = Permutation { salt: trial.random.u32() };
    let keys = trial.generated("input keys", count, |index| permutation.key(index as u32))?;
    let values = trial.generated("input values", value_count, |index| index as u32)?;
    let mut sorted_keys = trial.output::<u32>("keys", count)?;
    let mut sorted_values = trial.output::<u32>("values", value_count)?;
    let mut temporary = trial.output::<u8>("temporary storage", sort.temporary_bytes(count))?;

    let time = median(if trial.is_cpu() { 1 } else { SAMPLES }, |_| {
        sorted_keys.reset(count)?;
        sorted_values.reset(value_count)?;
        temporary.reset(sort.temporary_bytes(count))?;
        let from = Arrays { keys: keys.buffer(), values: values.buffer() };
        let to = Arrays { keys: sorted_keys.buffer(), values: sorted_values.buffer() };
        trial.device.stream().time(|| Ok(sort.sort(temporary.buffer(), from, to, count)?))
    })?;

    temporary.check_guards(&mut trial.check)?;
    prove(trial, &sorted_keys, "keys", count, |key| (key, permutation.index(key)))?;
    prove(trial, &sorted_values, "values", count, |index| (permutation.key(index), index))?;
    trial.metric("keys", count as f64);
    trial.metric("keys_per_second", count as f64 / time.as_secs_f64());
    Ok(())
}

/// `meaning` gives the key that a word stands for, and that key's place in the input.
fn prove(
    trial: &mut Trial<'_>,
    array: &Guarded<u32>,
    name: &str,
    count: usize,
    meaning: impl Fn(u32) -> (u32, u32) + Sync,
) -> Result {
    let mut last_of_chunk = None;
    array.check_in_chunks(trial, 1, |first, words| {
        let earlier = std::mem::replace(&mut last_of_chunk, words.last().copied());
        let check_batch = |(batch, part): (usize, &[u32])| {
            let (mut check, start) = (Check::default(), batch * BATCH);
            let previous = start.checked_sub(1).map(|at| words[at]).or(earlier);
            let mut floor = previous.map(|word| meaning(word).0);
            for (place, &word) in (first + start..).zip(part) {
                let (key, index) = meaning(word);
                check.that(Some(key) > floor && (index as usize) < count, || {
                    let wanted = format!("a key of the input above {:#010x}", floor.unwrap_or(0));
                    let found = format!("{key:#010x}, from input index {index}");
                    Mismatch::text(format_args!("{name}[{place}]"), wanted, found)
                });
                floor = Some(key);
            }
            check
        };
        words.par_chunks(BATCH).enumerate().map(check_batch).reduce(Check::default, Check::and)
    })
}

/// Rounds of a shift that undoes itself, and a multiplication by an odd number.
#[derive(Clone, Copy)]
struct Permutation {
    salt: u32,
}

const MULTIPLIER: u32 = 0x045d_9f3b;
const INVERSE: u32 = 0x119d_e1f3;

fn scramble(word: u32, multiplier: u32) -> u32 {
    let fold = |word: u32| word ^ word >> 16;
    fold(fold(fold(word).wrapping_mul(multiplier)).wrapping_mul(multiplier))
}

impl Permutation {
    fn key(self, index: u32) -> u32 {
        scramble(index.wrapping_add(self.salt), MULTIPLIER)
    }

    fn index(self, key: u32) -> u32 {
        scramble(key, INVERSE).wrapping_sub(self.salt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_key_leads_back_to_its_index(salt: u32, index: u32) {
            let permutation = Permutation { salt };
            assert_eq!(permutation.index(permutation.key(index)), index);
        }
    }
}
