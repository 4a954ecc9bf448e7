//! What the whole farm has learnt. Every component's evidence refers to it by number.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::baselines::Baselines;
use super::variants::VariantTable;
use crate::parts::Census;
use crate::signature::Signature;
use crate::telemetry::Norms;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Knowledge {
    #[serde(rename = "cases")]
    pub(crate) variants: VariantTable,
    #[serde(rename = "series")]
    pub(crate) baselines: Baselines,
    pub(crate) software: KnownSoftwareFaults,
    #[serde(default)]
    pub(crate) norms: Norms,
    #[serde(default)]
    pub(crate) census: Census,
}

/// The failures that triage has found to be the software's, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownSoftwareFaults(VecDeque<Signature>);

impl KnownSoftwareFaults {
    const KEPT: usize = 4096;

    pub fn contains(&self, signature: Signature) -> bool {
        self.0.contains(&signature)
    }

    pub fn insert(&mut self, signature: Signature) {
        if !self.contains(signature) {
            self.0.push_back(signature);
            self.0.drain(..self.0.len().saturating_sub(Self::KEPT));
        }
    }
}
