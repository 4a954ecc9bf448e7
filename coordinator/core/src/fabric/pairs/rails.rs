//! Which ports of different nodes form a rail.

use std::collections::{BTreeMap, HashMap};

use gpufarm_model::{PortKind, PortName};

use crate::parts::PortFindings;

/// What the ports of a rail have in common.
#[derive(PartialEq, Eq, Hash, Clone, Copy)]
enum Key<'a> {
    Name(Option<PortKind>, &'a PortName),
    /// The place among a node's named ports, of one whose name no other node has.
    Place(Option<PortKind>, usize),
}

/// The name of each rail, and for each node the rail of each port.
///
/// The kernel numbers adapters as it finds them, so one that is lost shifts the names of the rest. A
/// port therefore goes by the name that most nodes of its product have in its slot.
pub(super) fn assign(
    nodes: &[(Option<&str>, Vec<PortFindings>)],
) -> (Vec<PortName>, Vec<Vec<usize>>) {
    let mut votes = HashMap::<_, BTreeMap<&PortName, u32>>::new();
    for (product, ports) in nodes {
        for PortFindings { port, .. } in ports {
            *votes.entry((product, port.slot())).or_default().entry(&port.name).or_default() += 1;
        }
    }
    let by_name = nodes.iter().map(|(product, ports)| {
        let usual = ports.iter().filter_map(|PortFindings { port, .. }| {
            let (name, _) =
                votes[&(product, port.slot())].iter().max_by_key(|&(_, count)| count)?;
            Some(Key::Name(port.kind, name))
        });
        let usual = Vec::from_iter(usual);
        let has_twins = usual.iter().enumerate().any(|(place, key)| usual[..place].contains(key));
        let own = ports.iter().map(|it| Key::Name(it.port.kind, &it.port.name));
        if has_twins { own.collect() } else { usual }
    });
    let by_name = Vec::from_iter(by_name);
    let mut sizes = HashMap::<Key<'_>, u32>::new();
    by_name.iter().flatten().for_each(|&key| *sizes.entry(key).or_default() += 1);

    let (mut names, mut numbers) = (Vec::new(), HashMap::new());
    let mut rail = |place: usize, PortFindings { port, .. }: &PortFindings, key| {
        let name = if let Key::Name(_, name) = key { name } else { &port.name };
        let key =
            if sizes[&key] == 1 && port.is_named { Key::Place(port.kind, place) } else { key };
        *numbers.entry(key).or_insert_with(|| {
            names.push(name.clone());
            names.len() - 1
        })
    };
    let rails = nodes.iter().zip(&by_name).map(|((_, ports), keys)| {
        ports
            .iter()
            .zip(keys)
            .enumerate()
            .map(|(place, (port, &key))| rail(place, port, key))
            .collect()
    });
    let rails = rails.collect();
    (names, rails)
}
