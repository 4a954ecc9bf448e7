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
    let command = parse(&format!("{HEAD}{body}"))
        .unwrap()
        .command(0, |placeholder| format!("{{pci}}{placeholder:?}"));
    assert_eq!(Vec::from_iter(command.get_args()), ["${id} {pci}Id{pci}Count"]);
}

#[test]
fn other_braces_reach_the_command() {
    let body = BY_CODE.replace("'{id}'", r#"'{{print}} {{id}} {print $1} {"a": {id}} x{2} {}'"#);
    let command = parse(&format!("{HEAD}{body}")).unwrap().command(0, |_| "7".into());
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
        (BY_CODE, "timeout", "timout", "unknown field `timout`"),
        (BY_CODE, "timeout = '1m'", "", "give a `timeout`"),
        (BY_CODE, "[1]", "[0]", "and not 0"),
        (BY_CODE, "exit-code", "exit", "exit-code"),
        (BY_XML, "{report}", "out.xml", "need each other"),
        (BY_PATTERNS, "^OK$", ".*", "matches an empty line"),
        (BY_PATTERNS, "'^OK$'", "[]", "at least one pattern"),
        (BY_PATTERNS, "'FAILED'", "'FAILED', fail_codes = [0]", "must not list 0"),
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
    let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension() == Some("toml".as_ref())).collect();
    assert!(!files.is_empty());
    for path in files {
        let seen = judge(&std::fs::read_to_string(&path).unwrap(), "", exit(0));
        assert_eq!(seen.outcome, Outcome::Error, "{path:?}");
    }
}

#[test]
fn the_examples_know_their_tools_lines() {
    use Outcome::*;
    let nccl = include_str!("../../../deploy/site-tests/nccl-all-reduce.toml");
    let fabric = include_str!("../../../deploy/site-tests/fabric-nccl.toml");
    let mpirun = include_str!("../../../deploy/site-tests/fabric-mpirun.toml");
    let perftest = include_str!("../../../deploy/site-tests/fabric-ib-write.toml");
    let dcgm = include_str!("../../../deploy/site-tests/dcgm-diag.toml");
    let rvs = include_str!("../../../deploy/site-tests/rvs-gst.toml");
    let cts = include_str!("../../../deploy/site-tests/opencl-cts-basic.toml");
    let met = "[RESULT] [gst] [GPU:: 28851] GFLOPS 1300000 Target GFLOPS: 1215000 met: TRUE";
    let both = "| memory | Pass |\n|        | GPU0: Pass |\n| pcie | Pass |";
    for (declaration, output, code, expected) in [
        (nccl, "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 95.3 ", 0, Pass),
        (nccl, "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 0 ", 0, Error),
        (nccl, "# Out of bounds values : 50 FAILED", 1, Fail),
        (
            nccl,
            "n1: Test CUDA failure common.cu:9 'uncorrectable NVLink error detected during the execution'",
            2,
            Fail,
        ),
        (nccl, "n1: Test CUDA failure common.cu:9 'out of memory'", 2, Error),
        (
            fabric,
            "n1: Test NCCL failure common.cu:9 'remote process exited or there was a network error / '",
            3,
            Fail,
        ),
        (mpirun, "# Out of bounds values : 2 FAILED", 1, Fail),
        (
            perftest,
            " 65536      664644           0.00               92.48  \t\t   0.176388",
            0,
            Pass,
        ),
        (perftest, " Completion with error at client", 1, Fail),
        (perftest, "Couldn't connect to n1:18515", 1, Error),
        (
            fabric,
            "n1: Test NCCL failure common.cu:9 'invalid usage / network IB not found'",
            3,
            Error,
        ),
        (dcgm, both, 0, Pass),
        (dcgm, "| software | Pass |\n| memory | Pass |", 0, Error),
        (dcgm, &format!("{both}\n|        | GPU3: Skip |"), 0, Error),
        (dcgm, "| Denylist | Pass |\n| GPU Memory | Skip - All |", 0, Error),
        (dcgm, "| GPU Memory | Pass - All |\n| PCIe | Fail - All |", 226, Fail),
        (dcgm, "| PCIe | Pass - GPUs: 0, 1 |\n|      | Fail - GPU: 3 |", 226, Fail),
        (dcgm, "| Page Retirement/Row Remap | Fail |", 226, Fail),
        (
            dcgm,
            "| software | Fail |\n| Warning: GPU2 | SRAM Threshold Count: SRAM Threshold Count exc |",
            226,
            Fail,
        ),
        (
            dcgm,
            "| software | Fail |\n| Warning: GPU2 | Persistence Mode: Persistence mode for GPU 2 i |",
            226,
            Error,
        ),
        (dcgm, "+---+", 205, Fail),
        (rvs, met, 0, Pass),
        (rvs, &format!("{met}\nRVS-ERROR [GST] [gst] hipMalloc failed"), 0, Error),
        (rvs, &format!("{met}\nRVS-ERROR [GST]\n| gst | GST | \x1b[31mFAIL   \x1b[0m |"), 0, Fail),
        (cts, "PASSED 104 of 104 tests.", 0, Pass),
        (cts, "PASSED test.", 0, Error),
        (cts, "FAILED test.", 1, Fail),
        (cts, "FAILED 2 of 90 sub-tests.", 1, Fail),
    ] {
        assert_eq!(judge(declaration, output, exit(code)).outcome, expected, "{output}");
    }
}

#[test]
fn the_end_of_the_output_is_kept_unless_the_test_passes() {
    let (declaration, chatter) =
        (format!("{HEAD}{BY_CODE}"), "é chatter\n".repeat(50_000) + "the end");
    assert_eq!(judge(&declaration, &chatter, exit(0)).output(), None);
    for code in [1, 2] {
        let seen = judge(&declaration, &chatter, exit(code)).bounded();
        let output = seen.output().unwrap();
        assert!(output.ends_with("the end\n") && (65_530..=65_536).contains(&output.len()));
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
