//! Compares printed text with the lines that it should hold, in any order.

use std::collections::BTreeMap;

use gpufarm_model::Mismatch;

use crate::framework::Check;

/// How many times each line should appear. A line includes its newline.
pub type Expected = BTreeMap<String, usize>;

/// Names each line that was lost or repeated, and each stray, such as the halves of a torn one.
pub fn compare<'a>(
    check: &mut Check,
    expected: &Expected,
    lines: impl IntoIterator<Item = &'a str>,
) {
    let mut seen = BTreeMap::<&str, usize>::new();
    lines.into_iter().for_each(|line| *seen.entry(line).or_default() += 1);

    let mut tally = |line: &str, wanted: usize, found: usize| {
        let kind = match wanted {
            0 => "stray",
            _ if found < wanted => "lost",
            _ => "repeated",
        };
        let describe =
            || Mismatch::text(format_args!("copies of the {kind} line {line:?}"), wanted, found);
        check.that(found == wanted, describe);
    };
    for (line, &wanted) in expected {
        tally(line, wanted, seen.remove(line.as_str()).unwrap_or(0));
    }
    seen.into_iter().for_each(|(line, found)| tally(line, 0, found));
}

/// Cuts text before each `@` and after each newline, so that one device's unfinished line does
/// not spoil the next device's.
pub fn tagged_pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let ends = |(at, c)| match c {
            '\n' => Some(at + 1),
            '@' if at > 0 => Some(at),
            _ => None,
        };
        let piece;
        (piece, rest) = rest.split_at(rest.char_indices().find_map(ends).unwrap_or(rest.len()));
        (!piece.is_empty()).then_some(piece)
    })
}

/// The device that a piece names.
pub fn tag(piece: &str) -> Option<usize> {
    piece.strip_prefix('@')?.split_once(' ')?.0.parse().ok()
}

/// Whether `text` holds just the bytes of the expected lines, however they are ordered.
pub fn same_bytes<'a>(expected: impl IntoIterator<Item = &'a Expected>, text: &str) -> bool {
    let mut balance = [0isize; 256];
    for (line, &times) in expected.into_iter().flatten() {
        line.bytes().for_each(|byte| balance[usize::from(byte)] += times as isize);
    }
    text.bytes().for_each(|byte| balance[usize::from(byte)] -= 1);
    balance == [0; 256]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaints(text: &str) -> Vec<String> {
        let expected = Expected::from([("one\n".into(), 1), ("two\n".into(), 2)]);
        let mut check = Check::default();
        compare(&mut check, &expected, text.split_inclusive('\n'));
        check.mismatches.first.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn order_does_not_matter_and_all_else_does() {
        assert!(complaints("two\none\ntwo\n").is_empty());
        assert_eq!(
            complaints("two\ntwo\n"),
            [r#"copies of the lost line "one\n": expected 1, got 0"#]
        );
        assert!(complaints("one\none\ntwo\ntwo\n")[0].contains("repeated"));
        assert!(complaints("one\ntwo\ntwo")[1].contains(r#"stray line "two""#));
    }

    #[test]
    fn a_torn_line_leaves_its_neighbour_whole() {
        let pieces: Vec<_> = tagged_pieces("@0 it@1 item\nem\n").collect();
        assert_eq!(pieces, ["@0 it", "@1 item\n", "em\n"]);
        assert_eq!(pieces.into_iter().map(tag).collect::<Vec<_>>(), [Some(0), Some(1), None]);
    }

    proptest::proptest! {
        #[test]
        fn pieces_hold_all_of_the_text_and_one_tag_at_most(text in "[@0-9a é\n]{0,30}") {
            assert_eq!(tagged_pieces(&text).collect::<String>(), text);
            for piece in tagged_pieces(&text) {
                assert!(piece.rfind('@') <= Some(0) && (tag(piece).is_none() || piece.starts_with('@')));
            }
        }
    }
}
