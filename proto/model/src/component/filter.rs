//! Which nodes a command is about.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Device, Label, Labels, NodeName, hostlist, names_model};

/// Picks nodes by name, by label and by their devices. An empty filter picks all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFilter {
    pub names: BTreeSet<NodeName>,
    pub labels: LabelFilter,
    /// One of the node's devices must match.
    #[serde(default, skip_serializing_if = "DeviceFilter::is_empty")]
    pub devices: DeviceFilter,
}

impl NodeFilter {
    pub fn named(names: impl IntoIterator<Item = NodeName>) -> Self {
        Self { names: names.into_iter().collect(), ..Self::default() }
    }

    pub fn admits(&self, name: &NodeName, labels: &Labels) -> bool {
        (self.names.is_empty() || self.names.contains(name)) && self.labels.admits(labels)
    }
}

/// As in `gpu[01-64] where pool=a and rack=r1 or r2`, or `all nodes`.
impl fmt::Display for NodeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names.is_empty() {
            true => f.write_str("all nodes")?,
            false => f.write_str(&hostlist::fold(&self.names))?,
        }
        if !self.labels.is_empty() {
            write!(f, " where {}", self.labels)?;
        }
        if self.devices.is_empty() { Ok(()) } else { write!(f, " with {}", self.devices) }
    }
}

/// Picks devices. An empty filter picks all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFilter {
    /// Whole words of the model's name.
    pub model: Option<String>,
    /// A version, or its first numbers.
    pub driver: Option<String>,
}

impl DeviceFilter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn admits(&self, device: &Device) -> bool {
        self.admits_version(&device.model, &device.driver)
    }

    pub fn admits_version(&self, model: &str, driver: &str) -> bool {
        let is_start = |wanted: &String| {
            driver.strip_prefix(wanted).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        self.model.as_ref().is_none_or(|wanted| names_model(wanted, model))
            && self.driver.as_ref().is_none_or(is_start)
    }
}

/// As in `model H100 and driver 570`.
impl fmt::Display for DeviceFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = [("model", &self.model), ("driver", &self.driver)].into_iter();
        let terms = terms.filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?)));
        f.write_str(&Vec::from_iter(terms).join(" and "))
    }
}

/// A node must have every key, with any one of that key's values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct LabelFilter(pub BTreeMap<String, BTreeSet<String>>);

impl LabelFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admits(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, values)| labels.get(key).is_some_and(|own| values.contains(own)))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|(key, values)| values.iter().map(move |value| (key, value)))
    }

    /// One of several values of a key that no node has. It is a slip, and the other values would
    /// hide that the selection is smaller than was meant.
    pub fn unused_value<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Labels> + Clone,
    ) -> Option<Label> {
        self.0.iter().filter(|(_, values)| values.len() > 1).find_map(|(key, values)| {
            let used: BTreeSet<_> = nodes.clone().filter_map(|labels| labels.get(key)).collect();
            let unused = values.iter().find(|value| !used.contains(value))?;
            Some(Label { key: key.clone(), value: unused.clone() })
        })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for LabelFilter {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut filter = Self::default();
        for (key, value) in pairs {
            filter.0.entry(key.into()).or_default().insert(value.into());
        }
        filter
    }
}

/// As in `pool=a and rack=r1 or r2`.
impl fmt::Display for LabelFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(key, values): (_, &BTreeSet<String>)| {
            format!("{key}={}", Vec::from_iter(values.iter().map(String::as_str)).join(" or "))
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(" and "))
    }
}

/// The runs of a format 1 store have one value for each key.
impl<'de> Deserialize<'de> for LabelFilter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Values {
            One(String),
            Several(BTreeSet<String>),
        }
        let stored = BTreeMap::<String, Values>::deserialize(deserializer)?;
        let entry = |(key, values)| match values {
            Values::One(value) => (key, [value].into()),
            Values::Several(values) => (key, values),
        };
        Ok(Self(stored.into_iter().map(entry).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_one_key_are_alternatives_and_keys_must_all_hold() {
        let filter = LabelFilter::from_iter([("rack", "r2"), ("pool", "a"), ("rack", "r1")]);
        assert_eq!(filter.to_string(), "pool=a and rack=r1 or r2");
        let nodes = [("r1", "a"), ("r2", "a"), ("r3", "a"), ("r1", "b")].map(|(rack, pool)| {
            Labels::from([("rack".into(), rack.into()), ("pool".into(), pool.into())])
        });
        assert_eq!(nodes.each_ref().map(|node| filter.admits(node)), [true, true, false, false]);
        assert_eq!(filter.unused_value(nodes.iter()), None);
        assert_eq!(filter.unused_value(nodes[..1].iter()), "rack=r2".parse().ok());
    }

    #[test]
    fn a_driver_is_named_by_whole_numbers() {
        let admits = |driver: &str| {
            DeviceFilter { model: None, driver: Some(driver.into()) }
                .admits_version("", "570.86.10")
        };
        assert_eq!(
            ["570", "570.86", "570.86.10", "57", "570.8"].map(admits),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn a_stored_filter_may_have_one_value_or_several() {
        let read: LabelFilter = toml::from_str("pool = 'a'\nrack = ['r1', 'r2']").unwrap();
        assert_eq!(read.to_string(), "pool=a and rack=r1 or r2");
    }
}
