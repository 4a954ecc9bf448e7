//! Numbers each case, and each set of parameters that it has run with, for good. So sets of them
//! can be bit sets.

use std::collections::HashMap;

use gpufarm_model::{Attempt, CaseName, Params};
use serde::{Deserialize, Serialize};
use typed_index_collections::TiVec;

use crate::index::{IndexSet, VariantIndex};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Params", into = "Params")]
pub(crate) enum Variant {
    /// The case itself. It is each case's first variant.
    Case,
    /// A node-wide case found too few devices, in a run that had left some out.
    Partial,
    Run {
        version: u32,
        params: Params,
    },
}

impl Variant {
    pub fn of(attempt: &Attempt) -> Self {
        Self::Run { version: attempt.case_version, params: attempt.params.clone() }
    }

    /// Whether this variant is at least as heavy as `other`.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run { version, params }, Self::Run { version: min, params: others }) => {
                version >= min && params.covers(others)
            }
            _ => *other == Self::Case || self == other,
        }
    }
}

/// A variant is stored as parameters, with these names for what is none.
const VERSION: &str = "#version";
const PARTIAL: &str = "partial";

impl From<Params> for Variant {
    fn from(mut params: Params) -> Self {
        match params.0.remove(VERSION) {
            Some(version) => Self::Run { version: version.parse().unwrap_or(0), params },
            None if params.0.contains_key(PARTIAL) => Self::Partial,
            None => Self::Case,
        }
    }
}

impl From<Variant> for Params {
    fn from(variant: Variant) -> Self {
        match variant {
            Variant::Case => Self::default(),
            Variant::Partial => Self::from_iter([(PARTIAL, "1")]),
            Variant::Run { version, params } => {
                params.iter().chain([(VERSION, &*version.to_string())]).collect()
            }
        }
    }
}

type Entries = TiVec<VariantIndex, (CaseName, Variant)>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Entries", into = "Entries")]
pub(crate) struct VariantTable {
    entries: Entries,
    by_case: HashMap<CaseName, Vec<VariantIndex>>,
}

impl VariantTable {
    /// The index of the case itself.
    pub fn key(&self, case: &CaseName) -> Option<VariantIndex> {
        self.by_case.get(case)?.first().copied()
    }

    pub fn name(&self, index: VariantIndex) -> Option<&CaseName> {
        self.entries.get(index).map(|(name, _)| name)
    }

    /// The variant's parameters, as `KEY=VALUE`.
    pub fn params(&self, index: VariantIndex) -> Vec<String> {
        let Some((_, Variant::Run { params, .. })) = self.entries.get(index) else {
            return Vec::new();
        };
        params.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub fn find(&self, case: &CaseName, is_it: impl Fn(&Variant) -> bool) -> Option<VariantIndex> {
        self.by_case.get(case)?.iter().copied().find(|&index| is_it(&self.entries[index].1))
    }

    /// The case's variants that satisfy `is_wanted`.
    pub fn select(
        &self,
        case: &CaseName,
        is_wanted: impl Fn(&Variant) -> bool,
    ) -> IndexSet<VariantIndex> {
        let all = self.by_case.get(case).into_iter().flatten().copied();
        all.filter(|&index| is_wanted(&self.entries[index].1)).collect()
    }

    pub fn intern(&mut self, case: &CaseName, variant: Variant) -> VariantIndex {
        self.find(case, |known| *known == variant).unwrap_or_else(|| {
            let index = self.entries.push_and_get_key((case.clone(), variant));
            self.by_case.entry(case.clone()).or_default().push(index);
            index
        })
    }

    pub fn get(&self, index: VariantIndex) -> &Variant {
        &self.entries[index].1
    }

    /// Whether one variant of a case is at least as heavy as another.
    pub fn covers(&self, variant: VariantIndex, other: VariantIndex) -> bool {
        self.get(variant).covers(self.get(other))
    }
}

impl From<Entries> for VariantTable {
    fn from(entries: Entries) -> Self {
        let mut by_case = HashMap::<_, Vec<_>>::new();
        for (index, (case, _)) in entries.iter_enumerated() {
            by_case.entry(case.clone()).or_default().push(index);
        }
        Self { entries, by_case }
    }
}

impl From<VariantTable> for Entries {
    fn from(table: VariantTable) -> Self {
        table.entries
    }
}
