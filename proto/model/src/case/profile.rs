//! Profiles: TOML files that pick cases and set their parameters.
//!
//! ```toml
//! about = "Sorting, for longer"
//!
//! [[cases]]
//! match = ["sort/keys", "sort/pairs"]
//! params = { seeds = 10 }
//! required = true
//! ```

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::file::{FileError, optional_duration, parse_toml, scalar_table, scalar_text};
use crate::{DeviceFilter, Floor, Limits, Params, Pattern};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// A line on what it is for.
    #[serde(default)]
    pub about: String,
    /// How long to keep repeating, unless `--duration` says otherwise.
    #[serde(default, deserialize_with = "optional_duration")]
    pub duration: Option<Duration>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub floors: Vec<Floor>,
    #[serde(default)]
    pub cases: Vec<ProfileEntry>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileEntry {
    /// Suites, starts of names, or globs. A whole name picks that case alone. Required. Where
    /// entries overlap, the later one's parameters and timeout win.
    #[serde(rename = "match", deserialize_with = "one_or_more")]
    pub patterns: Vec<Pattern>,
    /// Only for the devices of this model, by whole words of its name. A model or a driver that no
    /// device of the farm has is refused, since a slip would skip the cases unseen.
    pub model: Option<String>,
    /// Only for the devices with this driver: a version, or its first numbers.
    pub driver: Option<String>,
    /// Each goes to those of the matched cases that take it. `farmctl suites` lists them.
    #[serde(default, deserialize_with = "scalar_table")]
    pub params: Params,
    /// Whether `unsupported` makes the run incomplete.
    #[serde(default)]
    pub required: bool,
    /// Whether these cases make up the later rounds of a run with a duration. If no entry says
    /// so, every case does.
    #[serde(default)]
    pub repeat: bool,
    /// The time that a device may take over each, unless `--case-timeout` says otherwise.
    #[serde(default, deserialize_with = "optional_duration")]
    pub timeout: Option<Duration>,
}

impl ProfileEntry {
    pub fn devices(&self) -> DeviceFilter {
        DeviceFilter { model: self.model.clone(), driver: self.driver.clone() }
    }
}

impl Profile {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        let profile: Self = parse_toml(text)?;
        if profile.cases.is_empty() {
            let hint = "add a [[cases]] table with a line such as match = \"sort\"";
            return Err(FileError(format!("it picks no case: {hint}")));
        }
        if profile.limits.peer_group < 3 || !(0.01..1.0).contains(&profile.limits.peer_gap) {
            return Err(FileError(
                "peer_group must be at least 3, and peer_gap a share such as 0.1".into(),
            ));
        }
        let is_bound = |bound: Option<f64>| bound.is_some_and(f64::is_finite);
        if let Some(floor) =
            profile.floors.iter().find(|floor| !is_bound(floor.min) && !is_bound(floor.max))
        {
            return Err(FileError(format!(
                "the floor for {} needs a `least` or a `most`",
                floor.metric
            )));
        }
        Ok(profile)
    }
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pattern>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        single => vec![single],
    };
    values.into_iter().map(|value| scalar_text(value)?.parse().map_err(D::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "duration = '2h'\n[[cases]]\nmatch = 'sort'\nparams = { seeds = 3 }\n";

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        let saved = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        let profile = Profile::parse(&saved).unwrap();
        assert_eq!(profile, Profile::parse(SAMPLE).unwrap());
        assert_eq!(profile.duration, Some(Duration::from_secs(7200)));
        assert_eq!(profile.cases[0].params.count("seeds"), Ok(3));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, told) in [
            (
                "[[cases]]\nmatch = 'a'\nparms = {}",
                "line 3: unknown field `parms`, expected one of `match`",
            ),
            ("cases\u{a0}= []", "at column"),
            ("cases = []\nduration = “4h”", "at column 12"),
            ("duration = 30\ncases = []", "line 1: \"30\" is not a valid duration: give a unit"),
            ("", "it picks no case"),
        ] {
            let error = Profile::parse(text).unwrap_err().to_string();
            assert!(error.contains(told), "{error}");
        }
    }
}
