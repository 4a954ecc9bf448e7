//! Telemetry can fail a case whose answers were right, since ECC hides bad memory.

use std::time::Duration;

use gpufarm_model::text::counted;
use gpufarm_model::{
    Alarm, Attempt, CaseName, Cause, FindingCode, Gauge, Limits, Observation, Outcome, Trace,
    Worded, format_duration,
};

/// A link may slow down to save power, so it is judged only by the cases that keep it busy.
const LINK_LOADS: [&str; 3] =
    ["transfer/host-to-device", "transfer/device-to-host", "transfer/duplex"];
/// A case's first sample may come before its load, and its last comes after.
const SAMPLES_UNDER_LOAD: u32 = 3;

pub(crate) fn alarms_in(
    attempt: &Attempt,
    limits: &Limits,
    usual_links: Option<f64>,
) -> Vec<Alarm> {
    let alarms = |trace| alarms(&attempt.case, &attempt.observation, trace, limits, usual_links);
    attempt.telemetry.as_ref().map(alarms).unwrap_or_default()
}

fn alarms(
    case: &CaseName,
    seen: &Observation,
    trace: &Trace,
    limits: &Limits,
    usual_links: Option<f64>,
) -> Vec<Alarm> {
    let mut alarms = Vec::new();
    let mut raise = |code, message: String| alarms.push(Alarm { code, message });
    let rose =
        |gauge, allowed| trace.counters.get(&gauge).copied().filter(|&count| count > allowed);
    let held = |gauge, least| trace.flags.get(&gauge).copied().filter(|&time| time >= least);
    let was_on = |gauge| held(gauge, Duration::ZERO).is_some();
    let most = |gauge| trace.levels.get(&gauge).map(|level| level.most);

    if let Some(count) = rose(Gauge::UncorrectedErrors, 0) {
        raise(FindingCode::UncorrectableError, counted(count, "new uncorrectable memory error"));
    }
    if was_on(Gauge::RemapFailed) {
        raise(FindingCode::RemapFailed, "the board has failed to retire bad memory".into());
    }
    if let Some(count) = rose(Gauge::CorrectedErrors, limits.corrected_errors) {
        let (errors, limit) = (counted(count, "corrected memory error"), limits.corrected_errors);
        raise(FindingCode::CorrectedErrors, format!("{errors}, where the limit is {limit}"));
    }

    if was_on(Gauge::HardwareThermalSlowdown) {
        raise(FindingCode::ThermalSlowdown, "heat tripped the board's emergency slowdown".into());
    } else if was_on(Gauge::PowerBrake) {
        raise(FindingCode::PowerBrake, "the power supply applied its brake".into());
    } else if let Some(time) = held(Gauge::ThermalSlowdown, limits.slowdown) {
        raise(
            FindingCode::ThermalSlowdown,
            format!("heat held the clocks down for {}", format_duration(time)),
        );
    } else if let Some(time) = held(Gauge::HardwareSlowdown, limits.slowdown) {
        raise(
            FindingCode::HardwareSlowdown,
            format!("the board slowed itself for {}", format_duration(time)),
        );
    }

    if let Some(links) = trace.levels.get(&Gauge::LinksUp) {
        let expected = limits.links.map(f64::from).or(usual_links).unwrap_or(0.0).max(links.most);
        if links.least < expected {
            raise(FindingCode::LinkDown, format!("{} of {expected} links were up", links.least));
        }
    }

    // A case that broke off may never have begun to copy.
    let has_run = seen.outcome == Outcome::Pass || seen.cause == Some(Cause::OutOfLimit);
    if has_run && LINK_LOADS.contains(&case.as_str()) {
        // A case that is over between two samples has read the link itself, in mid-copy.
        let under_load = |gauge: Gauge| {
            let sampled = most(gauge).filter(|_| trace.samples >= SAMPLES_UNDER_LOAD);
            sampled
                .or_else(|| Some(seen.metrics.get(gauge.word())?.max(most(gauge).unwrap_or(0.0))))
        };
        let short = |actual, best, limit: Option<u32>| {
            let expected = limit.map(f64::from).or(most(best))?;
            under_load(actual).filter(|&actual| actual < expected).map(|actual| (actual, expected))
        };
        let width = short(Gauge::PcieWidth, Gauge::PcieBestWidth, limits.pcie_width);
        let generation =
            short(Gauge::PcieGeneration, Gauge::PcieBestGeneration, limits.pcie_generation);
        let ran =
            [("x", width), ("generation ", generation)].into_iter().find_map(|(unit, short)| {
                short.map(|(actual, expected)| {
                    format!("{unit}{actual} under load, not {unit}{expected}")
                })
            });
        if let Some(ran) = ran {
            raise(FindingCode::PcieDegraded, format!("PCIe ran at {ran}"));
        }
    }
    alarms
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{GaugeKind, Level};

    use super::*;

    /// A trace in which each level had this value, each counter rose by it, and each flag held for
    /// so many seconds.
    fn trace(gauges: &[(Gauge, u32)]) -> Trace {
        let mut trace = Trace { samples: 10, ..Trace::default() };
        for &(gauge, value) in gauges {
            let level = Level { least: value.into(), mean: value.into(), most: value.into() };
            match gauge.kind() {
                GaugeKind::Level => _ = trace.levels.or_insert(gauge, level),
                GaugeKind::Counter => _ = trace.counters.or_insert(gauge, value.into()),
                GaugeKind::Flag => {
                    _ = trace.flags.or_insert(gauge, Duration::from_secs(value.into()))
                }
            }
        }
        trace
    }

    fn codes(case: &str, trace: &Trace, limits: &Limits) -> String {
        let alarms =
            alarms(&case.parse().unwrap(), &Observation::pass(), trace, limits, Some(18.0));
        alarms.iter().map(|alarm| alarm.code.to_string()).collect()
    }

    #[test]
    fn each_symptom_has_its_code_and_what_is_normal_has_none() {
        use Gauge::*;
        let (load, link) = ("compute/f32", "transfer/duplex");
        for (case, gauges, code) in [
            (load, &[][..], ""),
            (load, &[(UncorrectedErrors, 0), (CorrectedErrors, 100), (PowerCapped, 600)], ""),
            (load, &[(UncorrectedErrors, 1)], "uncorrectable_error"),
            (load, &[(CorrectedErrors, 101)], "corrected_errors"),
            (load, &[(RemapFailed, 0)], "remap_failed"),
            (load, &[(ThermalSlowdown, 4), (HardwareSlowdown, 0)], ""),
            (load, &[(ThermalSlowdown, 5)], "thermal_slowdown"),
            (load, &[(HardwareSlowdown, 5)], "hardware_slowdown"),
            (load, &[(HardwareSlowdown, 9), (HardwareThermalSlowdown, 0)], "thermal_slowdown"),
            (load, &[(HardwareSlowdown, 9), (PowerBrake, 0)], "power_brake"),
            (load, &[(LinksUp, 18)], ""),
            (load, &[(LinksUp, 17)], "link_down"),
            (load, &[(PcieGeneration, 1), (PcieBestGeneration, 5)], ""),
            (link, &[(PcieGeneration, 1), (PcieBestGeneration, 5)], "pcie_degraded"),
            (link, &[(PcieWidth, 8), (PcieBestWidth, 16)], "pcie_degraded"),
            (link, &[(PcieWidth, 16), (PcieBestWidth, 16), (PcieBestGeneration, 5)], ""),
        ] {
            assert_eq!(codes(case, &trace(gauges), &Limits::default()), code, "{gauges:?}");
        }
    }

    #[test]
    fn a_profile_may_expect_less_than_the_board_could_do() {
        let narrow =
            trace(&[(Gauge::PcieWidth, 8), (Gauge::PcieBestWidth, 16), (Gauge::LinksUp, 12)]);
        let limits = Limits { pcie_width: Some(8), links: Some(12), ..Limits::default() };
        assert_eq!(codes("transfer/duplex", &narrow, &limits), "");
    }

    #[test]
    fn a_short_case_is_judged_by_its_own_reading_of_the_link() {
        let idle =
            Trace { samples: 1, ..trace(&[(Gauge::PcieWidth, 8), (Gauge::PcieBestWidth, 16)]) };
        let case = "transfer/duplex".parse().unwrap();
        let count = |width| {
            let seen = Observation {
                metrics: [("pcie_width".into(), width)].into(),
                ..Observation::pass()
            };
            alarms(&case, &seen, &idle, &Limits::default(), None).len()
        };
        assert_eq!([8.0, 16.0].map(count), [1, 0]);
    }

    #[test]
    fn a_link_is_not_judged_by_a_case_that_broke_off() {
        let idle = trace(&[(Gauge::PcieGeneration, 1), (Gauge::PcieBestGeneration, 5)]);
        let case = "transfer/duplex".parse().unwrap();
        for outcome in [Outcome::Error, Outcome::NotRun, Outcome::Unsupported, Outcome::Timeout] {
            let seen = Observation::new(outcome, "");
            assert_eq!(alarms(&case, &seen, &idle, &Limits::default(), None), []);
        }
    }

    #[test]
    fn a_link_is_not_judged_by_samples_that_may_have_missed_the_load() {
        let idle = trace(&[(Gauge::PcieGeneration, 1), (Gauge::PcieBestGeneration, 5)]);
        assert_eq!(codes("transfer/duplex", &Trace { samples: 2, ..idle }, &Limits::default()), "");
    }
}
