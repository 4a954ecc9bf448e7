//! Telemetry can fail a case whose answers were right, since ECC hides bad memory.

use gpufarm_model::{
    Attempt, CaseName, Cause, ExpectedBy, FindingCode, Gauge, GpuBasis, Health, Limits,
    Observation, Outcome, RawFinding, StrEnum, Trace,
};

use super::expected::Expected;
use super::gauges::Rule;
use super::idle::OVERSHOOT;

/// A link may slow down to save power, so it is judged only by the cases that keep it busy.
const LINK_LOADS: [&str; 3] =
    ["transfer/host-to-device", "transfer/device-to-host", "transfer/duplex"];
/// A case's first sample may come before its load, and its last comes after.
const SAMPLES_UNDER_LOAD: u32 = 3;

pub(crate) fn alarms_in(
    attempt: &Attempt,
    limits: &Limits,
    expected: &Expected,
) -> Vec<RawFinding> {
    let alarms = |trace| alarms(&attempt.case, &attempt.observation, trace, limits, expected);
    attempt.telemetry.as_ref().map(alarms).unwrap_or_default()
}

/// One for each code, worst first.
fn alarms(
    case: &CaseName,
    seen: &Observation,
    trace: &Trace,
    limits: &Limits,
    expected: &Expected,
) -> Vec<RawFinding> {
    let mut alarms = Vec::from_iter(from_table(trace, limits));
    alarms.extend(corrected_errors(trace, limits));
    alarms.extend(hot_memory(trace, expected));
    alarms.extend(links(trace, limits, expected));
    // A case that broke off may never have begun to copy.
    let has_run = seen.outcome == Outcome::Pass || seen.cause == Some(Cause::OutOfLimit);
    if has_run && LINK_LOADS.contains(&case.as_str()) && !expected.pcie_unused {
        alarms.extend(pcie(seen, trace, limits, expected));
    }
    // The board also sets its general flag when it slows itself for heat or for the brake.
    let causes = [FindingCode::ThermalSlowdown, FindingCode::PowerBrake];
    if alarms.iter().any(|alarm| causes.contains(&alarm.code)) {
        alarms.retain(|alarm| alarm.code != FindingCode::HardwareSlowdown);
    }
    alarms.sort_by_key(|alarm| alarm.code);
    alarms.dedup_by_key(|alarm| alarm.code);
    alarms
}

fn from_table(trace: &Trace, limits: &Limits) -> impl Iterator<Item = RawFinding> {
    let counters = trace.counters.iter().filter_map(|(&gauge, &rise)| match Rule::of(gauge) {
        Rule::Rise { code, .. } if rise > 0 => {
            Some(RawFinding::new(code, GpuBasis::Rose { gauge, rise }))
        }
        _ => None,
    });
    let flags = trace.flags.iter().filter_map(|(&gauge, &time)| match Rule::of(gauge) {
        // A lesser condition, or the node's, shows in health for as long as it lasts.
        Rule::Above { code, .. } if code.state() == Health::Unhealthy && !code.is_of_node() => {
            Some(RawFinding::new(code, GpuBasis::Above { gauge, value: 1.0 }))
        }
        Rule::Lasting(code) if time >= limits.slowdown => {
            Some(RawFinding::new(code, GpuBasis::Lasted { gauge, time }))
        }
        _ => None,
    });
    let levels = trace.levels.iter().filter_map(|(&gauge, level)| match Rule::of(gauge) {
        Rule::Above { limit, code } if level.max > limit => {
            Some(RawFinding::new(code, GpuBasis::Above { gauge, value: level.max }))
        }
        _ => None,
    });
    counters.chain(flags).chain(levels)
}

fn corrected_errors(trace: &Trace, limits: &Limits) -> Option<RawFinding> {
    let limit = limits.corrected_errors;
    let count = *trace.counters.get(&Gauge::CorrectedErrors).filter(|&&count| count > limit)?;
    Some(RawFinding::new(FindingCode::CorrectedErrors, GpuBasis::CorrectedErrors { count, limit }))
}

fn hot_memory(trace: &Trace, expected: &Expected) -> Option<RawFinding> {
    let max = trace.levels.get(&Gauge::MemoryTemperature)?.max;
    let limit = expected.memory_temperature.filter(|limit| max > limit + OVERSHOOT)?;
    Some(RawFinding::new(FindingCode::Overheated, GpuBasis::MemoryPeaked { celsius: max, limit }))
}

fn links(trace: &Trace, limits: &Limits, expected: &Expected) -> Option<RawFinding> {
    let up = trace.levels.get(&Gauge::LinksUp).filter(|_| !expected.links_excused)?;
    let certain = expected.links.filter(|target| target.source != ExpectedBy::Fleet);
    let wanted = limits.links.map(f64::from).or(certain.map(|target| target.value));
    let wanted = wanted.unwrap_or(0.0).max(up.max);
    let basis = GpuBasis::LinksDropped { up: up.min, wanted };
    (up.min < wanted).then(|| RawFinding::new(FindingCode::LinkDown, basis))
}

fn pcie(
    seen: &Observation,
    trace: &Trace,
    limits: &Limits,
    expected: &Expected,
) -> Option<RawFinding> {
    let max = |gauge| trace.levels.get(&gauge).map(|level| level.max);
    // A case that is over between two samples has read the link itself, in mid-copy.
    let under_load = |gauge: Gauge| {
        let sampled = max(gauge).filter(|_| trace.samples >= SAMPLES_UNDER_LOAD);
        sampled.or_else(|| Some(seen.metrics.get(gauge.word())?.max(max(gauge).unwrap_or(0.0))))
    };
    let width = limits.pcie_width.map(f64::from).or(expected.pcie_width.map(|target| target.value));
    let generation = limits.pcie_generation.map(f64::from).or(max(Gauge::PcieBestGeneration));
    let below = |gauge, wanted| under_load(gauge).zip(wanted).filter(|(own, wanted)| own < wanted);
    let narrow = below(Gauge::PcieWidth, width)
        .map(|(actual, wanted)| GpuBasis::PcieWidth { actual, wanted });
    let slow = below(Gauge::PcieGeneration, generation)
        .map(|(actual, wanted)| GpuBasis::PcieGeneration { actual, wanted });
    Some(RawFinding::new(FindingCode::PcieDegraded, narrow.or(slow)?))
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use gpufarm_model::{ExpectedValue, GaugeKind, Level};

    use super::*;

    fn expected() -> Expected {
        let [links, pcie_width] =
            [18.0, 16.0].map(|value| Some(ExpectedValue { value, source: ExpectedBy::Model }));
        Expected { links, pcie_width, memory_temperature: Some(105.0), ..Expected::default() }
    }

    /// A trace in which each level had this value, each counter rose by it, and each flag held for
    /// so many seconds.
    pub fn trace(gauges: &[(Gauge, u32)]) -> Trace {
        let mut trace = Trace { samples: 10, ..Trace::default() };
        for &(gauge, value) in gauges {
            let level = Level { min: value.into(), mean: value.into(), max: value.into() };
            match gauge.kind() {
                GaugeKind::Level => _ = trace.levels.or_insert(gauge, level),
                GaugeKind::Counter => _ = trace.counters.or_insert(gauge, value.into()),
                GaugeKind::Flag => {
                    _ = trace.flags.or_insert(gauge, Duration::from_secs(value.into()))
                }
                GaugeKind::Property => {}
            }
        }
        trace
    }

    pub fn codes(case: &str, trace: &Trace, limits: &Limits) -> String {
        let alarms =
            alarms(&case.parse().unwrap(), &Observation::pass(), trace, limits, &expected());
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
            (load, &[(DeferredErrors, 1)], "uncorrectable_error"),
            (load, &[(RetiredMemory, 1)], "memory_wearing"),
            (load, &[(MemoryTemperature, 112)], "overheated"),
            (load, &[(PcieReplays, 5000), (LinkRecoveries, 1), (FabricFailed, 9)], ""),
            (load, &[(LinkRecoveryRate, 50)], "link_errors"),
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
    fn pcie_is_not_judged_on_a_gpu_whose_copies_take_another_way() {
        let narrow = trace(&[(Gauge::PcieWidth, 1), (Gauge::PcieBestWidth, 16)]);
        let (case, grace) =
            ("transfer/duplex".parse().unwrap(), Expected { pcie_unused: true, ..expected() });
        assert_eq!(alarms(&case, &Observation::pass(), &narrow, &Limits::default(), &grace), []);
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
            alarms(&case, &seen, &idle, &Limits::default(), &expected()).len()
        };
        assert_eq!([8.0, 16.0].map(count), [1, 0]);
    }

    #[test]
    fn a_link_is_not_judged_by_a_case_that_broke_off() {
        let idle = trace(&[(Gauge::PcieGeneration, 1), (Gauge::PcieBestGeneration, 5)]);
        let case = "transfer/duplex".parse().unwrap();
        for outcome in [Outcome::Error, Outcome::NotRun, Outcome::Unsupported, Outcome::Timeout] {
            let seen = Observation::new(outcome, "");
            assert_eq!(alarms(&case, &seen, &idle, &Limits::default(), &expected()), []);
        }
    }

    #[test]
    fn a_link_is_not_judged_by_samples_that_may_have_missed_the_load() {
        let idle = trace(&[(Gauge::PcieGeneration, 1), (Gauge::PcieBestGeneration, 5)]);
        assert_eq!(codes("transfer/duplex", &Trace { samples: 2, ..idle }, &Limits::default()), "");
    }
}
