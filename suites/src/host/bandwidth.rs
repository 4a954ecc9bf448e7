//! A triad, as in STREAM: each pass reads two arrays and writes a third.
//!
//! The arrays take turns, and a pass loses no bit of what it reads. So a word that is read or
//! written wrongly in any pass is still wrong after the last, and one check covers them all.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use super::numa::{NumaNode, on_cpus};
use super::reserve;
use crate::framework::{Check, Random, Result, mix};

const PASSES: usize = 10;

fn step(older: u64, newer: u64, key: u64) -> u64 {
    (older ^ key).wrapping_add(newer)
}

/// One thread's part of the three arrays.
struct Share {
    key: u64,
    /// The first two are read by the next pass.
    arrays: [Vec<u64>; 3],
}

impl Share {
    fn new(words: usize, key: u64) -> Result<Self> {
        let mut arrays = [reserve(words)?, reserve(words)?, reserve(words)?];
        for (array, words_of) in arrays.iter_mut().enumerate() {
            words_of.extend((0..words).map(|index| start(key, array, index)));
        }
        Ok(Self { key, arrays })
    }

    fn pass(&mut self) {
        let [older, newer, next] = &mut self.arrays;
        for ((next, &older), &newer) in next.iter_mut().zip(&*older).zip(&*newer) {
            *next = step(older, newer, self.key);
        }
        self.arrays.rotate_left(1);
    }

    fn check(&self, passes: usize) -> Check {
        let (mut check, key) = (Check::default(), self.key);
        for (index, actual) in self.arrays[0].iter().zip(&self.arrays[1]).enumerate() {
            let first = [start(key, 0, index), start(key, 1, index)];
            let expected = (0..passes).fold(first, |[a, b], _| [b, step(a, b, key)]);
            check.equal(format_args!("{:p}", actual.0), expected, [*actual.0, *actual.1]);
        }
        check
    }
}

fn start(key: u64, array: usize, index: usize) -> u64 {
    mix(key.wrapping_add((index * 3 + array) as u64))
}

/// The rate of the fastest pass, in bytes read and written a second.
pub fn measure(node: &NumaNode, bytes: usize, random: &mut Random) -> Result<(f64, Check)> {
    let (cpus, threads) = (|| node.cpus.iter().copied(), node.cpus.len());
    let words = bytes / (3 * size_of::<u64>() * threads);
    let shares = on_cpus(cpus().map(|cpu| (cpu, random.u64())), |key| Share::new(words, key))?;
    let barrier = Barrier::new(threads);
    let ends = on_cpus(cpus().zip(shares), |mut share| {
        let spans = [(); PASSES].map(|()| {
            barrier.wait();
            let began = Instant::now();
            share.pass();
            (began, Instant::now())
        });
        barrier.wait();
        Ok((spans, share.check(PASSES)))
    })?;
    let time = |pass: usize| {
        let spans = || ends.iter().map(|(spans, _)| spans[pass]);
        Some(spans().map(|(_, end)| end).max()? - spans().map(|(start, _)| start).min()?)
    };
    let fastest = (0..PASSES).filter_map(time).min().unwrap_or(Duration::MAX);
    let rate = (words * threads * 3 * size_of::<u64>()) as f64 / fastest.as_secs_f64();
    Ok((rate, ends.into_iter().map(|(_, check)| check).fold(Check::default(), Check::and)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_bit_in_any_pass_shows_after_the_last() {
        let wrong_words = |flip: Option<(usize, usize, u32)>| {
            let mut share = Share::new(100, 7).unwrap();
            for pass in 0..PASSES {
                if let Some((_, array, bit)) = flip.filter(|&(when, ..)| when == pass) {
                    share.arrays[array][42] ^= 1 << bit;
                }
                share.pass();
            }
            share.check(PASSES).mismatches.count
        };
        assert_eq!(wrong_words(None), 0);
        for (pass, bit) in (0..PASSES).flat_map(|pass| (0..64).map(move |bit| (pass, bit))) {
            assert_eq!([0, 1].map(|array| wrong_words(Some((pass, array, bit)))), [1, 1]);
        }
    }
}
