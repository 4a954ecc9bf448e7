//! The nodes that run one case together.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ids::serde_as_text;
use crate::{Invalid, NodeName, hostlist};

/// Two nodes or more, ranked by name from 0. It is written as a hostlist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    nodes: Arc<BTreeSet<NodeName>>,
    /// Every result of every member carries it, so it is folded once.
    hostlist: Arc<str>,
}

impl Group {
    pub const MAX_NODES: u32 = 1024;

    pub fn nodes(&self) -> &BTreeSet<NodeName> {
        &self.nodes
    }

    pub fn rank_of(&self, node: &NodeName) -> Option<usize> {
        self.nodes.iter().position(|member| member == node)
    }
}

impl FromIterator<NodeName> for Group {
    fn from_iter<I: IntoIterator<Item = NodeName>>(nodes: I) -> Self {
        let nodes = BTreeSet::from_iter(nodes);
        Self { hostlist: hostlist::fold(&nodes).into(), nodes: nodes.into() }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.hostlist)
    }
}

impl FromStr for Group {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let nodes = hostlist::expand(text)?;
        if !(2..=Self::MAX_NODES as usize).contains(&nodes.len()) {
            return Err(Invalid::new("group", text, "name from 2 to 1024 nodes"));
        }
        Ok(nodes.into_iter().collect())
    }
}

serde_as_text!(Group);
