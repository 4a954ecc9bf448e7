//! `gpu_metrics`, the firmware's table. Its layouts are in the kernel's `kgd_pp_interface.h`.

use crate::telemetry::sheet::{Answer, Miss};

const LINK_ACTIVE: u64 = 1;
const LINK_INACTIVE: u64 = 0;

/// The firmware's ticks, and those of them in which each cause held the clocks down.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Residency {
    ticks: u32,
    prochot: u32,
    power: u32,
    /// The socket, the voltage regulators and the HBM.
    heat: [u32; 3],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Throttling {
    pub prochot: bool,
    pub power: bool,
    pub heat: bool,
}

impl Residency {
    fn new([ticks, prochot, power, socket, regulators, hbm]: [u32; 6]) -> Self {
        Self { ticks, prochot, power, heat: [socket, regulators, hbm] }
    }

    /// The causes that held for a tenth of the time or more. Returns `None` if no time has passed.
    pub fn since(self, earlier: Self) -> Option<Throttling> {
        let ticks = Some(self.ticks.wrapping_sub(earlier.ticks)).filter(|&ticks| ticks > 0)?;
        let held = |now: u32, then: u32| u64::from(now.wrapping_sub(then)) * 10 >= ticks.into();
        Some(Throttling {
            prochot: held(self.prochot, earlier.prochot),
            power: held(self.power, earlier.power),
            heat: self.heat.into_iter().zip(earlier.heat).any(|(now, then)| held(now, then)),
        })
    }
}

/// What a table's version or its firmware lacks is `None`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub residency: Option<Residency>,
    pub pcie_replays: Option<u64>,
    pub links_up: Option<u32>,
}

/// A little-endian integer. The driver fills what it does not know with ones.
fn integer(table: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes =
        table.get(offset..offset + size).filter(|it| it.iter().any(|&byte| byte != 0xff))?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn residency(counter: impl Fn(usize) -> Option<u64>) -> Option<Residency> {
    let counters = (0..6).map(|place| Some(counter(place)? as u32)).collect::<Option<Vec<_>>>()?;
    Some(Residency::new(counters.try_into().ok()?))
}

/// A port that is not wired is neither active nor inactive, and nor is any on a virtual function.
fn links_up(states: impl Iterator<Item = Option<u64>>) -> Option<u32> {
    let known = states.flatten().filter(|state| [LINK_ACTIVE, LINK_INACTIVE].contains(state));
    known.map(|state| u32::from(state == LINK_ACTIVE)).reduce(|a, b| a + b)
}

impl Metrics {
    pub fn parse(table: &[u8]) -> Answer<Self> {
        // The offsets of the residency counters, the PCIe replays and the links' states.
        let (counters, replays, links) = match table.get(2..4) {
            // Older boards and APUs, whose tables have none of these.
            Some([1, 0..=3] | [2 | 3, _]) => return Ok(Self::default()),
            Some([1, 4]) => (None, 88, None),
            Some([1, 5]) => (None, 152, None),
            Some([1, 6]) => (Some(32), 104, None),
            Some([1, 7 | 8]) => (Some(40), 112, Some(264)),
            Some([1, 9]) => return Self::parse_tagged(table).ok_or(Miss::UNKNOWN_FORMAT),
            _ => return Err(Miss::UNKNOWN_FORMAT),
        };
        Ok(Self {
            residency: counters.and_then(|at| residency(|n| integer(table, at + 4 * n, 4))),
            pcie_replays: integer(table, replays, 8),
            links_up: links.and_then(|at| links_up((0..8).map(|n| integer(table, at + 2 * n, 2)))),
        })
    }

    /// Version 1.9 is a packed list, in which each attribute has a tag with its id, type and length.
    fn parse_tagged(table: &[u8]) -> Option<Self> {
        const FIRST_RESIDENCY: usize = 9;
        const PCIE_REPLAYS: usize = 25;
        const LINK_STATES: usize = 31;
        let (mut attributes, mut at) = (std::collections::BTreeMap::new(), 8);
        for _ in 0..integer(table, 4, 4)? {
            let tag = integer(table, at, 8)? as usize;
            let (kind, id, length) = ((tag >> 20) & 0xf, (tag >> 10) & 0x3ff, tag & 0x3ff);
            // The types are unsigned and signed by turns, from 8 bits to 64.
            let size = [1, 2, 4, 8].get(kind / 2)?;
            let values = (0..length).map(|n| integer(table, at + 8 + n * size, *size));
            attributes.insert(id, Vec::from_iter(values));
            at += 8 + length * size;
        }
        let first = |id| *attributes.get(&id)?.first()?;
        Some(Self {
            residency: residency(|place| first(FIRST_RESIDENCY + place)),
            pcie_replays: first(PCIE_REPLAYS),
            links_up: attributes.get(&LINK_STATES).and_then(|all| links_up(all.iter().copied())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tagged_table_is_read_by_its_tags() {
        let attribute = |kind: u64, id: u64, values: &[u8], length: u64| {
            [&(kind << 20 | id << 10 | length).to_le_bytes(), values].concat()
        };
        let mut table = vec![0, 0, 1, 9, 3, 0, 0, 0];
        table.extend(attribute(2, 0, &[45, 0], 1));
        table.extend(attribute(6, 25, &700u64.to_le_bytes(), 1));
        table.extend(attribute(2, 31, &[0xff, 0xff, 1, 0, 0, 0, 1, 0], 4));
        let expected = Metrics { residency: None, pcie_replays: Some(700), links_up: Some(2) };
        assert_eq!(Metrics::parse(&table), Ok(expected));
        assert_eq!(Metrics::parse(&table[..20]), Err(Miss::UNKNOWN_FORMAT));
    }

    #[test]
    fn an_unknown_version_is_not_guessed_at_and_an_unfilled_field_is_no_value() {
        assert_eq!(Metrics::parse(&[0, 0, 1, 10]), Err(Miss::UNKNOWN_FORMAT));
        let unfilled = [&[0, 0, 1, 8][..], &[0xff; 400]].concat();
        assert_eq!(Metrics::parse(&unfilled), Ok(Metrics::default()));
    }

    #[test]
    fn a_cause_counts_if_it_held_for_a_tenth_of_the_time() {
        let earlier = Residency::new([u32::MAX - 99, 7, 0, 0, 0, 0]);
        let later = Residency::new([100, 8, 200, 0, 0, 20]);
        assert_eq!(
            later.since(earlier),
            Some(Throttling { prochot: false, power: true, heat: true })
        );
        assert_eq!(later.since(later), None);
    }

    proptest::proptest! {
        #[test]
        fn no_table_panics(version in 0..11u8, body: Vec<u8>) {
            Metrics::parse(&[&[0, 0, 1, version][..], &body].concat()).ok();
        }
    }
}
