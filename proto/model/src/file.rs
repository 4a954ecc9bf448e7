//! Reading the TOML files that people write: profiles, config and inventories.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::parse_duration;
use crate::text::nearest_hint;

/// How serde begins that complaint.
const UNKNOWN_KEY: &str = "unknown field";

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FileError(pub String);

/// Reports a mistake on one line, with the nearest key if one was misspelt.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    parse_tables(text, |_| None)
}

/// Whether a table of this type takes the key.
pub fn takes_key<T: DeserializeOwned>(key: &str) -> bool {
    let probe = toml::Table::from_iter([(key.to_owned(), true.into())]);
    !probe.try_into::<T>().is_err_and(|error| error.message().starts_with(UNKNOWN_KEY))
}

/// Like [`parse_toml`]. `home` says where a key belongs that has strayed into another table.
pub fn parse_tables<T: DeserializeOwned>(
    text: &str,
    home: impl Fn(&str) -> Option<String>,
) -> Result<T, FileError> {
    toml::from_str(text).map_err(|error| {
        let message = error.message().trim();
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        // serde quotes the unknown key, and then each of the known ones, in backticks.
        let mut quoted = message.split('`').skip(1).step_by(2);
        FileError(match quoted.next() {
            Some(key) if message.starts_with(UNKNOWN_KEY) => match home(key) {
                Some(home) => format!("line {line}: the key {key:?} belongs {home}"),
                None => format!("line {line}: unknown key {key:?}{}", nearest_hint(key, quoted)),
            },
            _ => {
                let pasted = text.lines().nth(line - 1).map_or("", lookalike_hint);
                format!("line {line}: {message}{pasted}")
            }
        })
    })
}

/// Text that was pasted from a web page or a word processor looks right, and is no TOML.
fn lookalike_hint(line: &str) -> &'static str {
    if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        " (the line has a no-break space, or the like: type a plain one)"
    } else if line.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes: type straight ones)"
    } else {
        ""
    }
}

/// People write `rack = 12` as readily as `rack = "12"`.
pub fn scalar_text<E: serde::de::Error>(value: toml::Value) -> Result<String, E> {
    match value {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        toml::Value::Boolean(truth) => Ok(truth.to_string()),
        other => Err(E::custom(format!("expected a number or a string, not {other}"))),
    }
}

/// For `#[serde(deserialize_with)]`: a table of numbers and strings, all as text.
pub fn scalar_table<'de, D: Deserializer<'de>, T: FromIterator<(String, String)>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let table = BTreeMap::<String, toml::Value>::deserialize(deserializer)?;
    table.into_iter().map(|(name, value)| Ok((name, scalar_text(value)?))).collect()
}

/// For `#[serde(deserialize_with)]`: a duration as people type it.
pub fn optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration::deserialize(deserializer).map(Some)
}

/// For `#[serde(with)]`: a duration as people type it.
pub(crate) mod duration {
    use super::*;

    pub fn serialize<S: serde::Serializer>(
        duration: &Duration,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let text = scalar_text(toml::Value::deserialize(deserializer)?)?;
        parse_duration(&text).map_err(D::Error::custom)
    }
}
