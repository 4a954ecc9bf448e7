//! Reads the groups' reports of one launch, and counts their votes.

use std::{collections::BTreeSet, fmt};

use super::{GOLDEN_RATIO, Layout, digest::Digest};
use crate::compute::load::NO_UNIT;

/// The fewest voters whose agreement settles a result.
pub const QUORUM: usize = 3;
/// Two copies of the unit's id, each with a check word.
const UNIT_WORDS: usize = 4;

/// A compute unit, or a group where its unit is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Voter {
    Unit(u32),
    Group(usize),
}

impl Voter {
    /// A bad unit may spoil either copy of its id, or both check words.
    fn of(group: usize, header: &[u32]) -> Self {
        let is_intact =
            |copy: &&[u32]| copy[1] == copy[0].wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
        let copies_agree = header[0] == header[2] && header[0] <= u16::MAX.into();
        let unit = header
            .chunks(2)
            .find(is_intact)
            .map(|copy| copy[0])
            .or(copies_agree.then_some(header[0]));
        unit.filter(|&unit| unit != NO_UNIT).map_or(Self::Group(group), Self::Unit)
    }

    pub fn unit(self) -> Option<u32> {
        if let Self::Unit(unit) = self { Some(unit) } else { None }
    }
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(unit) => write!(f, "unit {unit}"),
            Self::Group(group) => write!(f, "group {group}"),
        }
    }
}

/// The part of a report that is the same for all sound groups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Answer<'a> {
    digests: &'a [[u32; 2]],
    pub traces: &'a [u32],
}

impl<'a> Answer<'a> {
    fn new(layout: Layout, words: &'a [u32]) -> Self {
        let (digests, traces) = words.split_at(2 * layout.group);
        Self { digests: digests.as_chunks().0, traces }
    }

    pub fn digest(self, item: usize) -> Digest {
        Digest(self.digests[item])
    }

    /// The work-items whose digests differ from another answer's.
    pub fn differing_items(self, other: Self) -> impl Iterator<Item = usize> {
        (0..self.digests.len()).filter(move |&item| self.digest(item) != other.digest(item))
    }
}

/// The reports of one launch.
pub struct Ballot {
    layout: Layout,
    words: Vec<u32>,
}

impl Ballot {
    pub fn report_words(layout: Layout) -> usize {
        UNIT_WORDS + 2 * layout.group + layout.traced_items * layout.trace_words
    }

    pub fn new(layout: Layout, words: Vec<u32>) -> Self {
        Self { layout, words }
    }

    fn reports(&self) -> impl Iterator<Item = (Voter, &[u32])> + Clone {
        let reports = self.words.chunks(Self::report_words(self.layout)).enumerate();
        reports
            .map(|(group, report)| (Voter::of(group, &report[..UNIT_WORDS]), &report[UNIT_WORDS..]))
    }

    pub fn answers(&self) -> impl Iterator<Item = (Voter, Answer<'_>)> {
        self.reports().map(|(voter, words)| (voter, Answer::new(self.layout, words)))
    }

    pub fn voters(&self) -> BTreeSet<Voter> {
        self.reports().map(|(voter, _)| voter).collect()
    }

    /// The answer that a quorum and most of the voters gave in every group of theirs.
    pub fn majority(&self) -> Option<Answer<'_>> {
        let voters = self.voters().len();
        let wins = |candidate: &&[u32]| {
            let dissenters = self.reports().filter(|(_, words)| words != candidate);
            let agreeing =
                voters - dissenters.map(|(voter, _)| voter).collect::<BTreeSet<_>>().len();
            agreeing >= QUORUM && 2 * agreeing > voters
        };
        self.reports()
            .map(|(_, words)| words)
            .find(wins)
            .map(|words| Answer::new(self.layout, words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout { group: 1, channels: 1, traced_items: 1, trace_words: 1 };

    fn header(unit: u32) -> [u32; UNIT_WORDS] {
        let check = unit.wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
        [unit, check, unit, check]
    }

    /// The winner among groups that each give a unit and an answer.
    fn winner(groups: &[(u32, u32)]) -> Option<u32> {
        let report = |&(unit, answer): &(u32, u32)| header(unit).into_iter().chain([answer; 3]);
        Ballot::new(LAYOUT, groups.iter().flat_map(report).collect())
            .majority()
            .map(|answer| answer.traces[0])
    }

    #[test]
    fn a_vote_needs_three_that_agree_and_more_than_half() {
        assert_eq!(winner(&[(0, 9), (1, 5), (2, 5), (3, 5)]), Some(5));
        assert_eq!(winner(&[(0, 9), (1, 5), (2, 5)]), None);
        assert_eq!(winner(&[(0, 9), (1, 9), (2, 9), (3, 5), (4, 5), (5, 5)]), None);
    }

    #[test]
    fn a_unit_has_one_vote_however_many_groups_it_runs() {
        assert_eq!(winner(&[(0, 9), (0, 9), (0, 9), (0, 9), (1, 5), (2, 5), (3, 5)]), Some(5));
        assert_eq!(winner(&[(0, 5), (0, 5), (1, 5)]), None);
        assert_eq!(winner(&[(NO_UNIT, 5); 3]), Some(5));
    }

    #[test]
    fn a_unit_that_spoils_its_own_id_is_never_taken_for_another() {
        let [unit, check, ..] = header(17);
        assert_eq!(Voter::of(4, &[0, 0, unit, check]), Voter::Unit(17));
        assert_eq!(Voter::of(4, &[unit, check, unit ^ 1, check ^ 1]), Voter::Unit(17));
        assert_eq!(Voter::of(4, &[unit, 0, unit, 0]), Voter::Unit(17));
        assert_eq!(Voter::of(4, &[unit ^ 1, check, unit ^ 2, check]), Voter::Group(4));
    }
}
