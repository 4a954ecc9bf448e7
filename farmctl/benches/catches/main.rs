//! `make catches`: plants each kind of fault in a farm of real processes, and tabulates what failed
//! and who was blamed. Arguments pick faults by a part of their name.

#![allow(clippy::unwrap_used)]

mod devices;
mod nodes;

use std::collections::BTreeSet;
use std::process::ExitCode;

use serde_json::Value;

const FARMCTL: &str = env!("CARGO_BIN_EXE_farmctl");

struct Wanted(Vec<String>);

impl Wanted {
    fn has(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|part| name.contains(part))
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let words = Vec::from_iter(words.collect::<BTreeSet<_>>());
    if words.is_empty() { "-".into() } else { words.join(", ") }
}

fn is_blamed(subject: &Value) -> bool {
    ["unhealthy", "degraded"].contains(&text(&subject["state"]))
}

fn main() -> ExitCode {
    let wanted = Wanted(std::env::args().skip(1).filter(|word| word != "--bench").collect());
    let rows = [devices::tabulate(&wanted), nodes::tabulate(&wanted)].concat();
    assert!(!rows.is_empty(), "no fault's name holds any of {:?}", wanted.0);
    if rows.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
