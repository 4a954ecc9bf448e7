//! What an operator's inventory says that a node should be.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Labels, NodeName, Refusal, bounds, hostlist};

/// The label that says which server a node should be.
pub const CHASSIS_SERIAL: &str = "chassis_serial";

/// What is left unset is not checked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpectedNode {
    /// Zero if only labels have been declared.
    pub gpus: u32,
    /// How many network ports are up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<u32>,
    /// Whole words of the model's name, in any letter case: `H100` will do.
    pub model: Option<String>,
    pub driver: Option<String>,
    pub vbios: Option<String>,
    pub serials: Vec<String>,
    /// These rank above the agent's own.
    pub labels: Labels,
}

/// What a label, or any other text, costs in memory beside its characters.
const OVERHEAD_BYTES: usize = 32;

impl ExpectedNode {
    /// Its share of [`INVENTORY_BYTES`](crate::bounds::INVENTORY_BYTES).
    pub fn size(&self) -> usize {
        let texts = [&self.model, &self.driver, &self.vbios].into_iter().flatten();
        let texts = texts.chain(&self.serials).map(String::len);
        let labels = self.labels.iter().map(|(key, value)| key.len() + value.len());
        texts.chain(labels).map(|bytes| bytes + OVERHEAD_BYTES).sum()
    }
}

/// A column of an inventory that may be left empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Ports,
    Model,
    Driver,
    Vbios,
    Serials,
    Label(String),
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ports => f.write_str("ports"),
            Self::Model => f.write_str("model"),
            Self::Driver => f.write_str("driver"),
            Self::Vbios => f.write_str("vbios"),
            Self::Serials => f.write_str("serials"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

impl FromStr for Field {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut fixed =
            [Self::Ports, Self::Model, Self::Driver, Self::Vbios, Self::Serials].into_iter();
        let label = text.strip_prefix("label:").map(|key| Self::Label(key.into()));
        label.or_else(|| fixed.find(|field| field.to_string() == text)).ok_or_else(|| {
            Invalid::new("column", text, "give ports, model, driver, vbios, serials or label:KEY")
        })
    }
}

/// One row of an inventory. What it neither gives nor leaves blank stays as it was declared before.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Declaration {
    pub nodes: BTreeSet<NodeName>,
    pub expectation: ExpectedNode,
    /// The columns that are there and empty, which withdraws their earlier values.
    pub blank: Vec<Field>,
}

impl Declaration {
    /// Its share of [`INVENTORY_BYTES`](crate::bounds::INVENTORY_BYTES).
    pub fn size(&self) -> usize {
        let key = |field: &Field| if let Field::Label(key) = field { key.len() } else { 0 };
        let blank: usize = self.blank.iter().map(|field| key(field) + OVERHEAD_BYTES).sum();
        self.nodes.len() * self.expectation.size() + blank
    }

    /// What is expected of one of its nodes, of which `earlier` was.
    pub fn over(&self, earlier: Option<&ExpectedNode>) -> ExpectedNode {
        let (mut kept, new) = (earlier.cloned().unwrap_or_default(), self.expectation.clone());
        for field in earlier.map_or(&[][..], |_| &self.blank) {
            match field {
                Field::Ports => kept.ports = None,
                Field::Model => kept.model = None,
                Field::Driver => kept.driver = None,
                Field::Vbios => kept.vbios = None,
                Field::Serials => kept.serials.clear(),
                Field::Label(key) => _ = kept.labels.remove(key),
            }
        }
        kept.labels.extend(new.labels);
        ExpectedNode {
            gpus: if new.gpus == 0 { kept.gpus } else { new.gpus },
            ports: new.ports.or(kept.ports),
            model: new.model.or(kept.model),
            driver: new.driver.or(kept.driver),
            vbios: new.vbios.or(kept.vbios),
            serials: if new.serials.is_empty() { kept.serials } else { new.serials },
            labels: kept.labels,
        }
    }
}

/// What an import would change. All of one is taken, or none.
#[derive(Debug, Default)]
pub struct Import {
    pub declared: BTreeMap<NodeName, ExpectedNode>,
    pub withdrawn: BTreeSet<NodeName>,
}

impl Import {
    /// With `replace`, what was declared `earlier` of other nodes is withdrawn.
    pub fn plan(
        rows: &[Declaration],
        earlier: &BTreeMap<&NodeName, &ExpectedNode>,
        replace: bool,
    ) -> Result<Self, Refusal> {
        let (mut declared, mut size) = (BTreeMap::new(), 0);
        for (row, name) in rows.iter().flat_map(|row| row.nodes.iter().map(move |name| (row, name)))
        {
            let expected = row.over(earlier.get(name).copied());
            size += expected.size();
            bounds::check_inventory_size(size)?;
            bounds::check_labels(&expected.labels)?;
            if expected.serials.len() > expected.gpus as usize {
                let (node, serials, gpus) = (name.clone(), expected.serials.len(), expected.gpus);
                return Err(Refusal::TooManySerials { node, serials, gpus });
            }
            if declared.insert(name.clone(), expected).is_some() {
                return Err(Refusal::DeclaredTwice(name.clone()));
            }
            if declared.len() as u64 > hostlist::MAX_NAMES {
                return Err(Refusal::TooManyNodes);
            }
        }
        let others = || earlier.iter().filter(|(name, _)| !declared.contains_key(**name));
        let kept = || others().filter(|_| !replace).map(|(&name, &expected)| (name, expected));
        bounds::check_inventory_size(size + kept().map(|(_, it)| it.size()).sum::<usize>())?;

        let serials = |(name, it): (_, &ExpectedNode)| {
            Vec::from_iter(it.serials.iter().map(|it| (it.to_uppercase(), name)))
        };
        let mut owners: HashMap<_, &NodeName> = kept().chain(&declared).flat_map(serials).collect();
        owners.extend(kept().flat_map(serials));
        for (serial, node) in rows
            .iter()
            .flat_map(|row| row.nodes.iter().map(|name| (name, &row.expectation)))
            .flat_map(serials)
        {
            if owners[&serial] != node {
                return Err(Refusal::SerialTwice {
                    nodes: [owners[&serial].clone(), node.clone()],
                    serial,
                });
            }
        }
        let withdrawn = others().filter(|_| replace).map(|(&name, _)| name.clone()).collect();
        Ok(Self { declared, withdrawn })
    }
}

/// Whether the words of `wanted` stand together in `model`. So `A10` does not name an A100.
pub fn names_model(wanted: &str, model: &str) -> bool {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " ")
    };
    words(model).contains(&words(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_by_whole_words() {
        let model = "NVIDIA A100-SXM4-80GB";
        assert!(["a100", "A100 SXM4", model].iter().all(|wanted| names_model(wanted, model)));
        assert!(!["A10", "A100 80GB", "H100"].iter().any(|wanted| names_model(wanted, model)));
    }
}
