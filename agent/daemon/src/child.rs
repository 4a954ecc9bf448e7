//! Worker processes: started afresh in a group of their own, and never waited for without a limit.

use std::collections::VecDeque;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use gpufarm_command::without_secrets;
use gpufarm_model::{Backend, DeviceId, Observation};
use gpufarm_pipe::{SCRATCH_VARIABLE, SUBCOMMAND, Tag, Work, WorkerRequest};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::lines::Lines;
use crate::processes::{self, Process};

const LAST_LINE_BYTES: usize = 2048;
/// Time for a killed worker to get out of the driver.
pub const GRACE: Duration = Duration::from_secs(10);
/// The same for one that tests, while all of a node's GPUs give back and scrub their memory.
const TESTING_GRACE: Duration = Duration::from_secs(60);

/// Time for the worker of a site's test to end the command's processes, before it is killed.
pub const CLEAN_UP: Duration = Duration::from_secs(5);

/// What a worker is for. While one that cannot be killed has a duty, no other is given it.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Duty {
    Enumeration(Backend),
    Sample,
    FabricLibraries,
    Test(DeviceId),
}

impl Duty {
    fn all_of(job: &WorkerRequest) -> Vec<Self> {
        match job {
            WorkerRequest::Enumeration { backend, .. } => vec![Self::Enumeration(*backend)],
            WorkerRequest::Sample { .. } => vec![Self::Sample],
            WorkerRequest::FabricLibraries => vec![Self::FabricLibraries],
            WorkerRequest::Run(work) => {
                work.devices.iter().map(|d| Self::Test(d.id.clone())).collect()
            }
        }
    }
}

impl std::fmt::Display for Duty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Enumeration(backend) => write!(f, "list {backend} devices"),
            Self::Sample => f.write_str("read telemetry"),
            Self::FabricLibraries => f.write_str("load the fabric's libraries"),
            Self::Test(_) => f.write_str("test the device"),
        }
    }
}

/// A worker, or a process of its command, that outlived SIGKILL inside a driver.
#[derive(Debug)]
struct Stuck {
    duties: Vec<Duty>,
    child: Child,
    tag: Option<Tag>,
}

#[derive(Debug, Clone, Default)]
pub struct Spawner {
    stuck: Arc<Mutex<Vec<Stuck>>>,
}

impl Spawner {
    /// Why no worker may be given this device now, if there is a reason.
    pub fn device_unusable_reason(&self, device: &DeviceId) -> Option<String> {
        self.unusable_reason(&Duty::Test(device.clone()))
    }

    fn unusable_reason(&self, duty: &Duty) -> Option<String> {
        let mut stuck = self.stuck();
        stuck.retain_mut(|worker| {
            matches!(worker.child.try_wait(), Ok(None))
                || worker.tag.is_some_and(|tag| !processes::with_tag(tag).is_empty())
        });
        stuck.iter().any(|worker| worker.duties.contains(duty)).then(|| {
            format!("the last worker that was to {duty} is stuck in the driver; reboot the node")
        })
    }

    /// `visible` becomes the worker's `CUDA_VISIBLE_DEVICES`.
    pub async fn spawn(&self, job: &WorkerRequest, visible: Option<&str>) -> io::Result<Worker> {
        let duties = Duty::all_of(job);
        if let Some(why) = duties.iter().find_map(|duty| self.unusable_reason(duty)) {
            return Err(io::Error::other(why));
        }

        // This path is the running binary even after an upgrade has replaced its file.
        let mut command = without_secrets("/proc/self/exe");
        command.arg0("farmctl").arg(SUBCOMMAND).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs(visible.map(|devices| ("CUDA_VISIBLE_DEVICES", devices)));
        if let WorkerRequest::Run(Work { fabric: Some(fabric), .. }) = job {
            command.envs(crate::nccl::environment(fabric, |name| std::env::var_os(name).is_some()));
        }
        let tag = match job {
            WorkerRequest::Run(work) => work.site.as_ref().map(|site| site.tag),
            _ => None,
        };
        let scratch = tag.map(|_| TempDir::with_prefix("gpufarm-")).transpose()?;
        command.envs(scratch.as_ref().map(|folder| (SCRATCH_VARIABLE, folder.path())));
        let mut child = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the worker has no pipes"));
        };
        let mut worker = Worker {
            spawner: self.clone(),
            duties,
            grace: if matches!(job, WorkerRequest::Run(_)) { TESTING_GRACE } else { GRACE },
            tag,
            _scratch: scratch,
            child,
            stdin,
            stdout: Lines::new(stdout),
            stderr: tokio::spawn(tail(stderr)),
        };
        worker.send(serde_json::to_vec(job)?).await?;
        Ok(worker)
    }

    fn stuck(&self) -> MutexGuard<'_, Vec<Stuck>> {
        self.stuck.lock()
    }
}

/// A running worker. If it is dropped, it sees its input end and kills itself.
pub struct Worker {
    spawner: Spawner,
    duties: Vec<Duty>,
    grace: Duration,
    /// Set if it runs a command of the site's.
    tag: Option<Tag>,
    /// For that command's report. The agent removes it, since a worker may be killed.
    _scratch: Option<TempDir>,
    child: Child,
    stdin: ChildStdin,
    stdout: Lines<ChildStdout>,
    stderr: JoinHandle<String>,
}

/// How a worker ended.
#[derive(Debug, Default)]
pub struct Exit {
    /// Absent if it could not be killed.
    pub status: Option<ExitStatus>,
    /// The last line of its standard error.
    pub last_line: String,
    /// The end of its standard error, to which it copies the output of a site's test.
    pub tail: String,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.status {
            Some(status) => write!(f, "{status}")?,
            None => f.write_str("it cannot be killed")?,
        }
        if self.last_line.is_empty() { Ok(()) } else { write!(f, "; it said: {}", self.last_line) }
    }
}

impl Worker {
    pub async fn send(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        line.push(b'\n');
        timeout(GRACE * 6, self.stdin.write_all(&line)).await?
    }

    /// The next message, or nothing once the worker has ended or makes no sense. Cancel safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.stdout.next().await
    }

    /// The id of the worker and of its group, until it has been waited for.
    fn id(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.cast_signed())
    }

    /// Whether a signal or a debugger has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.id().and_then(Process::find).is_some_and(|worker| worker.is_stopped)
    }

    /// Kills what is left of the worker, its group and its command. A worker that has died already
    /// keeps the status that it died with.
    pub async fn end(mut self) -> Exit {
        let (id, began) = (self.id(), Instant::now());
        let signal = |signal| _ = id.map(|group| kill_process_group(group, signal));
        drop(self.stdin);
        // When its input ends it kills its command first, and so holds its devices until then.
        if self.tag.is_some() {
            signal(Signal::CONT);
            while id.and_then(Process::find).is_some() && began.elapsed() < CLEAN_UP {
                sleep(processes::POLL).await;
            }
        }
        signal(Signal::KILL);
        let deadline = Instant::now() + self.grace;
        let command = || self.tag.map(processes::with_tag).unwrap_or_default();
        let is_command_gone = processes::kill_all(command, deadline).await;
        let (true, Ok(status)) = (is_command_gone, timeout_at(deadline, self.child.wait()).await)
        else {
            let left = command().first().map(|process| process.id).or(id);
            let left = left.map_or(0, |id| id.as_raw_pid());
            tracing::error!("the process with id {left} cannot be killed; reboot the node");
            let Self { duties, child, tag, .. } = self;
            self.spawner.stuck().push(Stuck { duties, child, tag });
            return Exit::default();
        };
        let tail = timeout(Duration::from_secs(1), self.stderr).await;
        let tail = tail.ok().and_then(Result::ok).unwrap_or_default();
        Exit { status: status.ok(), last_line: last_line(&tail), tail }
    }
}

/// Drains a worker's standard error, however much it floods, and keeps its end.
async fn tail(mut stderr: ChildStderr) -> String {
    let mut tail = VecDeque::new();
    let mut chunk = vec![0; 8192];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(Observation::OUTPUT_BYTES));
    }
    String::from_utf8_lossy(tail.make_contiguous()).into_owned()
}

fn last_line(tail: &str) -> String {
    let text = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(LAST_LINE_BYTES))..];
    let is_news = |line: &&str| !line.is_empty() && !line.contains("RUST_BACKTRACE");
    text.lines().map(str::trim).rfind(is_news).unwrap_or_default().to_owned()
}
