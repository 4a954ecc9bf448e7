//! Runs a test's body in a process of its own, since runtimes read the environment only once.

use std::process::Command;
use std::{env, fs, thread};

use tempfile::NamedTempFile;

use crate::{Faults, Runtimes};

/// Set in the child, to a file that it fills once the body has returned.
const RECEIPT_VARIABLE: &str = "GPUFARM_TEST_RECEIPT";

impl Runtimes {
    /// Runs the calling `#[test]` again in a child that sees these runtimes, and there runs `body`.
    /// Call it once in a test, as its only statement.
    pub fn isolate(self, body: impl FnOnce()) {
        isolate(|command| _ = self.apply(command), body);
    }

    /// As [`isolate`](Self::isolate), with the fault layer loaded.
    pub fn isolate_with_faults(self, body: impl FnOnce(&Faults)) {
        let mut faults = None;
        isolate(
            |command| _ = faults.insert(Faults::new()).apply(self.apply(command)),
            || body(&Faults::inherited()),
        );
    }
}

/// Runs the calling `#[test]` again in a child that `configure` has set up, and there runs `body`.
pub fn isolate(configure: impl FnOnce(&mut Command), body: impl FnOnce()) {
    if let Some(receipt) = env::var_os(RECEIPT_VARIABLE) {
        body();
        return fs::write(receipt, "done").expect("write the receipt");
    }
    let receipt = NamedTempFile::new().expect("create the receipt");
    let mut command = Command::new(env::current_exe().expect("find the test binary"));
    command.arg(thread::current().name().expect("a test's thread bears its name"));
    command
        .args(["--exact", "--include-ignored", "--nocapture"])
        .env(RECEIPT_VARIABLE, receipt.path());
    configure(&mut command);
    let output = command.output().expect("start the child");
    print!("{}", String::from_utf8_lossy(&output.stdout));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "the test's child process ended with {}", output.status);
    assert_eq!(
        fs::read(receipt).expect("read the receipt"),
        b"done",
        "the child never ran the test's body"
    );
}
