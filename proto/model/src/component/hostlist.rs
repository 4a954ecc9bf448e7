//! Slurm's hostlists, such as `gpu[001-064,100]`: reading them with a size limit, and writing them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::{Invalid, NodeName};

pub const MAX_NAMES: u64 = 100_000;
const EXAMPLE: &str = "as in gpu[001-064,100]";

/// Numbers that are all padded with zeros to one width.
struct Span {
    numbers: RangeInclusive<u64>,
    width: usize,
}

enum Part<'a> {
    Text(&'a str),
    Numbers(Vec<Span>),
}

/// The distinct names in a hostlist. Its size is checked before any name is made.
pub fn expand(list: &str) -> Result<BTreeSet<NodeName>, Invalid> {
    let refuse = |hint: String| Invalid::new("hostlist", list, hint);
    let items: Vec<_> =
        split_items(list).map(parse_item).collect::<Result<_, _>>().map_err(refuse)?;
    match items.iter().map(|parts| size(parts)).fold(0, u64::saturating_add) {
        0 => return Err(refuse(format!("name at least one node, {EXAMPLE}"))),
        1..=MAX_NAMES => {}
        _ => return Err(refuse("it holds over 100,000 names: narrow its ranges".into())),
    }
    items.iter().flat_map(|parts| names(parts)).map(|name| name.parse()).collect()
}

/// Splits at the commas and white space outside brackets.
fn split_items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|item| !item.is_empty())
}

fn parse_item(mut rest: &str) -> Result<Vec<Part<'_>>, String> {
    let unpaired = || format!("its brackets do not pair up, {EXAMPLE}");
    let mut parts = Vec::new();
    let mut shortest = 0;
    while !rest.is_empty() {
        let (text, bracketed) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        if text.contains(']') {
            return Err(unpaired());
        }
        parts.push(Part::Text(text));
        shortest += text.len() + usize::from(!bracketed.is_empty());
        if shortest > 253 {
            return Err("a name in it is longer than 253 characters".into());
        }
        let Some(bracketed) = bracketed.strip_prefix('[') else { break };
        let (inside, after) = bracketed.split_once(']').ok_or_else(unpaired)?;
        parts.push(Part::Numbers(inside.split(',').map(parse_span).collect::<Result<_, _>>()?));
        rest = after;
    }
    Ok(parts)
}

fn parse_span(text: &str) -> Result<Span, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (low.trim(), high.trim());
    let number = |digits: &str| {
        let plain = digits.len() <= 18 && digits.bytes().all(|byte| byte.is_ascii_digit());
        let number = digits.parse::<u64>().ok().filter(|_| plain);
        number.ok_or_else(|| format!("{text:?} is no number or range, {EXAMPLE}"))
    };
    let numbers = number(low)?..=number(high)?;
    if numbers.is_empty() {
        return Err(format!("the range {text} runs backwards: write {high}-{low}"));
    }
    Ok(Span { numbers, width: low.len() })
}

fn size(parts: &[Part<'_>]) -> u64 {
    let length = |span: &Span| span.numbers.end() - span.numbers.start() + 1;
    let choices = parts.iter().map(|part| match part {
        Part::Text(_) => 1,
        Part::Numbers(spans) => spans.iter().map(length).fold(0, u64::saturating_add),
    });
    choices.fold(1, u64::saturating_mul)
}

fn names(parts: &[Part<'_>]) -> Vec<String> {
    parts.iter().fold(vec![String::new()], |stems, part| match part {
        Part::Text(text) => stems.into_iter().map(|stem| stem + text).collect(),
        Part::Numbers(spans) => {
            let numbers = || spans.iter().flat_map(|s| s.numbers.clone().map(|n| (n, s.width)));
            let named = |stem| numbers().map(move |(n, width)| format!("{stem}{n:0width$}"));
            stems.iter().flat_map(named).collect()
        }
    })
}

/// Writes names as a hostlist, folding the last number of each.
pub fn fold<'a>(nodes: impl IntoIterator<Item = &'a NodeName>) -> String {
    // Ordering digits by length first makes 9 precede 10, and keeps each padded width together.
    let mut groups = BTreeMap::<(&str, &str), BTreeSet<(usize, &str)>>::new();
    let mut items = BTreeSet::new();
    for name in nodes.into_iter().map(NodeName::as_str) {
        let through_digits = name.trim_end_matches(|c: char| !c.is_ascii_digit());
        let stem = through_digits.trim_end_matches(|c: char| c.is_ascii_digit());
        let (digits, tail) = (&through_digits[stem.len()..], &name[through_digits.len()..]);
        if (1..=18).contains(&digits.len()) {
            groups.entry((stem, tail)).or_default().insert((digits.len(), digits));
        } else {
            items.insert(name.to_owned());
        }
    }
    for ((stem, tail), numbers) in groups {
        let spans = fold_numbers(numbers.iter().map(|&(_, digits)| digits));
        items.insert(match numbers.len() {
            1 => format!("{stem}{spans}{tail}"),
            _ => format!("{stem}[{spans}]{tail}"),
        });
    }
    Vec::from_iter(items).join(",")
}

fn fold_numbers<'a>(sorted: impl Iterator<Item = &'a str>) -> String {
    let successor = |low: &str, high: &str| {
        high.parse().map(|n: u64| format!("{:0width$}", n + 1, width = low.len())).ok()
    };
    let mut spans: Vec<(&str, &str)> = Vec::new();
    for digits in sorted {
        match spans.last_mut() {
            Some((low, high)) if successor(low, high).as_deref() == Some(digits) => *high = digits,
            _ => spans.push((digits, digits)),
        }
    }
    let write =
        |(low, high): (&str, &str)| if low == high { low.into() } else { format!("{low}-{high}") };
    spans.into_iter().map(write).collect::<Vec<String>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expands_as_slurm_does() {
        for (list, names) in [
            ("a,b c", "a b c"),
            ("gpu[008-010,100]", "gpu008 gpu009 gpu010 gpu100"),
            ("r[0-1]_n[9-10]", "r0_n10 r0_n9 r1_n10 r1_n9"),
            ("n[1-2].dc,n1.dc", "n1.dc n2.dc"),
        ] {
            let expanded: Vec<_> = expand(list).unwrap().iter().map(NodeName::to_string).collect();
            assert_eq!(expanded.join(" "), names);
        }
    }

    #[test]
    fn refuses_with_the_cause() {
        for (list, told) in [
            ("gpu[1-", "do not pair"),
            ("gpu1]", "do not pair"),
            ("gpu[]", "no number"),
            ("gpu[a-c]", "no number"),
            ("gpu[9-1]", "write 1-9"),
            (",", "at least one"),
            ("n[0-100000]", "over 100,000"),
            ("a[0-999999999999]b[0-999999999999]", "over 100,000"),
            ("gpu*", "not a valid node name"),
        ] {
            let error = expand(list).unwrap_err().to_string();
            assert!(error.contains(told), "{error}");
        }
        assert_eq!(expand("n[1-100000]").unwrap().len(), 100_000);
    }

    #[test]
    fn folds_runs_of_numbers() {
        for list in ["gpu[001-064,100]", "head,n[8-12]", "n[1-2]-ib,x7"] {
            assert_eq!(fold(&expand(list).unwrap()), list);
        }
    }

    proptest! {
        #[test]
        fn folding_loses_and_invents_no_name(
            names in prop::collection::btree_set("[ab]{0,1}[0-2]{1,3}[x]{0,1}|[ab]{1,2}", 1..40)
        ) {
            let names: BTreeSet<NodeName> = names.iter().map(|name| name.parse().unwrap()).collect();
            prop_assert_eq!(expand(&fold(&names)), Ok(names));
        }

        #[test]
        fn whatever_expands_is_within_the_limit(list in "[ab0-9,\\[\\] é-]{0,24}") {
            prop_assert!(expand(&list).map_or(0, |names| names.len()) as u64 <= MAX_NAMES);
        }
    }
}
