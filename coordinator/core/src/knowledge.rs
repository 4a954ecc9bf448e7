//! What the whole farm has learnt, and every device's evidence refers to by number.

use std::collections::{HashMap, VecDeque};

use gpufarm_model::{Attempt, Backend, Better, CaseName, DeviceKind, Likeness, Params};
use serde::{Deserialize, Serialize};

use crate::bitmap::Bitmap;
use crate::peers::Baseline;
use crate::telemetry::Norms;
use crate::triage::Signature;

const SOFTWARE_KEPT: usize = 4096;
/// Sorts before any parameter's name.
const VERSION: &str = "#version";

/// A case with one set of parameters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Variant(CaseName, Params);

/// What makes one pass of a case heavier than another: its parameters, and the case's version.
pub(crate) fn weight(params: &Params, version: u32) -> Params {
    params.iter().chain([(VERSION, &*version.to_string())]).collect()
}

/// Numbers each variant for good, so that sets of them can be bitmaps. A case's first variant has
/// no parameters, and its number stands for the case itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Variant>", into = "Vec<Variant>")]
pub(crate) struct VariantTable {
    variants: Vec<Variant>,
    by_case: HashMap<CaseName, Vec<usize>>,
}

impl VariantTable {
    pub fn len(&self) -> usize {
        self.variants.len()
    }

    pub fn add(&mut self, name: &CaseName) {
        self.intern(name, &Params::default());
    }

    pub fn intern(&mut self, name: &CaseName, params: &Params) -> usize {
        let known = self.by_case.entry(name.clone()).or_default();
        if let Some(&key) = known.iter().find(|&&key| self.variants[key].1 == *params) {
            return key;
        }
        known.push(self.variants.len());
        self.variants.push(Variant(name.clone(), params.clone()));
        self.variants.len() - 1
    }

    /// The variant of an attempt with these parameters, at this version of its case.
    pub fn intern_attempt(&mut self, attempt: &Attempt) -> usize {
        let is_it = |key: &&usize| {
            let mut own = self.variants[**key].1.iter();
            let version = own.next().filter(|&(name, _)| name == VERSION);
            version.is_some_and(|(_, number)| number.parse() == Ok(attempt.case_version))
                && own.eq(attempt.params.iter())
        };
        let known =
            self.by_case.get(&attempt.case).and_then(|keys| keys.iter().find(is_it)).copied();
        known.unwrap_or_else(|| {
            self.intern(&attempt.case, &weight(&attempt.params, attempt.case_version))
        })
    }

    pub fn weight_of(&self, variant: usize) -> &Params {
        &self.variants[variant].1
    }

    /// Whether one variant of a case is at least as heavy as another.
    pub fn covers(&self, variant: usize, other: usize) -> bool {
        self.weight_of(variant).covers(self.weight_of(other))
    }

    pub fn key(&self, name: &CaseName) -> Option<usize> {
        self.by_case.get(name)?.first().copied()
    }

    pub fn name(&self, key: usize) -> Option<&CaseName> {
        self.variants.get(key).map(|variant| &variant.0)
    }

    /// As `KEY=VALUE`, without what [`weight`] adds.
    pub fn params(&self, key: usize) -> Vec<String> {
        let params = self.variants.get(key).into_iter().flat_map(|variant| variant.1.iter());
        params.filter(|(name, _)| !name.starts_with('#')).map(|(k, v)| format!("{k}={v}")).collect()
    }

    /// The case's variants whose parameters satisfy `wanted`.
    pub fn variants(&self, name: &CaseName, wanted: impl Fn(&Params) -> bool) -> Bitmap {
        let keys = self.by_case.get(name).into_iter().flatten().copied();
        keys.filter(|&key| wanted(&self.variants[key].1)).collect()
    }
}

impl From<Vec<Variant>> for VariantTable {
    fn from(variants: Vec<Variant>) -> Self {
        let mut by_case = HashMap::<_, Vec<_>>::new();
        for (key, Variant(name, _)) in variants.iter().enumerate() {
            by_case.entry(name.clone()).or_default().push(key);
        }
        Self { variants, by_case }
    }
}

impl From<VariantTable> for Vec<Variant> {
    fn from(table: VariantTable) -> Self {
        table.variants
    }
}

/// One figure of one test. Devices are peers where all of this is the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    pub variant: usize,
    pub backend: Backend,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    pub kind: DeviceKind,
    pub model: String,
    pub driver: String,
    pub power_limit: Option<u32>,
    #[serde(default)]
    pub likeness: Likeness,
    /// What the board's specification promises, in the metric's unit.
    pub nominal: Option<f64>,
}

impl Series {
    /// Whether a device's figure in `self` replaces its figure in `other`.
    pub fn measures_as(&self, other: &Self) -> bool {
        (self.variant, self.backend, &self.metric) == (other.variant, other.backend, &other.metric)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Knowledge {
    pub(crate) cases: VariantTable,
    pub(crate) series: Vec<(Series, Baseline)>,
    /// The failures that triage has laid at the software's door, oldest first.
    software: VecDeque<Signature>,
    #[serde(default)]
    pub(crate) norms: Norms,
}

impl Knowledge {
    pub(crate) fn intern_series(&mut self, series: Series) -> usize {
        self.series.iter().position(|(known, _)| *known == series).unwrap_or_else(|| {
            let mut baseline = Baseline::default();
            baseline.nominal = series.nominal;
            self.series.push((series, baseline));
            self.series.len() - 1
        })
    }

    pub(crate) fn is_software(&self, signature: Signature) -> bool {
        self.software.contains(&signature)
    }

    pub(crate) fn note_software(&mut self, signature: Signature) {
        if !self.is_software(signature) {
            self.software.push_back(signature);
            self.software.drain(..self.software.len().saturating_sub(SOFTWARE_KEPT));
        }
    }
}
