//! How far a run with a duration has come, and when it should end.

use std::time::Duration;

use gpufarm_model::{LoadProgress, Timestamp};

use super::Run;
use crate::TargetIndex;

/// It takes a pass over the run's targets, and a write.
const INTERVAL: Duration = Duration::from_secs(5);

impl Run {
    pub(super) fn is_progress_due(&self, now: Timestamp) -> bool {
        self.summary.duration.is_some() && now.since(self.progress_at) >= INTERVAL
    }

    pub(super) fn update_progress(&mut self, now: Timestamp) {
        self.progress_at = now;
        self.summary.load = self.summary.duration.map(|duration| self.progress(duration, now));
    }

    fn progress(&self, duration: Duration, now: Timestamp) -> LoadProgress {
        let is_working = |target: TargetIndex| self.in_flight[target] > 0;
        let spent =
            |target: TargetIndex| self.targets[target].spent + self.provisional_load[target];
        let left = || self.unfinished.iter().map(|&it| duration.saturating_sub(spent(it)));
        let all_left: Duration = left().sum();
        let working = self.unfinished.iter().filter(|&&it| is_working(it)).count() as u32;
        // Devices that wait their turn under a quota share the places of those at work.
        let time_left =
            all_left.checked_div(working).map(|share| share.max(left().max().unwrap_or_default()));
        let is_waiting =
            |node: &_| !self.candidates_on(node).iter().any(|it| is_working(it.target));
        LoadProgress {
            done: duration.saturating_sub(
                all_left.checked_div(self.targets.len() as u32).unwrap_or_default(),
            ),
            waiting_nodes: self.unfinished_nodes().filter(|&node| is_waiting(node)).count() as u32,
            expected_end: time_left.map(|left| now + left),
        }
    }
}
