//! The site's own tests, as real commands under real agents.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gpufarm_testkit::{AmdSystem, Process, eventually, is_alive};

use super::*;

const FLAGS: &str = "--include-cpu --site-tests tests";
const BY_CODE: &str = "outcome = { from = 'exit-code', fail = [1] }";

/// Declares `site/NAME` as a script, which is given the device's index.
fn declare(farm: &Farm, name: &str, scope: &str, script: &str, rest: &str) {
    let timeout = if rest.contains("timeout") { "" } else { "timeout = '5m'" };
    let command = format!("['sh', '-c', '''{script}''', 'sh', '{{index}}']");
    let text = format!("scope = '{scope}'\ncommand = {command}\n{timeout}\n{rest}");
    farm.write(&format!("tests/{name}.toml"), &text);
}

/// The id that a script wrote to this file.
fn process_in(farm: &Farm, file: &str) -> u32 {
    let read = || fs::read_to_string(farm.folder().join(file)).ok()?.trim().parse().ok();
    eventually("the script to start", read)
}

#[test]
fn a_googletest_binary_is_judged_by_its_report_for_each_device() {
    let mut farm = farm(0, 0);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../dev/testkit/site_test.cpp");
    let mut compiler = Command::new("g++");
    compiler.args([source, "-o", "gtest", "-lgtest_main", "-lgtest"]).current_dir(farm.folder());
    Process::spawn(&mut compiler).wait().exits(0);
    for (name, filter) in
        [("all", "Device.*"), ("none", "Nothing"), ("skipped", "*More"), ("abrupt", "*Leaves")]
    {
        let text = format!(
            "\u{feff}scope = 'device'
            command = ['./gtest', '--gtest_filter={filter}', '--gtest_output=xml:{{report}}']
            env = {{ DEVICE = '{{index}}', SICK = '1' }}
            timeout = '5m'
            outcome.from = 'xml'
            metrics = [{{ name = 'speed', unit = 'GFLOP/s', better = 'higher', property = 'gflops' }}]"
        );
        farm.write(&format!("tests/{name}.toml"), &text.replace('\n', "\r\n"));
    }
    farm.add("@1", Runtimes::pocl(2), FLAGS);

    let run = submit(&farm, "--suite site/all rng/raw", 1);
    assert_eq!(counts(&run), "pass 3, fail 1");
    assert_eq!(states(&farm), ["unknown untested", "unhealthy site_test"]);
    farm.ctl("health @1").says("1 test failed, such as Device.AddsUp").says("hardware");
    assert!(results(&farm, &run).iter().any(|result| result["metrics"]["speed"] == 1250.5));
    for (name, why) in
        [("none", "ran no test"), ("skipped", "ran no test"), ("abrupt", "no report")]
    {
        farm.ctl(&format!("submit --suite site/{name}")).exits(3).says("2 error").says(why);
    }
}

#[test]
fn a_sites_figure_is_held_against_its_peers() {
    let mut farm = farm(0, 0);
    let rest = "outcome = { from = 'patterns', pass = 'done', fail = 'bad' }
        metrics = [{ name = 'speed', unit = 'GB/s', better = 'higher', pattern = 'at (\\d+)' }]";
    declare(&farm, "speed", "device", "echo done at $(( $1 == 4 ? 30 : 100 ))", rest);
    farm.add("@1", Runtimes::pocl(6), FLAGS);
    farm.ctl("submit --suite site");
    let slow: Vec<_> = states(&farm).iter().map(|state| state == "degraded slow").collect();
    assert_eq!(slow, [false, false, false, false, true, false]);
}

#[test]
fn a_node_wide_failure_marks_the_node_and_no_gpu() {
    let mut farm = farm(0, 0);
    declare(&farm, "fabric-ib", "node", "test $1 = 0,1 -o $1 = 1,0 && test -e mended", BY_CODE);
    farm.add("@1", Runtimes::pocl(2), FLAGS);
    farm.add("@2", Runtimes::pocl(1), "--include-cpu");
    farm.ctl("submit --suite site --no-triage").exits(1).says("does not declare this test");
    let node = &farm.json("health @1")["nodes"][0];
    assert_eq!(
        (&node["state"], &node["reasons"][0]["code"]),
        (&"unhealthy".into(), &"site_node_test".into())
    );
    assert_eq!(states(&farm), ["unknown untested"; 3]);

    farm.write("mended", "");
    submit(&farm, "--suite site/fabric rng/raw --nodes @1", 0);
    farm.ctl("qualify --suite site --nodes @1")
        .exits(0)
        .says("fabric between nodes was not checked");
    farm.ctl("qualify --suite site").exits(3);
    farm.ctl("qualify --suite rng/raw --nodes @1")
        .exits(0)
        .says("fabric between nodes was not checked");
    farm.ctl("report 2 --format html").exits(0).says("fabric between nodes was not checked");
}

#[test]
fn no_process_of_a_command_outlives_its_timeout_or_its_agent() {
    let mut farm = farm(0, 0);
    let script = |file| format!("setsid sh -c 'echo $$ > {file}; exec sleep 900' & wait");
    declare(&farm, "hang", "device", &script("first"), &format!("timeout = '3s'\n{BY_CODE}"));
    declare(&farm, "long", "device", &script("second"), BY_CODE);
    farm.add("@1", Runtimes::pocl(1), FLAGS);
    let flags = "--suite site/hang --case-timeout 1h --no-triage";
    farm.ctl(&format!("submit {flags}")).exits(1).says("command did not finish within 3s");
    assert!(!is_alive(process_in(&farm, "first")));

    detach(&farm, "--suite site/long");
    let stray = process_in(&farm, "second");
    farm.kill_agent("@1");
    eventually("the stray to be killed", || (!is_alive(stray)).then_some(()));
}

#[test]
fn what_keeps_a_command_from_testing_is_an_error_and_blames_nobody() {
    let mut farm = farm(0, 0);
    let by_patterns = "outcome = { from = 'patterns', pass = 'OK', fail = 'BAD' }";
    declare(&farm, "library", "device", "echo libfoo.so is missing >&2; exit 127", BY_CODE);
    declare(&farm, "line", "device", "echo OK; head -c 3000000 /dev/zero", by_patterns);
    declare(&farm, "stray", "device", "echo OK; sleep 900 &", by_patterns);
    declare(&farm, "slot", "device", "echo {pci}", BY_CODE);
    let absent = format!("scope = 'node'\ncommand = ['/nowhere']\ntimeout = '1m'\n{BY_CODE}");
    farm.write("tests/absent.toml", &absent);
    farm.add("@1", Runtimes::pocl(1), FLAGS);
    let told = [
        "libfoo.so is missing",
        "over 1 MiB",
        "outlived it",
        "PCI address",
        "cannot start /nowhere",
    ];
    told.into_iter()
        .fold(farm.ctl("submit --suite site").exits(3).says("5 error"), |ended, why| {
            ended.says(why)
        });
    assert_eq!(states(&farm), ["unknown untested"]);
    farm.ctl("submit --suite site --param x=1").exits(2).says("no selected case takes");
}

#[test]
fn a_gpu_is_named_to_its_command_in_each_way() {
    let mut farm = farm(0, 0);
    AmdSystem::new(&farm, "@1", 2);
    declare(&farm, "told", "device", "echo {id} {pci} {board} {count} > told-$1", BY_CODE);
    farm.add("@1", Runtimes::hip_stand_in(2), "--site-tests tests");
    submit(&farm, "--suite site", 0);
    let told = fs::read_to_string(farm.folder().join("told-1")).unwrap();
    assert_eq!(told, format!("{} {} 1 1\n", devices(&farm, "@1")[1], AmdSystem::slot(1)));
}

#[test]
fn run_and_suites_take_the_folder_and_a_bad_one_is_refused() {
    let farm = Farm::idle(FARMCTL);
    declare(&farm, "mine", "device", "true", &format!("about = 'Ours'\n{BY_CODE}"));
    farm.write("tests/._mine.toml", "\0");
    farm.ctl("suites --site-tests tests --suite site").exits(0).says("site/mine").says("Ours");
    farm.ctl_with(&Runtimes::pocl(1), &format!("run --name @1 --suite site {FLAGS}")).exits(0);

    farm.ctl("agent --site-tests gone").exits(2).says("cannot read the site's tests");
    fs::set_permissions(farm.folder().join("tests"), PermissionsExt::from_mode(0o777)).unwrap();
    farm.ctl("agent --site-tests tests").exits(2).says("chmod o-w /");
}

#[test]
fn the_output_of_a_test_that_fails_or_hangs_is_kept_and_shown() {
    let mut farm = farm(0, 0);
    let shipped = include_str!("../../../deploy/site-tests/fabric-nccl.toml");
    let tool =
        "'sh', '-c', 'echo Test NCCL failure: there was a network error; echo .. n1 pid 9; exit 3'";
    farm.write(
        "tests/fabric.toml",
        &shipped.replace("\"/opt/nccl-tests/build/all_reduce_perf\"", tool),
    );
    let rest = "timeout = '1s'\noutcome = { from = 'exit-code', fail = [1] }";
    let command = "command = ['sh', '-c', 'printf \"ring 3 is stuck\"; sleep 900']";
    farm.write("tests/stuck.toml", &format!("scope = 'node'\n{command}\n{rest}"));
    farm.add("@1", Runtimes::pocl(2), "--include-cpu --site-tests tests");
    farm.ctl("submit --suite site")
        .exits(1)
        .says("      .. n1 pid 9")
        .says("      ring 3 is stuck");
    farm.ctl("health @1").says("unhealthy").says("[site_node_test]");
}
