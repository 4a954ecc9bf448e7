//! Reads the files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use gpufarm_pki::JoinToken;

use crate::exit::{Failure, Result};

/// The text of a file of at most `max` bytes. A byte-order mark picks its encoding.
pub fn read_text(path: &Path, what: &str, max: u64) -> Result<String> {
    decode(path, what, &read_bytes(path, what, max)?, UTF_8)
}

/// Reads a file that a spreadsheet may have saved in one of Windows's encodings.
pub fn read_sheet(path: &Path, what: &str, max: u64) -> Result<String> {
    decode_sheet(path, what, &read_bytes(path, what, max)?)
}

pub fn decode_sheet(path: &Path, what: &str, bytes: &[u8]) -> Result<String> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    // An inventory has few letters to go by, so a Western domain tips the scale to Windows-1252.
    decode(path, what, bytes, detector.guess(Some(b"de"), Utf8Detection::Allow))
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

fn unreadable(path: &Path, what: &str, why: &dyn std::fmt::Display) -> Failure {
    Failure::input(format!("cannot read the {what} {}: {why}", path.display()))
}

pub fn read_bytes(path: &Path, what: &str, max: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, what, &error))?;
    if bytes.len() as u64 > max {
        let why = format!("it is larger than {}", gpufarm_model::format_bytes(max));
        return Err(unreadable(path, what, &why));
    }
    Ok(bytes)
}

fn decode(path: &Path, what: &str, bytes: &[u8], encoding: &'static Encoding) -> Result<String> {
    let refuse = |why: &dyn std::fmt::Display| unreadable(path, what, why);
    match encoding.decode(bytes) {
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

    #[test]
    fn a_sheet_in_windows_1252_reads_as_it_was_typed() {
        for cell in [
            "Zürich",
            "São Paulo",
            "Besançon",
            "España",
            "Tromsø",
            "Malmö",
            "Þórshöfn",
            "Città",
            "H100\u{a0}SXM",
            "r1–r2",
            "19°",
            "5 €",
            "“a”",
            "é",
        ] {
            let text = format!("node,gpus,site\r\ng1,8,{cell}\r\n");
            assert_eq!(read_back(&encoding_rs::WINDOWS_1252.encode(&text).0).as_ref(), Some(&text));
            assert_eq!(read_back(text.as_bytes()), Some(text));
        }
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
