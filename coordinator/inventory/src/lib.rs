//! Inventory files, which say what a fleet should hold.

mod sheet;
pub mod spreadsheet;
mod tables;
#[cfg(test)]
mod tests;
pub mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gpufarm_model::file::FileError;
use gpufarm_model::str_enum;
use gpufarm_model::text::counted;
use gpufarm_model::{Declaration, Device, ExpectedNode, Field, Labels, NodeView, bounds, hostlist};

const MAX_GPUS: u32 = bounds::DEVICES_PER_NODE as u32;
const MAX_PORTS: u32 = bounds::PORTS_PER_NODE as u32;
const MAX_VALUE_BYTES: usize = bounds::TEXT_BYTES;

str_enum! {
    pub enum Format as "inventory format" {
        Csv = "csv",
        Toml = "toml",
    }
}

impl Format {
    /// A file's format, from its text, or else from its name.
    pub fn of(name: &str, text: &str) -> Self {
        let has_table = text.lines().any(|line| line.trim_start().starts_with("[["));
        if has_table || name.to_lowercase().ends_with(".toml") { Self::Toml } else { Self::Csv }
    }

    /// Every row, or else the first that is bad.
    pub fn read(self, text: &str) -> Result<Vec<Declaration>, FileError> {
        let (mut declarations, mut lines, mut size) = (Vec::new(), BTreeMap::new(), 0);
        // Row by row, since a small file can spell out to more than memory holds.
        let mut declare = |line, row: Row| {
            let declaration = row.declaration().map_err(|why| on_line(line, why))?;
            for node in &declaration.nodes {
                if let Some(first) = lines.insert(node.clone(), line) {
                    let why = format!("{node} is declared on line {first} too: keep one of them");
                    return Err(on_line(line, why));
                }
            }
            if lines.len() as u64 > hostlist::MAX_NAMES {
                return Err(on_line(line, "this makes over 100,000 nodes: narrow the ranges"));
            }
            size += declaration.size();
            declarations.push(declaration);
            bounds::check_inventory_size(size).map_err(|excess| on_line(line, excess))
        };
        match self {
            Self::Csv => sheet::read(text, &mut declare)?,
            Self::Toml => tables::read(text, &mut declare)?,
        }
        if declarations.is_empty() {
            return Err(FileError("it declares no node: add a row for each".into()));
        }
        Ok(declarations)
    }

    pub fn write(self, rows: &[Declaration]) -> String {
        match self {
            Self::Csv => sheet::write(rows),
            Self::Toml => tables::write(rows),
        }
    }
}

/// The row that a node would pass as it was last seen. Nothing, if it showed no device.
pub fn as_seen(node: &NodeView) -> Option<Declaration> {
    let devices = node.inventory.devices.iter();
    let present: Vec<_> = devices.filter(|d| !node.retired_devices.contains(&d.id)).collect();
    let boards = Device::boards(&present);
    let first = *boards.first()?;
    let shared = |field: fn(&Device) -> Option<&String>| {
        let is_shared = boards.iter().all(|board| field(board) == field(first));
        field(first).filter(|_| is_shared).and_then(|text| given(text))
    };
    let serials = boards.iter().filter_map(|board| given(board.serial.as_ref()?));
    let serials = serials.filter(|serial| !serial.contains(separates) && !is_mangled(serial));
    let expectation = ExpectedNode {
        gpus: boards.len() as u32,
        ports: Some(node.ports_up).filter(|&up| up > 0),
        model: shared(|board| Some(&board.model)),
        driver: shared(|board| Some(&board.driver)),
        vbios: shared(|board| board.vbios.as_ref()),
        serials: serials.collect(),
        labels: node.labels.clone(),
    };
    Some(Declaration { nodes: [node.name.clone()].into(), expectation, blank: Vec::new() })
}

fn on_line(line: usize, why: impl std::fmt::Display) -> FileError {
    FileError(format!("line {line}: {why}"))
}

/// Takes each row of a file, with the number of its line.
type Take<'a> = &'a mut dyn FnMut(usize, Row) -> Result<(), FileError>;

/// A row as it was written, in either format. What the file has no column for is unset.
#[derive(Debug, Default)]
struct Row {
    node: String,
    gpus: String,
    ports: Option<String>,
    model: Option<String>,
    driver: Option<String>,
    vbios: Option<String>,
    serials: Option<String>,
    labels: Labels,
}

impl Row {
    fn declaration(mut self) -> Result<Declaration, String> {
        let nodes = hostlist::expand(&self.node).map_err(|error| error.to_string())?;
        let is_sum =
            |name: &str| ["total", "totals", "subtotal", "sum"].contains(&&*name.to_lowercase());
        if nodes.iter().any(|node| is_sum(node.as_str())) {
            return Err(format!("{:?} is a sum, and no node: delete the row", self.node));
        }
        let empty = self.labels.extract_if(.., |_, value| value.is_empty());
        let mut blank: Vec<_> = empty.map(|(key, _)| Field::Label(key)).collect();
        let labels = self.labels.iter().flat_map(|(key, value)| [key, value]);
        let texts = [&self.model, &self.driver, &self.vbios].into_iter().flatten().chain(labels);
        if texts.map(String::len).max() > Some(MAX_VALUE_BYTES) {
            return Err(format!("a value is longer than {MAX_VALUE_BYTES} bytes: shorten it"));
        }
        bounds::check_labels(&self.labels).map_err(|excess| excess.to_string())?;
        let gpus = gpu_count(&self.gpus)?;
        let mut value = |field, cell: Option<String>| {
            let value = given(&cell?);
            blank.extend(value.is_none().then_some(field));
            value
        };
        let expectation = ExpectedNode {
            gpus,
            ports: value(Field::Ports, self.ports)
                .map(|it| count("ports", &it, 0..=MAX_PORTS))
                .transpose()?,
            model: value(Field::Model, self.model),
            driver: value(Field::Driver, self.driver),
            vbios: value(Field::Vbios, self.vbios),
            serials: serials(
                &value(Field::Serials, self.serials).unwrap_or_default(),
                gpus,
                &nodes,
            )?,
            labels: self.labels,
        };
        Ok(Declaration { nodes, expectation, blank })
    }
}

fn given(text: &str) -> Option<String> {
    let text = text.trim();
    (!["", "-", "n/a"].contains(&&*text.to_lowercase())).then(|| text.into())
}

fn gpu_count(text: &str) -> Result<u32, String> {
    count("gpus", text, 1..=MAX_GPUS)
}

/// A column that is formatted as numbers gives `8.0` or `8,00`.
fn count(column: &str, text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let whole = text.split_once(['.', ',']).filter(|(_, rest)| ["0", "00"].contains(rest));
    let count = whole.map_or(text, |(whole, _)| whole).parse().ok();
    count.filter(|count| range.contains(count)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        format!("{column} is {text:?}: give each node's count, from {min} to {max}")
    })
}

fn separates(c: char) -> bool {
    c.is_whitespace() || ",;|".contains(c)
}

/// Whether a spreadsheet has taken a serial for a number, as in `1.65E+12` or `1,653,724`.
fn is_mangled(serial: &str) -> bool {
    let is_numeric = serial.chars().all(|c| c.is_ascii_digit() || ".+Ee'".contains(c));
    is_numeric && (serial.len() <= 3 || serial.contains(['.', '+', '\'']))
}

fn serials<N>(text: &str, gpus: u32, nodes: &BTreeSet<N>) -> Result<Vec<String>, String> {
    let serials: Vec<_> = text.split(separates).filter_map(given).collect();
    if serials.iter().any(|serial| is_mangled(serial)) {
        Err(format!(
            "a spreadsheet has turned the serial {text:?} into a number: format the column as \
             text, and enter the serials again"
        ))
    } else if nodes.len() > 1 && !serials.is_empty() {
        Err("serials belong to one node: give each node a row of its own".into())
    } else if serials.len() > gpus as usize {
        let (serials, gpus) = (counted(serials.len(), "serial"), counted(gpus, "GPU"));
        Err(format!("there are {serials} for {gpus}: correct one or the other"))
    } else {
        Ok(serials)
    }
}
