//! Error counters are judged by how fast they rise. A total may be as old as the boot, and tell of
//! a cable that has since been replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::{
    Aspect, Counter, Counters, ErrorCount, FindingCode, Host, HostBasis, PciAddress, PortBasis,
    RawFinding, Slot, TelemetrySnapshot, Timestamp, rises,
};
use serde::{Deserialize, Serialize};

use super::finding;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
/// For how long a counter that rose too fast is held against its part.
const STANDS: Duration = DAY;
const SPELLS_KEPT: usize = 128;

/// So many within so long is too many.
fn limit(counter: Counter) -> Option<(u64, Duration)> {
    use Counter::*;
    let limit = match counter {
        // A switch's reboot and a cable's replacement take a link down once each.
        LinkDowned | CarrierLosses => (3, DAY),
        LinkErrorRecovery => (5, HOUR),
        SymbolError | ReceiveErrors | CrcErrors => (120, HOUR),
        Corrected => (100, HOUR),
        _ => (1, HOUR),
    };
    (!counter.is_innocent()).then_some(limit)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Port(Slot),
    Pcie(PciAddress),
    Memory(String),
}

/// One counter's rise within its limit's window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Spell {
    source: Source,
    counter: Counter,
    since: Timestamp,
    rise: u64,
    /// When it was last over its limit, and its rise then.
    excess: Option<(Timestamp, u64)>,
    /// The total of uncorrected errors that has been cleared, in the present boot.
    #[serde(default)]
    forgiven: u64,
}

impl Spell {
    /// An uncorrected error stands until it is cleared. The reboot that resets its count mends
    /// nothing.
    fn standing(&self, now: Timestamp) -> Option<u64> {
        let (at, rise) = self.excess?;
        (self.counter == Counter::Uncorrected || now.since(at) < STANDS).then_some(rise)
    }

    fn finding(&self, now: Timestamp) -> Option<RawFinding> {
        use FindingCode::*;
        let (rise, counter) = (self.standing(now)?, self.counter);
        let (window, is_corrected) = (limit(counter)?.1, counter != Counter::Uncorrected);
        let errors = ErrorCount { counter, count: rise, window: is_corrected.then_some(window) };
        let unless_corrected = |code| if is_corrected { HostErrors } else { code };
        Some(match self.source.clone() {
            Source::Port(_) if counter.is_link_loss() => {
                finding(PortFlapping, PortBasis::Flapping { times: rise, window })
            }
            Source::Port(_) => finding(PortErrors, PortBasis::Rose { counter, rise, window }),
            Source::Pcie(pci) => {
                finding(unless_corrected(PcieError), HostBasis::PcieErrors { pci, errors })
            }
            Source::Memory(part) => {
                finding(unless_corrected(HostMemoryError), HostBasis::MemoryErrors { part, errors })
            }
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErrorLog(Vec<Spell>);

impl ErrorLog {
    /// Takes in what was counted between two snapshots, which are `gap` apart.
    pub(super) fn add(
        &mut self,
        before: &TelemetrySnapshot,
        after: &TelemetrySnapshot,
        gap: Duration,
        now: Timestamp,
    ) {
        let is_open = |it: &Spell| limit(it.counter).is_some_and(|(_, w)| now.since(it.since) < w);
        let boots = [before, after].map(|it| it.host.as_ref().map(|host| &host.boot));
        if matches!(boots, [Some(before), Some(after)] if before != after) {
            self.0.iter_mut().for_each(|spell| spell.forgiven = 0);
        }
        self.0.retain(|it| is_open(it) || it.forgiven > 0 || it.standing(now).is_some());
        for (source, counters) in after.host.iter().flat_map(|host| sources(host)) {
            if let Some(&total) = counters.get(&Counter::Uncorrected).filter(|&&total| total > 0) {
                let spell = self.spell(source, Counter::Uncorrected, now);
                spell.rise = spell.rise.max(total.saturating_sub(spell.forgiven));
                spell.excess = (spell.rise > 0).then_some((spell.since, spell.rise));
            }
        }
        for (source, mut risen) in risen(before, after) {
            risen.remove(&Counter::Uncorrected);
            for (counter, rise) in risen {
                self.count(source.clone(), counter, rise, gap, now);
            }
        }
        self.0.sort_by_key(|it| (it.counter != Counter::Uncorrected, it.excess.is_none()));
        self.0.truncate(SPELLS_KEPT);
    }

    fn count(
        &mut self,
        source: Source,
        counter: Counter,
        rise: u64,
        gap: Duration,
        now: Timestamp,
    ) {
        let Some((most, window)) = limit(counter) else { return };
        // After a long silence, only the window's share of the rise counts.
        let rise = (rise as f64 * window.div_duration_f64(gap.max(window))).ceil() as u64;
        let spell = self.spell(source, counter, now);
        if now.since(spell.since) >= window {
            (spell.since, spell.rise) = (now, 0);
        }
        spell.rise = spell.rise.saturating_add(rise);
        if spell.rise >= most {
            spell.excess = Some((now, spell.rise));
        }
    }

    /// Nobody moves a cable in the middle of a test, so then once is too often.
    pub fn lose_link_under_test(&mut self, port: Slot, counter: Counter, now: Timestamp) {
        let spell = self.spell(Source::Port(port), counter, now);
        spell.excess = Some((now, spell.rise.max(1)));
    }

    fn spell(&mut self, source: Source, counter: Counter, now: Timestamp) -> &mut Spell {
        match self.0.iter().position(|it| it.source == source && it.counter == counter) {
            Some(place) => &mut self.0[place],
            None => self.0.push_mut(Spell {
                source,
                counter,
                since: now,
                rise: 0,
                excess: None,
                forgiven: 0,
            }),
        }
    }

    pub(super) fn of_port(&self, slot: &Slot, now: Timestamp) -> impl Iterator<Item = RawFinding> {
        let is_own = move |it: &&Spell| matches!(&it.source, Source::Port(own) if own == slot);
        self.0.iter().filter(is_own).filter_map(move |spell| spell.finding(now))
    }

    /// The findings of memory and of PCIe devices, each of those with its address.
    pub fn of_host(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = (Option<PciAddress>, RawFinding)> {
        self.0.iter().filter_map(move |spell| match spell.source {
            Source::Port(_) => None,
            Source::Pcie(pci) => Some((Some(pci), spell.finding(now)?)),
            Source::Memory(_) => Some((None, spell.finding(now)?)),
        })
    }

    /// Forgets the errors of one board, or of everything. The totals that the kernel goes on showing
    /// then count no longer.
    pub fn clear(
        &mut self,
        board: Option<PciAddress>,
        snapshot: &TelemetrySnapshot,
        now: Timestamp,
    ) {
        let is_meant = |source: &Source| {
            board.is_none_or(|board| matches!(source, Source::Pcie(pci) if pci.same_board(board)))
        };
        self.0.retain(|it| !is_meant(&it.source));
        let sources = snapshot.host.iter().flat_map(|host| sources(host));
        for (source, counters) in sources.filter(|(source, _)| is_meant(source)) {
            if let Some(&total @ 1..) = counters.get(&Counter::Uncorrected) {
                self.spell(source, Counter::Uncorrected, now).forgiven = total;
            }
        }
    }
}

fn sources(host: &Host) -> impl Iterator<Item = (Source, &Counters)> {
    let pcie = host.pcie_errors.iter().map(|(&pci, counters)| (Source::Pcie(pci), counters));
    let memory = host.memory_errors.iter();
    pcie.chain(memory.map(|(part, counters)| (Source::Memory(part.clone()), counters)))
}

/// Nothing has risen across a reboot, or against a reading that failed.
fn risen(before: &TelemetrySnapshot, after: &TelemetrySnapshot) -> Vec<(Source, Counters)> {
    let hosts = before.host.as_deref().zip(after.host.as_deref());
    if hosts.is_some_and(|(before, after)| before.boot != after.boot) {
        return Vec::new();
    }
    let of_ports = after.port_errors_since(before).into_iter().filter_map(|(name, rises)| {
        Some((Source::Port(after.ports.iter().find(|port| port.name == name)?.slot()), rises))
    });
    let mut risen = Vec::from_iter(of_ports);
    let Some((before, after)) = hosts else { return risen };
    let none = BTreeMap::from([(Counter::Corrected, 0)]);
    for (source, counters) in sources(after) {
        let (aspect, earlier) = match &source {
            Source::Memory(part) => (Aspect::MemoryErrors, before.memory_errors.get(part)),
            Source::Pcie(pci) => (Aspect::PcieErrors, before.pcie_errors.get(pci)),
            Source::Port(_) => continue,
        };
        if before.shows(aspect) {
            risen.push((source, rises(earlier.unwrap_or(&none), counters)));
        }
    }
    risen
}

/// What a port's totals are worth saying.
pub(super) fn notices(counters: &Counters) -> impl Iterator<Item = RawFinding> {
    counters.iter().filter_map(|(&counter, &total)| {
        let (most, _) = limit(counter)?;
        if counter.ceiling() == Some(total) {
            return Some(finding(FindingCode::NotChecked, PortBasis::Saturated { counter, total }));
        }
        (total >= most)
            .then(|| finding(FindingCode::PastErrors, PortBasis::Total { counter, total }))
    })
}
