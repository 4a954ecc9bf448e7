//! The sustained rates of the errors that links correct. A sound link has a few now and then, and a
//! burst when it retrains, so a rate is the lowest of three intervals in a row.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use gpufarm_model::{Gauge, PciAddress, TelemetrySnapshot};

/// The short one sees a brief load, and the long one a low rate.
const INTERVALS: [Duration; 2] = [Duration::from_millis(350), Duration::from_secs(15)];
const INTERVALS_IN_A_ROW: usize = 3;
/// Fewer in one interval are single events.
const MIN_ERRORS: f64 = 5.0;

/// A counter's last few values, at least one interval apart.
#[derive(Debug, Default)]
struct Marks(VecDeque<(Instant, f64)>);

impl Marks {
    fn add(&mut self, at: Instant, value: f64, interval: Duration) {
        if self.0.back().is_none_or(|&(last, _)| at.duration_since(last) >= interval) {
            self.0.push_back((at, value));
            self.0.drain(..self.0.len().saturating_sub(INTERVALS_IN_A_ROW + 1));
        }
    }

    fn rate(&self) -> Option<f64> {
        let rate = |(&(began, before), &(ended, after)): (&(Instant, f64), &(Instant, f64))| {
            let rise = Some(after - before).filter(|&rise| rise >= MIN_ERRORS)?;
            Some(rise / ended.duration_since(began).as_secs_f64())
        };
        let rates =
            self.0.iter().zip(self.0.iter().skip(1)).map(rate).collect::<Option<Vec<_>>>()?;
        (rates.len() == INTERVALS_IN_A_ROW).then(|| rates.into_iter().fold(f64::INFINITY, f64::min))
    }
}

#[derive(Debug, Default)]
pub struct Rates(BTreeMap<(PciAddress, Gauge), [Marks; INTERVALS.len()]>);

impl Rates {
    /// Adds a rate to each board for each of its counters that has kept rising.
    pub fn add_to(&mut self, snapshot: &mut TelemetrySnapshot, at: Instant) {
        for board in &mut snapshot.boards {
            let rate = |(&counter, &value): (&Gauge, &f64)| {
                let gauge = counter.rate()?;
                let all = self.0.entry((board.pci, counter)).or_default();
                all.iter_mut()
                    .zip(INTERVALS)
                    .for_each(|(marks, interval)| marks.add(at, value, interval));
                Some((gauge, all.iter().filter_map(Marks::rate).reduce(f64::max)?))
            };
            let rates = Vec::from_iter(board.gauges.iter().filter_map(rate));
            board.gauges.extend(rates);
        }
    }
}

#[cfg(test)]
mod tests {
    use gpufarm_model::BoardReading;

    use super::*;

    /// The highest rate among five samples a second, of a counter that is this function of time.
    fn highest(seconds: u32, count: impl Fn(f64) -> f64) -> Option<f64> {
        let (mut rates, start) = (Rates::default(), Instant::now());
        let sample = |number: u32| {
            let time = Duration::from_millis(200) * number;
            let gauges = [(Gauge::PcieReplays, count(time.as_secs_f64()).round())].into();
            let mut snapshot = TelemetrySnapshot::new(vec![BoardReading {
                gauges,
                ..BoardReading::new("1:00.0".parse().unwrap())
            }]);
            rates.add_to(&mut snapshot, start + time);
            snapshot.boards[0].get(Gauge::PcieReplayRate)
        };
        (0..=seconds * 5).filter_map(sample).reduce(f64::max)
    }

    #[test]
    fn a_high_rate_shows_within_seconds_and_a_low_one_within_a_minute() {
        assert_eq!(highest(2, |time| 50.0 * time), Some(50.0));
        assert_eq!(highest(30, |time| 4.0 * time), None);
        assert_eq!(highest(60, |time| 4.0 * time), Some(4.0));
    }

    #[test]
    fn an_old_count_a_burst_and_a_reset_are_no_rate() {
        assert_eq!(highest(90, |_| 90_000.0), None);
        assert_eq!(highest(90, |time| if time > 20.0 { 1e6 } else { 0.0 }), None);
        assert_eq!(highest(90, |time| if time > 20.0 { 0.0 } else { 1e6 }), None);
    }
}
