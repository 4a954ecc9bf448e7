//! Colours, tables and phrases for the terminal.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use gpufarm_model::text::printable;
use gpufarm_model::{
    Counts, DeviceId, DeviceKind, Health, Labels, Outcome, Timestamp, Verdict, format_duration,
    format_quantity,
};
use tabwriter::TabWriter;

const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default();

/// Appends a line to a `String`.
macro_rules! say {
    ($text:expr) => { $text.push('\n') };
    ($text:expr, $($format:tt)+) => {{
        $text.push_str(&format!($($format)+));
        $text.push('\n');
    }};
}
pub(crate) use say;

/// Text from a node or a user, with nothing left in it for a terminal to act on.
pub fn safe(text: &str) -> String {
    printable(text).into_owned()
}

fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub(crate) fn bold(text: impl Display) -> String {
    styled(Style::new().bold(), text)
}

pub(crate) fn dim(text: impl Display) -> String {
    styled(Style::new().dimmed(), text)
}

/// A word that has a colour. The word alone says as much.
pub trait Painted: Display + Copy {
    fn style(self) -> Style;

    fn painted(self) -> String {
        styled(self.style(), self)
    }
}

impl Painted for Outcome {
    fn style(self) -> Style {
        match self {
            Self::Pass => GOOD,
            Self::Unsupported => Style::new(),
            Self::Fail | Self::Timeout | Self::Crash => BAD,
            Self::Error | Self::NotRun => DOUBTFUL,
        }
    }
}

impl Painted for Verdict {
    fn style(self) -> Style {
        match self {
            Self::Pass => GOOD.bold(),
            Self::Incomplete => DOUBTFUL.bold(),
            Self::Fail => BAD,
        }
    }
}

impl Painted for Health {
    fn style(self) -> Style {
        match self {
            Self::Healthy => GOOD,
            Self::Unknown => Style::new(),
            Self::Degraded => DOUBTFUL,
            Self::Unhealthy => BAD,
        }
    }
}

/// Rows of cells, in columns as wide as they need to be.
#[derive(Debug, Default)]
pub struct Table(Vec<String>);

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self(vec![header.iter().map(dim).collect::<Vec<_>>().join("\t")])
    }

    pub fn row<const N: usize>(&mut self, cells: [String; N]) {
        self.0.push(cells.join("\t"));
    }

    pub fn indented(&self, indent: usize) -> String {
        let mut writer = TabWriter::new(Vec::new()).ansi(true).minwidth(0).padding(2);
        // Writing to memory cannot fail.
        self.0.iter().for_each(|row| _ = writeln!(writer, "{row}"));
        let bytes = writer.into_inner().unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.lines().map(|row| format!("{:indent$}{}\n", "", row.trim_end())).collect()
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.indented(0))
    }
}

/// `42 pass, 1 fail`.
pub fn counts(counts: &Counts) -> String {
    let parts: Vec<_> =
        counts.iter().map(|(outcome, n)| format!("{n} {}", outcome.painted())).collect();
    if parts.is_empty() { "no results".into() } else { parts.join(", ") }
}

pub(crate) fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", format_duration(Duration::from_secs(now.since(then).as_secs().max(1))))
}

pub(crate) fn with_unit(value: f64, unit: &str) -> String {
    format_quantity(value, &safe(unit))
}

/// A share of some speed, as the change from it.
pub(crate) fn change(speed: f64) -> String {
    format!("{:+.1}%", (speed - 1.0) * 100.0)
}

/// What is known of the network between nodes, if so many of them have been tested on it.
pub(crate) fn fabric(tested: usize, nodes: usize) -> String {
    match nodes.saturating_sub(tested) {
        _ if tested == 0 => "The network fabric between nodes was not checked.".into(),
        0 => "The network fabric was checked on every node.".into(),
        others => format!("The network fabric was not checked on {others} of {nodes} nodes."),
    }
}

/// A model's name, marked if it is no GPU.
pub(crate) fn model(kind: DeviceKind, name: &str) -> String {
    match kind {
        DeviceKind::Gpu => safe(name),
        DeviceKind::Cpu => format!("[CPU] {}", safe(name)),
    }
}

/// The start of a UUID, which every command takes in place of the whole.
pub(crate) fn short(id: &DeviceId) -> &str {
    let id = id.as_str();
    id.match_indices('-').nth(1).map_or(id, |(end, _)| &id[..end])
}

pub(crate) fn labels(labels: &Labels) -> String {
    safe(&labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "))
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| safe(&value.to_string()))
}

/// One word of a shell command.
pub fn quoted(word: &str) -> String {
    // `safe` has spelt out any NUL, which is all that cannot be quoted.
    shlex::try_quote(&safe(word)).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_cannot_break_out_of_a_command() {
        assert_eq!(shlex::split(&quoted("size=2^20")).unwrap(), ["size=2^20"]);
        assert_eq!(shlex::split(&quoted("a';rm\n")).unwrap(), [r"a';rm\n"]);
    }
}
