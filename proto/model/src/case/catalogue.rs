//! The cases that an agent can run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{CaseName, ParamError, ParamKind, ParamSpec, Params};

str_enum! {
    pub enum Scope as "scope" {
        Device = "device",
        /// One process drives all of a node's usable devices, and gives a result for each.
        Node = "node",
        /// Two nodes run it together, each with all of its usable devices.
        Pair = "pair",
        /// Two nodes or more run it together, each with all of its usable devices.
        Group = "group",
    }
}

impl Scope {
    pub fn is_multi_node(self) -> bool {
        matches!(self, Self::Pair | Self::Group)
    }
}

str_enum! {
    /// Ordered by the load that they put on a device.
    pub enum Family as "family" {
        /// Tests the runtime, so it runs on each back end that a device has.
        Conformance = "conformance",
        /// Tests the board, so it runs once, on HIP where there is a choice.
        Hardware = "hardware",
    }
}

str_enum! {
    /// The direction in which a figure improves.
    pub enum Better as "direction" {
        Higher = "higher",
        Lower = "lower",
        /// The figure describes the test, and is not compared between devices.
        Neither = "neither",
    }
}

impl Better {
    /// How fast `value` is, as a share of the speed of `reference`.
    pub fn speed(self, value: f64, reference: f64) -> Option<f64> {
        match self {
            Self::Higher => Some(value / reference),
            Self::Lower => Some(reference / value),
            Self::Neither => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetricSpec {
    pub name: String,
    pub unit: String,
    pub better: Better,
}

impl MetricSpec {
    pub fn new(name: &str, unit: &str, better: Better) -> Self {
        Self { name: name.into(), unit: unit.into(), better }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaseSpec {
    pub name: CaseName,
    /// One line on what the case checks.
    pub about: String,
    /// Raised when the same seed and parameters no longer give the same test, or the same figures.
    pub version: u32,
    pub scope: Scope,
    /// The most nodes in one group, if the case sets a limit.
    #[serde(default)]
    pub max_nodes: Option<u32>,
    pub family: Family,
    /// Roughly how long it takes on a GPU, apart from its duration parameters.
    pub estimate: Duration,
    pub params: Vec<ParamSpec>,
    pub metrics: Vec<MetricSpec>,
}

impl CaseSpec {
    /// A case with no parameter and no metric.
    pub fn new(name: CaseName, scope: Scope, family: Family) -> Self {
        Self {
            name,
            about: String::new(),
            version: 1,
            scope,
            max_nodes: None,
            family,
            estimate: Duration::ZERO,
            params: Vec::new(),
            metrics: Vec::new(),
        }
    }

    pub fn param(&self, name: &str) -> Option<&ParamSpec> {
        self.params.iter().find(|param| param.name == name)
    }

    /// A value for every parameter: the given one, checked, or else the default.
    pub fn resolve(&self, given: &Params) -> Result<Params, ParamError> {
        for (name, value) in given.iter() {
            self.param(name).ok_or_else(|| ParamError::Unknown(name.into()))?.check(value)?;
        }
        let defaults = self.params.iter().map(|param| (&*param.name, &*param.default));
        Ok(defaults.chain(given.iter()).collect())
    }

    /// The time that the `resolved` parameters tell the case to spend on the device.
    pub fn dwell(&self, resolved: &Params) -> Duration {
        let durations = self.params.iter().filter(|param| param.kind == ParamKind::Duration);
        durations.filter_map(|param| resolved.duration(&param.name).ok()).sum()
    }
}

/// Cases, in the order in which they run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalogue {
    pub cases: Vec<CaseSpec>,
}

impl Catalogue {
    pub fn get(&self, name: &CaseName) -> Option<&CaseSpec> {
        self.cases.iter().find(|case| case.name == *name)
    }

    /// Adds the cases of `other` that this catalogue lacks.
    pub fn absorb(&mut self, other: &Self) {
        for case in &other.cases {
            if self.get(&case.name).is_none() {
                self.cases.push(case.clone());
            }
        }
    }
}
