//! The parameters of cases. Values stay text, so that any result can be replayed with `--param`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{StrEnum, parse_duration};

str_enum! {
    pub enum ParamKind as "kind of parameter" {
        /// A whole number, as in `1000` or `2^20`.
        Count = "count",
        /// A size, as in `4096` or `64MiB`.
        Bytes = "bytes",
        /// A time that the case spends on the device, as in `30s`. It extends the case's timeout.
        Duration = "duration",
        /// A decimal number, as in `0.95`.
        Number = "number",
    }
}

impl ParamKind {
    fn read(self, text: &str) -> Option<f64> {
        match self {
            Self::Count => read_count(text).map(|count| count as f64),
            Self::Bytes => read_bytes(text).map(|bytes| bytes as f64),
            Self::Duration => parse_duration(text).ok().map(|time| time.as_secs_f64()),
            Self::Number => read_number(text),
        }
    }

    fn described(self) -> &'static str {
        match self {
            Self::Count => "a whole number",
            Self::Bytes => "a size such as 64MiB",
            Self::Duration => "a duration such as 30s",
            Self::Number => "a number such as 0.5",
        }
    }
}

fn read_count(text: &str) -> Option<u64> {
    match text.trim().split_once('^') {
        Some((base, power)) => base.parse::<u64>().ok()?.checked_pow(power.parse().ok()?),
        None => text.trim().replace('_', "").parse().ok(),
    }
}

const BYTE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

fn read_bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.trim() {
        "" => 0,
        unit => BYTE_UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit))?,
    };
    read_count(number)?.checked_mul(1 << (10 * power))
}

fn read_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Writes a size in the largest binary unit that it fills.
pub fn format_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(BYTE_UNITS.len() - 1);
    let figure = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", figure.trim_end_matches(".0"), BYTE_UNITS[power])
}

/// Writes a figure to about four digits, with a prefix in place of many zeros.
pub fn format_number(value: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e-2, ""), (1e-3, "m"), (1e-6, "µ")];
    let (scale, prefix) =
        scales.into_iter().find(|&(scale, _)| value.abs() >= scale).unwrap_or((1.0, ""));
    let value = if prefix.is_empty() { value } else { value / scale };
    let decimals = (3.0 - value.abs().max(1e-3).log10().floor()).clamp(0.0, 6.0) as usize;
    let digits = format!("{value:.decimals$}");
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{prefix}")
}

/// As in `2.9 TB/s`, or `18.2G keys/s`.
pub fn format_quantity(value: f64, unit: &str) -> String {
    let figure = format_number(value);
    let digits = figure.trim_end_matches(char::is_alphabetic);
    if unit.len() <= 4 || unit.starts_with(char::is_uppercase) {
        format!("{digits} {}{unit}", &figure[digits.len()..])
    } else {
        format!("{figure} {unit}")
    }
}

/// A parameter that a case takes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParamSpec {
    pub name: String,
    pub kind: ParamKind,
    pub default: String,
    /// The least and the most, written as values are.
    pub range: Option<(String, String)>,
    pub about: String,
}

impl ParamSpec {
    pub fn new(name: &str, kind: ParamKind, default: &str, about: &str) -> Self {
        Self { name: name.into(), kind, default: default.into(), range: None, about: about.into() }
    }

    pub fn between(self, min: &str, max: &str) -> Self {
        Self { range: Some((min.into(), max.into())), ..self }
    }

    pub fn check(&self, value: &str) -> Result<(), ParamError> {
        let refuse =
            |wanted| ParamError::Value { name: self.name.clone(), value: value.into(), wanted };
        let number = self.kind.read(value).ok_or_else(|| refuse(self.kind.described().into()))?;
        let Some((min, max)) = &self.range else { return Ok(()) };
        if (self.kind.read(min)..=self.kind.read(max)).contains(&Some(number)) {
            Ok(())
        } else {
            Err(refuse(format!("from {min} to {max}")))
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ParamError {
    #[error("parameter {name} must be {wanted}, not {value:?}")]
    Value { name: String, value: String, wanted: String },
    #[error("the case has no parameter {0:?}")]
    Unknown(String),
}

/// Values of parameters, by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn count(&self, name: &str) -> Result<u64, ParamError> {
        self.read(name, ParamKind::Count, read_count)
    }

    pub fn bytes(&self, name: &str) -> Result<u64, ParamError> {
        self.read(name, ParamKind::Bytes, read_bytes)
    }

    pub fn duration(&self, name: &str) -> Result<Duration, ParamError> {
        self.read(name, ParamKind::Duration, |text| parse_duration(text).ok())
    }

    pub fn number(&self, name: &str) -> Result<f64, ParamError> {
        self.read(name, ParamKind::Number, read_number)
    }

    /// Whether each of `min` is here with a value as great. More of a parameter is never a
    /// lighter test.
    pub fn covers(&self, min: &Self) -> bool {
        let size = |text: &str| ParamKind::ALL.iter().find_map(|kind| kind.read(text));
        min.iter().all(|(name, min)| {
            self.0.get(name).is_some_and(|own| own == min || size(own) >= size(min))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn read<T>(
        &self,
        name: &str,
        kind: ParamKind,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, ParamError> {
        let value = self.0.get(name).ok_or_else(|| ParamError::Unknown(name.into()))?;
        parse(value).ok_or_else(|| ParamError::Value {
            name: name.into(),
            value: value.clone(),
            wanted: kind.described().into(),
        })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Params {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_by_kind() {
        let params = Params::from_iter([("n", "2^20"), ("size", "3 mib"), ("time", "1m")]);
        assert_eq!(params.count("n"), Ok(1 << 20));
        assert_eq!(params.bytes("size"), Ok(3 << 20));
        assert_eq!(params.duration("time"), Ok(Duration::from_secs(60)));
        assert_eq!(params.count("absent"), Err(ParamError::Unknown("absent".into())));
    }

    #[test]
    fn a_value_outside_its_kind_or_range_is_refused() {
        let spec = ParamSpec::new("size", ParamKind::Bytes, "1MiB", "").between("1KiB", "1GiB");
        assert_eq!(spec.check("1GiB"), Ok(()));
        for bad in ["1023", "2GiB", "big", "-1", "2^64", "99999999999TiB", ""] {
            assert!(spec.check(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn parameters_cover_those_that_are_no_greater() {
        let params = |time, size| Params::from_iter([("time", time), ("size", size)]);
        assert!(params("1m", "1GiB").covers(&params("60s", "32MiB")));
        assert!(!params("200ms", "1GiB").covers(&params("10s", "32MiB")));
        assert!(!Params::default().covers(&params("1s", "1")));
    }

    #[test]
    fn figures_keep_four_digits() {
        let shown = [0.0, 0.98765, 51.0, 3026.4, 18.234e9, 5.5e-6].map(format_number);
        assert_eq!(shown, ["0", "0.9877", "51", "3026", "18.23G", "5.5µ"]);
    }

    #[test]
    fn sizes_print_in_binary_units() {
        assert_eq!([0, 1536, 80 << 30].map(format_bytes), ["0 B", "1.5 KiB", "80 GiB"]);
    }
}
