//! How far a run with a duration has come, and when it should end.

use std::time::Duration;

use gpufarm_model::{LoadProgress, Outcome, Timestamp};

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
        let load_left = |target: TargetIndex| {
            duration.saturating_sub(self.targets[target].spent + self.provisional_load[target])
        };
        let all_load_left: Duration = self.unfinished.iter().map(|&it| load_left(it)).sum();
        let times_left =
            Vec::from_iter(self.unfinished.iter().map(|&it| self.time_left(it, load_left(it))));
        let working = self.unfinished.iter().filter(|&&it| is_working(it)).count() as u32;
        // Devices that wait their turn under a quota share the places of those at work.
        let share = times_left.iter().sum::<Duration>().checked_div(working);
        let time_left = share.map(|share| times_left.into_iter().fold(share, Duration::max));
        let is_waiting =
            |node: &_| !self.candidates_on(node).iter().any(|it| is_working(it.target));
        LoadProgress {
            done: duration.saturating_sub(
                all_load_left.checked_div(self.targets.len() as u32).unwrap_or_default(),
            ),
            waiting_nodes: self.unfinished_nodes().filter(|&node| is_waiting(node)).count() as u32,
            expected_end: time_left.map(|left| now + left),
        }
    }

    /// A target finishes its round, and then has whole rounds until `load_left` is made up.
    fn time_left(&self, target: TargetIndex, load_left: Duration) -> Duration {
        let [mut this_round, mut later_round] = [Duration::ZERO; 2];
        for queue in &self.targets[target].queues {
            for index in queue.planned.iter() {
                let (case, outcome) = (&self.plan.cases[index], queue.outcome(index));
                let time_if = |counts| if counts { case.estimate } else { Duration::ZERO };
                this_round += time_if(outcome.is_none());
                later_round +=
                    time_if(case.is_in_later_rounds() && outcome != Some(Outcome::Unsupported));
            }
        }
        in_whole_rounds(load_left.saturating_sub(this_round), later_round)
            .saturating_add(this_round)
    }
}

fn in_whole_rounds(time: Duration, round: Duration) -> Duration {
    if round.is_zero() {
        return time;
    }
    round.saturating_mul(time.div_duration_f64(round).ceil() as u32)
}
