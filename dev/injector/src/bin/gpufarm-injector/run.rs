//! One run of a worker, under a deadline.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use gpufarm_injector::{
    defect::Defect,
    nvrtc::{SETTINGS, Settings},
};
use gpufarm_model::Outcome;

use crate::worker::{CaseResult, Message};

/// For compiling, and for the runs that get the GPU first.
const START_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// Longer than any case of a built-in profile.
const CASE_TIMEOUT: Duration = Duration::from_secs(180);
/// The CUDA releases that gpufarm may look for.
const NVRTC_NAMES: [&str; 2] = ["libnvrtc.so.12", "libnvrtc.so.13"];

pub struct Run {
    pub defects: Vec<Defect>,
    pub results: Vec<CaseResult>,
    /// Why the worker did not finish.
    pub death: Option<String>,
}

impl Run {
    pub fn passed(&self) -> bool {
        let passed = |result: &CaseResult| {
            matches!(result.observation.outcome, Outcome::Pass | Outcome::Unsupported)
        };
        self.death.is_none() && !self.results.is_empty() && self.results.iter().all(passed)
    }
}

pub fn run(profile: &str, seed: u64, settings: &Settings) -> Result<Run> {
    let program = env::current_exe()?;
    let library = program.with_file_name("libgpufarm_injector.so");
    ensure!(
        library.exists(),
        "{} is missing: run `cargo build -p gpufarm-injector`",
        library.display()
    );
    // A toolkit in CUDA_PATH is the first place where gpufarm looks for NVRTC.
    let toolkit = tempfile::tempdir()?;
    let folder = toolkit.path().join("lib64");
    fs::create_dir(&folder)?;
    NVRTC_NAMES.iter().try_for_each(|name| symlink(&library, folder.join(name)))?;

    let file = toolkit.path().join("settings.json");
    settings.save(&file)?;

    let mut worker = Command::new(program)
        .args(["--profile", profile, "--seed", &seed.to_string()])
        .env(SETTINGS, file)
        .env("CUDA_PATH", toolkit.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(worker.stdout.take().context("the worker has no output")?).lines();
    let (sender, messages) = mpsc::sync_channel(1);
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let (mut results, mut timeout) = (Vec::new(), START_TIMEOUT);
    let death = loop {
        match messages.recv_timeout(timeout) {
            Ok(line) => match serde_json::from_str(&line)? {
                Message::Started => timeout = CASE_TIMEOUT,
                Message::Ran(result) => results.push(result),
            },
            Err(RecvTimeoutError::Timeout) => {
                worker.kill()?;
                break worker.wait().map(|_| Some("a case hung".to_owned()))?;
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = worker.wait()?;
                break (!status.success()).then(|| format!("the worker ended with {status}"));
            }
        }
    };
    Ok(Run { defects: settings.defects.clone(), results, death })
}
