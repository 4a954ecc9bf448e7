//! The scripts and manifests in `deploy/`, under real schedulers. `make test-clusters` runs these.

#![allow(clippy::unwrap_used)]

mod kubernetes;
mod slurm;
mod ssh;

use std::path::{Path, PathBuf};

const FARMCTL: &str = env!("CARGO_BIN_EXE_farmctl");

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

/// The daemons take fixed ports, and the prolog stops every test that it can see.
fn assert_own_namespaces() {
    assert_eq!(std::os::unix::process::parent_id(), 1, "run these with `make test-clusters`");
}
