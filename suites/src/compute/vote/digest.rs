//! The host's copy of the hashes in `vote.cl`.

use super::Step;

pub const GOLDEN_RATIO: u32 = 0x9e37_79b1;

pub fn scramble(word: u32) -> u32 {
    let word = word.wrapping_mul(GOLDEN_RATIO);
    let word = (word ^ word >> 15).wrapping_mul(0x85eb_ca6b);
    word ^ word >> 16
}

pub fn derive_key(key: u64, number: u64) -> u32 {
    let high = ((key >> 32) as u32).wrapping_add((number >> 32) as u32);
    scramble(scramble(key as u32 ^ number as u32).wrapping_add(high))
}

pub fn fold(digest: u32, word: u32) -> u32 {
    digest.rotate_left(5).wrapping_add(word)
}

/// What a work-item reports of a launch: the plain and the weighted sum of its channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(pub [u32; 2]);

impl Digest {
    /// The digest of a launch in which a work-item took just these steps.
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>, channels: usize) -> Self {
        let mut digests = vec![0; channels];
        for step in steps {
            let Some(channel) = step.channel else { continue };
            let words = [step.actual as u32, (step.actual >> 32) as u32];
            digests[channel] = words.into_iter().take(step.bytes / 4).fold(digests[channel], fold);
        }
        let add = |Self([plain, weighted]): Self, (weight, digest): (u32, u32)| {
            Self([plain.wrapping_add(digest), weighted.wrapping_add(weight.wrapping_mul(digest))])
        };
        (1..).zip(digests.into_iter().map(scramble)).fold(Self::default(), add)
    }

    /// The channel in which two digests differ, if exactly one explains the difference.
    pub fn differing_channel(self, other: Self, channels: usize) -> Option<usize> {
        let [plain, weighted] = [0, 1].map(|sum| self.0[sum].wrapping_sub(other.0[sum]));
        let explains = |&channel: &usize| plain.wrapping_mul(channel as u32 + 1) == weighted;
        let mut candidates = (0..channels).filter(explains);
        candidates.next().filter(|_| candidates.next().is_none())
    }

    pub fn bits(self) -> u64 {
        u64::from(self.0[1]) << 32 | u64::from(self.0[0])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::Expected, *};

    const CHANNELS: usize = 7;

    fn digest(results: &[u32]) -> Digest {
        let step = |(index, &result): (usize, &u32)| Step {
            item: 0,
            index,
            channel: Some(index % CHANNELS),
            expected: Expected::ANY,
            actual: result.into(),
            bytes: 4,
        };
        Digest::of(&results.iter().enumerate().map(step).collect::<Vec<_>>(), CHANNELS)
    }

    proptest! {
        #[test]
        fn one_wrong_result_always_shows_and_names_its_channel(right: [u32; 28], at in 0..28usize, error in 1u32..) {
            let mut wrong = right;
            wrong[at] ^= error;
            prop_assert_ne!(digest(&right), digest(&wrong));
            prop_assert_eq!(digest(&right).differing_channel(digest(&wrong), CHANNELS), Some(at % CHANNELS));
        }

        #[test]
        fn wrong_signs_do_not_cancel(right: [u32; 28]) {
            prop_assert_ne!(digest(&right), digest(&right.map(|result| result ^ 1 << 31)));
        }
    }
}
