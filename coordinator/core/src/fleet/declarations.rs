//! Imports of the inventory: all of one is taken, or none.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{Decided, Declaration, ExpectedNode, NodeName, Refusal, bounds, hostlist};

use super::Fleet;

impl Fleet {
    pub fn declare(&mut self, rows: &[Declaration], replace: bool) -> Result<Decided, Refusal> {
        let declared = self.merge(rows)?;
        let others = self.records().filter(|record| !declared.contains_key(&record.name));
        let others = others.filter_map(|record| Some((&record.name, record.expected.as_ref()?)));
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
        let (mut declared, mut size) = (BTreeMap::new(), 0);
        for (row, name) in rows.iter().flat_map(|row| row.nodes.iter().map(move |name| (row, name)))
        {
            let expected = row.over(self.get(name).and_then(|record| record.expected.as_ref()));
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
        Ok(declared)
    }
}
