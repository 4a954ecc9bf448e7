//! What changed between two runs, device by device.

mod shifts;
mod side;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::text::counted;
use gpufarm_model::{
    Backend, CaseName, Catalogue, DeviceId, NodeName, Outcome, ResultId, RunSummary, format_number,
    hostlist,
};
use serde::Serialize;

use self::shifts::{FleetShift, Shift};
pub use self::side::Side;
use self::side::{Board, Rounds, Test};
use crate::export::or_empty;
use crate::runs;
use crate::text::{Painted, Table, bold, change, or_dash, safe, say, short};

#[derive(Serialize)]
struct DiffJson<'a> {
    before: runs::RunJson<'a>,
    after: runs::RunJson<'a>,
    shifts: &'a [FleetShift<'a>],
    devices: Vec<DeviceJson<'a>>,
}

#[derive(Serialize)]
struct DeviceJson<'a> {
    device: &'a DeviceId,
    node: Option<&'a NodeName>,
    versions: Vec<VersionJson<'a>>,
    compared: usize,
    changes: Vec<ChangeJson<'a>>,
    only_before: &'a BTreeSet<&'a CaseName>,
    only_after: &'a BTreeSet<&'a CaseName>,
}

#[derive(Serialize)]
struct VersionJson<'a> {
    name: &'a str,
    before: &'a str,
    after: &'a str,
}

#[derive(Serialize)]
struct ChangeJson<'a> {
    change: &'a str,
    case: &'a CaseName,
    backend: Option<Backend>,
    result: ResultId,
    detail: &'a str,
    relative: Option<f64>,
}

const ROWS_SHOWN: usize = 50;

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    NewFailure,
    /// It fails, and the first run has nothing to compare it with.
    FailsUncompared,
    NowUnsupported,
    Slower,
    StillFails,
    /// It failed, and the second run has nothing to compare it with.
    NotRetested,
    Fixed,
    NowSupported,
    Faster,
}

impl Kind {
    fn between(before: Option<Outcome>, after: Option<Outcome>) -> Option<Self> {
        let fails = |outcome: Option<Outcome>| outcome.is_some_and(Outcome::is_failure);
        Some(match (before, after) {
            (None, _) if fails(after) => Self::FailsUncompared,
            (_, None) if fails(before) => Self::NotRetested,
            (None, _) | (_, None) => return None,
            _ if fails(before) && fails(after) => Self::StillFails,
            _ if fails(after) => Self::NewFailure,
            _ if before == after => return None,
            (_, Some(Outcome::Unsupported)) => Self::NowUnsupported,
            _ if fails(before) => Self::Fixed,
            _ => Self::NowSupported,
        })
    }

    fn word(self) -> &'static str {
        match self {
            Self::NewFailure => "new_failure",
            Self::FailsUncompared => "fails_uncompared",
            Self::NowUnsupported => "now_unsupported",
            Self::Slower => "slower",
            Self::StillFails => "still_fails",
            Self::NotRetested => "not_retested",
            Self::Fixed => "fixed",
            Self::NowSupported => "now_supported",
            Self::Faster => "faster",
        }
    }
}

struct Change<'a> {
    kind: Kind,
    test: &'a Test,
    /// The failure, where there is one.
    result: ResultId,
    detail: String,
    /// The second run's speed, as a share of the first's.
    relative: Option<f64>,
}

struct DeviceDiff<'a> {
    device: &'a DeviceId,
    node: Option<&'a NodeName>,
    /// Each version that changed, before and after.
    versions: Vec<(&'a str, String, String)>,
    changes: Vec<Change<'a>>,
    compared: usize,
    /// The cases with a test that only the first run judged, and only the second.
    only: [BTreeSet<&'a CaseName>; 2],
}

pub struct Diff<'a> {
    shifts: Vec<FleetShift<'a>>,
    devices: Vec<DeviceDiff<'a>>,
}

impl<'a> Diff<'a> {
    /// A shift in speed counts from `min`, as a share of the first run's.
    pub fn new(sides: &'a [Side; 2], catalogue: &Catalogue, min: f64) -> Self {
        let devices: BTreeSet<_> = sides.iter().flat_map(|side| side.boards.keys()).collect();
        let compare = |device| {
            let boards = sides.each_ref().map(|side| side.boards.get(device));
            DeviceDiff::new(device, boards, catalogue, min)
        };
        Self {
            shifts: shifts::of_fleet(sides, catalogue),
            devices: devices.into_iter().map(compare).collect(),
        }
    }

    pub fn json<'s>(&'s self, [before, after]: &'s [RunSummary; 2]) -> impl Serialize {
        let devices = self.devices.iter().map(DeviceDiff::json).collect();
        DiffJson {
            before: runs::json(before),
            after: runs::json(after),
            shifts: &self.shifts,
            devices,
        }
    }

    pub fn text(&self, both: &[RunSummary; 2]) -> String {
        let mut text = String::new();
        for run in both {
            let verdict = run.verdict.map_or("unfinished".into(), Painted::painted);
            say!(text, "{}: {verdict}", runs::heading(run));
        }
        if !self.shifts.is_empty() {
            say!(text, "\n{}", bold("The fleet's median shift"));
            text += &shifts::table(&self.shifts);
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for device in self.devices.iter().filter(|d| d.compared > 0 || !d.changes.is_empty()) {
            groups.entry((device.compared == 0, &device.versions)).or_default().push(device);
        }
        for ((is_uncompared, versions), devices) in groups {
            say!(text, "\n{}", bold(places(&devices)));
            for (name, before, after) in versions {
                say!(text, "  {name}: {} -> {}", safe(before), safe(after));
            }
            if versions.is_empty() && !is_uncompared {
                say!(text, "  no version changed");
            }
            text += &changes(&devices);
        }
        say!(text);
        for (side, run) in both.iter().enumerate() {
            let devices: Vec<_> =
                self.devices.iter().filter(|d| !d.only[side].is_empty()).collect();
            let cases: BTreeSet<_> = devices.iter().flat_map(|d| &d.only[side]).collect();
            let Some(first) = cases.first() else { continue };
            let (cases, places) = (counted(cases.len(), "case"), places(&devices));
            let run = run.id;
            say!(
                text,
                "Judged only in run {run}, or with other parameters: {cases} such as {first}, on {places}."
            );
        }
        let all: Vec<_> = self.devices.iter().flat_map(|d| &d.changes).map(|c| c.kind).collect();
        let count = |kind| all.iter().filter(|&&own| own == kind).count();
        match self.devices.iter().map(|device| device.compared).sum() {
            0usize => say!(text, "The runs have no case of a device in common."),
            compared => say!(
                text,
                "{} compared: {}, {} still failing, {} fixed, {} slower, {} faster.",
                counted(compared, "result"),
                counted(count(Kind::NewFailure), "new failure"),
                count(Kind::StillFails),
                count(Kind::Fixed),
                count(Kind::Slower),
                count(Kind::Faster),
            ),
        }
        text
    }
}

fn places(devices: &[&DeviceDiff]) -> String {
    let nodes = hostlist::fold(devices.iter().filter_map(|device| device.node));
    format!("{} of {nodes}", counted(devices.len(), "device"))
}

fn changes(devices: &[&DeviceDiff]) -> String {
    let mut rows: Vec<_> =
        devices.iter().flat_map(|d| d.changes.iter().map(move |change| (d, change))).collect();
    rows.sort_by_key(|(_, change)| change.kind);
    let mut table = Table::new(&["CHANGE", "NODE", "DEVICE", "CASE", "RESULT", "DETAIL"]);
    for (device, Change { kind, test, result, detail, .. }) in rows.iter().take(ROWS_SHOWN) {
        table.row([
            kind.word().into(),
            or_dash(device.node),
            short(device.device).into(),
            format!("{} on {}", test.case, or_dash(test.backend)),
            result.to_string(),
            safe(detail),
        ]);
    }
    match rows.len() {
        0 => "  no result changed\n".into(),
        1..=ROWS_SHOWN => table.indented(2),
        all => format!("{}  ... of {all}: --format json lists all.\n", table.indented(2)),
    }
}

impl<'a> DeviceDiff<'a> {
    fn new(
        device: &'a DeviceId,
        boards: [Option<&'a Board>; 2],
        catalogue: &Catalogue,
        min: f64,
    ) -> Self {
        let node = boards[1].or(boards[0]).and_then(|board| board.node.as_ref());
        let (versions, changes, only) = Default::default();
        let mut diff = Self { device, node, versions, changes, compared: 0, only };
        if let [Some(before), Some(after)] = boards {
            let list = |all: &BTreeSet<String>| Vec::from_iter(all.iter().cloned()).join(" and ");
            for (name, old) in &before.versions {
                let new = after.versions.get(name).filter(|new| *new != old);
                diff.versions.extend(new.map(|new| (&**name, list(old), list(new))));
            }
        }
        let tests: BTreeSet<_> = boards.iter().flatten().flat_map(|b| b.tests.keys()).collect();
        for test in tests {
            let [before, after] = boards.map(|board| board?.tests.get(test));
            match before.zip(after) {
                Some(both) => {
                    diff.compared += 1;
                    diff.changes.extend(changes_in_speed(test, both, catalogue, min));
                }
                None => _ = diff.only[usize::from(after.is_some())].insert(&test.case),
            }
            let kind = Kind::between(before.map(|r| r.outcome), after.map(|r| r.outcome));
            let telling =
                before.into_iter().chain(after).max_by_key(|r| r.outcome != Outcome::Pass);
            diff.changes.extend(kind.zip(telling).map(|(kind, rounds)| {
                let is_past = matches!(kind, Kind::Fixed | Kind::NotRetested | Kind::NowSupported);
                let was = if is_past { "was " } else { "" };
                let detail = format!("{was}{}: {}", rounds.outcome, rounds.message);
                Change { kind, test, result: rounds.result, detail, relative: None }
            }));
        }
        diff
    }

    fn json(&self) -> DeviceJson<'_> {
        let versions =
            self.versions.iter().map(|(name, before, after)| VersionJson { name, before, after });
        let changes = self.changes.iter().map(|it| ChangeJson {
            change: it.kind.word(),
            case: &it.test.case,
            backend: it.test.backend,
            result: it.result,
            detail: &it.detail,
            relative: it.relative,
        });
        DeviceJson {
            device: self.device,
            node: self.node,
            versions: versions.collect(),
            compared: self.compared,
            changes: changes.collect(),
            only_before: &self.only[0],
            only_after: &self.only[1],
        }
    }
}

fn changes_in_speed<'a>(
    test: &'a Test,
    (earlier, later): (&Rounds, &Rounds),
    catalogue: &Catalogue,
    min: f64,
) -> Vec<Change<'a>> {
    let describe = |Shift { metric, before, after, relative }| {
        let percent =
            or_empty(relative.is_finite().then(|| format!(", speed {}", change(relative))));
        let [before, after] = [before, after].map(format_number);
        Change {
            kind: if relative < 1.0 { Kind::Slower } else { Kind::Faster },
            test,
            result: later.result,
            detail: format!("{} {before} -> {after} {}{percent}", metric.name, metric.unit),
            relative: Some(relative),
        }
    };
    let all = shifts::of_device(test, [earlier, later], catalogue).into_iter();
    all.filter(|it| (it.relative - 1.0).abs() >= min).map(describe).collect()
}
