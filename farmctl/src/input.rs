//! Reads the files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;
use gpufarm_pki::JoinToken;

use crate::exit::{Failure, Result};

/// The text of a file of at most `most` bytes. A byte-order mark picks its encoding.
pub fn read_text(path: &Path, what: &str, most: u64) -> Result<String> {
    read(path, what, most, None)
}

/// Likewise, for a file that a spreadsheet may have saved in the encoding of Western Windows.
pub fn read_sheet(path: &Path, what: &str, most: u64) -> Result<String> {
    read(path, what, most, Some(encoding_rs::WINDOWS_1252))
}

/// A join token, or the file that holds one. No error repeats what may be a torn token.
pub fn read_token(given: &Path) -> Result<JoinToken> {
    let text = match given.to_str().map(str::trim) {
        _ if given.is_absolute() || given.exists() => read_text(given, "join token", 4096)?,
        Some(text) if text.starts_with(JoinToken::PREFIX) => text.to_owned(),
        _ => {
            return Err(Failure::input(
                "that is neither a join token nor a file in this folder: give all that \
                 `farmctl pki token` printed, or a file that holds it",
            ));
        }
    };
    Ok(text.parse()?)
}

fn read(path: &Path, what: &str, most: u64, other: Option<&'static Encoding>) -> Result<String> {
    let refuse = |why: &dyn std::fmt::Display| {
        Failure::input(format!("cannot read the {what} {}: {why}", path.display()))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > most {
        return Err(refuse(&format!("it is larger than {}", gpufarm_model::format_bytes(most))));
    }
    let encoding = other.filter(|_| str::from_utf8(&bytes).is_err()).unwrap_or(encoding_rs::UTF_8);
    match encoding.decode(&bytes) {
        (text, ..) if text.contains('\0') => {
            Err(refuse(&"it is not plain text: save it as UTF-8 text, or a workbook as CSV"))
        }
        (text, _, false) => Ok(text.into_owned()),
        (text, ..) => {
            let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
            Err(refuse(&format!("line {line} is not UTF-8: save the file in that encoding")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_back(bytes: &[u8]) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_sheet(file.path(), "file", 1 << 10).ok()
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(32))]

        #[test]
        fn text_reads_alike_in_each_encoding_that_has_a_mark(text in "\\PC{0,40}", noise: Vec<u8>) {
            let marked = format!("\u{feff}{text}");
            let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
            for bytes in [wide(u16::to_le_bytes), wide(u16::to_be_bytes), marked.clone().into_bytes()] {
                assert_eq!(read_back(&bytes).as_ref(), Some(&text));
            }
            assert!(read_back(&noise).is_none_or(|text| !text.contains('\0')));
        }
    }
}
