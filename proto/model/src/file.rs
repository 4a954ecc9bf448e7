//! Reading the TOML files that people write: profiles, config and inventories.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::parse_duration;

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FileError(pub String);

/// Reports a mistake in the parser's words. The line itself is left out, since it may hold a password.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let (line, start) = (before.matches('\n').count() + 1, before.rsplit('\n').next());
        let column = start.unwrap_or_default().chars().count() + 1;
        FileError(format!("line {line}: {}, at column {column}", error.message().trim()))
    })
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
