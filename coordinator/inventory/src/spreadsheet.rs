//! Writing CSV that a spreadsheet shows as text, and never computes.

use gpufarm_model::text::printable;

/// What begins a formula, and the apostrophe that disarms one.
const GUARDED: [char; 5] = ['=', '+', '-', '@', '\''];

/// One line of CSV.
pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cell = |text: &str| {
        let text = printable(text.trim());
        let guard = if text.starts_with(GUARDED) { "'" } else { "" };
        // Where semicolons separate cells, one that is left bare could start a formula.
        if text.contains([',', ';', '"']) {
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        } else {
            format!("{guard}{text}")
        }
    };
    cells.into_iter().map(|text| cell(text.as_ref())).collect::<Vec<_>>().join(",") + "\n"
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
