//! Conditions that a board or a node shows at any time, for as long as they last.

use std::collections::BTreeMap;

use gpufarm_model::{
    Advice, BoardReading, BoardState, ExpectedBy, ExpectedValue, FindingCode, Gauge, GpuBasis,
    Locator, NodeBasis, RawFinding, Subject, TelemetrySnapshot, Unread,
};

use super::expected::Expected;
use super::gauges::{Rule, recovery_action};

/// No GPU is healthy unless these can be read, or its hardware lacks them.
const ESSENTIAL: [Gauge; 3] =
    [Gauge::Temperature, Gauge::CorrectedErrors, Gauge::UncorrectedErrors];
/// Firmware holds a hot board at its limit, and overshoots by this many degrees.
pub(super) const OVERSHOOT: f64 = 2.0;
/// A limit that is shared out within a module or a rack varies by this much.
const POWER_TOLERANCE: f64 = 0.95;

/// A board's own findings and notices, at their default severities.
pub(crate) fn board_findings(board: &BoardReading, expected: &Expected) -> Vec<RawFinding> {
    let mut findings = Vec::from_iter(state(board.state));
    findings.extend(from_table(board).filter(|finding| !finding.code.is_of_node()));
    findings.extend(heat(board));
    findings.extend(links(board, expected));
    findings.extend(power_limit(board, expected));
    findings.extend(narrow_slot(board, expected));
    findings.extend(unread(board));
    findings.into_iter().map(|finding| finding.advising(Advice::OfSignal)).collect()
}

/// The findings and notices that mark the node and none of its GPUs.
pub(crate) fn node_findings(snapshot: &TelemetrySnapshot) -> Vec<RawFinding> {
    let shown = snapshot.boards.iter().flat_map(|board| {
        let own = from_table(board).filter(|finding| finding.code.is_of_node());
        own.map(|finding| (Locator::Slot(board.pci), finding.advising(Advice::OfSignal)))
    });
    let mut findings = merged(shown, snapshot.boards.len());
    for (name, &own) in &snapshot.unnamed {
        findings.extend(state(own).map(|finding| finding.about(Locator::Unnamed(name.clone()))));
    }
    let unread = |code, why: &String| RawFinding::new(code, NodeBasis::Unread(why.clone()));
    findings
        .extend(snapshot.read_error.iter().map(|why| unread(FindingCode::TelemetryBlocked, why)));
    findings.extend(snapshot.not_checked.iter().map(|why| unread(FindingCode::NotChecked, why)));
    findings
}

/// Why too little of a GPU can be read for it to count as healthy.
pub(crate) fn blind_spot(board: Option<&BoardReading>) -> Option<RawFinding> {
    let basis = match board {
        None => GpuBasis::Unknown,
        Some(board) => {
            let is_blind = |why: &Unread| !matches!(why, Unread::Failed | Unread::HostOnly);
            let (gauge, why) = ESSENTIAL.into_iter().find_map(|gauge| {
                Some((gauge, board.unread.get(&gauge).copied().filter(is_blind)?))
            })?;
            GpuBasis::Unread { gauges: vec![gauge], why }
        }
    };
    let finding = RawFinding::new(FindingCode::TelemetryMissing, basis);
    Some(finding.advising(Advice::ReadTelemetryOrWaive))
}

/// Joins the equal findings of several boards, with those boards as the subject.
pub(crate) fn merged(
    found: impl Iterator<Item = (Locator, RawFinding)>,
    boards: usize,
) -> Vec<RawFinding> {
    let mut groups: Vec<(Vec<Locator>, RawFinding)> = Vec::new();
    for (place, finding) in found {
        match groups.iter_mut().find(|(_, known)| *known == finding) {
            Some((places, _)) if places.contains(&place) => {}
            Some((places, _)) => places.push(place),
            None => groups.push((vec![place], finding)),
        }
    }
    let join = |(places, finding): (Vec<Locator>, RawFinding)| match places.len() {
        all if all > 1 && all == boards => finding.about(Subject::AllGpus(all)),
        _ => finding.about(Subject::Devices(places)),
    };
    groups.into_iter().map(join).collect()
}

fn state(state: BoardState) -> Option<RawFinding> {
    let (code, basis) = match state {
        BoardState::Answering => return None,
        BoardState::Silent => (FindingCode::Unresponsive, GpuBasis::Silent),
        BoardState::Lost => (FindingCode::OffTheBus, GpuBasis::Lost),
        BoardState::NeedsReset => (FindingCode::NeedsReset, GpuBasis::AsksForReset),
    };
    Some(RawFinding::new(code, basis))
}

fn from_table(board: &BoardReading) -> impl Iterator<Item = RawFinding> {
    let nonzero = board.gauges.iter().filter(|(_, value)| **value > 0.0);
    nonzero.filter_map(|(&gauge, &value)| match Rule::of(gauge) {
        Rule::Above { limit, code } if value > limit => {
            Some(RawFinding::new(code, GpuBasis::Above { gauge, value }))
        }
        Rule::Rise { code, stands: true } => {
            Some(RawFinding::new(code, GpuBasis::CountedSinceReset { gauge, count: value as u64 }))
        }
        _ if gauge == Gauge::RecoveryAction => {
            let (code, action) = recovery_action(value as u32)?;
            Some(RawFinding::new(code, GpuBasis::Recovery(action)))
        }
        _ => None,
    })
}

fn heat(board: &BoardReading) -> Option<RawFinding> {
    let excess = |sensor, limit| {
        board.get(sensor).zip(board.get(limit)).filter(|(now, limit)| *now > limit + OVERSHOOT)
    };
    let core = excess(Gauge::Temperature, Gauge::SlowdownTemperature)
        .map(|(celsius, limit)| GpuBasis::Hot { celsius, limit });
    let memory = excess(Gauge::MemoryTemperature, Gauge::MemorySlowdownTemperature)
        .map(|(celsius, limit)| GpuBasis::HotMemory { celsius, limit });
    Some(RawFinding::new(FindingCode::Overheated, core.or(memory)?))
}

fn links(board: &BoardReading, expected: &Expected) -> Option<RawFinding> {
    let is_read =
        board.state == BoardState::Answering && !board.unread.contains_key(&Gauge::LinksUp);
    // A board that claims to have no links has none up.
    let up = board.get(Gauge::LinksUp).or(is_read.then_some(0.0))?;
    let target = expected.links.filter(|target| up < target.value)?;
    let is_weak = target.source == ExpectedBy::Fleet;
    let code = if is_weak { FindingCode::FewerLinks } else { FindingCode::LinkDown };
    Some(RawFinding::new(code, GpuBasis::FewLinks { up, expected: target }))
}

fn power_limit(board: &BoardReading, expected: &Expected) -> Option<RawFinding> {
    let limit = board.get(Gauge::PowerLimit)?;
    let is_below = |watts: f64| limit < watts * POWER_TOLERANCE;
    match (expected.power_limit, board.get(Gauge::DefaultPowerLimit)) {
        (Some(target), _) if is_below(target.value) => {
            let basis = GpuBasis::LowPowerLimit { watts: limit, expected: target };
            Some(RawFinding::new(FindingCode::LowPowerLimit, basis))
        }
        (Some(ExpectedValue { source: ExpectedBy::Inventory, .. }), _) => None,
        (_, Some(default)) if is_below(default) => {
            let basis = GpuBasis::LoweredPowerLimit { watts: limit, default };
            Some(RawFinding::new(FindingCode::PowerLimitLowered, basis))
        }
        _ => None,
    }
}

fn narrow_slot(board: &BoardReading, expected: &Expected) -> Option<RawFinding> {
    let (width, best) = board.get(Gauge::PcieWidth).zip(board.get(Gauge::PcieBestWidth))?;
    let is_declared =
        expected.pcie_width.is_some_and(|target| target.source == ExpectedBy::Inventory);
    let is_odd = board.shows(Gauge::SlotHidden) && !expected.pcie_unused && !is_declared;
    let basis = GpuBasis::NarrowInUnknownSlot { width, best };
    (is_odd && width < best).then(|| RawFinding::new(FindingCode::PcieNarrow, basis))
}

fn unread(board: &BoardReading) -> impl Iterator<Item = RawFinding> {
    let mut by_reason = BTreeMap::<Unread, Vec<Gauge>>::new();
    board.unread.iter().for_each(|(&gauge, &why)| by_reason.entry(why).or_default().push(gauge));
    by_reason.into_iter().map(|(why, gauges)| {
        let code = match why {
            Unread::Failed if gauges.iter().any(|gauge| ESSENTIAL.contains(gauge)) => {
                FindingCode::Unresponsive
            }
            Unread::Failed => FindingCode::ReadingFailed,
            _ => FindingCode::NotChecked,
        };
        RawFinding::new(code, GpuBasis::Unread { gauges, why })
    })
}

#[cfg(test)]
pub(super) mod tests {
    use gpufarm_model::StrEnum;

    use super::*;

    pub fn board(state: BoardState, gauges: &[(Gauge, f64)]) -> BoardReading {
        let gauges = gauges.iter().copied().collect();
        BoardReading { state, gauges, ..BoardReading::new("3b:00.0".parse().unwrap()) }
    }

    fn codes(board: &BoardReading) -> String {
        let findings = board_findings(board, &Expected::default());
        let all = findings.into_iter().chain(blind_spot(Some(board)));
        all.map(|finding| finding.code.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_condition_has_its_code_and_what_is_normal_or_unknown_has_none() {
        use Gauge::*;
        for (gauges, code) in [
            (&[][..], ""),
            (&[(PcieGeneration, 1.0), (PcieBestGeneration, 5.0), (PowerCapped, 1.0)], ""),
            (&[(EccOff, 0.0), (UncorrectedErrors, 0.0), (RetiredMemory, 2.0)], ""),
            (&[(PcieReplays, 150.0), (LinkErrors, 90_000.0), (LinkErrorRate, 100.0)], ""),
            (&[(Temperature, 101.0), (SlowdownTemperature, 100.0)], ""),
            (&[(Temperature, 103.0), (SlowdownTemperature, 100.0)], "overheated"),
            (&[(UncorrectedErrors, 1.0)], "uncorrectable_error"),
            (&[(RetiredPages, 63.0)], "memory_worn_out"),
            (&[(RecoveryAction, 2.0)], "needs_reboot"),
            (&[(RemapPending, 1.0)], "remap_pending"),
            (&[(FabricFailed, 1.0)], ""),
        ] {
            assert_eq!(codes(&board(BoardState::Answering, gauges)), code, "{gauges:?}");
        }
        assert_eq!(codes(&board(BoardState::Silent, &[])), "unresponsive");
        assert_eq!(codes(&board(BoardState::Lost, &[])), "off_the_bus");
    }

    #[test]
    fn no_unread_gauge_passes_in_silence() {
        let found = |gauge, why| {
            codes(&BoardReading {
                unread: [(gauge, why)].into(),
                ..board(BoardState::Answering, &[])
            })
        };
        assert_eq!(found(Gauge::Temperature, Unread::Failed), "unresponsive");
        assert_eq!(found(Gauge::Power, Unread::Failed), "reading_failed");
        assert_eq!(found(Gauge::CorrectedErrors, Unread::Denied), "not_checked telemetry_missing");
        assert_eq!(found(Gauge::Temperature, Unread::HostOnly), "not_checked");
        assert!(Unread::ALL.iter().all(|&why| !found(Gauge::LinksUp, why).is_empty()));
    }
}
