//! Measures time under load, leaving out any time for which this process was stopped or frozen.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(25);
/// A longer gap between two readings means that the process was not running, and so was not
/// feeding the device. The system's clock runs on through SIGSTOP and a frozen cgroup.
const MAX_GAP: Duration = Duration::from_millis(100);

/// While it runs, it must be ticked: see [`while_ticking`].
#[derive(Clone, Debug, Default)]
pub struct Stopwatch {
    /// The time of the last reading, while it runs.
    last: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    pub fn set_running(&mut self, is_running: bool, now: Instant) {
        if let Some(last) = self.last {
            self.total += now.duration_since(last).min(MAX_GAP);
        }
        self.last = is_running.then_some(now);
    }

    pub fn tick(&mut self, now: Instant) {
        self.set_running(self.last.is_some(), now);
    }

    /// The time up to the last reading.
    pub fn total(&self) -> Duration {
        self.total
    }
}

/// Does `work`, while another thread calls `tick` often enough for a [`Stopwatch`].
pub fn while_ticking<T>(mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, ended) = mpsc::sync_channel::<()>(0);
        scope.spawn(move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
            tick();
        });
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_idle_time_nor_a_frozen_process_counts() {
        let (start, mut stopwatch) = (Instant::now(), Stopwatch::default());
        let at = |millis| start + Duration::from_millis(millis);
        stopwatch.tick(at(50));
        stopwatch.set_running(true, at(100));
        (1..=40).for_each(|tick| stopwatch.tick(at(100 + 25 * tick)));
        assert_eq!(stopwatch.total(), Duration::from_secs(1));

        stopwatch.set_running(false, at(23_100));
        stopwatch.tick(at(23_125));
        assert_eq!(stopwatch.total(), Duration::from_secs(1) + MAX_GAP);
    }
}
