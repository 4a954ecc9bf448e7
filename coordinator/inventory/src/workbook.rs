//! An inventory as an .xlsx workbook.

use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use gpufarm_model::file::FileError;

use crate::sheet::{self, Record};
use crate::{Place, Rows};

/// With the empty ones between them, which a small file can have billions of.
const MAX_CELLS: usize = 4_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
/// A spreadsheet keeps fifteen digits of a number, and makes zeros of the rest.
const EXACT_BELOW: f64 = 1e15;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

fn unreadable(error: XlsxError) -> FileError {
    FileError(format!("it is no workbook that can be read ({error}): save it as .xlsx or as CSV"))
}

pub(crate) fn read(bytes: &[u8], rows: &mut Rows) -> Result<(), FileError> {
    let mut workbook: Workbook<'_> = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|it| it.typ == SheetType::WorkSheet && it.visible == SheetVisible::Visible);
    let (mut has_header, mut nearest) = (false, None);
    for sheet in sheets {
        let records = records(&mut workbook, &sheet.name)?;
        match sheet::find_header(&records) {
            Ok(header) => {
                has_header = true;
                sheet::read(&records, header, rows);
            }
            Err(why) => nearest = nearest.or(why),
        }
    }
    if has_header { Ok(()) } else { Err(sheet::no_header(nearest)) }
}

fn records(workbook: &mut Workbook<'_>, sheet: &str) -> Result<Vec<Record>, FileError> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let (mut records, mut cell_count, mut text_bytes) = (Vec::<Record>::new(), 0, 0);
    while let Some(cell) = cells.next_cell().map_err(unreadable)? {
        let ((row, column), text) = (cell.get_position(), sheet::clean(&text(cell.get_value())));
        let (line, column) = (row as usize + 1, column as usize);
        if text.is_empty() {
            continue;
        }
        let record = match records.last_mut().filter(|last| last.place.line == line) {
            Some(record) => record,
            None => {
                let place = Place { sheet: Some(sheet.into()), line };
                records.push_mut(Record { place, cells: Vec::new(), runs_on: false })
            }
        };
        let width = record.cells.len().max(column + 1);
        cell_count += width - record.cells.len();
        text_bytes += text.len();
        if cell_count > MAX_CELLS || text_bytes > MAX_TEXT_BYTES {
            return Err(record
                .place
                .error("the sheet is too large: keep only the inventory in it"));
        }
        record.cells.resize(width, String::new());
        record.cells[column] = text;
    }
    Ok(records)
}

fn text(cell: &DataRef<'_>) -> String {
    match cell {
        DataRef::Float(number) if number.abs() >= EXACT_BELOW => format!("{number:.2E}"),
        DataRef::DateTime(date) if date.is_datetime() => {
            let (year, month, day, ..) = date.to_ymd_hms_milli();
            format!("{year}-{month:02}-{day:02}")
        }
        other => calamine::Data::from(other.clone()).to_string(),
    }
}
