//! A profile's `[limits]` and `[[floors]]`: what a case's telemetry and figures may show.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CaseName, Device, Pattern, names_model};

/// What is left unset is taken from the board itself, or not judged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most corrected memory errors in one case. By default, 100.
    pub corrected_errors: u64,
    /// In degrees Celsius. The load stops above this, or the board's own slowdown temperature.
    pub temperature: Option<u32>,
    /// A slowdown that lasts this long fails the case. By default, 5s.
    #[serde(with = "crate::file::duration")]
    pub slowdown: Duration,
    /// The least under load. By default, the board's best.
    pub pcie_generation: Option<u32>,
    /// The least under load. By default, the board's best.
    pub pcie_width: Option<u32>,
    /// NVLink or xGMI links that must be up. By default, what is expected of the board.
    pub links: Option<u32>,
    /// How long to wait for a GPU that another process is using. By default, 60s.
    #[serde(with = "crate::file::duration")]
    pub busy_wait: Duration,
    /// The fewest devices of one kind among which one can be called slow. By default, 5.
    pub peer_group: u32,
    /// The least share by which a device must trail its peers' median to be called slow. By default,
    /// 0.1.
    pub peer_gap: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            corrected_errors: 100,
            temperature: None,
            slowdown: Duration::from_secs(5),
            pcie_generation: None,
            pcie_width: None,
            links: None,
            busy_wait: Duration::from_secs(60),
            peer_group: 5,
            peer_gap: 0.1,
        }
    }
}

/// A bound on one model's metric, for when its peers are all slow too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Floor {
    /// Whole words of the model's name.
    pub model: String,
    /// Only for devices with this many compute units, which tells a partition from a whole board.
    pub units: Option<u32>,
    /// A suite, the start of a name, or a glob.
    #[serde(rename = "match")]
    pub cases: Pattern,
    /// The metric's name, from `farmctl suites --format json`.
    pub metric: String,
    /// Below this, the case fails.
    #[serde(rename = "least")]
    pub min: Option<f64>,
    /// Above this, the case fails.
    #[serde(rename = "most")]
    pub max: Option<f64>,
}

impl Floor {
    pub fn is_for(&self, device: &Device) -> bool {
        names_model(&self.model, &device.model)
            && self.units.is_none_or(|units| units == device.compute_units)
    }

    pub fn applies(&self, device: &Device, case: &CaseName, metric: &str) -> bool {
        self.metric == metric && self.cases.names(case) && self.is_for(device)
    }

    /// The bound that `value` breaks.
    pub fn breach(&self, value: f64) -> Option<Breach> {
        let bound = self.min.filter(|&min| value < min).or(self.max.filter(|&max| value > max))?;
        Some(Breach { metric: self.metric.clone(), value, bound })
    }
}

/// A metric on the wrong side of one of a floor's bounds.
#[derive(Debug, Clone, PartialEq)]
pub struct Breach {
    pub metric: String,
    pub value: f64,
    pub bound: f64,
}
