//! Imports of the inventory.

use gpufarm_model::{Decided, Declaration, Import, Refusal};

use super::Fleet;

impl Fleet {
    pub fn declare(&mut self, rows: &[Declaration], replace: bool) -> Result<Decided, Refusal> {
        let earlier = self.records().filter_map(|it| Some((&it.name, it.expected.as_ref()?)));
        let Import { declared, withdrawn } = Import::plan(rows, &earlier.collect(), replace)?;
        withdrawn.iter().for_each(|name| self.record_mut(name).expect(None));
        let nodes = declared.keys().cloned().collect();
        for (name, expected) in declared {
            self.record_mut(&name).expect(Some(expected));
        }
        Ok(Decided { nodes, withdrawn, ..Decided::default() })
    }
}
