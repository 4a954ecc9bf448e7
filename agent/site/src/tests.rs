use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use gpufarm_model::{Observation, Outcome};
use proptest::prelude::*;

use super::*;

const HEAD: &str = "scope = 'device'\ntimeout = '1m'\n";
const BY_CODE: &str = "command = ['t', '{id}']\noutcome = { from = 'exit-code', fail = [1] }\n";
const BY_XML: &str = "command = ['t', '{id}', '{report}']\noutcome.from = 'xml'\n";
const BY_PATTERNS: &str = "command = ['t', '{id}']
    outcome = { from = 'patterns', pass = '^OK$', fail = 'FAILED' }
    metrics = [{ name = 'speed', better = 'higher', pattern = 'speed (\\S+)' }]\n";
const PASSING: &str =
    r#"<testsuites failures="0"><testsuite><testcase name="a"/></testsuite></testsuites>"#;

fn parse(text: &str) -> Result<SiteTest, String> {
    SiteTest::parse("site/t".parse().unwrap(), text).map_err(|error| error.to_string())
}

fn exit(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code << 8)
}

fn judge(declaration: &str, output: &str, status: ExitStatus) -> Observation {
    let test = parse(declaration).unwrap();
    let mut transcript = Transcript::new(&test);
    output.lines().for_each(|line| transcript.hear(line));
    transcript.judge(status, Ok(output.into()))
}

fn outcome(body: &str, output: &str, code: i32) -> Outcome {
    judge(&format!("{HEAD}{body}"), output, exit(code)).outcome
}

#[test]
fn only_the_declared_exit_codes_blame_the_hardware() {
    let outcomes = [0, 1, 2, 127].map(|code| outcome(BY_CODE, "", code));
    assert_eq!(outcomes, [Outcome::Pass, Outcome::Fail, Outcome::Error, Outcome::Error]);
}

#[test]
fn a_death_is_the_devices_unless_it_came_from_outside_or_the_test_is_node_wide() {
    let died = |head: &str, signal| {
        judge(&format!("{head}{BY_CODE}"), "", ExitStatus::from_raw(signal)).outcome
    };
    assert_eq!([died(HEAD, 6), died(HEAD, 9)], [Outcome::Crash, Outcome::Error]);
    assert_eq!(died(&HEAD.replace("device", "node"), 6), Outcome::Fail);
}

#[test]
fn patterns_pass_only_a_clean_exit_with_its_line_and_every_figure() {
    for (output, code, expected) in [
        ("speed 5\nOK\r", 0, Outcome::Pass),
        ("speed 5\nFAILED\nOK", 0, Outcome::Fail),
        ("speed 5\nOK", 1, Outcome::Error),
        ("speed 5", 0, Outcome::Error),
        ("OK", 0, Outcome::Error),
        ("speed nan\nspeed 5\nOK", 0, Outcome::Error),
        ("", 0, Outcome::Error),
    ] {
        assert_eq!(outcome(BY_PATTERNS, output, code), expected, "{output:?}");
    }
    let seen = judge(&format!("{HEAD}{BY_PATTERNS}"), "speed 7\nspeed 5\nspeed 6\nOK", exit(0));
    assert_eq!(seen.metrics["speed"], 5.0);
}

#[test]
fn a_report_passes_only_whole_and_with_a_test_that_ran() {
    let suite = |inside| format!("<testsuite>{inside}</testsuite>");
    for (xml, code, expected) in [
        (PASSING.into(), 0, Outcome::Pass),
        (suite("<testcase/><testcase><skipped/></testcase>"), 0, Outcome::Pass),
        (suite("<testcase/><testcase><failure/></testcase>"), 0, Outcome::Fail),
        (PASSING.into(), 1, Outcome::Error),
        (PASSING.replace('0', "1"), 0, Outcome::Error),
        (suite("<testcase/><testcase><error/></testcase>"), 0, Outcome::Error),
        (suite(r#"<testcase status="notrun"/><testcase><skipped/></testcase>"#), 0, Outcome::Error),
        (suite(""), 0, Outcome::Error),
        ("<html><testcase/></html>".into(), 0, Outcome::Error),
    ] {
        assert_eq!(outcome(BY_XML, &xml, code), expected, "{xml}");
    }
    assert!((0..PASSING.len()).all(|end| outcome(BY_XML, &PASSING[..end], 0) == Outcome::Error));
}

#[test]
fn blanks_are_filled_once_and_a_shells_variables_are_not() {
    let body = BY_CODE.replace("'{id}'", "'${id} {id}{count}'");
    let command =
        parse(&format!("{HEAD}{body}")).unwrap().command(|blank| format!("{{pci}}{blank:?}"));
    assert_eq!(Vec::from_iter(command.get_args()), ["${id} {pci}Id{pci}Count"]);
}

#[test]
fn other_braces_reach_the_command() {
    let body = BY_CODE.replace("'{id}'", r#"'{{print}} {{id}} {print $1} {"a": {id}} x{2} {}'"#);
    let command = parse(&format!("{HEAD}{body}")).unwrap().command(|_| "7".into());
    assert_eq!(Vec::from_iter(command.get_args()), [r#"{print} {id} {print $1} {"a": 7} x{2} {}"#]);
}

#[test]
fn each_slip_in_a_declaration_is_named() {
    for (body, old, new, told) in [
        (BY_CODE, "{id}", "{idx}", "line 3: there is no placeholder {idx}"),
        (BY_CODE, "{id}", "{id} {PCI}", "nearest is \"{pci}\""),
        (BY_CODE, "{id}", "{id} { count }", "no placeholder { count }"),
        (BY_CODE, "{id}", "{id} {gpu-0}", "write {{gpu-0}}"),
        (BY_CODE, "{id}", "{{id}}", "not told its device"),
        (BY_CODE, "{id}", "0", "not told its device"),
        (BY_CODE, "timeout", "timout", "nearest is \"timeout\""),
        (BY_CODE, "timeout = '1m'", "", "give a `timeout`"),
        (BY_CODE, "[1]", "[0]", "and not 0"),
        (BY_CODE, "exit-code", "exit", "exit-code"),
        (BY_XML, "{report}", "out.xml", "need each other"),
        (BY_PATTERNS, "^OK$", ".*", "matches an empty line"),
        (BY_PATTERNS, "^OK$", "(", "no regular expression"),
        (BY_PATTERNS, "(\\S+)", "\\S+", "one (group)"),
    ] {
        let error = parse(&format!("{HEAD}{body}").replace(old, new)).unwrap_err();
        assert!(error.contains(told), "{error}");
    }
}

#[test]
fn the_shipped_examples_are_sound_and_pass_no_silence() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/site-tests");
    let files: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!files.is_empty());
    for path in files {
        let seen = judge(&std::fs::read_to_string(&path).unwrap(), "", exit(0));
        assert_eq!(seen.outcome, Outcome::Error, "{path:?}");
    }
}

#[test]
fn the_examples_know_their_tools_lines() {
    let nccl = include_str!("../../../deploy/site-tests/nccl-all-reduce.toml");
    let dcgm = include_str!("../../../deploy/site-tests/dcgm-diag.toml");
    for (declaration, output, expected) in [
        (nccl, "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 95.3 ", Outcome::Pass),
        (nccl, "# Out of bounds values : 50 FAILED", Outcome::Fail),
        (dcgm, "| software | Pass |\n| memory | Pass |", Outcome::Pass),
        (dcgm, "| Denylist | Pass |\n| GPU Memory | Skip - All |", Outcome::Error),
        (dcgm, "| GPU Memory | Pass - All |\n| PCIe | Fail - All |", Outcome::Fail),
    ] {
        assert_eq!(judge(declaration, output, exit(0)).outcome, expected, "{output}");
    }
}

proptest! {
    #[test]
    fn no_damage_to_a_declaration_or_a_report_panics(at in 0..80_usize, slip in "\\PC{0,4}") {
        let damaged = |text: &str| format!("{}{slip}{}", &text[..at], &text[at + 1..]);
        parse(&damaged(&format!("{HEAD}{BY_PATTERNS}"))).ok();
        prop_assert_ne!(outcome(BY_XML, &damaged(PASSING), 1), Outcome::Pass);
    }
}
