//! Properties of the model's parsers: what is written reads back, and no text makes one panic.
//! Hostlists and inventories have theirs beside them.

#![allow(clippy::unwrap_used)]

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use gpufarm_model::*;
use proptest::prelude::*;

/// Mostly the characters that our syntaxes give a meaning, which random text would seldom hit.
fn typed() -> impl Strategy<Value = String> {
    prop_oneof![
        "(?s).{0,12}",
        "[0-9a-fx:.=*?!/_^+ \\[\\]é-]{0,14}",
        "(res-|0x)?[0-9]{1,22} ?(\\^[0-9]{1,3}|\\.[0-9]{1,22})?(ms|s|m|h|d|y|B|KiB|TiB|e9)?",
        "[0-9]{4}-[01][0-9]-[0-3][0-9]([T ][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{0,12})?Z?)?",
    ]
}

/// Text is refused by name, or gives a value whose own text gives it again.
fn settles<T: FromStr<Err = Invalid> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse(), Ok(value)),
        Err(error) => assert!(error.to_string().contains(" is not a valid "), "{error}"),
    }
}

fn param(value: impl ToString) -> Params {
    Params::from_iter([("p", value.to_string())])
}

/// Lines of profiles, some of them wrong.
fn profile_text() -> impl Strategy<Value = String> {
    let key = "match|duration|timeout|required|params\\.n|limits\\.peer_gap|least|metric|mtach|é";
    let value = "'[a-z*/\\[]{0,5}'|'[0-9]{1,12}[smd]'|-?[0-9]{1,20}|true|nan|\\[\\]|\\{\\}|.{0,4}";
    let pair = (key, value).prop_map(|(key, value)| format!("{key} = {value}"));
    let line = prop_oneof![3 => pair, 1 => "\\[\\[(cases|floors)\\]\\]"];
    prop::collection::vec(line, 0..4)
        .prop_map(|lines| format!("[[cases]]\nmatch = 'a'\n{}", lines.join("\n")))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn any_text_is_refused_or_settles(text in typed()) {
        settles::<NodeName>(&text);
        settles::<DeviceId>(&text);
        settles::<CaseName>(&text);
        settles::<RunId>(&text);
        settles::<ResultId>(&text);
        settles::<Seed>(&text);
        settles::<PciAddress>(&text);
        settles::<Pattern>(&text);
        settles::<Outcome>(&text);
    }

    #[test]
    fn a_name_is_safe_in_a_path_and_a_shell(text in typed()) {
        if let Ok(name) = text.parse::<NodeName>() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            prop_assert!(name.as_str().chars().all(is_plain) && !text.starts_with(['.', '-']));
        }
    }

    #[test]
    fn ids_and_addresses_read_back(number: u64, domain: u32, bus: u8, device: u8, function: u8) {
        prop_assert_eq!(ResultId(number).to_string().parse(), Ok(ResultId(number)));
        prop_assert_eq!(format!(" {number:#x} ").parse(), Ok(Seed(number)));
        let address = PciAddress { domain, bus, device, function };
        prop_assert_eq!(address.to_string().to_uppercase().parse(), Ok(address));
    }

    #[test]
    fn a_word_reads_in_any_case(gauge in prop::sample::select(Gauge::ALL)) {
        prop_assert_eq!(format!(" {gauge}\r").to_uppercase().parse(), Ok(gauge));
    }

    #[test]
    fn a_pair_splits_at_its_first_equals_sign(key in "[a-zé/.]{1,9}", value in "[a-z=é,]{0,9}") {
        prop_assert_eq!(format!(" {key} ={value} ").parse(), Ok(Label { key, value }));
    }

    #[test]
    fn a_quota_has_a_label_or_none_and_never_zero_nodes(label in "[a-z]{1,5}", nodes: u32, text in typed()) {
        let read = format!("{label}={nodes}").parse().ok();
        prop_assert_eq!(read, (nodes > 0).then_some(Quota { label: Some(label), nodes }));
        if let Ok(Quota { label, nodes }) = text.parse() {
            prop_assert!(nodes > 0 && label.as_deref() != Some(""));
        }
    }

    #[test]
    fn a_pattern_picks_the_cases_below_it_and_no_namesake(suite in "[a-z]{1,6}", rest in "[a-z/+-]{1,9}") {
        let pattern: Pattern = suite.parse().unwrap();
        let names = |case: String| pattern.names(&case.parse().unwrap());
        let (below, namesake) = (format!("{suite}/{rest}"), format!("{suite}x/{rest}"));
        prop_assert!(names(below) && !names(namesake));
    }

    #[test]
    fn a_duration_reads_back_to_two_figures(millis in 0..10_u64.pow(11), scale in 0..10_u32) {
        let duration = Duration::from_millis(millis / 10_u64.pow(scale));
        let read = parse_duration(&format_duration(duration)).unwrap();
        prop_assert!(read.abs_diff(duration) <= duration / 10, "{read:?}");
    }

    #[test]
    fn any_duration_or_time_that_is_taken_can_be_added_and_shown(text in typed()) {
        if let Ok(duration) = parse_duration(&text) {
            prop_assert!(duration.as_secs() < 11 * 366 * 86_400);
        }
        if let Ok(time) = parse_time(&text, |ago| Timestamp(1 << 41) - ago) {
            let again = parse_time(&time.to_string(), |_| unreachable!());
            prop_assert_eq!(again, Ok(Timestamp(time.0 / 1000 * 1000)));
        }
    }

    #[test]
    fn sizes_and_counts_are_exact_or_refused(number: u64, shift in 0..64_u32, unit in 0..5_u32, power in 0..70_u32) {
        let (number, name) = (number >> shift, ["B", "kib", " MiB", "GIB", "TiB"][unit as usize]);
        let bytes = param(format!("{number}{name}")).bytes("p").ok();
        prop_assert_eq!(bytes, (u128::from(number) << (10 * unit)).try_into().ok());
        prop_assert_eq!(param(format!("2^{power}")).count("p").ok(), (1_u128 << power).try_into().ok());
    }

    #[test]
    fn a_value_that_its_spec_takes_is_one_that_a_case_can_read(text in typed()) {
        let (takes, params) = (|kind| ParamSpec::new("p", kind, "", "").check(&text).is_ok(), param(&text));
        prop_assert_eq!(takes(ParamKind::Count), params.count("p").is_ok());
        prop_assert_eq!(takes(ParamKind::Bytes), params.bytes("p").is_ok());
        prop_assert_eq!(takes(ParamKind::Duration), params.duration("p").is_ok());
        prop_assert_eq!(takes(ParamKind::Number), params.number("p").is_ok_and(f64::is_finite));
    }

    #[test]
    fn a_profile_fares_alike_as_windows_saves_it(text in profile_text()) {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        prop_assume!(!text.contains('\r'));
        let shown = |text| Profile::parse(text).map(|profile| format!("{profile:?}")).ok();
        prop_assert_eq!(shown(&saved), shown(&text));
    }
}
