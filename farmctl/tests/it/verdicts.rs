//! A verdict is about what was asked for, and rests on what was measured.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpufarm_testkit::{Signal, eventually};

use super::*;

/// Declares `site/NAME` in the folder `tests`: a script that is given its device's index.
pub fn declare(farm: &Farm, name: &str, script: &str, rest: &str) {
    let command = format!("['sh', '-c', {script:?}, 'sh', '{{index}}']");
    let head = "scope = 'device'\ntimeout = '5m'\noutcome = { from = 'exit-code', fail = [1] }";
    farm.write(&format!("tests/{name}.toml"), &format!("command = {command}\n{head}\n{rest}"));
}

#[test]
fn several_values_of_a_label_select_the_nodes_of_each() {
    let mut farm = farm(0, 0);
    declare(&farm, "sound", "true", "");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r1");
    farm.add("@3", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r3");
    declare(&farm, "sound", "false", "");
    farm.add("@2", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r2");

    for racks in ["--where rack=r2 --where rack=r1", "--where rack=r1 --where rack=r2"] {
        let said = "Selection: all nodes where rack=r1 or r2";
        farm.ctl(&format!("submit --suite site --no-triage {racks}"))
            .exits(1)
            .says(said)
            .says("1 pass, 1 fail");
        farm.ctl(&format!("qualify --suite site {racks}")).exits(1).says(said).says("(2 nodes");
        for command in ["nodes", "health"] {
            assert_eq!(items(&farm.json(&format!("{command} {racks}"))["nodes"]).len(), 2);
        }
    }
    for command in ["submit", "qualify"] {
        farm.ctl(&format!("{command} --suite site --where rack=r1 --where rack=r9"))
            .exits(2)
            .says("rack=r9");
        farm.ctl(&format!("{command} --param time=9s --param time=1s"))
            .exits(2)
            .says("both 9s and 1s");
        farm.ctl(&format!("{command} --profile quick --suite rng site"))
            .exits(2)
            .says("of \"site\"");
    }
    farm.ctl("agent --label rack=r1 --label rack=r2").exits(2).says("both r1 and r2");
}

const SPEED: &str =
    "metrics = [{ name = 'busbw', unit = 'GB/s', better = 'higher', pattern = 'at (\\d+)' }]";

#[test]
fn qualify_lists_its_floors_and_names_one_that_fits_no_device() {
    let mut farm = farm(0, 0);
    declare(&farm, "speed", "echo at 100", SPEED);
    farm.add("@1", Runtimes::pocl(2), "--include-cpu --site-tests tests");
    submit(&farm, "--suite site", 0);
    let model = text(&farm.json("nodes")["nodes"][0]["devices"][0]["model"]).to_owned();
    let qualify = |model: &str| {
        let floor = format!("model = {model:?}\nmatch = 'site'\nmetric = 'busbw'\nleast = 90");
        fs::write(
            farm.folder().join("p.toml"),
            format!("[[cases]]\nmatch = 'site'\n[[floors]]\n{floor}"),
        )
        .unwrap();
        farm.ctl("qualify --profile p.toml")
    };
    qualify(&model).exits(0).says("busbw of site at least 90, applied to 2 devices");
    qualify("H1OO").exits(3).says("\"H1OO\"").says("applied to 0 devices").says(&model);
}

#[test]
fn a_stopped_agent_earns_no_time_under_load() {
    let mut farm = farm(0, 0);
    declare(&farm, "load", "touch started; until test -e stopped; do sleep 0.1; done", "");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests");
    let run = detach(&farm, "--suite site");
    eventually("the test to start", || farm.folder().join("started").exists().then_some(()));
    farm.agent("@1").signal(Signal::STOP);
    farm.write("stopped", "");
    let stopped = Instant::now();
    sleep(Duration::from_secs(8));
    let stopped = stopped.elapsed();
    farm.agent("@1").signal(Signal::CONT);
    farm.ctl(&format!("watch {run}")).exits(0);
    let result = &results(&farm, &farm.json(&format!("status {run}")))[0];
    let load = load_ms(&farm, "--suite site");
    assert!(load <= result["duration_ms"].as_u64().unwrap(), "{load} ms in {stopped:?}");
}

#[test]
fn a_duration_is_earned_by_the_devices_work_and_not_by_a_pause() {
    let farm = farm(1, 1);
    let retention = "--suite memory/retention --param pause=3s";
    let result = results(&farm, &submit(&farm, retention, 0)).remove(0);
    let (load, whole) = (load_ms(&farm, retention), result["duration_ms"].as_u64().unwrap());
    assert!(load > 0 && load + 3000 <= whole, "{load} ms of {whole}");

    let soak = "--suite memory/random --duration 1s";
    submit(&farm, soak, 0);
    assert!(load_ms(&farm, soak) >= load + 1000);
}

/// The first device's time under load, which must qualify.
fn load_ms(farm: &Farm, flags: &str) -> u64 {
    farm.json(&format!("qualify {flags}"))["nodes"][0]["devices"][0]["load_ms"].as_u64().unwrap()
}

#[test]
fn a_site_tests_metric_shows_in_the_diff_and_the_reports_even_when_no_node_declares_it_any_more() {
    let mut farm = farm(0, 0);
    declare(&farm, "nccl", "echo at $(cat speed)", SPEED);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests");
    for speed in ["480", "240"] {
        farm.write("speed", speed);
        submit(&farm, "--suite site", 0);
    }
    farm.stop_agent("@1");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    farm.ctl("diff 1 2").exits(0).says("busbw 480 -> 240 GB/s").says("1 slower");
    farm.ctl("report 2 --format html").exits(0).says("busbw").says("GB/s");
    farm.ctl("report 2 --format ocp").exits(0).says(r#""unit":"GB/s""#);
}
