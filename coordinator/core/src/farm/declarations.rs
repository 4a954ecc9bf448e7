//! Imports of the inventory: all of one is taken, or none.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::text::counted;
use gpufarm_model::{Decided, Declaration, ExpectedNode, NodeName, bounds, hostlist};

use super::{Farm, Refusal};

impl Farm {
    pub(super) fn declare(
        &mut self,
        rows: &[Declaration],
        replace: bool,
    ) -> Result<Decided, Refusal> {
        let declared = self.merge(rows)?;
        let others = self.nodes.iter().filter(|(name, _)| !declared.contains_key(name));
        let others =
            others.filter_map(|(name, node)| Some((name, node.facts.record.expected.as_ref()?)));
        let mut withdrawn = BTreeSet::new();
        if replace {
            withdrawn.extend(others.map(|(name, _)| name.clone()));
        } else {
            let all = others.map(|(_, expected)| expected).chain(declared.values());
            bounds::check_inventory_size(all.map(ExpectedNode::size).sum())?;
        }
        withdrawn.iter().for_each(|name| self.record_mut(name).expect(None));
        let nodes = declared.keys().cloned().collect();
        declared
            .into_iter()
            .for_each(|(name, expected)| self.record_mut(&name).expect(Some(expected)));
        Ok(Decided { nodes, withdrawn, ..Decided::default() })
    }

    /// What would be expected of each of the rows' nodes.
    fn merge(&self, rows: &[Declaration]) -> Result<BTreeMap<NodeName, ExpectedNode>, Refusal> {
        let refuse = |why: String| Err(Refusal::Request(why));
        let (mut declared, mut size) = (BTreeMap::new(), 0);
        for (row, name) in rows.iter().flat_map(|row| row.nodes.iter().map(move |name| (row, name)))
        {
            let expected =
                row.over(self.nodes.get(name).and_then(|it| it.facts.record.expected.as_ref()));
            size += expected.size();
            bounds::check_inventory_size(size)?;
            bounds::check_labels(&expected.labels)?;
            if expected.serials.len() > expected.gpus as usize {
                let (serials, gpus) =
                    (counted(expected.serials.len(), "serial"), counted(expected.gpus, "GPU"));
                return refuse(format!(
                    "{name} would have {serials} for {gpus}: give its serials too"
                ));
            }
            if declared.insert(name.clone(), expected).is_some() {
                return refuse(format!("{name} is declared twice: keep one of its rows"));
            }
            if declared.len() as u64 > hostlist::MAX_NAMES {
                return refuse(
                    "the inventory has over 100,000 nodes: split the fleet between coordinators"
                        .into(),
                );
            }
        }
        Ok(declared)
    }
}
