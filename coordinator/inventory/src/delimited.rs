//! An inventory as CSV, in the ways that spreadsheets save it.

use std::collections::BTreeSet;

use gpufarm_model::file::FileError;
use gpufarm_model::{Declaration, hostlist};

use crate::columns::{Known, heading_of};
use crate::sheet::{self, Record, TITLE_RECORDS};
use crate::{Place, Rows, spreadsheet};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub(crate) fn read(text: &str, rows: &mut Rows) -> Result<(), FileError> {
    let (text, mut nearest) = (text.replace("\r\n", "\n").replace('\r', "\n"), None);
    for delimiter in DELIMITERS {
        match sheet::find_header(&Vec::from_iter(records(&text, delimiter).take(TITLE_RECORDS))) {
            Ok(header) => {
                sheet::read(&Vec::from_iter(records(&text, delimiter)), header, rows);
                return Ok(());
            }
            Err(why) => nearest = nearest.or(why),
        }
    }
    Err(sheet::no_header(nearest))
}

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
            place: Place::line(start.line() as usize + blank_lines),
            cells: cells.iter().map(sheet::clean).collect(),
            runs_on: raw.trim().contains('\n') && raw.matches('"').count() % 2 == 1,
        })
    });
    all.filter(|record| record.cells.iter().any(|cell| !cell.is_empty()))
}

pub(crate) fn write(rows: &[Declaration]) -> String {
    let keys: BTreeSet<_> = rows.iter().flat_map(|row| row.expectation.labels.keys()).collect();
    let known = Known::ALL.map(|known| known.name().to_owned());
    let header = known.into_iter().chain(keys.iter().map(|key| heading_of(key)));
    let line = |Declaration { nodes, expectation: expected, .. }: &Declaration| {
        let number = |count: Option<u32>| count.map(|count| count.to_string()).unwrap_or_default();
        let known = [
            hostlist::fold(nodes),
            number(Some(expected.gpus).filter(|&gpus| gpus > 0)),
            number(expected.ports),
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
