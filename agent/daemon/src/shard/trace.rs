//! Adds telemetry to a shard's results. A result waits for the first sample after its case, while
//! the worker goes on, so that an error in a case's last instant is still that case's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    Attempt, BoardReading, Device, DeviceId, Gauge, GaugeKind, Level, Record, Safeguards, ShardId,
    Trace,
};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::Node;
use crate::monitor::{Monitor, Stamped};
use crate::outbox::Outbox;

/// How long a finished shard waits for its last sample.
const LAST_SAMPLE: Duration = Duration::from_secs(5);

/// One board's samples since its last result.
#[derive(Debug, Default)]
struct Window {
    trace: Trace,
    level_counts: BTreeMap<Gauge, u32>,
    /// These two run on from case to case.
    counters: BTreeMap<Gauge, f64>,
    on_since: BTreeMap<Gauge, Instant>,
}

impl Window {
    fn add(&mut self, reading: &BoardReading, at: Instant) {
        self.trace.samples += 1;
        self.on_since.retain(|&gauge, _| reading.shows(gauge));
        for (&gauge, &value) in reading.gauges.iter() {
            match gauge.kind() {
                GaugeKind::Level => {
                    let first = Level { min: value, mean: value, max: value };
                    let level = self.trace.levels.or_insert(gauge, first);
                    let count =
                        self.level_counts.entry(gauge).and_modify(|count| *count += 1).or_insert(1);
                    (level.min, level.max) = (level.min.min(value), level.max.max(value));
                    level.mean += (value - level.mean) / f64::from(*count);
                }
                GaugeKind::Counter => {
                    // A counter that falls was reset, and the cast makes that a rise of zero.
                    if let Some(before) = self.counters.insert(gauge, value) {
                        *self.trace.counters.or_insert(gauge, 0) += (value - before) as u64;
                    }
                }
                GaugeKind::Flag if value > 0.0 => {
                    let held = at - *self.on_since.entry(gauge).or_insert(at);
                    let longest = self.trace.flags.or_insert(gauge, Duration::ZERO);
                    *longest = held.max(*longest);
                }
                GaugeKind::Flag | GaugeKind::Property => {}
            }
        }
    }

    fn take(&mut self) -> Trace {
        self.level_counts.clear();
        std::mem::take(&mut self.trace)
    }
}

pub struct Recorder {
    shard: ShardId,
    outbox: Outbox,
    monitor: Monitor,
    /// Absent if none of the devices has telemetry, and the node has no port.
    samples: Option<watch::Receiver<Arc<Stamped>>>,
    latest: Arc<Stamped>,
    windows: HashMap<DeviceId, (Device, Window)>,
    /// For each device, the sample against which its next result counts the ports' errors.
    port_marks: HashMap<DeviceId, Arc<Stamped>>,
    /// Results, each with the time at which its case ended.
    held: Vec<(Instant, Attempt)>,
    ready: Vec<Attempt>,
}

impl Recorder {
    pub fn new(node: &Node, shard: ShardId, devices: &[Device]) -> Self {
        let latest = node.monitor.latest();
        let watched = devices.iter().filter(|device| latest.snapshot.of(device).is_some());
        let windows: HashMap<_, _> =
            watched.map(|d| (d.id.clone(), (d.clone(), Window::default()))).collect();
        Self {
            shard,
            outbox: node.outbox.clone(),
            monitor: node.monitor.clone(),
            samples: (!windows.is_empty() || !latest.snapshot.ports.is_empty())
                .then(|| node.monitor.follow()),
            port_marks: devices.iter().map(|it| (it.id.clone(), latest.clone())).collect(),
            latest,
            windows,
            held: Vec::new(),
            ready: Vec::new(),
        }
    }

    /// Forgets what came before a worker had the devices, which was somebody else's load.
    pub fn begin(&mut self) {
        if !self.held.is_empty() {
            return;
        }
        self.port_marks.values_mut().for_each(|mark| *mark = self.latest.clone());
        for (device, window) in self.windows.values_mut() {
            self.latest
                .snapshot
                .of(device)
                .into_iter()
                .for_each(|r| window.add(r, self.latest.asked));
            window.take();
        }
    }

    pub async fn report(&mut self, attempt: Attempt) {
        match self.samples {
            Some(_) => self.held.push((Instant::now(), attempt)),
            None => self.ready.push(attempt),
        }
        self.flush().await;
    }

    /// Spools the results that have their telemetry.
    pub async fn flush(&mut self) {
        for attempt in std::mem::take(&mut self.ready) {
            self.outbox.push(Record::Result(self.shard, Box::new(attempt))).await;
        }
    }

    /// Waits for the next sample, and takes it in. Cancel safe.
    pub async fn sample(&mut self) {
        let Some(samples) = &mut self.samples else { return std::future::pending().await };
        if samples.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.latest = samples.borrow_and_update().clone();
        let Stamped { asked, snapshot } = &*self.latest;
        for (device, window) in self.windows.values_mut() {
            snapshot.of(device).into_iter().for_each(|reading| window.add(reading, *asked));
        }
        for (_, mut attempt) in self.held.extract_if(.., |(ended, _)| *ended <= *asked) {
            if let Some((device, window)) = attempt.device().and_then(|id| self.windows.get_mut(id))
            {
                // Of several cases that ended between two samples, the first has the counters' rise.
                if let Some(reading) = snapshot.of(device).filter(|_| window.trace.samples == 0) {
                    window.add(reading, *asked);
                }
                attempt.telemetry = Some(window.take());
            }
            if let Some(mark) = attempt.device().and_then(|id| self.port_marks.get_mut(id)) {
                let before = std::mem::replace(mark, self.latest.clone());
                attempt.port_errors = snapshot.port_errors_since(&before.snapshot);
            }
            self.ready.push(attempt);
        }
    }

    /// A device that is above its temperature limit, and what to say of it.
    pub fn overheated(
        &self,
        devices: &[Device],
        safeguards: Safeguards,
    ) -> Option<(usize, String)> {
        devices.iter().enumerate().find_map(|(index, device)| {
            let reading = self.latest.snapshot.of(device)?;
            let now = reading.get(Gauge::Temperature)?;
            let limits = [
                ("the profile's limit", safeguards.temperature.map(f64::from)),
                ("its slowdown temperature", reading.get(Gauge::SlowdownTemperature)),
            ];
            let (name, limit) =
                limits.into_iter().find_map(|(name, l)| Some((name, l.filter(|&l| now > l)?)))?;
            Some((index, format!("the load was stopped at {now} °C, above {name} of {limit} °C")))
        })
    }

    /// Spools every result, with the samples so far if the last does not come in time.
    pub async fn finish(&mut self) {
        let last_sample = async {
            while !self.held.is_empty() {
                self.monitor.hurry();
                self.sample().await;
            }
        };
        timeout(LAST_SAMPLE, last_sample).await.ok();
        for (_, mut attempt) in self.held.drain(..) {
            let window = attempt.device().and_then(|id| self.windows.get_mut(id));
            attempt.telemetry = window.map(|(_, window)| window.take()).filter(|t| t.samples > 0);
            self.ready.push(attempt);
        }
        self.flush().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(
        window: &mut Window,
        start: Instant,
        gauge: Gauge,
        samples: &[(u64, Option<f64>)],
    ) -> Trace {
        for &(second, value) in samples {
            let gauges = value.map(|value| (gauge, value)).into_iter().collect();
            let reading = BoardReading { gauges, ..BoardReading::new("1:00.0".parse().unwrap()) };
            window.add(&reading, start + Duration::from_secs(second));
        }
        window.take()
    }

    #[test]
    fn a_level_leaves_out_the_samples_that_lack_it() {
        let samples = [(0, Some(40.0)), (1, None), (2, Some(60.0))];
        let trace = feed(&mut Window::default(), Instant::now(), Gauge::Temperature, &samples);
        assert_eq!(
            *trace.levels.get(&Gauge::Temperature).unwrap(),
            Level { min: 40.0, mean: 50.0, max: 60.0 }
        );
    }

    #[test]
    fn a_counters_rise_goes_to_one_case_and_a_gap_or_a_reset_adds_nothing() {
        let (mut window, start, gauge) =
            (Window::default(), Instant::now(), Gauge::CorrectedErrors);
        let mut rise =
            |samples: &[_]| feed(&mut window, start, gauge, samples).counters.get(&gauge).copied();
        assert_eq!(rise(&[(0, Some(700.0))]), None);
        assert_eq!(rise(&[(1, None), (2, Some(703.0))]), Some(3));
        assert_eq!(rise(&[(3, Some(703.0)), (4, Some(0.0))]), Some(0));
    }

    #[test]
    fn a_slowdown_is_timed_across_cases_until_it_breaks() {
        let (mut window, start, gauge) =
            (Window::default(), Instant::now(), Gauge::ThermalSlowdown);
        let mut held = |samples: &[_]| {
            feed(&mut window, start, gauge, samples).flags.get(&gauge).unwrap().as_secs()
        };
        assert_eq!(held(&[(0, Some(1.0)), (3, Some(1.0))]), 3);
        assert_eq!(held(&[(6, Some(1.0))]), 6);
        assert_eq!(held(&[(7, Some(0.0)), (8, Some(1.0))]), 0);
    }
}
