//! Writing CSV that a spreadsheet shows as text, and never computes.

use gpufarm_model::text::printable;

/// What begins a formula, and the apostrophe that disarms one.
const GUARDED: [char; 5] = ['=', '+', '-', '@', '\''];

/// One line of CSV.
pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut format = csv::WriterBuilder::new();
    // Where semicolons separate cells, one that is left bare could start a formula. The writer
    // quotes each cell that holds its mark for comments.
    let mut writer = format.comment(Some(b';')).buffer_capacity(512).from_writer(Vec::new());
    let write = || {
        for cell in cells {
            match printable(cell.as_ref().trim()) {
                text if text.starts_with(GUARDED) => writer.write_field(format!("'{text}")).ok()?,
                text => writer.write_field(&*text).ok()?,
            }
        }
        writer.write_record(None::<&[u8]>).ok()?;
        String::from_utf8(writer.into_inner().ok()?).ok()
    };
    write().expect("text can be written to memory")
}

/// A cell without the apostrophe that [`line`] put before it.
pub(crate) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(GUARDED)).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_or_an_escape_code() {
        let cells = ["=1+1", " @a", "\t-2", "a;=b", "say \"x\"", "\u{1b}[2J\n+", "8"];
        assert_eq!(line(cells), "'=1+1,'@a,'-2,\"a;=b\",\"say \"\"x\"\"\",\\u{1b}[2J\\n+,8\n");
    }
}
