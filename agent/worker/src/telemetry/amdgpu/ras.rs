//! amdgpu's error counters and bad pages, in a board's `ras` folder.

use std::collections::BTreeMap;

use gpufarm_model::{Gauge, Unread};

use crate::telemetry::sheet::{Answer, Miss, Sheet};
use crate::telemetry::sysfs::{Errno, SysPath, entry};

/// The memory controller's block, and its bit in the mask of features.
const UMC: &str = "umc";
const UMC_BIT: u64 = 1;
/// Only GFX, SDMA and MMHUB: the mask of an APU, or of a GPU that is joined to its CPU by xGMI.
const HOST_OWNS_MEMORY: u64 = 0xe;

/// What a board's model says of its counters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counters {
    /// It has ECC.
    Expected,
    /// Errors of its memory are the CPU's to report.
    OnHost,
    /// A virtual function has counters only if its host allows that.
    Virtual,
    Unknown,
}

pub fn read(ras: &SysPath, counters: Counters, sheet: &mut Sheet<'_>) {
    let features = ras.join("features").word();
    let mask = features.as_ref().and_then(|text| entry(text, "feature mask: 0x"));
    let mask = mask.and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let has_ecc = mask.map(|mask| mask & UMC_BIT != 0);
    let is_on_host =
        has_ecc != Some(true) && (counters == Counters::OnHost || mask == Some(HOST_OWNS_MEMORY));
    sheet.note(Gauge::MemoryErrorsOnHost, Some(is_on_host));
    sheet.note(Gauge::CoherentHostLink, Some(is_on_host));
    if !is_on_host && counters != Counters::Virtual {
        sheet.put(Gauge::EccOff, has_ecc.map(|is_on| !is_on).ok_or(Miss::Unsupported));
    }

    let blocks = blocks(ras);
    let lacks_umc = match counters {
        _ if is_on_host || blocks.get(UMC).is_some_and(Result::is_ok) => None,
        Counters::Virtual => Some(Miss::Unread(Unread::HostOnly)),
        _ if blocks.contains_key(UMC) => None,
        _ => has_ecc.unwrap_or(counters == Counters::Expected).then_some(Miss::MISSING),
    };
    let on_chip = |block: &str| !block.starts_with("xgmi") && !block.starts_with("pcie");
    for (gauge, kind) in [(Gauge::CorrectedErrors, "ce:"), (Gauge::UncorrectedErrors, "ue:")] {
        sheet.put(gauge, lacks_umc.map_or_else(|| sum(&blocks, kind, on_chip), Err));
    }
    // Older drivers, and most blocks, have no line for deferred errors.
    let has_line = |block: &str| matches!(&blocks[block], Ok(text) if text.contains("de:"));
    let deferred = sum(&blocks, "de:", |block| on_chip(block) && has_line(block));
    sheet.put(Gauge::DeferredErrors, deferred.and_then(|count| lacks_umc.map_or(Ok(count), Err)));
    for (gauge, kind) in [(Gauge::LinkErrors, "ce:"), (Gauge::LinkUncorrected, "ue:")] {
        sheet.put(gauge, sum(&blocks, kind, |block| block.starts_with("xgmi")));
    }
    bad_pages(ras, sheet);
}

/// The text of each block's counters. Their files are `aca_umc` and so on where the driver uses the
/// ACA banks, and otherwise `umc_err_count`.
fn blocks(ras: &SysPath) -> BTreeMap<String, Answer<String>> {
    let mut blocks = BTreeMap::new();
    for file in ras.list().unwrap_or_default() {
        let Some(block) = file.strip_prefix("aca_").or(file.strip_suffix("_err_count")) else {
            continue;
        };
        let text = match ras.join(&file).bytes() {
            // A block that the driver cannot query on this chip.
            Err(Errno(libc::EINVAL)) if block != UMC => continue,
            Err(errno) => Err(errno.into()),
            Ok(bytes) if bytes.starts_with(b"Query currently") => Err(Miss::Unread(Unread::Busy)),
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        };
        if file.starts_with("aca_") || !blocks.contains_key(block) {
            blocks.insert(block.to_owned(), text);
        }
    }
    blocks
}

/// A block that cannot be read makes the sum unknown, since a sum that dipped would seem to rise.
fn sum(
    blocks: &BTreeMap<String, Answer<String>>,
    kind: &str,
    wanted: impl Fn(&str) -> bool,
) -> Answer<f64> {
    let count = |text: &Answer<String>| {
        let count =
            entry(text.as_ref().map_err(|&miss| miss)?, kind).and_then(|it| it.parse::<u64>().ok());
        count.map(|count| count as f64).ok_or(Miss::UNKNOWN_FORMAT)
    };
    let counts =
        blocks.iter().filter(|(block, text)| wanted(block) && **text != Err(Miss::Unsupported));
    counts.map(|(_, text)| count(text)).reduce(|a, b| Ok(a? + b?)).unwrap_or(Err(Miss::Unsupported))
}

/// Each line ends with R for a page that is retired, P for one that is pending, or F for a failure.
fn bad_pages(ras: &SysPath, sheet: &mut Sheet<'_>) {
    let pages = super::optional(ras.join("gpu_vram_bad_pages").bytes());
    let pages = pages.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let count = |end| {
        let pages = pages.as_ref().map_err(|&miss| miss)?;
        Ok(pages.lines().filter(|line| line.contains(" : ") && line.trim().ends_with(end)).count())
    };
    sheet.put(Gauge::RetiredMemory, count("").map(|count| count as f64));
    sheet.put(Gauge::RemapPending, count(": P").map(|count| count > 0));
    sheet.put(Gauge::RemapFailed, count(": F").map(|count| count > 0));
}
