//! The TOML file that declares a test.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpufarm_model::file::{FileError, optional_duration, parse_toml};
use gpufarm_model::{Backend, Better, CaseName, CaseSpec, Family, Group, MetricSpec, Scope};
use regex_lite::Regex;
use serde::Deserialize;

use crate::template::{Placeholder, Template};

/// Within what a result can hold.
const MAX_METRICS: usize = 32;
const MAX_METRIC_NAME_BYTES: usize = 64;
/// Time for a leader that is a server to begin to listen.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    #[serde(default)]
    about: String,
    version: Option<u32>,
    scope: Scope,
    max_nodes: Option<u32>,
    #[serde(default)]
    command: Vec<Template>,
    /// What the node of rank 0 runs in place of `command`.
    #[serde(default)]
    leader_command: Vec<Template>,
    #[serde(default, deserialize_with = "optional_duration")]
    head_start: Option<Duration>,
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
        let File {
            scope, max_nodes, command, leader_command, head_start, outcome, metrics, ..
        } = &self.file;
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
            (
                command.is_empty() && leader_command.is_empty(),
                "`command` is empty: give the program, and then its arguments",
            ),
            (
                !scope.is_multi_node()
                    && (!leader_command.is_empty()
                        || self.placeholders().any(Placeholder::needs_a_group)),
                "`leader_command`, {rank}, {leader}, {partner}, {nodes} and {node_count} need several \
                 nodes: set `scope` to \"pair\" or \"group\"",
            ),
            (
                *scope == Scope::Group
                    && self.placeholders().any(|placeholder| placeholder == Placeholder::Partner),
                "a group has no one {partner}: use {leader} or {nodes}, or the scope \"pair\"",
            ),
            (
                max_nodes.is_some_and(|max| {
                    *scope != Scope::Group || !(2..=Group::MAX_NODES).contains(&max)
                }),
                "`max_nodes` is for the scope \"group\", and from 2 to 1024",
            ),
            (
                head_start.is_some_and(|time| {
                    command.is_empty() || leader_command.is_empty() || time > self.timeout
                }),
                "`head_start` needs a `leader_command` and a `command`, and must not exceed `timeout`",
            ),
            (self.timeout < Duration::from_secs(1), "give a `timeout` of 1s or more"),
            (
                *scope == Scope::Device && !self.placeholders().any(Placeholder::names_a_device),
                "the command is not told its device, so it might test another: put {id}, {pci}, \
                 {index} or {board} in `command` or `env`",
            ),
            (
                is_xml != self.placeholders().any(|placeholder| placeholder == Placeholder::Report),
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

    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        let commands = self.file.command.iter().chain(&self.file.leader_command);
        commands.chain(self.file.env.values()).flat_map(Template::placeholders)
    }

    /// It has no parameters, so a coordinator can do no more than name it.
    pub fn spec(&self) -> CaseSpec {
        let File { about, version, scope, estimate, metrics, .. } = &self.file;
        CaseSpec {
            name: self.name.clone(),
            about: about.clone(),
            version: version.unwrap_or(1),
            scope: *scope,
            max_nodes: self.file.max_nodes,
            family: Family::Hardware,
            estimate: estimate.unwrap_or(self.timeout),
            params: Vec::new(),
            metrics: metrics.iter().map(|m| MetricSpec::new(&m.name, &m.unit, m.better)).collect(),
        }
    }

    fn words(&self, rank: usize) -> &[Template] {
        let File { command, leader_command, .. } = &self.file;
        if rank == 0 && !leader_command.is_empty() { leader_command } else { command }
    }

    /// Whether a node of this rank runs a command. If not, it only holds its devices for the leader's.
    pub fn has_command(&self, rank: usize) -> bool {
        !self.words(rank).is_empty()
    }

    /// How long a node of this rank lets the leader run before it starts its own command.
    pub fn delay(&self, rank: usize) -> Duration {
        let follows = rank > 0 && !self.file.leader_command.is_empty();
        if follows { self.file.head_start.unwrap_or(HEAD_START) } else { Duration::ZERO }
    }

    /// No shell reads it. A node that runs alone has rank 0.
    pub fn command(&self, rank: usize, value: impl Fn(Placeholder) -> String) -> Command {
        let mut words = self.words(rank).iter().map(|word| word.fill(&value));
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .envs(self.file.env.iter().map(|(name, text)| (name, text.fill(&value))));
        self.file.directory.iter().for_each(|folder| _ = command.current_dir(folder));
        command
    }
}
