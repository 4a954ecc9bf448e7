//! Slurm's `topology.conf`, as the labels that name each node's switches.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::file::FileError;
use gpufarm_model::topology::TIERS;
use gpufarm_model::{Declaration, ExpectedNode, Field, Labels, NodeName, hostlist};

use super::on_line;

/// Switches are named like nodes, and listed in the same way.
type Names = BTreeSet<NodeName>;

/// The switches directly above each node, and above each switch.
#[derive(Default)]
struct Parents {
    of_nodes: BTreeMap<NodeName, Names>,
    of_switches: BTreeMap<NodeName, Names>,
}

impl Parents {
    fn add(&mut self, line: &str) -> Result<(), String> {
        let mut values = BTreeMap::new();
        let line = Vec::from_iter(line.split('=').map(str::trim)).join("=");
        for word in line.split_whitespace() {
            let (key, value) =
                word.split_once('=').ok_or(format!("{word:?} is not KEY=VALUE: correct it"))?;
            let key = key.to_lowercase();
            if !["switchname", "blockname", "nodes", "switches", "linkspeed", "blocksizes"]
                .contains(&&*key)
            {
                return Err(format!(
                    "{word:?} is not of a topology.conf: write SwitchName=, with Nodes= or Switches="
                ));
            }
            values.insert(key, value.trim_matches('"'));
        }
        let names = |key: &str| {
            values
                .get(key)
                .map(|list| hostlist::expand(list).map_err(|it| it.to_string()))
                .transpose()
        };
        let switch = names("switchname")?.or(names("blockname")?);
        for (key, parents) in [("nodes", &mut self.of_nodes), ("switches", &mut self.of_switches)] {
            for child in names(key)?.unwrap_or_default() {
                let own = switch
                    .as_ref()
                    .filter(|it| it.len() == 1)
                    .ok_or("it needs one SwitchName: add that")?;
                parents.entry(child).or_default().extend(own.iter().cloned());
            }
            if parents.len() as u64 > hostlist::MAX_NAMES {
                return Err("this makes over 100,000 names: narrow the ranges".into());
            }
        }
        Ok(())
    }

    /// Where several switches of a tier serve a node, its label lists them all.
    fn labels(&self, leaves: &Names) -> Labels {
        let above = |switches: &Names| {
            Some(
                switches
                    .iter()
                    .filter_map(|switch| self.of_switches.get(switch))
                    .flatten()
                    .cloned()
                    .collect(),
            )
        };
        let tiers =
            std::iter::successors(Some(leaves.clone()), above).take_while(|it| !it.is_empty());
        TIERS
            .iter()
            .zip(tiers)
            .map(|(&tier, switches)| (tier.into(), hostlist::fold(&switches)))
            .collect()
    }
}

/// A row for the nodes of each leaf. It declares their switches, and nothing else.
pub fn read(text: &str) -> Result<Vec<Declaration>, FileError> {
    let (mut parents, mut entry) = (Parents::default(), String::new());
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n\n";
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        entry += line.trim_end_matches('\\');
        if !line.ends_with('\\') {
            parents.add(&std::mem::take(&mut entry)).map_err(|why| on_line(number, why))?;
        }
    }
    let mut by_leaves = BTreeMap::<&Names, Names>::new();
    for (node, leaves) in &parents.of_nodes {
        by_leaves.entry(leaves).or_default().insert(node.clone());
    }
    if by_leaves.is_empty() {
        return Err(FileError(
            "it puts no node under a switch: add SwitchName=NAME Nodes=LIST".into(),
        ));
    }
    let row = |(leaves, nodes)| {
        let labels = parents.labels(leaves);
        let blank = TIERS[labels.len()..].iter().map(|&tier| Field::Label(tier.into())).collect();
        Declaration {
            nodes,
            expectation: ExpectedNode { labels, ..ExpectedNode::default() },
            blank,
        }
    };
    Ok(by_leaves.into_iter().map(row).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Result<Vec<String>, String> {
        let row = |it: Declaration| {
            let tiers = TIERS.iter().filter_map(|&tier| it.expectation.labels.get(tier).cloned());
            format!("{} < {}", hostlist::fold(&it.nodes), Vec::from_iter(tiers).join(" < "))
        };
        read(text).map(|rows| rows.into_iter().map(row).collect()).map_err(|error| error.0)
    }

    #[test]
    fn a_fat_tree_and_blocks_give_each_node_its_switches() {
        let tree = "# fabric\r\nSwitchName=l1 Nodes=g[1-2],\\\n  g5 LinkSpeed=400\nswitchname = l2 NODES=g[3-4] # new\n\
                    SwitchName=s1 Switches=l[1-2]\nSwitchName=s2 Switches=l[1-2]\nSwitchName=c Switches=s[1-2],c";
        assert_eq!(rows(tree).unwrap(), ["g[1-2,5] < l1 < s[1-2] < c", "g[3-4] < l2 < s[1-2] < c"]);
        assert_eq!(rows("BlockName=b1 Nodes=g[1-18]\nBlockSizes=18,36").unwrap(), ["g[1-18] < b1"]);
    }

    #[test]
    fn a_mistake_is_named_by_its_line() {
        for (text, told) in [
            ("", "it puts no node"),
            ("\nNodes=g1", "line 2: it needs one SwitchName"),
            ("SwitchName=l1 Node=g1", "line 1: \"Node=g1\" is not of a topology.conf"),
            ("SwitchName=l1 Nodes=g[2-1]", "line 1: \"g[2-1]\" is not a valid hostlist"),
            ("- topology: tree", "line 1: \"-\" is not KEY=VALUE"),
        ] {
            let error = rows(text).unwrap_err();
            assert!(error.starts_with(told), "{error}");
        }
    }
}
