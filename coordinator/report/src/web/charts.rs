//! Small charts, as inline SVG.

use gpufarm_model::{Better, Counts, Distribution, Point, Rank};
use maud::{Markup, html};

use crate::export::median;
use crate::text::{short, with_unit};

/// A bar of a run's cells, with each outcome's share. Even one failure in millions shows.
pub fn bar(counts: &Counts, cells: u64) -> Markup {
    let share = |count: u64| 100.0 * count as f64 / cells.max(1) as f64;
    let mut parts: Vec<_> = counts.iter().collect();
    parts.sort_by_key(|(outcome, _)| (!outcome.is_failure(), !outcome.is_problem()));
    let mut left = 0.0;
    let parts = parts.into_iter().map(|(outcome, count)| {
        let width = share(count).max(0.6);
        left += width;
        (outcome, left - width, width)
    });
    html! {
        svg.meter viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (outcome, x, width) in parts {
                rect.(outcome) x=(round(x)) width=(round(width)) height="1" {}
            }
        }
    }
}

fn round(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// A distribution by speed as a share of the median's, so that all have one axis and slow is left.
pub struct Spread<'a> {
    pub of: &'a Distribution,
    pub median: f64,
}

impl<'a> Spread<'a> {
    const WIDTH: f64 = 360.0;
    const BINS: usize = 72;
    const AXIS: (f64, f64) = (0.4, 1.3);
    const TICKS: [f64; 4] = [0.5, 0.75, 1.0, 1.25];

    pub fn new(of: &'a Distribution) -> Self {
        Self { of, median: of.baseline.or_else(|| median(&of.values)).unwrap_or_default() }
    }

    pub fn speed(&self, value: f64) -> f64 {
        let speed =
            if self.of.better == Better::Lower { self.median / value } else { value / self.median };
        if speed.is_finite() { speed } else { 1.0 }
    }

    pub fn percent(&self, value: f64) -> String {
        format!("{:.0}%", self.speed(value) * 100.0)
    }

    pub fn figure(&self, value: f64) -> String {
        with_unit(value, &self.of.unit)
    }

    /// What lies beyond the axis is put at its end.
    fn x(speed: f64) -> f64 {
        let (min, max) = Self::AXIS;
        ((speed - min) / (max - min)).clamp(0.01, 0.99) * Self::WIDTH
    }

    pub fn axis() -> Markup {
        html! {
            svg.spread.axis viewBox="0 0 360 14" role="img" aria-label="Speed against the median" {
                @for tick in Self::TICKS {
                    text x=(round(Self::x(tick))) y="11" {
                        @if tick == 1.0 { "median" } @else { (tick * 100.0) "%" }
                    }
                }
            }
        }
    }

    pub fn draw(&self) -> Markup {
        let width = Self::WIDTH / Self::BINS as f64;
        let mut bins = [0_u32; Self::BINS];
        self.of
            .values
            .iter()
            .for_each(|&value| bins[(Self::x(self.speed(value)) / width) as usize] += 1);
        // By the root, so that one device shows beside thousands.
        let tallest = f64::from(bins.into_iter().max().unwrap_or(1).max(4)).sqrt();
        let column = |(bin, count): (usize, u32)| {
            let height = round((26.0 * f64::from(count).sqrt() / tallest).max(2.0));
            format!("M{} 28v-{height}h{}v{height}z", bin as f64 * width, width - 1.0)
        };
        let columns: String =
            bins.into_iter().enumerate().filter(|&(_, n)| n > 0).map(column).collect();
        let ticks: String =
            Self::TICKS.iter().map(|&t| format!("M{} 0v28", round(Self::x(t)))).collect();
        let speeds = || self.of.values.iter().map(|&value| self.speed(value) * 100.0);
        let (min, max) = (speeds().fold(f64::MAX, f64::min), speeds().fold(0.0, f64::max));
        html! {
            svg.spread viewBox="0 0 360 38" role="img"
                aria-label=(format!("From {min:.0}% to {max:.0}% of the median's speed")) {
                path.grid d={ (ticks) "M0 28.5h360" } {}
                path.columns d=(columns) {}
                @for point in self.worst_first().into_iter().take(64).rev() {
                    @let x = round(Self::x(self.speed(point.value)));
                    @let shape = if point.rank == Rank::Typical { "m-1 0h2v7h-2z" } else { "l4.5 8h-9z" };
                    path.point.outlier[point.rank == Rank::Outlier].slow[point.rank == Rank::Slow]
                        d={ "M" (x) " 30" (shape) } {
                        title { (point.node) " " (short(&point.device)) ": " (self.figure(point.value)) }
                    }
                }
            }
        }
    }

    pub fn worst_first(&self) -> Vec<&'a Point> {
        let mut points: Vec<_> = self.of.named.iter().collect();
        points.sort_by(|a, b| self.speed(a.value).total_cmp(&self.speed(b.value)));
        points
    }
}

/// One gauge of one device through a burn.
pub struct Curve {
    /// Each step's share of the node's longest burn, and the value until then.
    pub steps: Vec<(f64, Option<u16>)>,
}

impl Curve {
    pub fn peak(&self) -> Option<u16> {
        self.steps.iter().filter_map(|&(_, value)| value).max()
    }

    fn path(&self, y: impl Fn(f64) -> f64) -> String {
        let (mut path, mut from, mut is_down) = (String::new(), 0.0, false);
        for &(until, value) in &self.steps {
            let until = round(30.0 + until * 228.0);
            if let Some(y) = value.map(|value| y(value.into())) {
                path += &if is_down {
                    format!("V{y}")
                } else {
                    format!("M{} {y}", f64::max(from, 30.0))
                };
                path += &format!("H{until}");
            }
            (from, is_down) = (until, value.is_some());
        }
        path
    }

    /// Over those of its neighbours, and under the board's `limit`. All of a node's have one scale.
    pub fn draw(&self, all: &[Self], limit: Option<f64>, label: &str) -> Markup {
        let values =
            || all.iter().flat_map(|curve| &curve.steps).filter_map(|step| step.1).map(f64::from);
        let max = values().chain(limit).fold(0.0, f64::max);
        let unit = if max > 150.0 { 100.0 } else { 10.0 };
        let top = ((max / unit).floor() + 1.0) * unit;
        let bottom = ((values().fold(max, f64::min) / unit).ceil() - 1.0).max(0.0) * unit;
        let y = |value: f64| round(59.0 - 53.0 * (value - bottom) / (top - bottom));
        html! {
            svg.curve viewBox="0 0 260 64" role="img" aria-label=(label) {
                path.grid d="M30 6H258M30 59H258" {}
                text x="25" y="10" { (top) }
                text x="25" y="62" { (bottom) }
                @if let Some(limit) = limit { path.limit d={ "M30 " (y(limit)) "H258" } {} }
                path.others d=(all.iter().take(16).map(|curve| curve.path(y)).collect::<String>()) {}
                path.own d=(self.path(y)) {}
            }
        }
    }
}
