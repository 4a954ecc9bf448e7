//! The patterns with which people pick cases.

use std::fmt;
use std::str::FromStr;

use crate::ids::serde_as_text;
use crate::{CaseName, CaseSpec, Catalogue, Invalid};

/// A suite, a prefix of case names, or a glob.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(glob::Pattern);

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The cases that match. A whole name picks that case alone, though it may begin others:
    /// `rng/poisson/1` is not `rng/poisson/100`.
    pub fn select<'a>(&self, catalogue: &'a Catalogue) -> Vec<&'a CaseSpec> {
        let text = self.as_str();
        let cases = catalogue.cases.iter();
        if let Some(exact) = cases.clone().find(|case| case.name.as_str() == text) {
            return vec![exact];
        }
        let matches = |name: &str| name.starts_with(text) || self.0.matches(name);
        cases.filter(|case| matches(case.name.as_str())).collect()
    }

    /// The same with no catalogue at hand, so a prefix must end where a part of the name does.
    pub fn names(&self, case: &CaseName) -> bool {
        let rest = case.as_str().strip_prefix(self.as_str().trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            || self.0.matches(case.as_str())
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |hint: &str| Invalid::new("case pattern", text, hint);
        match text.trim() {
            "" => Err(refuse("give a suite, the start of a case's name, or a glob")),
            long if long.len() > 253 || long.matches('*').count() > 4 => {
                Err(refuse("use up to 253 characters and four stars"))
            }
            pattern => glob::Pattern::new(pattern).map(Self).map_err(|error| refuse(error.msg)),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(Pattern);
