//! What charts and metrics are made from, beyond a node's health.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Backend, Better, CaseName, DeviceId, DeviceKind, Gauge, NodeName, RunId, Timestamp,
};

/// A node's boards, counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuCounts {
    /// By the inventory, or else by what the node has ever had, less the retired.
    pub expected: usize,
    pub seen: usize,
    /// When the device that has gone longest without a pass had its last. Unset if one has none.
    pub last_pass: Option<Timestamp>,
}

/// The highest temperature and power in a stretch of time, in °C and W.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak(pub Option<u16>, pub Option<u16>);

impl Peak {
    fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.max(other.1))
    }
}

/// A device's temperature and power through one run's hardware cases, laid end to end. It has the
/// same size after a week as after a minute, since its steps double.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Burn {
    pub run: RunId,
    /// The run has a duration.
    pub is_burn_in: bool,
    /// When its last case came in.
    pub at: Timestamp,
    pub time: Duration,
    /// The time that each peak stands for.
    pub step: Duration,
    pub peaks: Vec<Peak>,
}

impl Burn {
    const MAX_PEAKS: usize = 48;

    pub fn new(run: RunId, is_burn_in: bool) -> Self {
        let (at, time, peaks) = Default::default();
        Self { run, is_burn_in, at, time, step: Duration::from_millis(100), peaks }
    }

    /// Whether this takes the place of `other`. A short check never displaces a burn-in.
    pub fn outranks(&self, other: &Self) -> bool {
        (self.is_burn_in, self.run) > (other.is_burn_in, other.run)
    }

    /// What an attempt's telemetry has for a burn, if anything.
    pub fn peak_of(attempt: &Attempt) -> Option<Peak> {
        let levels = &attempt.telemetry.as_ref()?.levels;
        let max = |gauge| levels.get(&gauge).map(|level| level.max.round() as u16);
        Some(Peak(max(Gauge::Temperature), max(Gauge::Power))).filter(|&p| p != Peak::default())
    }

    pub fn add(&mut self, peak: Peak, time: Duration, at: Timestamp) {
        let start = self.time;
        (self.time, self.at) = (start.saturating_add(time.max(Duration::from_millis(1))), at);
        while self.time > self.step.saturating_mul(Self::MAX_PEAKS as u32) {
            self.step = self.step.saturating_mul(2);
            self.peaks =
                self.peaks.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
        }
        let step = self.step.as_nanos();
        self.peaks.resize(self.time.as_nanos().div_ceil(step) as usize, Peak::default());
        for held in self.peaks.iter_mut().skip((start.as_nanos() / step) as usize) {
            *held = held.max(peak);
        }
    }
}

/// Devices whose figures are held against each other.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerGroup {
    pub kind: DeviceKind,
    pub model: String,
    pub driver: String,
    /// In watts.
    pub power_limit: Option<u32>,
    pub likeness: Likeness,
}

/// What decides a metric besides the device's model, driver and power limit. A field is `None`
/// where it has no bearing on the metric.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Likeness {
    /// The device's compute units, which tell a partition from a whole board.
    pub units: Option<u32>,
    /// The devices that took part in a node-wide case.
    pub devices: Option<u32>,
    /// Those of them to which this one has a direct path.
    pub direct_peers: Option<u32>,
    /// The server's product name, or an empty text if that is unknown.
    pub host: Option<String>,
    pub pcie_generation: Option<u32>,
}

/// How a figure stands among its peers', from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Typical,
    /// Far behind them, in one measurement.
    Outlier,
    /// Far behind them again, when it was measured twice more.
    Slow,
}

/// One device's figure.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub node: NodeName,
    pub device: DeviceId,
    pub value: f64,
    pub rank: Rank,
}

/// One figure, across the devices of a peer group.
#[derive(Debug, Clone, PartialEq)]
pub struct Distribution {
    pub group: PeerGroup,
    pub case: CaseName,
    /// As `KEY=VALUE`.
    pub params: Vec<String>,
    pub backend: Backend,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    /// The median that health judges by. Unset while the peers are too few.
    pub baseline: Option<f64>,
    pub values: Vec<f64>,
    /// The outliers, and the devices that were asked about.
    pub named: Vec<Point>,
}

/// One metric of one board, from run to run.
#[derive(Debug, Clone, PartialEq)]
pub struct Trend {
    pub device: DeviceId,
    pub case: CaseName,
    /// As `KEY=VALUE`.
    pub params: Vec<String>,
    pub backend: Backend,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    /// Oldest first.
    pub points: Vec<TrendPoint>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TrendPoint {
    pub at: Timestamp,
    pub value: f64,
    pub driver: String,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_burn_stays_small_and_keeps_its_hottest_moment_in_its_place(
            cases in prop::collection::vec((0..90_u16, 0..40_000_000_u64, 0..24_u32), 1..200),
            hottest: prop::sample::Index,
        ) {
            let (mut burn, hottest) = (Burn::new(RunId(1), true), hottest.index(cases.len()));
            let mut began = Duration::ZERO;
            for (index, &(celsius, millis, shift)) in cases.iter().enumerate() {
                let celsius = if index == hottest { began = burn.time; 99 } else { celsius };
                burn.add(Peak(Some(celsius), None), Duration::from_millis(millis >> shift), Timestamp(0));
            }
            prop_assert!(burn.peaks.len() <= 48 && burn.peaks.iter().all(|peak| peak.0.is_some()));
            let place = burn.peaks.iter().position(|&peak| peak == Peak(Some(99), None));
            prop_assert_eq!(place, Some((began.as_nanos() / burn.step.as_nanos()) as usize));
        }
    }
}
