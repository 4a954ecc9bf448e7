//! What `make packages` has built, installed as its users would. `make test-packages` runs these.

#![allow(clippy::unwrap_used)]

mod compose;
mod container;
mod portable;
mod services;
mod source;

use std::path::{Path, PathBuf};
use std::process::Command;

use gpufarm_testkit::{Ended, Process};

/// A few cases of the main job, which are quick to compile.
const CASES: &str = "--suite rng/init rng/raw rng/uniform";

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

fn packages() -> PathBuf {
    let folder = checkout().join("target/packages");
    assert!(folder.exists(), "run these with `make test-packages`");
    folder
}

/// `$PACKAGES` is the folder of the packages.
fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]);
    command.current_dir(checkout()).env("PACKAGES", packages());
    command
}

#[track_caller]
fn sh(script: &str) -> Ended {
    Process::spawn(&mut shell(script)).wait()
}

/// For a build or an install, which may take longer than a test waits for anything else.
#[track_caller]
fn build(script: &str) {
    assert!(shell(script).status().unwrap().success(), "{script}");
}
