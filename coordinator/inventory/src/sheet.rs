//! A sheet of cells, from a workbook or a text file: its header, its rows and its totals.

use gpufarm_model::file::FileError;

use crate::columns::{self, Column, Known};
use crate::row::{count, given, gpu_count};
use crate::spreadsheet::unguarded;
use crate::{Place, Row, Rows};

/// How far down the header is looked for.
pub(crate) const TITLE_RECORDS: usize = 100;

/// More than any file can fill. Short rows are padded, so a small file could still ask for more.
const MAX_CELLS: usize = 4 << 20;

/// A line that is not empty.
pub(crate) struct Record {
    pub place: Place,
    pub cells: Vec<String>,
    /// A quote was left open, and has swallowed the lines below.
    pub runs_on: bool,
}

pub(crate) fn clean(cell: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    unguarded(cell.trim_matches(is_blank)).replace('\u{a0}', " ")
}

/// The header's place among the records. Without one, what is wrong with the likeliest line.
pub(crate) fn find_header(records: &[Record]) -> Result<usize, Option<FileError>> {
    let mut nearest = None;
    for (index, record) in records.iter().take(TITLE_RECORDS).enumerate() {
        let columns = columns::recognise(&record.cells);
        let has = |known| columns.contains(&Column::Known(known));
        let missing = match (has(Known::Node), has(Known::Gpus), has(Known::Serials)) {
            (true, true, _) | (true, _, true) => return Ok(index),
            (true, ..) => "gpus",
            (_, true, _) => "node",
            _ => continue,
        };
        let why = format!("the header has no column {missing:?}: add one, or rename it");
        nearest.get_or_insert(record.place.error(why));
    }
    Err(nearest)
}

pub(crate) fn no_header(nearest: Option<FileError>) -> FileError {
    let none = "it has no header with the columns \"node\" and \"gpus\": add one, or rename them";
    nearest.unwrap_or(FileError(none.into()))
}

pub(crate) fn read(records: &[Record], header: usize, rows: &mut Rows) {
    let (titles, body, header) = (&records[..header], &records[header + 1..], &records[header]);
    let columns = columns::recognise(&header.cells);
    let problems = columns::problems(&header.cells, &columns);
    rows.problems.extend(problems.into_iter().map(|why| (header.place.clone(), why)));

    if columns.len() * records.len() > MAX_CELLS {
        let why = format!(
            "{} columns are too many for so many rows: remove those that are empty",
            columns.len()
        );
        return rows.problems.push((header.place.clone(), why));
    }
    // Sorting a sheet can move its header down among the rows.
    let is_row = |row: Row| gpu_count(&row.gpus).is_ok() && row.node.contains(char::is_numeric);
    for stray in titles.iter().filter(|title| title.row(&columns).is_ok_and(is_row)) {
        let why = format!("this row is above the header on {}: move it below", header.place);
        rows.problems.push((stray.place.clone(), why));
    }
    let mut last_node = String::new();
    for record in body.iter().filter(|record| !record.is_comment()) {
        let place = record.place.clone();
        match record.row(&columns) {
            Ok(row) if record.is_total(&row, !last_node.is_empty()) => match total(&row) {
                Ok(total) => rows.totals.extend(total.map(|it| (place, rows.rows.len(), it))),
                Err(why) => rows.problems.push((place, why)),
            },
            Ok(mut row) => {
                // A cell that is merged down a node's rows has its name in the first alone.
                if row.node.is_empty() && row.serials.as_deref().and_then(given).is_some() {
                    row.node.clone_from(&last_node);
                }
                last_node.clone_from(&row.node);
                rows.rows.push((place, row));
            }
            Err(why) => rows.problems.push((place, why)),
        }
    }
}

/// The GPUs that a row of sums gives. A list with a row for each GPU has them under the serials.
fn total(row: &Row) -> Result<Option<u32>, String> {
    let Some(text) = given(&row.gpus) else {
        return Ok(row.serials.as_ref().and_then(|cell| cell.parse().ok()));
    };
    let groups = || text.split([',', '.', ' ', '\'']);
    let is_grouped = groups().skip(1).all(|digits| digits.len() == 3);
    let plain = if is_grouped { groups().collect() } else { text.clone() };
    let unread = |_| format!("the total is {text:?}: give a whole number, or remove the row");
    count("gpus", &plain, 0..=u32::MAX).map(Some).map_err(unread)
}

impl Record {
    fn is_comment(&self) -> bool {
        let is_remark = |first: &String| first.starts_with("# ");
        self.cells.first().is_some_and(is_remark) && self.cells[1..].iter().all(String::is_empty)
    }

    /// Whether it begins with a word such as `Total`, or holds sums alone.
    fn is_total(&self, row: &Row, is_below_rows: bool) -> bool {
        let mut cells = self.cells.iter().filter(|cell| !cell.is_empty()).peekable();
        let is_sum = |word: &str| ["total", "totals", "subtotal", "sum", "summe"].contains(&word);
        let says_so = |cell: &String| cell.to_lowercase().split([' ', ':']).any(is_sum);
        let names_it = says_so(&row.node)
            || (row.node.is_empty() && cells.peek().is_some_and(|it| says_so(it)));
        let is_bare = is_below_rows
            && row.node.is_empty()
            && row.serials.as_deref().is_none_or(str::is_empty)
            && !row.gpus.is_empty()
            && cells.all(|cell| cell.parse::<f64>().is_ok());
        names_it || is_bare
    }

    fn row(&self, columns: &[Column]) -> Result<Row, String> {
        if self.runs_on {
            return Err("a quotation mark is never closed: close it, or remove it".into());
        }
        let mut row = Row::default();
        let (mut cells, mut columns) = (self.cells.iter().cloned(), columns.iter());
        // The cells that a short row lacks are empty.
        while let Some(mut cell) = cells.next().or((columns.len() > 0).then(String::new)) {
            match columns.next().unwrap_or(&Column::Unnamed) {
                Column::Known(known) if cell.starts_with('#') => {
                    return Err(format!("{} is {cell:?}: put a value in its place", known.name()));
                }
                Column::Known(Known::Node) => {
                    // A hostlist that was typed without quotes is cut at its commas.
                    let mut is_open = cell.rfind('[') > cell.rfind(']');
                    while is_open && let Some(rest) = cells.next() {
                        is_open = rest.rfind('[') >= rest.rfind(']');
                        cell.extend([",", &rest]);
                    }
                    row.node = cell;
                }
                Column::Known(Known::Gpus) => row.gpus = cell,
                Column::Known(Known::Ports) => row.ports = Some(cell),
                Column::Known(Known::Model) => row.model = Some(cell),
                Column::Known(Known::Driver) => row.driver = Some(cell),
                Column::Known(Known::Vbios) => row.vbios = Some(cell),
                Column::Known(Known::Serials) => row.add_serials(&cell),
                Column::Label(key) => _ = row.labels.insert(key.clone(), cell),
                Column::Unnamed if cell.is_empty() || self.is_total(&row, false) => {}
                Column::Unnamed => {
                    return Err(format!(
                        "{cell:?} is in a column with no name: name the column, or put quotes \
                         around a value that holds the separator"
                    ));
                }
            }
        }
        Ok(row)
    }
}
