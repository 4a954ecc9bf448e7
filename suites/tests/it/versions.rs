//! A case's version rises when its kernels change, so that no pass of a weaker test counts.
//!
//! `versions.txt` has a line for each case: its name, its version and a digest of its kernels' source.

use std::collections::BTreeMap;
use std::{env, fs};

use gpufarm_kernels::{Backend, DeviceKind, Target, Vendor};
use gpufarm_suites::framework::Case;

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/versions.txt");

/// Each case's version and digest, by its name.
type Versions = BTreeMap<String, (u32, String)>;

/// One device for each path that a case's choice of kernels can take.
fn targets() -> Vec<Target> {
    let hip = ["sm_80", "sm_90", "sm_100", "gfx90a", "gfx942", "gfx1100"].map(Target::hip);
    let opencl = hip.clone().map(|target| Target { backend: Backend::OpenCl, ..target });
    let cpu = Target {
        vendor: Vendor::Other,
        kind: DeviceKind::Cpu,
        architecture: String::new(),
        non_uniform_groups: true,
        ..opencl[0].clone()
    };
    hip.into_iter().chain(opencl).chain([cpu]).collect()
}

/// Line comments and layout do not count.
fn digest(case: &Case, targets: &[Target]) -> String {
    let mut hasher = blake3::Hasher::new();
    for target in targets {
        for program in case.programs_for(target) {
            let text = program.text(target);
            let code = text.lines().map(|line| line.split("//").next().unwrap_or_default());
            hasher.update(code.flat_map(str::split_whitespace).collect::<String>().as_bytes());
        }
    }
    hasher.finalize().to_hex()[..16].into()
}

fn parse(text: &str) -> Versions {
    let entry = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, version, digest] => {
            (name.into(), (version.parse().expect("a number"), digest.into()))
        }
        _ => panic!("{RECORD} has the malformed line {line:?}"),
    };
    text.lines().map(entry).collect()
}

/// The cases that differ from their record without having a later version.
fn changed_silently<'a>(recorded: &Versions, current: &'a Versions) -> Vec<&'a str> {
    let is_silent = |(name, now): &(&String, &(u32, String))| {
        recorded.get(*name).is_some_and(|then| then != *now && now.0 <= then.0)
    };
    current.iter().filter(is_silent).map(|(name, _)| name.as_str()).collect()
}

#[test]
fn a_case_whose_kernels_change_has_a_later_version() {
    let targets = targets();
    let entry =
        |case: &Case| (case.spec().name.to_string(), (case.spec().version, digest(case, &targets)));
    let current: Versions = gpufarm_suites::cases().iter().map(entry).collect();
    let recorded = parse(&fs::read_to_string(RECORD).expect("read the record"));

    let changed = changed_silently(&recorded, &current);
    assert!(
        changed.is_empty(),
        "the kernels of {changed:?} have changed: raise `Case::version`, and run `make promise`. \
         For a version that was never released, delete its line from {RECORD} instead."
    );
    if env::var_os("PROMISE").is_some() {
        let line = |(name, (version, digest))| format!("{name} {version} {digest}\n");
        let lines: String = current.into_iter().map(line).collect();
        return fs::write(RECORD, lines).expect("write the record");
    }
    assert!(recorded == current, "a case or a version is new: run `make promise`");
}

#[test]
fn only_a_change_that_keeps_or_lowers_the_version_is_refused() {
    let recorded = parse("same 1 aa\nedited 1 aa\nraised 1 aa\nlowered 2 aa");
    let current = parse("same 1 aa\nedited 1 bb\nraised 2 bb\nlowered 1 aa\nnew 1 cc");
    assert_eq!(changed_silently(&recorded, &current), ["edited", "lowered"]);
}
