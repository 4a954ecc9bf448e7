//! The shape of every command's JSON: its keys, their order and their types. Programs rely on it.
//!
//! `REWRITE_SNAPSHOTS=1` takes today's as right.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpufarm_testkit::Process;

use super::*;

/// Each value becomes its type, and each array the distinct shapes of its items.
fn shape(value: &Value) -> Value {
    match value {
        Value::Null => "null".into(),
        Value::Bool(_) => "boolean".into(),
        Value::Number(_) => "number".into(),
        Value::String(_) => "string".into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), shape(field))).collect()
        }
        Value::Array(all) => {
            let mut shapes: Vec<_> = all.iter().map(shape).collect();
            shapes.sort_by_cached_key(Value::to_string);
            shapes.dedup();
            shapes.into()
        }
    }
}

#[test]
fn every_commands_json_keeps_its_shape() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let mut farm = Farm::idle(FARMCTL);
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(tests.join("fixtures/format-1.tar.gz")).current_dir(farm.folder());
    Process::spawn(&mut tar).wait().exits(0);
    farm.start_coordinator();
    let failed = farm.json("nodes")["nodes"][1].clone();
    let (node, device) = (text(&failed["name"]), text(&failed["devices"][0]["id"]));
    farm.write("fleet.csv", &format!("node,gpus,rack\n{node},1,r1\n"));
    let floor = "[[floors]]\nmodel = 'none'\nmatch = 'rng/throughput'\nmetric = 'values_per_second'\nleast = 1";
    farm.write("floored.toml", &format!("[[cases]]\nmatch = 'rng/throughput'\n{floor}"));

    let mut actual = String::new();
    for words in [
        "runs",
        "status 1",
        "status 3",
        "results 1",
        "results 2",
        "diff 1 2",
        "nodes",
        "health",
        "health NODE",
        "history DEVICE",
        "evidence DEVICE",
        "qualify --profile floored.toml",
        "suites --suite rng/throughput",
        "waivers",
        "audit",
        "inventory import fleet.csv",
        "release NODE",
        "backup again.backup",
        "cancel 3",
    ] {
        let command = words.replace("NODE", node).replace("DEVICE", device);
        let ended = farm.ctl(&format!("{command} --format json"));
        actual += &format!("{words}: {}\n", shape(&ended.json()));
    }
    let path = tests.join("snapshots/json.txt");
    if std::env::var_os("REWRITE_SNAPSHOTS").is_some() {
        fs::write(&path, &actual).unwrap();
    }
    let expected = fs::read_to_string(path).unwrap();
    actual
        .lines()
        .zip(expected.lines())
        .for_each(|(actual, expected)| assert_eq!(actual, expected));
    assert_eq!(actual.lines().count(), expected.lines().count());
}
