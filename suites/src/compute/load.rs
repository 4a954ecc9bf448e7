//! What the cases that keep every compute unit busy share: their pace, their metrics and their units.

use std::{collections::BTreeSet, time::Duration};

use gpufarm_model::{Better, ParamKind, ParamSpec};

use crate::framework::{Case, Result, Stop, Trial};

/// Long enough to hide the gap between launches, and short enough for any display's watchdog.
const LAUNCH_TIME: Duration = Duration::from_millis(50);
const MAX_REPETITIONS: f64 = 1e6;
/// The first launch only measures, and loads the code.
const MIN_LAUNCHES: u32 = 2;
/// If some unit has had no group after this many launches, it never will.
const LAUNCHES_TO_REACH_ALL: u32 = 16;
/// What a kernel reports where the hardware does not tell its unit.
pub const NO_UNIT: u32 = !0;

/// What a load's speed is counted in.
#[derive(Clone, Copy)]
pub enum Rate {
    Operations,
    Bytes,
}

impl Rate {
    fn metric(self) -> (&'static str, &'static str) {
        match self {
            Self::Operations => ("operations_per_second", "op/s"),
            Self::Bytes => ("bytes_per_second", "B/s"),
        }
    }
}

/// A case that keeps a load up for its parameter `time`.
pub fn load_case(
    name: &str,
    about: &str,
    time: &str,
    rate: Rate,
    body: impl Fn(&mut Trial<'_>) -> Result + Send + Sync + 'static,
) -> Case {
    let (rate, unit) = rate.metric();
    Case::new(name, about, body)
        .hardware()
        .param(ParamSpec::new("time", ParamKind::Duration, time, "How long to keep the load up"))
        .metric(rate, unit, Better::Higher)
        .metric("rate_trend", "ratio", Better::Neither)
        .metric("units", "units", Better::Neither)
}

/// Reports the units that did checked work, and refuses a pass if any of the device's did none.
pub fn require_all_units(trial: &mut Trial<'_>, units: &BTreeSet<u32>) -> Result {
    if units.is_empty() {
        trial.detail("units", "the device does not tell which unit runs a group");
        return Ok(());
    }
    trial.metric("units", units.len() as f64);
    let all_units = trial.device.info().compute_units as usize;
    if units.len() < all_units {
        return Err(Stop::Error(format!(
            "only {} of {all_units} compute units were given work; remove any limit on them, as of MPS or a CU mask",
            units.len()
        )));
    }
    Ok(())
}

/// The fewest launches of a load that has reached `units` so far.
pub fn fewest_launches(trial: &Trial<'_>, units: &BTreeSet<u32>) -> u32 {
    let some_missing = (1..trial.device.info().compute_units as usize).contains(&units.len());
    if some_missing { LAUNCHES_TO_REACH_ALL } else { MIN_LAUNCHES }
}

pub fn name_units(units: &BTreeSet<u32>) -> String {
    let names: Vec<_> = units.iter().map(u32::to_string).collect();
    match names.len() {
        1 => format!("wrong results on compute unit {}", names[0]),
        2..=8 => format!("wrong results on compute units {}", names.join(", ")),
        many => format!("wrong results on {many} compute units"),
    }
}

/// How long each launch of a load that lasts `time` should take.
pub fn launch_time(time: Duration) -> Duration {
    LAUNCH_TIME.min(time / 8)
}

/// As many as should take `wanted`.
pub fn next_repetitions(repetitions: u32, took: Duration, wanted: Duration) -> u32 {
    let scale = wanted.as_secs_f64() / took.as_secs_f64().max(1e-6);
    (f64::from(repetitions) * scale).clamp(1.0, MAX_REPETITIONS) as u32
}

/// The rate of work, in all and in each quarter of the planned time.
pub struct Pace {
    planned: Duration,
    pub spent: Duration,
    /// Work done, and seconds taken.
    quarters: [(f64, f64); 4],
}

impl Pace {
    pub fn new(planned: Duration) -> Self {
        Self { planned, spent: Duration::ZERO, quarters: Default::default() }
    }

    pub fn record(&mut self, work: f64, took: Duration) {
        let quarter = (1..4).filter(|&quarter| self.spent > self.planned / 4 * quarter).count();
        self.quarters[quarter].0 += work;
        self.quarters[quarter].1 += took.as_secs_f64();
        self.spent += took;
    }

    pub fn report(&self, trial: &mut Trial<'_>, rate: Rate) {
        trial.metric(rate.metric().0, self.rate());
        if let Some(trend) = self.trend() {
            trial.metric("rate_trend", trend);
        }
    }

    fn rate(&self) -> f64 {
        self.quarters.iter().map(|(work, _)| work).sum::<f64>() / self.spent.as_secs_f64()
    }

    /// The last quarter's rate over the first's. It falls as a chip heats up and slows down.
    fn trend(&self) -> Option<f64> {
        let [first, .., last] = self.quarters.map(|(work, seconds)| work / seconds);
        Some(last / first).filter(|trend| trend.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trend_shows_a_device_that_slows_down() {
        let mut pace = Pace::new(Duration::from_secs(8));
        pace.record(100.0, Duration::from_secs(1));
        assert_eq!(pace.trend(), None);
        for work in [100.0, 100.0, 90.0, 90.0, 80.0, 80.0, 80.0] {
            pace.record(work, Duration::from_secs(1));
        }
        assert_eq!((pace.rate(), pace.trend()), (90.0, Some(0.8)));
    }

    #[test]
    fn launches_are_sized_to_the_time_wanted() {
        let ms = Duration::from_millis;
        assert_eq!(next_repetitions(10, ms(1000), ms(4000)), 40);
        assert_eq!(next_repetitions(1, ms(900), ms(50)), 1);
        assert_eq!(next_repetitions(1000, ms(0), ms(50)), MAX_REPETITIONS as u32);
    }
}
