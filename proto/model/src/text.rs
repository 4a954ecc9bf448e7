//! Helpers for the messages that people read.

use std::borrow::Cow;

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The work grows with the length, and no name is as long as this.
    let typed = typed[..typed.floor_char_boundary(256)].to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // Edit distance finds swapped letters, and Jaro-Winkler finds abbreviations.
        strsim::normalized_damerau_levenshtein(&typed, &name) + strsim::jaro_winkler(&typed, &name)
    };
    let scored = known.into_iter().map(|name| (likeness(name), name));
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// ` (the nearest is "x")`, or nothing when there are no candidates.
pub fn nearest_hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|name| format!(" (the nearest is {name:?})")).unwrap_or_default()
}

/// Cuts `text` to at most `limit` bytes, and marks the cut.
pub fn clip(text: &mut String, limit: usize) {
    const MARK: &str = " [cut]";
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(MARK.len())));
        text.push_str(MARK);
    }
}

/// Spells out whatever a terminal would act on instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_plain_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// `1 node`, `2 nodes`.
pub fn counted<N: std::fmt::Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    let plural = if count == N::from(1) { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Cuts `text` to its last `limit` bytes or fewer.
pub fn keep_end(text: &mut String, limit: usize) {
    text.drain(..text.ceil_char_boundary(text.len().saturating_sub(limit)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_name_behind_a_slip() {
        let known = ["printf", "sort", "rng", "nonuniform"];
        for (typed, meant) in [("srot", "sort"), ("RGN", "rng"), ("non-uniform", "nonuniform")] {
            assert_eq!(nearest(typed, known), Some(meant));
        }
    }

    #[test]
    fn clips_between_characters() {
        let mut text = "é".repeat(20);
        clip(&mut text, 11);
        assert_eq!(text, "éé [cut]");
    }

    #[test]
    fn escape_codes_become_text() {
        assert_eq!(printable("a\u{1b}[2J\nb"), "a\\u{1b}[2J\\nb");
    }
}
