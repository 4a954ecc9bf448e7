//! From a file's rows to declarations: one for each node, however many rows it has.

use std::collections::{BTreeMap, HashMap};

use gpufarm_model::file::FileError;
use gpufarm_model::text::counted;
use gpufarm_model::{Declaration, bounds, hostlist};

use crate::columns::is_checked;
use crate::row::{given, gpu_count};
use crate::{MAX_PROBLEMS, Place, Row, Rows};

/// The rows of one node, or the one row of a hostlist.
struct Group {
    /// The first row's place in the file, and its number among the rows.
    place: Place,
    index: usize,
    rows: Vec<Row>,
}

pub(crate) fn declarations(
    Rows { rows, totals, mut problems }: Rows,
) -> Result<Vec<Declaration>, Vec<FileError>> {
    let (mut declarations, mut counts, mut size) = (Vec::new(), Vec::new(), 0);
    let (mut places, mut serials) = (BTreeMap::new(), HashMap::new());
    for Group { place, index, rows } in groups(rows) {
        let mut refuse = |why: String| problems.push((place.clone(), why));
        let declaration = match merge(rows).and_then(Row::declaration) {
            Ok(declaration) => declaration,
            Err(why) => {
                refuse(why);
                continue;
            }
        };
        let repeats = declaration.nodes.iter().filter_map(|node| {
            let first = places.insert(node.clone(), place.clone())?;
            Some(format!("{node} is declared on {first} too: keep one of them"))
        });
        Vec::from_iter(repeats).into_iter().take(1).for_each(&mut refuse);
        for (serial, node) in
            declaration.expectation.serials.iter().zip(declaration.nodes.iter().cycle())
        {
            // The two GPUs of a GB200 module share a serial, so one node may have it twice.
            let first = serials.entry(serial.to_uppercase()).or_insert_with(|| node.clone());
            if first != node {
                refuse(format!(
                    "{first} and {node} both have the serial {serial}: correct one of them"
                ));
            }
        }
        // A small file can spell out to more than memory holds.
        size += declaration.size();
        let too_many = "this makes over 100,000 nodes: narrow the ranges";
        let excess = bounds::check_inventory_size(size).err().map(|excess| excess.to_string());
        if let Some(why) =
            excess.or((places.len() as u64 > hostlist::MAX_NAMES).then(|| too_many.into()))
        {
            refuse(why);
            break;
        }
        counts.push((
            index,
            declaration.nodes.len() as u64 * u64::from(declaration.expectation.gpus),
        ));
        declarations.push(declaration);
        if problems.len() > MAX_PROBLEMS {
            break;
        }
    }
    // A bad row would make every total look wrong too.
    if problems.is_empty() {
        problems = wrong_totals(totals, &counts);
    }
    problems.sort_by(|a, b| a.0.cmp(&b.0));
    let mut problems =
        Vec::from_iter(problems.iter().take(MAX_PROBLEMS).map(|(place, why)| place.error(why)));
    if declarations.is_empty() && problems.is_empty() {
        problems.push(FileError("it declares no node: add a row for each".into()));
    }
    if problems.is_empty() { Ok(declarations) } else { Err(problems) }
}

/// A node may have one row of its own, and one for each of its GPUs. Any other repeat stays apart, to
/// be refused.
fn groups(rows: Vec<(Place, Row)>) -> Vec<Group> {
    let (mut groups, mut by_node) = (Vec::<Group>::new(), HashMap::new());
    for (index, (place, row)) in rows.into_iter().enumerate() {
        let fits = |group: &Group| {
            let serials = || group.rows.iter().chain([&row]).map(Row::serial_count);
            group.rows.len() <= bounds::DEVICES_PER_NODE
                && serials().all(|count| count <= 1)
                && serials().filter(|&count| count == 0).count() <= 1
        };
        match by_node.get(&row.node).copied().filter(|&known: &usize| fits(&groups[known])) {
            Some(known) => groups[known].rows.push(row),
            None => {
                by_node.insert(row.node.clone(), groups.len());
                groups.push(Group { place, index, rows: vec![row] });
            }
        }
    }
    groups
}

fn merge(rows: Vec<Row>) -> Result<Row, String> {
    let serials: usize = rows.iter().map(Row::serial_count).sum();
    // A GPU's row may give 1, or the whole node's count.
    let is_one_gpu =
        |row: &Row| rows.len() > 1 && row.serial_count() == 1 && gpu_count(&row.gpus) == Ok(1);
    let counts =
        Vec::from_iter(rows.iter().filter(|row| !is_one_gpu(row)).map(|row| Some(&row.gpus)));
    let node = &rows[0].node;
    let agreed = |column: &str, cells: Vec<Option<&String>>| {
        let mut values = cells.iter().flatten().filter_map(|cell| given(cell));
        let first = values.next();
        match (values.find(|other| Some(other) != first.as_ref()), first) {
            (Some(other), Some(first)) => Err(format!(
                "the rows of {node} give {column} as both {first:?} and {other:?}: keep one"
            )),
            (_, first) => Ok(first.or(cells.into_iter().flatten().next().cloned())),
        }
    };
    let column = |name, cell: fn(&Row) -> &Option<String>| {
        agreed(name, rows.iter().map(|row| cell(row).as_ref()).collect())
    };
    let gpus = agreed("gpus", counts)?.filter(|count| !count.is_empty());
    if gpus.is_none() && serials > 0 && rows.iter().any(|row| row.lacks_serial) {
        return Err(format!(
            "{node} lacks a serial, so its GPUs cannot be counted: fill that in, or add a column \"gpus\""
        ));
    }
    let mut merged = Row {
        node: node.clone(),
        gpus: gpus.or((serials > 0).then(|| serials.to_string())).unwrap_or_default(),
        ports: column("ports", |row| &row.ports)?,
        model: column("model", |row| &row.model)?,
        driver: column("driver", |row| &row.driver)?,
        vbios: column("vbios", |row| &row.vbios)?,
        ..Row::default()
    };
    rows.iter().flat_map(|row| &row.serials).for_each(|cell| merged.add_serials(cell));
    // What differs from GPU to GPU, as a slot does, is no label of the node's.
    for key in rows.iter().flat_map(|row| row.labels.keys()) {
        let value = agreed(key, rows.iter().map(|row| row.labels.get(key)).collect());
        let value = if is_checked(key) { value? } else { value.ok().flatten() };
        merged.labels.extend(value.map(|value| (key.clone(), value)));
    }
    Ok(merged)
}

/// A total is of all the rows above it, or of those since an earlier total.
fn wrong_totals(totals: Vec<(Place, usize, u32)>, counts: &[(usize, u64)]) -> Vec<(Place, String)> {
    let (mut problems, mut sums) = (Vec::new(), vec![0]);
    for (place, rows_above, total) in totals {
        let above: u64 =
            counts.iter().filter(|(index, _)| *index < rows_above).map(|it| it.1).sum();
        if !sums.iter().any(|earlier| above - earlier == u64::from(total)) {
            let own =
                sums.iter().rfind(|&&earlier| earlier < above).map_or(0, |earlier| above - earlier);
            let why = format!(
                "the total is {}, but the rows above it have {own}: look for a missing row",
                counted(total, "GPU")
            );
            problems.push((place, why));
        }
        sums.push(above);
    }
    problems
}
