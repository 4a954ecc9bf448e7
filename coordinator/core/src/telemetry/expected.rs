//! The links, PCIe width and power limit that a board should have. The operator's inventory ranks
//! first. Then come the board's own history and defaults, its model, its neighbours and like nodes.

use std::collections::BTreeMap;

use gpufarm_model::bounds::DEVICES_PER_NODE;
use gpufarm_model::{
    BoardReading, Declared, Device, DeviceId, ExpectedBy, ExpectedValue, Gauge, PciAddress,
    TelemetrySnapshot,
};
use serde::{Deserialize, Serialize};

/// The links of each GPU on the baseboards that connect all their GPUs, by a part of the name.
/// Cards with bridges are not here: an H100 NVL has 12 links up or none, as it is fitted.
const BASEBOARD_LINKS: [(&str, f64); 8] = [
    ("V100-SXM", 6.0),
    ("A100-SXM", 12.0),
    ("H100 80GB HBM3", 18.0),
    ("H200", 18.0),
    ("B200", 18.0),
    ("B300", 18.0),
    ("MI300X", 7.0),
    ("MI325X", 7.0),
];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Expected {
    pub links: Option<ExpectedValue>,
    /// Links may be down, since a GPU is in MIG mode.
    pub links_excused: bool,
    pub pcie_width: Option<ExpectedValue>,
    /// Copies with the host say nothing of PCIe.
    pub pcie_unused: bool,
    pub power_limit: Option<ExpectedValue>,
    pub memory_temperature: Option<f64>,
}

/// The most that the board in each slot has shown.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History(BTreeMap<PciAddress, Best>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Best {
    uuid: Option<String>,
    links: f64,
    pcie_width: f64,
}

impl History {
    pub fn add(&mut self, snapshot: &TelemetrySnapshot) {
        for board in &snapshot.boards {
            if self.0.len() >= DEVICES_PER_NODE && !self.0.contains_key(&board.pci) {
                self.0.clear();
            }
            let best = self.0.entry(board.pci).or_default();
            if board.uuid.is_some() && best.uuid != board.uuid {
                *best = Best { uuid: board.uuid.clone(), ..Best::default() };
            }
            best.links = best.links.max(board.get(Gauge::LinksUp).unwrap_or(0.0));
            best.pcie_width = best.pcie_width.max(board.get(Gauge::PcieWidth).unwrap_or(0.0));
        }
    }
}

/// What the boards of one kind of node have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Norm {
    links: Option<f64>,
    pcie_width: Option<f64>,
    power_limit: Option<f64>,
}

/// Nodes are alike if they have one type of host, and as many GPUs of one model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Norms(BTreeMap<String, Norm>);

/// A node's kind, and what all of its boards have at least.
pub(crate) fn vote(snapshot: &TelemetrySnapshot) -> Option<(String, Norm)> {
    let minimum = |gauge| {
        let values = snapshot.boards.iter().map(|board| board.get(gauge).unwrap_or(0.0));
        values.reduce(f64::min)
    };
    let norm = Norm {
        links: minimum(Gauge::LinksUp),
        pcie_width: minimum(Gauge::PcieWidth),
        power_limit: minimum(Gauge::PowerLimit),
    };
    Some((kind_of(snapshot)?, norm))
}

fn kind_of(snapshot: &TelemetrySnapshot) -> Option<String> {
    let model = snapshot.boards.first()?.model.as_deref()?;
    let host = snapshot.product.as_deref().unwrap_or_default();
    let is_uniform = snapshot.boards.iter().all(|board| board.model.as_deref() == Some(model));
    is_uniform.then(|| format!("{} x {model} in {host}", snapshot.boards.len()))
}

impl Norms {
    pub fn of<'a>(fleet: impl Iterator<Item = &'a TelemetrySnapshot>) -> Self {
        let mut kinds = BTreeMap::<String, Vec<Norm>>::new();
        fleet.filter_map(vote).for_each(|(kind, own)| kinds.entry(kind).or_default().push(own));
        let norm = |nodes: &[Norm]| {
            let majority = |field: fn(&Norm) -> Option<f64>| {
                shared(nodes.iter().filter_map(field), |alike, all| alike >= 2 && alike * 2 > all)
            };
            Norm {
                links: majority(|node| node.links),
                pcie_width: majority(|node| node.pcie_width),
                power_limit: majority(|node| node.power_limit),
            }
        };
        let norms = kinds.into_iter().map(|(kind, nodes)| (kind, norm(&nodes)));
        Self(norms.filter(|(_, norm)| *norm != Norm::default()).collect())
    }

    pub fn for_node(&self, snapshot: &TelemetrySnapshot) -> Norm {
        kind_of(snapshot).and_then(|kind| self.0.get(&kind).copied()).unwrap_or_default()
    }
}

/// The median, if `is_enough` accepts how many of all the values equal it.
fn shared(values: impl Iterator<Item = f64>, is_enough: fn(usize, usize) -> bool) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    let median = *values.get(values.len() / 2)?;
    let alike = values.iter().filter(|&&value| value == median).count();
    is_enough(alike, values.len()).then_some(median)
}

/// Some nodes are wired unevenly by design, and there no one value is right.
fn usual(values: impl Iterator<Item = f64>) -> Option<f64> {
    shared(values, |alike, all| alike >= 3 && alike * 4 >= all * 3)
}

/// The highest of these. Of equals the first wins, and none is above zero.
fn highest<const N: usize>(candidates: [(ExpectedBy, Option<f64>); N]) -> Option<ExpectedValue> {
    let targets = candidates.into_iter().filter_map(|(source, value)| {
        Some(ExpectedValue { value: value.filter(|&value| value > 0.0)?, source })
    });
    targets.reduce(|best, next| if next.value > best.value { next } else { best })
}

/// All that bears on what is expected of a node's boards. `farmctl check` has no history or fleet.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub snapshot: &'a TelemetrySnapshot,
    pub declared: Declared,
    pub history: Option<&'a History>,
    pub fleet: Norm,
}

/// Remembers what is expected of each of a node's boards, for the many results of one delivery.
#[derive(Default)]
pub(crate) struct Expectations(Vec<(Option<DeviceId>, Expected)>);

impl Expectations {
    pub fn of<'a>(
        &mut self,
        device: Option<&Device>,
        surroundings: impl FnOnce() -> Surroundings<'a>,
    ) -> &Expected {
        let id = device.map(|device| &device.id);
        let place =
            self.0.iter().position(|(known, _)| known.as_ref() == id).unwrap_or_else(|| {
                let surroundings = surroundings();
                let board = device.and_then(|device| surroundings.snapshot.of(device));
                self.0.push((
                    id.cloned(),
                    board.map(|it| surroundings.expected(it)).unwrap_or_default(),
                ));
                self.0.len() - 1
            });
        &self.0[place].1
    }
}

impl<'a> Surroundings<'a> {
    pub fn alone(snapshot: &'a TelemetrySnapshot) -> Self {
        Self { snapshot, declared: Declared::default(), history: None, fleet: Norm::default() }
    }

    pub fn expected(&self, board: &BoardReading) -> Expected {
        let like: Vec<_> =
            self.snapshot.boards.iter().filter(|other| other.model == board.model).collect();
        let best = self.history.and_then(|history| history.0.get(&board.pci));
        let declared = |value: Option<u32>| {
            Some(ExpectedValue { value: value?.into(), source: ExpectedBy::Inventory })
        };
        let has_switch = like.iter().any(|other| other.shows(Gauge::OnNvSwitch));
        // A GPU in MIG mode shows its links as down. Without a switch, so do their other ends.
        let links_excused = board.shows(Gauge::MigOn)
            || (!has_switch && like.iter().any(|other| other.shows(Gauge::MigOn)));
        let links = || declared(self.declared.links).or_else(|| self.links(board, &like, best));
        Expected {
            links: links().filter(|_| !links_excused),
            links_excused,
            pcie_width: declared(self.declared.pcie_width)
                .or_else(|| self.pcie_width(board, &like, best)),
            pcie_unused: board.shows(Gauge::CoherentHostLink),
            power_limit: declared(self.declared.power_limit)
                .or_else(|| self.power_limit(board, &like)),
            memory_temperature: board.get(Gauge::MemorySlowdownTemperature),
        }
    }

    fn links(
        &self,
        board: &BoardReading,
        like: &[&BoardReading],
        best: Option<&Best>,
    ) -> Option<ExpectedValue> {
        let counts = || {
            let whole = like.iter().filter(|other| !other.shows(Gauge::MigOn));
            whole.filter_map(|other| other.get(Gauge::LinksUp))
        };
        // A guest with one GPU has no links, though its host has a switch.
        let has_switch = like.len() > 1 && like.iter().any(|other| other.shows(Gauge::OnNvSwitch));
        let name = board.model.as_deref().filter(|name| !name.contains("NVL")).unwrap_or_default();
        let baseboard = BASEBOARD_LINKS.into_iter().find(|(part, _)| name.contains(part));
        let is_whole_baseboard = match name {
            _ if name.contains("MI3") => like.len() == 8,
            // Grace boards also come with no switch, and wired in other ways.
            _ if name.contains("GB") && name.ends_with("00") || name.contains("GH200") => false,
            _ => like.len() >= 4,
        };
        let is_connected = has_switch || (is_whole_baseboard && counts().next().is_some());
        let of_model = baseboard.map(|(_, links)| links).filter(|_| is_connected);
        let of_neighbours = match has_switch {
            true => counts().reduce(f64::max).map(|max| max.max(1.0)),
            false => usual(counts()),
        };
        let known = highest([
            (ExpectedBy::Hardware, board.get(Gauge::LinksConfigured)),
            (ExpectedBy::History, best.map(|best| best.links)),
            (ExpectedBy::Model, of_model),
            (ExpectedBy::Neighbours, of_neighbours),
        ]);
        // Like nodes are weaker evidence, and must not take the place of any of those.
        let is_short =
            |target: &ExpectedValue| board.get(Gauge::LinksUp).unwrap_or(0.0) < target.value;
        let of_fleet = highest([(ExpectedBy::Fleet, self.fleet.links)]);
        known.filter(is_short).or(of_fleet.filter(is_short)).or(known)
    }

    fn pcie_width(
        &self,
        board: &BoardReading,
        like: &[&BoardReading],
        best: Option<&Best>,
    ) -> Option<ExpectedValue> {
        if !board.shows(Gauge::SlotHidden) {
            return highest([(ExpectedBy::Hardware, board.get(Gauge::PcieBestWidth))]);
        }
        highest([
            (ExpectedBy::History, best.map(|best| best.pcie_width)),
            (
                ExpectedBy::Neighbours,
                usual(like.iter().filter_map(|other| other.get(Gauge::PcieWidth))),
            ),
            (ExpectedBy::Fleet, self.fleet.pcie_width),
        ])
    }

    fn power_limit(&self, board: &BoardReading, like: &[&BoardReading]) -> Option<ExpectedValue> {
        let limits = like.iter().filter_map(|other| other.get(Gauge::PowerLimit));
        // One GPU that was raised above its default does not make the others low.
        let default = board.get(Gauge::DefaultPowerLimit).unwrap_or(f64::INFINITY);
        let of_neighbours = limits.reduce(f64::max).map(|max| max.min(default));
        highest([
            (ExpectedBy::Neighbours, of_neighbours),
            (ExpectedBy::Fleet, self.fleet.power_limit),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::super::board_findings;
    use super::*;

    const H100: &str = "NVIDIA H100 80GB HBM3";

    fn node(model: &str, gauge: Gauge, values: &[f64]) -> TelemetrySnapshot {
        let board = |(bus, &value): (usize, &f64)| BoardReading {
            model: Some(model.into()),
            gauges: [(gauge, value)].into(),
            ..BoardReading::new(format!("{bus:x}:00.0").parse().unwrap())
        };
        TelemetrySnapshot::new(values.iter().enumerate().map(board).collect())
    }

    fn with(mut snapshot: TelemetrySnapshot, gauge: Gauge, value: f64) -> TelemetrySnapshot {
        snapshot.boards.iter_mut().for_each(|board| board.gauges.insert(gauge, value));
        snapshot
    }

    /// The code of each board's first finding, or a dash.
    fn found(around: Surroundings<'_>) -> String {
        let code = |board| {
            let findings = board_findings(board, &around.expected(board));
            findings.first().map_or("-".into(), |finding| finding.code.to_string())
        };
        around.snapshot.boards.iter().map(code).collect::<Vec<_>>().join(" ")
    }

    fn down(snapshot: &TelemetrySnapshot) -> usize {
        found(Surroundings::alone(snapshot)).matches("link_down").count()
    }

    #[test]
    fn a_baseboard_needs_all_its_links_and_cards_may_be_wired_unevenly() {
        for (model, counts, expected) in [
            (H100, &[18.0; 8][..], 0),
            (H100, &[0.0; 8], 8),
            (H100, &[14.0; 4], 4),
            (H100, &[0.0, 0.0, 0.0, 18.0, 18.0, 18.0, 18.0, 18.0], 3),
            (H100, &[0.0], 0),
            (H100, &[6.0; 2], 0),
            ("NVIDIA H100 NVL", &[12.0; 8], 0),
            ("NVIDIA H200 NVL", &[0.0; 8], 0),
            ("NVIDIA H100 NVL", &[12.0, 12.0, 0.0], 0),
            ("NVIDIA H100 NVL", &[12.0, 12.0, 12.0, 8.0], 1),
            ("NVIDIA GB200", &[0.0; 4], 0),
            ("NVIDIA GH200 120GB", &[0.0; 4], 0),
            ("AMD Instinct MI250X", &[7.0, 6.0, 7.0, 6.0, 7.0, 6.0, 7.0, 6.0], 0),
            ("AMD Instinct MI300X OAM", &[6.0; 8], 8),
            ("AMD Instinct MI300X OAM", &[3.0; 4], 0),
        ] {
            assert_eq!(down(&node(model, Gauge::LinksUp, counts)), expected, "{model} {counts:?}");
        }
    }

    #[test]
    fn gpus_on_a_switch_need_links_whatever_their_model() {
        let on_switch =
            |model, counts| with(node(model, Gauge::LinksUp, counts), Gauge::OnNvSwitch, 1.0);
        assert_eq!(down(&on_switch("NVIDIA H800", &[8.0; 8])), 0);
        assert_eq!(down(&on_switch("NVIDIA H800", &[0.0; 8])), 8);
        assert_eq!(down(&on_switch("NVIDIA GB200", &[17.0; 4])), 4);
        assert_eq!(down(&on_switch(H100, &[0.0])), 0);
    }

    #[test]
    fn mig_excuses_its_gpu_and_without_a_switch_the_neighbours_too() {
        let mut snapshot = node("NVIDIA A100-SXM4-80GB", Gauge::LinksUp, &[0.0, 8.0, 8.0, 8.0]);
        snapshot.boards[0].gauges.insert(Gauge::MigOn, 1.0);
        assert_eq!(down(&snapshot), 0);
        assert_eq!(down(&with(snapshot, Gauge::OnNvSwitch, 1.0)), 3);
    }

    #[test]
    fn a_board_is_held_to_its_history_unless_the_inventory_says_otherwise() {
        let [before, now] = [12.0, 8.0].map(|up| node("NVIDIA H100 NVL", Gauge::LinksUp, &[up; 2]));
        let mut history = History::default();
        [&before, &now].into_iter().for_each(|snapshot| history.add(snapshot));
        let around = Surroundings { history: Some(&history), ..Surroundings::alone(&now) };
        assert_eq!(found(around), "link_down link_down");
        let declared = Declared { links: Some(8), ..Declared::default() };
        assert_eq!(found(Surroundings { declared, ..around }), "- -");

        let mut replaced = now.clone();
        replaced.boards[0].uuid = Some("GPU-new".into());
        history.add(&replaced);
        let around = Surroundings { history: Some(&history), ..Surroundings::alone(&replaced) };
        assert_eq!(found(around), "- link_down");
    }

    #[test]
    fn a_power_limit_is_a_finding_below_others_and_a_notice_where_all_share_it() {
        let limits =
            |watts| with(node(H100, Gauge::PowerLimit, watts), Gauge::DefaultPowerLimit, 700.0);
        let alone = |watts| found(Surroundings::alone(&limits(watts)));
        assert_eq!(alone(&[700.0, 350.0]), "- low_power_limit");
        assert_eq!(alone(&[700.0, 750.0]), "- -");
        assert_eq!(alone(&[500.0, 500.0]), "power_limit_lowered power_limit_lowered");

        let (full, capped) = (limits(&[700.0]), limits(&[500.0]));
        let among = |fleet: &[&TelemetrySnapshot]| {
            let fleet = Norms::of(fleet.iter().copied()).for_node(&capped);
            found(Surroundings { fleet, ..Surroundings::alone(&capped) })
        };
        let other_host =
            TelemetrySnapshot { product: Some("another server".into()), ..full.clone() };
        assert_eq!(among(&[&full, &full, &capped]), "low_power_limit");
        assert_eq!(among(&[&full, &capped]), "power_limit_lowered");
        assert_eq!(among(&[&other_host, &other_host, &capped]), "power_limit_lowered");
    }

    #[test]
    fn like_nodes_alone_do_not_make_a_gpu_unhealthy_for_its_links() {
        let [bridged, bare] =
            [12.0, 0.0].map(|up| node("NVIDIA H100 NVL", Gauge::LinksUp, &[up; 2]));
        let fleet = Norms::of([&bridged, &bridged, &bare].into_iter()).for_node(&bare);
        let around = Surroundings { fleet, ..Surroundings::alone(&bare) };
        assert_eq!(found(around), "fewer_links fewer_links");
    }

    #[test]
    fn a_hidden_slot_is_held_to_its_neighbours_and_not_to_the_boards_own_width() {
        let expected = |widths, hidden| {
            let snapshot =
                with(node("NVIDIA L40S", Gauge::PcieWidth, widths), Gauge::PcieBestWidth, 16.0);
            let snapshot = with(snapshot, Gauge::SlotHidden, hidden);
            Surroundings::alone(&snapshot)
                .expected(&snapshot.boards[0])
                .pcie_width
                .map(|it| it.value)
        };
        assert_eq!(expected(&[8.0], 0.0), Some(16.0));
        assert_eq!(expected(&[8.0], 1.0), None);
        assert_eq!(expected(&[8.0; 4], 1.0), Some(8.0));
        assert_eq!(expected(&[8.0, 16.0, 16.0, 16.0], 1.0), Some(16.0));
    }
}
