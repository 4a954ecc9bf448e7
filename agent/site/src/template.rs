//! Arguments and variables with placeholders in them, such as `{id}`.

use std::sync::LazyLock;

use gpufarm_model::text::nearest_hint;
use regex_lite::Regex;
use serde::Deserialize;

/// A word in braces. It is wider than any placeholder, so that a slip such as `{ID}` is not passed on.
static BRACED: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"\{ *[A-Za-z_][\w-]* *\}";
    Regex::new(&format!(r"\{{{word}\}}|\$?{word}")).expect("a valid pattern")
});

/// The values of several devices or nodes are joined by commas.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Id,
    Pci,
    /// The place in the list of the test's back end.
    Index,
    /// The board's place in the order of PCI addresses, whatever is masked.
    Board,
    Count,
    /// The file to write the XML to.
    Report,
    /// This node's place in its group, from 0.
    Rank,
    /// The node of rank 0.
    Leader,
    /// The other node of a pair.
    Partner,
    /// The group's nodes, by rank.
    Nodes,
    NodeCount,
}

impl Placeholder {
    const SPELT: [(&str, Self); 11] = [
        ("{id}", Self::Id),
        ("{pci}", Self::Pci),
        ("{index}", Self::Index),
        ("{board}", Self::Board),
        ("{count}", Self::Count),
        ("{report}", Self::Report),
        ("{rank}", Self::Rank),
        ("{leader}", Self::Leader),
        ("{partner}", Self::Partner),
        ("{nodes}", Self::Nodes),
        ("{node_count}", Self::NodeCount),
    ];

    fn read(text: &str) -> Option<Self> {
        Self::SPELT.iter().find(|(spelt, _)| *spelt == text).map(|&(_, placeholder)| placeholder)
    }

    pub(crate) fn needs_a_group(self) -> bool {
        matches!(self, Self::Rank | Self::Leader | Self::Partner | Self::Nodes | Self::NodeCount)
    }

    pub(crate) fn names_a_device(self) -> bool {
        matches!(self, Self::Id | Self::Pci | Self::Index | Self::Board)
    }
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Placeholder(Placeholder),
}

impl Part {
    /// `${name}` is a shell's variable, and `{{name}}` stands for a plain `{name}`.
    fn read(braced: &str) -> Result<Self, String> {
        if braced.starts_with('$') {
            return Ok(Self::Text(braced.into()));
        }
        if braced.starts_with("{{") {
            return Ok(Self::Text(braced[1..braced.len() - 1].into()));
        }
        Placeholder::read(braced).map(Self::Placeholder).ok_or_else(|| {
            let hint =
                nearest_hint(&braced.to_lowercase(), Placeholder::SPELT.map(|(spelt, _)| spelt));
            format!(
                "there is no placeholder {braced}{hint}; for that very text, write {{{braced}}}"
            )
        })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template(Vec<Part>);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut done) = (Vec::new(), 0);
        for braced in BRACED.find_iter(&text) {
            parts.push(Part::Text(text[done..braced.start()].into()));
            parts.push(Part::read(braced.as_str())?);
            done = braced.end();
        }
        parts.push(Part::Text(text[done..].into()));
        Ok(Self(parts))
    }
}

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.0.iter().filter_map(|part| match *part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Text(_) => None,
        })
    }

    pub fn fill(&self, value: impl Fn(Placeholder) -> String) -> String {
        let filled = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Placeholder(placeholder) => value(*placeholder),
        };
        self.0.iter().map(filled).collect()
    }
}
