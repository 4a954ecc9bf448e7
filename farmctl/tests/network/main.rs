//! Real agents on real networks: veth for `make test-fabric`, and Soft-RoCE for `make test-rdma`.

#![allow(clippy::unwrap_used)]

mod ethernet;
mod rdma;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gpufarm_testkit::{Farm, Process, Runtimes};
use serde_json::Value;

const FARMCTL: &str = env!("CARGO_BIN_EXE_farmctl");

#[track_caller]
fn shell(script: &str) -> String {
    assert_eq!(
        std::os::unix::process::parent_id(),
        1,
        "run these with `make test-fabric` or `make test-rdma`"
    );
    Process::spawn(Command::new("sh").args(["-ec", script])).wait().exits(0).stdout
}

/// Adds a node whose agent is started through `wrapper`, and reads the real /sys.
fn add_node(farm: &mut Farm, name: &str, wrapper: &str, flags: &str) {
    farm.write(
        "wrapper",
        &format!("#!/bin/sh\nexec env -u FARM_SYSTEM_ROOT {wrapper} {FARMCTL} \"$@@\"\n"),
    );
    let path = farm.folder().join("wrapper");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    farm.install(path);
    farm.add(name, Runtimes::pocl(1), &format!("--include-cpu {flags}"));
    farm.install(FARMCTL);
}

fn nodes(farm: &Farm) -> Vec<Value> {
    farm.json("health")["nodes"].as_array().unwrap().clone()
}

/// Every port that has a finding, as its node's number, its name and the finding's code.
fn blamed(farm: &Farm) -> Vec<String> {
    let mut all = Vec::new();
    for (number, node) in (1..).zip(nodes(farm)) {
        for port in node["ports"].as_array().unwrap() {
            let codes =
                port["reasons"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap());
            all.extend(
                codes.map(|code| format!("{number} {} {code}", port["name"].as_str().unwrap())),
            );
        }
    }
    all
}

/// Prints what the first node's first port last carried, beside a baseline's figure.
fn compare(farm: &Farm, baseline: &str, its_gigabits: f64) {
    let ours = nodes(farm)[0]["ports"][0]["tested_gbps"].as_f64().unwrap();
    println!(
        "fabric/pair {:.1} Mb/s, {baseline} {:.1} Mb/s: {:.3}x",
        ours * 1e3,
        its_gigabits * 1e3,
        ours / its_gigabits
    );
}
