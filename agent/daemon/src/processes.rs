//! The host's processes, from those files of /proc that a stuck process cannot block.

use std::fs;
use std::time::Duration;

use gpufarm_pipe::{NAME, Tag};
use rustix::process::{Pid, Signal, Uid, geteuid, kill_process};
use tokio::time::{Instant, sleep};

pub const POLL: Duration = Duration::from_millis(20);

/// A process that still holds its files, and so perhaps a GPU.
#[derive(Debug, Clone)]
pub struct Process {
    pub id: Pid,
    pub user: Uid,
    /// Stopped by a signal or a debugger.
    pub is_stopped: bool,
    is_worker: bool,
}

impl Process {
    /// Returns `None` once its last thread has ended, even if nobody has reaped it.
    pub fn find(id: Pid) -> Option<Self> {
        let status = read(id, "status")?;
        let field = |name| first_word(&status, name);
        let state = field("State:")?;
        if state == "Z" && field("Threads:") == Some("1") {
            return None;
        }
        Some(Self {
            id,
            user: Uid::from_raw(field("Uid:")?.parse().ok()?),
            is_stopped: state.eq_ignore_ascii_case("t"),
            is_worker: field("Name:").map(str::as_bytes) == Some(NAME.to_bytes()),
        })
    }

    pub fn kill(&self) {
        kill_process(self.id, Signal::KILL).ok();
    }
}

fn read(id: Pid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{id}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The first word after `name`, on the line that begins with it.
fn first_word<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()
}

/// The processes of the site's tests, their workers included.
fn tagged() -> impl Iterator<Item = (Tag, Process)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let limit = first_word(&read(id, "limits")?, "Max file locks")?.parse().ok()?;
        Some((Tag::from_limit(limit)?, Process::find(id)?))
    })
}

/// What is left of one of the site's tests.
pub fn with_tag(tag: Tag) -> Vec<Process> {
    tagged().filter(|(own, _)| *own == tag).map(|(_, process)| process).collect()
}

/// The processes that have outlived the worker of their test, each with its test's tag.
pub fn orphans() -> Vec<(Tag, Process)> {
    let (workers, mut others): (Vec<_>, Vec<_>) = tagged().partition(|(_, it)| it.is_worker);
    others.retain(|(tag, _)| workers.iter().all(|(own, _)| own != tag));
    others
}

/// The orphans of this user's tests.
pub fn own_orphans() -> Vec<Process> {
    let processes = orphans().into_iter().map(|(_, process)| process);
    processes.filter(|process| process.user == geteuid()).collect()
}

/// Kills what `find` lists until it lists nothing. Returns false if the deadline comes first.
pub async fn kill_all(find: impl Fn() -> Vec<Process>, deadline: Instant) -> bool {
    loop {
        let left = find();
        left.iter().for_each(Process::kill);
        if left.is_empty() || Instant::now() >= deadline {
            return left.is_empty();
        }
        sleep(POLL).await;
    }
}
