//! What an import declared.

use std::collections::BTreeSet;

use gpufarm_model::text::counted;
use gpufarm_model::{Declaration, ExpectedNode, NodeName, hostlist, topology};
use serde::Serialize;

use crate::text::{Table, or_dash, safe, say};

#[derive(Serialize)]
struct ImportJson<'a> {
    nodes: BTreeSet<&'a NodeName>,
    gpus: u64,
    rows: Vec<RowJson<'a>>,
    withdrawn: &'a BTreeSet<NodeName>,
    dry_run: bool,
}

#[derive(Serialize)]
struct RowJson<'a> {
    hostlist: String,
    expected: &'a ExpectedNode,
}

fn gpus(rows: &[Declaration]) -> u64 {
    rows.iter().map(|row| row.nodes.len() as u64 * u64::from(row.expectation.gpus)).sum()
}

pub fn json<'a>(
    rows: &'a [Declaration],
    withdrawn: &'a BTreeSet<NodeName>,
    dry_run: bool,
) -> impl Serialize {
    let row = |row: &'a Declaration| RowJson {
        hostlist: hostlist::fold(&row.nodes),
        expected: &row.expectation,
    };
    let nodes = rows.iter().flat_map(|row| &row.nodes).collect();
    ImportJson { nodes, gpus: gpus(rows), rows: rows.iter().map(row).collect(), withdrawn, dry_run }
}

/// The totals and the labels let an operator see at a glance that the file was read as meant.
pub fn text(rows: &[Declaration], withdrawn: &BTreeSet<NodeName>, dry_run: bool) -> String {
    let [declared, withdrew] =
        if dry_run { ["Would declare", "Would withdraw"] } else { ["Declared", "Withdrew"] };
    let nodes: Vec<_> = rows.iter().flat_map(|row| &row.nodes).collect();
    let (count, gpus) = (counted(nodes.len(), "node"), counted(gpus(rows), "GPU"));
    let mut text = format!("{declared} {count} with {gpus}: {}\n", hostlist::fold(nodes));
    let all = || rows.iter().map(|row| &row.expectation);
    let models = BTreeSet::from_iter(all().filter_map(|it| Some(safe(it.model.as_ref()?))));
    if !models.is_empty() {
        say!(text, "Models: {}", Vec::from_iter(models).join(", "));
    }
    if let serials @ 1.. = all().map(|it| it.serials.len()).sum::<usize>() {
        say!(text, "Serials to check: {serials}");
    }
    let keys = rows.iter().flat_map(|row| row.expectation.labels.keys());
    let keys: Vec<_> = keys.collect::<BTreeSet<_>>().into_iter().map(|key| safe(key)).collect();
    if !keys.is_empty() {
        say!(text, "Labels: {}", keys.join(", "));
    }
    if !withdrawn.is_empty() {
        let count = counted(withdrawn.len(), "node");
        say!(text, "{withdrew} the declarations of {count}: {}", hostlist::fold(withdrawn));
    }
    text
}

/// Each leaf's nodes, with the switches above them.
pub fn placed(rows: &[Declaration]) -> String {
    let mut table = Table::new(&["NODES", "LEAF", "SPINE", "CORE"]);
    for row in rows {
        let [leaf, spine, core] = topology::switches(&row.expectation.labels).map(or_dash);
        table.row([hostlist::fold(&row.nodes), leaf, spine, core]);
    }
    table.to_string()
}
