//! Arguments and variables with blanks in them, such as `{id}`.

use std::sync::LazyLock;

use gpufarm_model::text::nearest_hint;
use regex_lite::{Captures, Regex};
use serde::Deserialize;

/// With a `$` before it, it is a shell's variable and is left alone.
static BLANK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$?\{[a-z_]+\}").expect("a valid pattern"));

/// All are the node's own facts. Of several devices, they are joined by commas.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blank {
    Id,
    Pci,
    /// The place in the list of the test's back end.
    Index,
    /// The board's place in the order of PCI addresses, whatever is masked.
    Board,
    Count,
    /// The file to write the XML to.
    Report,
}

impl Blank {
    const SPELT: [(&str, Self); 6] = [
        ("{id}", Self::Id),
        ("{pci}", Self::Pci),
        ("{index}", Self::Index),
        ("{board}", Self::Board),
        ("{count}", Self::Count),
        ("{report}", Self::Report),
    ];

    fn read(text: &str) -> Option<Self> {
        Self::SPELT.iter().find(|(spelt, _)| *spelt == text).map(|&(_, blank)| blank)
    }

    pub(crate) fn names_a_device(self) -> bool {
        matches!(self, Self::Id | Self::Pci | Self::Index | Self::Board)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template(String);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_unknown = |word: &&str| !word.starts_with('$') && Blank::read(word).is_none();
        if let Some(word) = BLANK.find_iter(&text).map(|found| found.as_str()).find(is_unknown) {
            let hint = nearest_hint(word, Blank::SPELT.map(|(spelt, _)| spelt));
            return Err(format!("there is no placeholder {word}{hint}"));
        }
        Ok(Self(text))
    }
}

impl Template {
    pub fn blanks(&self) -> impl Iterator<Item = Blank> {
        BLANK.find_iter(&self.0).filter_map(|found| Blank::read(found.as_str()))
    }

    pub fn fill(&self, value: impl Fn(Blank) -> String) -> String {
        let filled = |found: &Captures<'_>| Blank::read(&found[0]).map_or(found[0].into(), &value);
        BLANK.replace_all(&self.0, filled).into()
    }
}
