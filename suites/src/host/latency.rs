//! A chain of loads, each of which needs the one before, in an order that no prefetcher follows.

use std::time::{Duration, Instant};

use super::numa::{NumaNode, on_cpus};
use super::reserve;
use crate::framework::{Check, Random, Result};

const WALKS: usize = 3;
const STEPS: usize = 1 << 19;

/// A cache line, with the one beside it that some CPUs fetch too.
#[derive(Clone, Copy)]
#[repr(align(128))]
struct Link(u64);

/// A linear congruential generator, whose low bits visit every link once.
struct Chain {
    increment: u64,
    links: Vec<Link>,
}

fn content(place: usize, increment: u64) -> u64 {
    (place as u64).wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(increment)
}

impl Chain {
    /// `count` is a power of two.
    fn new(count: usize, key: u64) -> Result<Self> {
        let (increment, mut links) = (key | 1, reserve(count)?);
        links.extend((0..count).map(|place| Link(content(place, increment))));
        Ok(Self { increment, links })
    }

    /// Goes on from `place`, and returns the time that it took.
    fn walk(&self, place: &mut usize, check: &mut Check) -> Duration {
        let (mask, began) = (self.links.len() - 1, Instant::now());
        for _ in 0..STEPS {
            let (read, expected) = (self.links[*place].0, content(*place, self.increment));
            // Opaque, or else the next place could come from the expected value, with no wait.
            check.equal(format_args!("link {place}"), expected, std::hint::black_box(read));
            *place = read as usize & mask;
        }
        began.elapsed()
    }
}

/// The seconds that a load takes, in the fastest walk.
pub fn measure(node: &NumaNode, bytes: usize, random: &mut Random) -> Result<(f64, Check)> {
    let count = 1 << (bytes / size_of::<Link>()).ilog2();
    let mut ends = on_cpus([(node.cpus[0], random.u64())], |key| {
        let (chain, mut place, mut check) = (Chain::new(count, key)?, 0, Check::default());
        let times = [(); WALKS].map(|()| chain.walk(&mut place, &mut check));
        let fastest = times.into_iter().fold(Duration::MAX, Duration::min);
        Ok((fastest.as_secs_f64() / STEPS as f64, check))
    })?;
    Ok(ends.remove(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_reaches_every_link_and_finds_a_wrong_one() {
        for wrong in [0, 1, 777, 1023] {
            let (mut chain, mut check) = (Chain::new(1024, 6).unwrap(), Check::default());
            chain.walk(&mut 0, &mut check);
            assert!(check.mismatches.is_empty());
            chain.links[wrong].0 ^= 1 << 40;
            chain.walk(&mut 0, &mut check);
            assert_eq!(check.mismatches.count as usize, STEPS / 1024);
        }
    }
}
