//! The time for which a device has been under verified load, on its present versions.

use std::time::Duration;

use gpufarm_model::{Device, Family, RunId, Timestamp};
use serde::{Deserialize, Serialize};

use super::Versions;

const INTERVALS_KEPT: usize = 32;

/// The time that one run kept the device under load, in shards that passed. Every device of a farm
/// comes to have the most that is kept, so it is small, and its fields go unnamed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, Family, Timestamp, u64)", into = "(u64, Family, Timestamp, u64)")]
struct LoadInterval {
    run: RunId,
    /// Hardware cases are a load for any purpose, and conformance cases for their own alone.
    family: Family,
    since: Timestamp,
    nanos: u64,
}

impl From<(u64, Family, Timestamp, u64)> for LoadInterval {
    fn from((run, family, since, nanos): (u64, Family, Timestamp, u64)) -> Self {
        Self { run: RunId(run), family, since, nanos }
    }
}

impl From<LoadInterval> for (u64, Family, Timestamp, u64) {
    fn from(LoadInterval { run, family, since, nanos }: LoadInterval) -> Self {
        (run.0, family, since, nanos)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BurnInTime {
    versions: Option<Versions>,
    #[serde(rename = "stints")]
    intervals: Vec<LoadInterval>,
}

impl BurnInTime {
    /// Takes in a shard that has just ended. On other versions, the count starts afresh.
    pub fn add(
        &mut self,
        run: RunId,
        family: Family,
        versions: Versions,
        time: Duration,
        now: Timestamp,
    ) {
        if self.versions.as_ref() != Some(&versions) {
            *self = Self { versions: Some(versions), intervals: Vec::new() };
        }
        let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
        if let Some(interval) = self.intervals.iter_mut().find(|interval| interval.run == run) {
            interval.nanos = interval.nanos.saturating_add(nanos);
            return;
        }
        // Sweeps must not crowd a burn-in out, so it is the shortest that goes.
        if self.intervals.len() == INTERVALS_KEPT {
            self.intervals.sort_by_key(|interval| interval.nanos);
            self.intervals.remove(0);
        }
        self.intervals.reserve_exact(1);
        self.intervals.push(LoadInterval { run, family, since: now - time, nanos });
    }

    /// The time on the device's present versions, in the runs whose start `is_recent` accepts.
    pub fn time(
        &self,
        device: &Device,
        min: Family,
        is_recent: impl Fn(Timestamp) -> bool,
    ) -> Duration {
        let is_current = self.versions.as_ref().is_some_and(|own| own.are_those_of(device));
        let counts = |interval: &&LoadInterval| {
            is_current && is_recent(interval.since) && interval.family >= min
        };
        self.intervals
            .iter()
            .filter(counts)
            .map(|interval| Duration::from_nanos(interval.nanos))
            .sum()
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.intervals.iter().map(|interval| interval.run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::sim::gpu;

    #[test]
    fn a_burn_in_outlasts_any_number_of_short_runs_but_no_change_of_driver() {
        let (mut load, old) = (BurnInTime::default(), gpu("a-0"));
        let mut add = |run, device: &Device, seconds| {
            let time = Duration::from_secs(seconds);
            load.add(RunId(run), Family::Hardware, Versions::of(device), time, Timestamp(1 << 40));
            assert!(load.intervals.capacity() <= INTERVALS_KEPT);
            load.time(&old, Family::Hardware, |_| true).as_secs()
        };
        assert_eq!([add(1, &old, 600), add(1, &old, 400)], [600, 1000]);
        assert_eq!((2..1000).map(|run| add(run, &old, 1)).max(), Some(1031));
        assert_eq!(add(1000, &Device { driver: "later".into(), ..old.clone() }, 5), 0);
        assert_eq!(add(1001, &old, 7), 7);
    }
}
