//! Processes that a test starts. Each is killed when its handle is dropped.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a test that has already failed waits this long.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Polls until `probe` has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(began.elapsed() < TIMEOUT, "gave up waiting for {what}");
        sleep(Duration::from_millis(50));
    }
}

#[derive(Debug)]
pub struct Process {
    child: Child,
    logs: TempDir,
}

/// What a process left behind.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let logs = TempDir::with_prefix("gpufarm-logs-").expect("create a folder for logs");
        let log = |name| File::create(logs.path().join(name)).expect("create a log");
        let command = command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"));
        Self { child: command.spawn().expect("start the process"), logs }
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).expect("read a log"))
            .into_owned()
    }

    /// The rest of the first line of standard error that holds `text`, once there is one.
    #[track_caller]
    pub fn await_log(&mut self, text: &str) -> String {
        eventually(text, || {
            let has_ended = self.child.try_wait().expect("ask after the process").is_some();
            let log = self.log("stderr");
            let rest = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_ended, "the process ended without saying {text:?}");
            rest.map(|(line, _)| line.to_owned())
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal the process");
    }

    /// The ids of its children.
    pub fn children(&self) -> Vec<u32> {
        let parent = format!("PPid:\t{}\n", self.child.id());
        let ids = fs::read_dir("/proc").expect("list processes").flatten();
        let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.filter(|&id| status_of(id).contains(&parent)).collect()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let status =
            eventually("the process to end", || self.child.try_wait().expect("ask after it"));
        Ended { code: status.code(), stdout: self.log("stdout"), stderr: self.log("stderr") }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- process {} logged:\n{}", self.child.id(), self.log("stderr"));
        }
    }
}

fn status_of(id: u32) -> String {
    fs::read_to_string(Path::new("/proc").join(id.to_string()).join("status")).unwrap_or_default()
}

/// Sends SIGKILL to a process that the test has started, or one of its children.
pub fn kill(id: u32) {
    signal(id, Signal::KILL);
}

/// Likewise, any signal.
pub fn signal(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id.cast_signed()).expect("a process id"), signal).ok();
}

/// Whether the process is there, and no zombie.
pub fn is_alive(id: u32) -> bool {
    let status = status_of(id);
    !status.is_empty() && !status.contains("State:\tZ")
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that it wrote `text`, to either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(text), "expected {text:?} in:\n{all}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }
}
