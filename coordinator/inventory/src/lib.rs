//! Inventory files, which say what a fleet should hold.

mod columns;
mod delimited;
mod grouping;
mod row;
mod sheet;
pub mod spreadsheet;
mod tables;
#[cfg(test)]
mod tests;
pub mod topology;
mod workbook;

use gpufarm_model::file::FileError;
use gpufarm_model::{Declaration, Device, ExpectedNode, NodeView, str_enum};

use self::row::{Place, Row, given, is_mangled, separates};

/// So many are enough to go on with.
const MAX_PROBLEMS: usize = 100;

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

    /// Every row, or else all that is wrong with the file.
    pub fn read(self, text: &str) -> Result<Vec<Declaration>, Vec<FileError>> {
        let mut rows = Rows::default();
        let read = match self {
            Self::Csv => delimited::read(text, &mut rows),
            Self::Toml => tables::read(text, &mut rows),
        };
        read.map_err(|error| vec![error])?;
        grouping::declarations(rows)
    }

    pub fn write(self, rows: &[Declaration]) -> String {
        match self {
            Self::Csv => delimited::write(rows),
            Self::Toml => tables::write(rows),
        }
    }
}

/// Whether a file is a ZIP archive, as an .xlsx workbook is.
pub fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

/// Like [`Format::read`], for every visible sheet of a workbook that has a header.
pub fn read_workbook(bytes: &[u8]) -> Result<Vec<Declaration>, Vec<FileError>> {
    let mut rows = Rows::default();
    workbook::read(bytes, &mut rows).map_err(|error| vec![error])?;
    grouping::declarations(rows)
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
    Place::line(line).error(why)
}

/// What a file holds, and what could not be read of it.
#[derive(Default)]
struct Rows {
    rows: Vec<(Place, Row)>,
    /// The rows that add up the GPUs, each with the number of rows above it.
    totals: Vec<(Place, usize, u32)>,
    problems: Vec<(Place, String)>,
}
