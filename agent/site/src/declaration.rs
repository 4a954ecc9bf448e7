//! The TOML file that declares a test.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpufarm_model::file::{FileError, optional_duration, parse_toml};
use gpufarm_model::{Backend, Better, CaseName, CaseSpec, Family, MetricSpec, Scope};
use regex_lite::Regex;
use serde::Deserialize;

use crate::template::{Placeholder, Template};

/// Within what a result can hold.
const MAX_METRICS: usize = 32;
const MAX_METRIC_NAME_BYTES: usize = 64;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    #[serde(default)]
    about: String,
    version: Option<u32>,
    scope: Scope,
    command: Vec<Template>,
    #[serde(default)]
    env: BTreeMap<String, Template>,
    directory: Option<PathBuf>,
    backend: Option<Backend>,
    #[serde(default, deserialize_with = "optional_duration")]
    timeout: Option<Duration>,
    #[serde(default, deserialize_with = "optional_duration")]
    estimate: Option<Duration>,
    pub outcome: OutcomeSource,
    #[serde(default)]
    pub metrics: Vec<Metric>,
}

/// How the outcome is read.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "from", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum OutcomeSource {
    /// Any other code but 0 is the set-up's fault.
    ExitCode {
        fail: BTreeSet<u8>,
    },
    Xml {},
    Patterns {
        /// Each must match some line.
        pass: Patterns,
        fail: Patterns,
        /// Exit codes that are failures too.
        #[serde(default)]
        fail_codes: BTreeSet<u8>,
        /// A line that shows that a part was skipped, which rules a pass out.
        #[serde(default)]
        incomplete: Patterns,
    },
}

/// One pattern, or an array of them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Texts")]
pub(crate) struct Patterns(pub Vec<Pattern>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a pattern, or an array of patterns")]
enum Texts {
    One(String),
    Several(Vec<String>),
}

impl TryFrom<Texts> for Patterns {
    type Error = String;

    fn try_from(texts: Texts) -> Result<Self, String> {
        let texts = match texts {
            Texts::One(text) => vec![text],
            Texts::Several(texts) if texts.is_empty() => {
                return Err("give at least one pattern".into());
            }
            Texts::Several(texts) => texts,
        };
        texts.into_iter().map(Pattern::try_from).collect::<Result<_, _>>().map(Self)
    }
}

impl Patterns {
    pub fn match_any(&self, line: &str) -> bool {
        self.0.iter().any(|Pattern(regex)| regex.is_match(line))
    }
}

/// Matched against each line.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Regex::new(&text) {
            Ok(regex) if regex.is_match("") => Err(format!("{text:?} matches an empty line too")),
            Ok(regex) => Ok(Self(regex)),
            Err(error) => Err(format!("{text:?} is no regular expression: {error}")),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metric {
    pub name: String,
    #[serde(default)]
    unit: String,
    pub better: Better,
    /// Its group is the figure.
    pub pattern: Option<Pattern>,
    /// A property in the XML.
    pub property: Option<String>,
}

#[derive(Debug, Clone)]
pub struct SiteTest {
    pub name: CaseName,
    /// The declaration, which a worker is given to read for itself.
    pub text: String,
    pub timeout: Duration,
    pub(crate) file: File,
}

impl SiteTest {
    pub fn parse(name: CaseName, text: &str) -> Result<Self, FileError> {
        let file: File = parse_toml(text)?;
        let test =
            Self { name, text: text.into(), timeout: file.timeout.unwrap_or_default(), file };
        test.flaw().map_or(Ok(test), |why| Err(FileError(why.into())))
    }

    fn flaw(&self) -> Option<&'static str> {
        let File { scope, command, outcome, metrics, .. } = &self.file;
        let is_xml = matches!(outcome, OutcomeSource::Xml {});
        let is_readable = |metric: &Metric| match (&metric.pattern, &metric.property) {
            (Some(Pattern(regex)), None) => regex.captures_len() == 2,
            (None, Some(_)) => is_xml,
            _ => false,
        };
        let is_named = |metric: &Metric| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
            (1..=MAX_METRIC_NAME_BYTES).contains(&metric.name.len())
                && metric.name.chars().all(is_plain)
                && metrics.iter().filter(|other| other.name == metric.name).count() == 1
        };
        let flaws = [
            (command.is_empty(), "`command` is empty: give the program, and then its arguments"),
            (self.timeout < Duration::from_secs(1), "give a `timeout` of 1s or more"),
            (
                *scope == Scope::Device && !self.blanks().any(Placeholder::names_a_device),
                "the command is not told its device, so it might test another: put {id}, {pci}, \
                 {index} or {board} in `command` or `env`",
            ),
            (
                is_xml != self.blanks().any(|blank| blank == Placeholder::Report),
                "an outcome from \"xml\" and a {report} in `command` or `env` need each other",
            ),
            (
                matches!(outcome, OutcomeSource::ExitCode { fail } if fail.is_empty() || fail.contains(&0)),
                "`fail` must list the exit codes that blame the hardware, as in [1], and not 0",
            ),
            (
                matches!(outcome, OutcomeSource::Patterns { fail_codes, .. } if fail_codes.contains(&0)),
                "`fail_codes` must not list 0",
            ),
            (metrics.len() > MAX_METRICS, "32 metrics are the most"),
            (
                !metrics.iter().all(is_named),
                "each metric needs a name of its own, of 1 to 64 ASCII letters, digits and _",
            ),
            (
                !metrics.iter().all(is_readable),
                "each metric needs a `pattern` with one (group), or a `property` of the XML",
            ),
        ];
        flaws.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }

    pub fn scope(&self) -> Scope {
        self.file.scope
    }

    /// The one whose list [`Placeholder::Index`] counts in, if the test says.
    pub fn backend(&self) -> Option<Backend> {
        self.file.backend
    }

    pub fn blanks(&self) -> impl Iterator<Item = Placeholder> {
        self.file.command.iter().chain(self.file.env.values()).flat_map(Template::blanks)
    }

    /// It has no parameters, so a coordinator can do no more than name it.
    pub fn spec(&self) -> CaseSpec {
        let File { about, version, scope, estimate, metrics, .. } = &self.file;
        CaseSpec {
            name: self.name.clone(),
            about: about.clone(),
            version: version.unwrap_or(1),
            scope: *scope,
            family: Family::Hardware,
            estimate: estimate.unwrap_or(self.timeout),
            params: Vec::new(),
            metrics: metrics.iter().map(|m| MetricSpec::new(&m.name, &m.unit, m.better)).collect(),
        }
    }

    /// No shell reads it.
    pub fn command(&self, value: impl Fn(Placeholder) -> String) -> Command {
        let mut words = self.file.command.iter().map(|word| word.fill(&value));
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .envs(self.file.env.iter().map(|(name, text)| (name, text.fill(&value))));
        self.file.directory.iter().for_each(|folder| _ = command.current_dir(folder));
        command
    }
}
