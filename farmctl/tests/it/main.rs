//! The product from the outside: real coordinators, agents and workers, on real runtimes.

#![allow(clippy::unwrap_used)]

mod acceptance;
mod access;
mod agent;
mod automation;
mod bad_input;
mod check;
mod commands;
mod coverage;
mod dashboard;
mod disks;
mod exports;
mod fabric;
mod failover;
mod faults;
mod fixtures;
mod groups;
mod hardware;
mod hosts;
mod inventory;
mod jobs;
mod leaders;
mod limits;
mod links;
mod local;
mod nodes;
mod other_users;
mod python;
mod restarts;
mod scripted;
mod sign_off;
mod site_tests;
mod snapshots;
mod soak;
mod storage;
mod telemetry;
mod verdicts;
mod via;
mod walkthrough;
mod workers;

use std::collections::BTreeSet;

use gpufarm_testkit::{Farm, Runtimes};
use serde_json::Value;

const FARMCTL: &str = env!("CARGO_BIN_EXE_farmctl");

/// Three quick cases that share one program.
const RNG: &str = "--suite rng/init rng/raw rng/uniform";

/// A coordinator, and the nodes `@1`, `@2` and so on with so many PoCL devices each.
fn farm(nodes: usize, devices: usize) -> Farm {
    farm_with("", nodes, devices)
}

fn farm_with(flags: &str, nodes: usize, devices: usize) -> Farm {
    let mut farm = Farm::start(FARMCTL, flags);
    (1..=nodes)
        .for_each(|node| farm.add(&format!("@{node}"), Runtimes::pocl(devices), "--include-cpu"));
    farm
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no array"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// The distinct combinations of these keys, each joined by spaces.
fn distinct<'a>(objects: impl IntoIterator<Item = &'a Value>, keys: &[&str]) -> BTreeSet<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row =
        |object: &Value| keys.iter().map(|&key| word(&object[key])).collect::<Vec<_>>().join(" ");
    objects.into_iter().map(row).collect()
}

/// The outcomes that occurred, as in `pass 4, fail 1`.
fn counts(run: &Value) -> String {
    let occurred = run["counts"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
    occurred.map(|(outcome, count)| format!("{outcome} {count}")).collect::<Vec<_>>().join(", ")
}

/// Submits a run, and returns it once it has ended with this exit code.
#[track_caller]
fn submit(farm: &Farm, flags: &str, exit: i32) -> Value {
    farm.ctl(&format!("submit {flags} --format json")).exits(exit).json()
}

fn detach(farm: &Farm, flags: &str) -> String {
    text(&farm.json(&format!("submit {flags} --detach"))["run"]).to_owned()
}

/// The results of a run's cells, without those of triage and confirmation.
fn results(farm: &Farm, run: &Value) -> Vec<Value> {
    let all = farm.json(&format!("results {}", text(&run["run"])));
    items(&all)
        .iter()
        .filter(|result| result["purpose"] != "triage" && result["purpose"] != "confirm")
        .cloned()
        .collect()
}

/// Asserts that an ended run has one result for each cell, and that its counts are theirs.
#[track_caller]
fn assert_counted_once(farm: &Farm, run: &Value) -> Vec<Value> {
    let results = results(farm, run);
    assert_eq!(distinct(&results, &["device", "backend", "case", "round"]).len(), results.len());
    assert_eq!(run["cells"], results.len());
    for (outcome, count) in run["counts"].as_object().unwrap() {
        let found = results.iter().filter(|result| result["outcome"] == **outcome).count();
        assert_eq!(*count, found, "{outcome}");
    }
    results
}

/// The ids of a node's devices, in the order in which its runtime lists them.
fn devices(farm: &Farm, node: &str) -> Vec<String> {
    let nodes = farm.json(&format!("nodes --nodes {node}"));
    items(&nodes["nodes"][0]["devices"])
        .iter()
        .map(|device| text(&device["id"]).to_owned())
        .collect()
}

/// Each device's state and the codes of its reasons, node by node.
fn states(farm: &Farm) -> Vec<String> {
    let health = farm.json("health");
    let describe = |device: &Value| {
        let codes =
            items(&device["reasons"]).iter().map(|reason| format!(" {}", text(&reason["code"])));
        format!("{}{}", text(&device["state"]), codes.collect::<String>())
    };
    items(&health["nodes"]).iter().flat_map(|node| items(&node["devices"])).map(describe).collect()
}

fn connected(farm: &Farm) -> Vec<bool> {
    items(&farm.json("nodes")["nodes"]).iter().map(|node| node["connected"] == true).collect()
}

/// A port on the farm's own address, on which nothing listens.
fn closed_port(farm: &Farm) -> String {
    let host = farm.address().split(':').next().unwrap();
    std::net::TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

fn store_flag(postgres: &gpufarm_testkit::Postgres) -> String {
    format!("--store {}", postgres.url("postgres").replace('@', "@@"))
}
