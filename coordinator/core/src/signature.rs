//! The key by which failures are compared.

use gpufarm_model::{Attempt, Symptom};
use serde::{Deserialize, Serialize};

/// What identical failures have in common. It holds within one run, so that what was the
/// software's fault then can excuse no failure later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Signature(pub u64);

impl Signature {
    pub fn of(attempt: &Attempt) -> Self {
        let (model, driver) = attempt.setup.as_ref().map_or(("", ""), |s| (&s.model, &s.driver));
        let Attempt { run, case, backend, observation: seen, .. } = attempt;
        let Symptom { signal, call, status } = seen.symptom.clone().unwrap_or_default();
        let facts = [
            backend.map(|backend| backend.to_string()),
            Some(seen.outcome.to_string()),
            seen.cause.map(|cause| cause.to_string()),
            signal.map(|signal| signal.to_string()),
            call,
            status,
        ];
        let facts = facts.map(Option::unwrap_or_default).join("\n");
        let text = format!("{run}\n{model}\n{driver}\n{case}\n{facts}");
        let hash = blake3::hash(text.as_bytes());
        Self(hash.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)))
    }
}
