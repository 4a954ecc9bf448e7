//! Each board's metrics from run to run.

use gpufarm_model::{Backend, Better, CaseName, DeviceId, Trend};
use serde::Serialize;

use crate::export::median;
use crate::text::{Table, change, or_dash, safe, short, with_unit};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const POINTS_DRAWN: usize = 30;
/// The least span of speeds that a plot has, so that noise does not look like a trend.
pub(crate) const MIN_SPAN: f64 = 0.1;

#[derive(Serialize)]
struct TrendJson<'a> {
    device: &'a DeviceId,
    case: &'a CaseName,
    params: &'a [String],
    backend: Backend,
    metric: &'a str,
    unit: &'a str,
    better: Better,
    relative: Option<f64>,
    points: Vec<PointJson<'a>>,
}

#[derive(Serialize)]
struct PointJson<'a> {
    at: String,
    value: f64,
    driver: &'a str,
}

/// The median of the first three values at most, and of as many at the end.
fn ends(trend: &Trend) -> Option<[f64; 2]> {
    let values = Vec::from_iter(trend.points.iter().map(|it| it.value));
    let count = if values.len() < 6 { 1 } else { 3 };
    Some([median(values.get(..count)?)?, median(&values[values.len() - count..])?])
}

/// Its speed of late, as a share of its speed at first.
pub(crate) fn relative(trend: &Trend) -> Option<f64> {
    let [first, last] = ends(trend).filter(|_| trend.points.len() > 1)?;
    trend.better.speed(last, first).filter(|speed| speed.is_finite())
}

/// Each point's speed, as a share of the speed at first.
pub(crate) fn speeds(trend: &Trend) -> Vec<f64> {
    let speed = |value| trend.better.speed(value, ends(trend)?[0]).filter(|it| it.is_finite());
    trend.points.iter().map(|point| speed(point.value).unwrap_or(1.0)).collect()
}

fn sparkline(trend: &Trend) -> String {
    let speeds = speeds(trend);
    let speeds = &speeds[speeds.len().saturating_sub(POINTS_DRAWN)..];
    let top = speeds.iter().copied().fold(0.0, f64::max);
    let span = speeds.iter().map(|speed| top - speed).fold(MIN_SPAN, f64::max);
    speeds.iter().map(|speed| BARS[7 - ((top - speed) / span * 7.0).round() as usize]).collect()
}

pub fn json(trends: &[Trend]) -> impl Serialize {
    let all = trends.iter().map(|it| TrendJson {
        device: &it.device,
        case: &it.case,
        params: &it.params,
        backend: it.backend,
        metric: &it.metric,
        unit: &it.unit,
        better: it.better,
        relative: relative(it),
        points: it
            .points
            .iter()
            .map(|it| PointJson { at: it.at.to_string(), value: it.value, driver: &it.driver })
            .collect(),
    });
    crate::list("trends", all)
}

/// The greatest loss comes first.
pub fn text(trends: &[Trend]) -> String {
    if trends.is_empty() {
        return "No run has measured that. `farmctl submit --profile standard` does.\n".into();
    }
    let mut trends = Vec::from_iter(trends.iter().map(|it| (relative(it), it)));
    trends.sort_by(|a, b| a.0.unwrap_or(1.0).total_cmp(&b.0.unwrap_or(1.0)));
    let mut table = Table::new(&[
        "DEVICE", "CASE", "METRIC", "RUNS", "AT FIRST", "OF LATE", "SPEED", "TREND", "DRIVER",
    ]);
    for (relative, trend) in trends {
        let [first, last] =
            ends(trend).unwrap_or_default().map(|value| with_unit(value, &trend.unit));
        let mut drivers = Vec::from_iter(trend.points.iter().map(|point| safe(&point.driver)));
        drivers.dedup();
        table.row([
            short(&trend.device).into(),
            format!("{} on {}", trend.case, trend.backend),
            safe(&trend.metric),
            trend.points.len().to_string(),
            first,
            last,
            or_dash(relative.map(change)),
            sparkline(trend),
            drivers.join(" -> "),
        ]);
    }
    table.to_string()
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{Timestamp, TrendPoint};

    use super::*;

    fn trend(better: Better, values: &[f64]) -> Trend {
        let point = |&value| TrendPoint { at: Timestamp(0), value, driver: "1".into() };
        Trend {
            device: "GPU-1".parse().unwrap(),
            case: "memory/a".parse().unwrap(),
            params: Vec::new(),
            backend: Backend::Hip,
            metric: "rate".into(),
            unit: "B/s".into(),
            better,
            points: values.iter().map(point).collect(),
        }
    }

    #[test]
    fn a_decline_shows_whichever_way_is_better_and_one_odd_run_does_not() {
        let sinking = trend(Better::Higher, &[100.0, 100.0, 100.0, 90.0, 80.0, 80.0]);
        assert_eq!((relative(&sinking), sparkline(&sinking)), (Some(0.8), "███▄▁▁".into()));
        assert_eq!(relative(&trend(Better::Lower, &[1.0, 2.0])), Some(0.5));
        assert_eq!(relative(&trend(Better::Higher, &[9.0, 9.0, 9.0, 9.0, 9.0, 1.0])), Some(1.0));
        assert_eq!(relative(&trend(Better::Higher, &[0.0])), None);
    }
}
