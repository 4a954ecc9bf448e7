//! An inventory as CSV, in the ways that spreadsheets save it.

use std::collections::{BTreeSet, HashSet};

use super::{Row, Take, gpu_count, on_line};
use crate::spreadsheet::{self, unguarded};
use gpufarm_model::file::FileError;
use gpufarm_model::{Declaration, hostlist};

const KNOWN: [&str; 7] = ["node", "gpus", "ports", "model", "driver", "vbios", "serials"];
/// Before a column's name, it makes a label of exactly that name.
const LABEL: &str = "label:";
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header is looked for.
const TITLE_RECORDS: usize = 100;

struct Record {
    line: usize,
    cells: Vec<String>,
    /// A quote was left open, and has swallowed the lines below.
    runs_on: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Column {
    Known(&'static str),
    Label(String),
    Unnamed,
}

pub(super) fn read(text: &str, take: Take<'_>) -> Result<(), FileError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (delimiter, place) = find_header(&text)?;
    let records: Vec<_> = records(&text, delimiter).collect();
    let (titles, header, body) = (&records[..place], &records[place], &records[place + 1..]);
    let columns = columns(&header.cells).map_err(|why| on_line(header.line, why))?;

    // Sorting a sheet can move its header down among the rows.
    let is_row = |row: Row| gpu_count(&row.gpus).is_ok() && row.node.contains(char::is_numeric);
    if let Some(stray) = titles.iter().find(|title| title.row(&columns).is_ok_and(is_row)) {
        let why = format!("this row is above the header on line {}: move it below", header.line);
        return Err(on_line(stray.line, why));
    }
    body.iter().filter(|record| !record.is_comment()).try_for_each(|record| {
        take(record.line, record.row(&columns).map_err(|why| on_line(record.line, why))?)
    })
}

/// The records that are not empty.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    let all = std::iter::from_fn(move || {
        let (start, mut cells) = (reader.position().clone(), csv::StringRecord::new());
        // Text in memory, in records of any length, gives no error.
        reader.read_record(&mut cells).ok().filter(|&is_read| is_read)?;
        let raw = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        let blank_lines = raw.len() - raw.trim_start_matches('\n').len();
        Some(Record {
            line: start.line() as usize + blank_lines,
            cells: cells.iter().map(clean).collect(),
            runs_on: raw.trim().contains('\n') && raw.matches('"').count() % 2 == 1,
        })
    });
    all.filter(|record| record.cells.iter().any(|cell| !cell.is_empty()))
}

fn clean(cell: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    unguarded(cell.trim_matches(is_blank)).replace('\u{a0}', " ")
}

/// The delimiter, and the header's place among the records.
fn find_header(text: &str) -> Result<(u8, usize), FileError> {
    let mut nearest = None;
    for delimiter in DELIMITERS {
        for (place, record) in records(text, delimiter).take(TITLE_RECORDS).enumerate() {
            let has = |name| record.cells.iter().any(|cell| cell.eq_ignore_ascii_case(name));
            let missing = match (has("node"), has("gpus")) {
                (true, true) => return Ok((delimiter, place)),
                (true, false) => "gpus",
                (false, true) => "node",
                (false, false) => continue,
            };
            let why = format!("the header has no column {missing:?}: add one, or rename it");
            nearest.get_or_insert(on_line(record.line, why));
        }
    }
    let none = "it has no header with the columns \"node\" and \"gpus\": add one, or rename them";
    Err(nearest.unwrap_or(FileError(none.into())))
}

fn columns(header: &[String]) -> Result<Vec<Column>, String> {
    let (mut columns, mut named) = (Vec::new(), HashSet::new());
    for name in header {
        let column = Column::named(name);
        if column != Column::Unnamed && !named.insert(column.clone()) {
            return Err(format!("two columns are named {name:?}: keep one of them"));
        }
        columns.push(column);
    }
    for known in KNOWN.into_iter().filter(|known| !named.contains(&Column::Known(known))) {
        let is_slip = |name: &&String| explicit_label(name).is_none() && resembles(name, known);
        if let Some(name) = header.iter().find(is_slip) {
            return Err(format!(
                "the column {name:?} would not be checked: name it {known:?}, or \
                 \"{LABEL}{}\" if it is a label",
                name.to_lowercase()
            ));
        }
    }
    // Spreadsheets leave thousands of these at the end, which no row need go through.
    while columns.pop_if(|column| *column == Column::Unnamed).is_some() {}
    Ok(columns)
}

fn explicit_label(name: &str) -> Option<&str> {
    let (prefix, key) = name.split_at_checked(LABEL.len())?;
    Some(key.trim()).filter(|key| prefix.eq_ignore_ascii_case(LABEL) && !key.is_empty())
}

/// As `Drvier`, `GPU model` and `SerialNumber` do.
fn resembles(name: &str, known: &str) -> bool {
    let (name, slips) = (name.to_lowercase(), if known.len() > 5 { 2 } else { 1 });
    let mut words = name.split(|c: char| !c.is_alphabetic());
    // `Switch port` and `Parts` are labels.
    if known == "ports" {
        return words.any(|word| ["ports", "prots"].contains(&word));
    }
    name.contains(known.strip_suffix("als").unwrap_or(known))
        || words.any(|word| strsim::damerau_levenshtein(word, known) <= slips)
        || (known == "serials" && ["sn", "s/n"].contains(&&*name))
}

impl Column {
    fn named(name: &str) -> Self {
        let plain = name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        match (explicit_label(name), KNOWN.into_iter().find(|known| *known == plain)) {
            (Some(key), _) => Self::Label(key.into()),
            (_, Some(known)) => Self::Known(known),
            _ if plain.is_empty() => Self::Unnamed,
            _ => Self::Label(plain),
        }
    }
}

impl Record {
    fn is_comment(&self) -> bool {
        let is_remark = |first: &String| first.starts_with("# ");
        self.cells.first().is_some_and(is_remark) && self.cells[1..].iter().all(String::is_empty)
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
                Column::Known(name) if cell.starts_with('#') => {
                    return Err(format!("{name} is {cell:?}: put a value in its place"));
                }
                Column::Known("node") => {
                    // A hostlist that was typed without quotes is cut at its commas.
                    let mut is_open = cell.rfind('[') > cell.rfind(']');
                    while is_open && let Some(rest) = cells.next() {
                        is_open = rest.rfind('[') >= rest.rfind(']');
                        cell.extend([",", &rest]);
                    }
                    row.node = cell;
                }
                Column::Known("gpus") => row.gpus = cell,
                Column::Known("ports") => row.ports = Some(cell),
                Column::Known("model") => row.model = Some(cell),
                Column::Known("driver") => row.driver = Some(cell),
                Column::Known("vbios") => row.vbios = Some(cell),
                Column::Known(_) => row.serials = Some(cell),
                Column::Label(key) => _ = row.labels.insert(key.clone(), cell),
                Column::Unnamed if cell.is_empty() => {}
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

pub(super) fn write(rows: &[Declaration]) -> String {
    let keys: BTreeSet<_> = rows.iter().flat_map(|row| row.expectation.labels.keys()).collect();
    let heading = |&key: &&String| match Column::named(key) {
        Column::Label(read) if read == *key => read,
        _ => format!("{LABEL}{key}"),
    };
    let header = KNOWN.map(String::from).into_iter().chain(keys.iter().map(heading));
    let line = |Declaration { nodes, expectation: expected, .. }: &Declaration| {
        let known = [
            hostlist::fold(nodes),
            expected.gpus.to_string(),
            expected.ports.map(|ports| ports.to_string()).unwrap_or_default(),
            expected.model.clone().unwrap_or_default(),
            expected.driver.clone().unwrap_or_default(),
            expected.vbios.clone().unwrap_or_default(),
            expected.serials.join(" "),
        ];
        let labels = keys.iter().map(|&key| expected.labels.get(key).cloned().unwrap_or_default());
        spreadsheet::line(known.into_iter().chain(labels))
    };
    spreadsheet::line(header) + &rows.iter().map(line).collect::<String>()
}
