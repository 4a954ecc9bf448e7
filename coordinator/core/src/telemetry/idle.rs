//! Conditions that a board or a node shows at any time, for as long as they last.

use std::collections::BTreeMap;
use std::fmt::Display;

use gpufarm_model::text::counted;
use gpufarm_model::{
    Advice, BoardReading, BoardState, Finding, FindingCode, Gauge, TelemetrySnapshot, Unread,
    format_number,
};

use super::expected::{Expected, Source, Target};
use super::gauges::{Rule, recovery_action};

/// No GPU is healthy unless these can be read, or its hardware lacks them.
const ESSENTIAL: [Gauge; 3] =
    [Gauge::Temperature, Gauge::CorrectedErrors, Gauge::UncorrectedErrors];
/// Firmware holds a hot board at its limit, and overshoots by this many degrees.
pub(super) const OVERSHOOT: f64 = 2.0;
/// A limit that is shared out within a module or a rack varies by this much.
const POWER_TOLERANCE: f64 = 0.95;

/// A board's own findings and notices, at their default severities.
pub(crate) fn board_findings(board: &BoardReading, expected: &Expected) -> Vec<Finding> {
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
pub(crate) fn node_findings(snapshot: &TelemetrySnapshot) -> Vec<Finding> {
    let shown = snapshot.boards.iter().flat_map(|board| {
        let own = from_table(board).filter(|finding| finding.code.is_of_node());
        own.map(|finding| (board.pci.to_string(), finding.advising(Advice::OfSignal)))
    });
    let mut findings = merged(shown, snapshot.boards.len());
    let unnamed = snapshot.unnamed.iter();
    findings.extend(unnamed.filter_map(|(number, &own)| Some(at(number, state(own)?))));
    let read_error = snapshot.read_error.iter();
    findings.extend(read_error.map(|why| Finding::new(FindingCode::TelemetryBlocked, why)));
    findings
        .extend(snapshot.not_checked.iter().map(|why| Finding::new(FindingCode::NotChecked, why)));
    findings
}

/// Why too little of a GPU can be read for it to count as healthy.
pub(crate) fn blind_spot(board: Option<&BoardReading>) -> Option<Finding> {
    let message = match board {
        None => "no source of telemetry knows the GPU, so its heat and ECC errors go unseen".into(),
        Some(board) => {
            let is_blind = |why: &Unread| !matches!(why, Unread::Failed | Unread::HostOnly);
            let (gauge, why) = ESSENTIAL.into_iter().find_map(|gauge| {
                Some((gauge, board.unread.get(&gauge).copied().filter(is_blind)?))
            })?;
            format!("{gauge} cannot be read: {}", reason(why))
        }
    };
    let finding = Finding::new(FindingCode::TelemetryMissing, message);
    Some(finding.advising(Advice::ReadTelemetryOrWaive))
}

pub(crate) fn at(place: impl Display, finding: Finding) -> Finding {
    Finding { message: format!("{place}: {}", finding.message), ..finding }
}

/// Joins the equal findings of several boards, and begins each message with their places.
pub(crate) fn merged(
    found: impl Iterator<Item = (String, Finding)>,
    boards: usize,
) -> Vec<Finding> {
    let mut groups: Vec<(Vec<String>, Finding)> = Vec::new();
    for (place, finding) in found {
        match groups.iter_mut().find(|(_, known)| *known == finding) {
            Some((places, _)) if places.contains(&place) => {}
            Some((places, _)) => places.push(place),
            None => groups.push((vec![place], finding)),
        }
    }
    let join = |(places, finding): (Vec<String>, Finding)| match places.len() {
        all if all > 1 && all == boards => at(format_args!("all {all} GPUs"), finding),
        _ => at(places.join(", "), finding),
    };
    groups.into_iter().map(join).collect()
}

fn state(state: BoardState) -> Option<Finding> {
    let (code, message) = match state {
        BoardState::Answering => return None,
        BoardState::Silent => {
            (FindingCode::Unresponsive, "a telemetry call about the GPU does not return")
        }
        BoardState::Lost => (FindingCode::OffTheBus, "the driver has lost contact with the GPU"),
        BoardState::NeedsReset => {
            (FindingCode::NeedsReset, "the driver asks for a reset of the GPU")
        }
    };
    Some(Finding::new(code, message))
}

fn from_table(board: &BoardReading) -> impl Iterator<Item = Finding> {
    let nonzero = board.gauges.iter().filter(|(_, value)| **value > 0.0);
    nonzero.filter_map(|(&gauge, &value)| match Rule::of(gauge) {
        Rule::Above { limit, code, text } if value > limit => {
            Some(Finding::new(code, text.replace("{}", &format_number(value))))
        }
        Rule::Rise { code, noun, stands: true } => Some(Finding::new(
            code,
            format!("{} since the last reset", counted(value as u64, noun)),
        )),
        _ if gauge == Gauge::RecoveryAction => {
            let (code, action) = recovery_action(value as u32)?;
            Some(Finding::new(code, format!("the driver asks for {action}")))
        }
        _ => None,
    })
}

fn heat(board: &BoardReading) -> Option<Finding> {
    let sensors = [
        ("the GPU", Gauge::Temperature, Gauge::SlowdownTemperature),
        ("its memory", Gauge::MemoryTemperature, Gauge::MemorySlowdownTemperature),
    ];
    sensors.into_iter().find_map(|(part, sensor, limit)| {
        let (now, limit) = board.get(sensor).zip(board.get(limit))?;
        let message = || format!("{part} is at {now} °C, above its limit of {limit} °C");
        (now > limit + OVERSHOOT).then(|| Finding::new(FindingCode::Overheated, message()))
    })
}

fn links(board: &BoardReading, expected: &Expected) -> Option<Finding> {
    let is_read =
        board.state == BoardState::Answering && !board.unread.contains_key(&Gauge::LinksUp);
    // A board that claims to have no links has none up.
    let up = board.get(Gauge::LinksUp).or(is_read.then_some(0.0))?;
    let target = expected.links.filter(|target| up < target.value)?;
    let is_weak = target.source == Source::Fleet;
    let code = if is_weak { FindingCode::FewerLinks } else { FindingCode::LinkDown };
    Some(Finding::new(code, format!("{up} links are up, where {target}")))
}

fn power_limit(board: &BoardReading, expected: &Expected) -> Option<Finding> {
    let limit = board.get(Gauge::PowerLimit)?;
    let is_below = |watts: f64| limit < watts * POWER_TOLERANCE;
    match (expected.power_limit, board.get(Gauge::DefaultPowerLimit)) {
        (Some(target), _) if is_below(target.value) => {
            let message = format!("its power limit is {limit} W, where {target} W");
            Some(Finding::new(FindingCode::LowPowerLimit, message))
        }
        (Some(Target { source: Source::Inventory, .. }), _) => None,
        (_, Some(default)) if is_below(default) => {
            let message = format!("the power limit is {limit} W, and the default {default} W");
            Some(Finding::new(FindingCode::PowerLimitLowered, message))
        }
        _ => None,
    }
}

fn narrow_slot(board: &BoardReading, expected: &Expected) -> Option<Finding> {
    let (width, best) = board.get(Gauge::PcieWidth).zip(board.get(Gauge::PcieBestWidth))?;
    let is_declared = expected.pcie_width.is_some_and(|target| target.source == Source::Inventory);
    let is_odd = board.shows(Gauge::SlotHidden) && !expected.pcie_unused && !is_declared;
    let message = || format!("PCIe is at x{width} of x{best}, and the slot's own width is unknown");
    (is_odd && width < best).then(|| Finding::new(FindingCode::PcieNarrow, message()))
}

fn unread(board: &BoardReading) -> impl Iterator<Item = Finding> {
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
        let names: Vec<_> = gauges.iter().map(Gauge::to_string).collect();
        Finding::new(code, format!("{} cannot be read: {}", names.join(", "), reason(why)))
    })
}

fn reason(why: Unread) -> &'static str {
    match why {
        Unread::Failed => "the driver gave an error twice in a row",
        Unread::Denied => "this user has no permission",
        Unread::Missing => "the driver lacks the call or the file",
        Unread::UnknownFormat => "the driver answers in a format that this version does not know",
        Unread::Busy => "the driver is busy, as during a reset",
        Unread::HostOnly => "the host shows a virtual function no such reading",
    }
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
