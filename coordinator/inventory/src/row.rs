//! One row of an inventory, from its cells' text to a declaration.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use gpufarm_model::file::FileError;
use gpufarm_model::text::counted;
use gpufarm_model::{CHASSIS_SERIAL, Declaration, ExpectedNode, Field, Labels, bounds, hostlist};

use crate::columns::is_checked;

const MAX_GPUS: u32 = bounds::DEVICES_PER_NODE as u32;
const MAX_PORTS: u32 = bounds::PORTS_PER_NODE as u32;
const MAX_VALUE_BYTES: usize = bounds::TEXT_BYTES;

/// Where a row is in its file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// Set in a workbook.
    pub sheet: Option<String>,
    pub line: usize,
}

impl Place {
    pub fn line(line: usize) -> Self {
        Self { sheet: None, line }
    }

    pub fn error(&self, why: impl fmt::Display) -> FileError {
        FileError(format!("{self}: {why}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sheet {
            Some(sheet) => write!(f, "row {} of {sheet:?}", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}

/// A row as it was written, in either format. What the file has no column for is unset.
#[derive(Debug, Default)]
pub(crate) struct Row {
    pub node: String,
    pub gpus: String,
    pub ports: Option<String>,
    pub model: Option<String>,
    pub driver: Option<String>,
    pub vbios: Option<String>,
    pub serials: Option<String>,
    /// A cell that should hold a serial is empty, or says that there is none.
    pub lacks_serial: bool,
    pub labels: Labels,
}

impl Row {
    pub fn add_serials(&mut self, cell: &str) {
        self.lacks_serial |= given(cell).is_none();
        let all = format!("{} {cell}", self.serials.as_deref().unwrap_or_default());
        self.serials = Some(all.trim().into());
    }

    pub fn serial_count(&self) -> usize {
        self.serials.iter().flat_map(|it| it.split(separates)).filter_map(given).count()
    }

    pub fn declaration(mut self) -> Result<Declaration, String> {
        let nodes = hostlist::expand(&self.node).map_err(|error| error.to_string())?;
        let empty = self.labels.extract_if(.., |key, value| {
            value.is_empty() || (is_checked(key) && given(value).is_none())
        });
        let mut blank: Vec<_> = empty.map(|(key, _)| Field::Label(key)).collect();
        let labels = self.labels.iter().flat_map(|(key, value)| [key, value]);
        let texts = [&self.model, &self.driver, &self.vbios].into_iter().flatten().chain(labels);
        if texts.map(String::len).max() > Some(MAX_VALUE_BYTES) {
            return Err(format!("a value is longer than {MAX_VALUE_BYTES} bytes: shorten it"));
        }
        bounds::check_labels(&self.labels).map_err(|excess| excess.to_string())?;
        // A server's serial may have short groups of digits, with spaces between.
        if let Some(serial) = self.labels.get(CHASSIS_SERIAL).filter(|it| !it.contains(' ')) {
            check_unmangled(serial)?;
        }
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

pub(crate) fn given(text: &str) -> Option<String> {
    let text = text.trim();
    (!["", "-", "n/a"].contains(&&*text.to_lowercase())).then(|| text.into())
}

pub(crate) fn gpu_count(text: &str) -> Result<u32, String> {
    count("gpus", text, 1..=MAX_GPUS)
}

/// A column that is formatted as numbers gives `8.0` or `8,00`.
pub(crate) fn count(column: &str, text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let whole = text.split_once(['.', ',']).filter(|(_, rest)| ["0", "00"].contains(rest));
    let count = whole.map_or(text, |(whole, _)| whole).parse().ok();
    count.filter(|count| range.contains(count)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        format!("{column} is {text:?}: give each node's count, from {min} to {max}")
    })
}

pub(crate) fn separates(c: char) -> bool {
    c.is_whitespace() || ",;|".contains(c)
}

/// Whether a spreadsheet has taken a serial for a number, as in `1.65E+12` or `1,653,724`.
pub(crate) fn is_mangled(serial: &str) -> bool {
    let is_numeric = serial.chars().all(|c| c.is_ascii_digit() || ".+Ee'".contains(c));
    is_numeric && (serial.len() <= 3 || serial.contains(['.', '+', '\'']))
}

fn check_unmangled(text: &str) -> Result<(), String> {
    if text.split(separates).filter_map(given).any(|serial| is_mangled(&serial)) {
        return Err(format!(
            "a spreadsheet has turned the serial {text:?} into a number: format the column as \
             text, and enter the serials again"
        ));
    }
    Ok(())
}

fn serials<N>(text: &str, gpus: u32, nodes: &BTreeSet<N>) -> Result<Vec<String>, String> {
    check_unmangled(text)?;
    let serials: Vec<_> = text.split(separates).filter_map(given).collect();
    if nodes.len() > 1 && !serials.is_empty() {
        Err("serials belong to one node: give each node a row of its own".into())
    } else if serials.len() > gpus as usize {
        let (serials, gpus) = (counted(serials.len(), "serial"), counted(gpus, "GPU"));
        Err(format!("there are {serials} for {gpus}: correct one or the other"))
    } else {
        Ok(serials)
    }
}
