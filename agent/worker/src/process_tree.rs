//! The processes that a site's command starts. They may leave the worker's group, as the ranks of
//! an MPI job do, so the worker adopts them, and keeps its devices until the last is gone.
//! They inherit a [`Tag`], by which the agent and `farmctl vacate` find them if the worker is killed.

use std::time::Duration;
use std::{fs, io};

use gpufarm_pipe::Tag;
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, set_child_subreaper,
    setrlimit, wait,
};

/// Whether there may be any. Whoever holds this decides what becomes of the worker.
static HAS_BROOD: Mutex<bool> = Mutex::new(false);

fn lock() -> MutexGuard<'static, bool> {
    HAS_BROOD.lock()
}

pub fn spawn(command: &mut std::process::Command, tag: Tag) -> io::Result<std::process::Child> {
    let mut has_descendants = lock();
    set_child_subreaper(Some(getpid()))?;
    let limit = Some(tag.to_limit());
    setrlimit(Resource::Locks, Rlimit { current: limit, maximum: limit })?;
    *has_descendants = true;
    command.spawn()
}

/// Returns once they are all gone, and never if the worker is being abandoned: what the command
/// did then says nothing of the device.
pub fn end() {
    kill_all(&lock());
}

/// Likewise, from a thread that will then end the worker.
pub fn abandon() {
    let has_descendants = lock();
    kill_all(&has_descendants);
    std::mem::forget(has_descendants);
}

/// A killed child's children become ours, and are killed in the next round.
fn kill_all(&has_descendants: &bool) {
    while has_descendants && let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            children().for_each(|child| _ = kill_process(child, Signal::KILL));
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let parent = format!("\nPPid:\t{}\n", std::process::id());
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = fs::read(entry.path().join("status")).ok()?;
        String::from_utf8_lossy(&status).contains(&parent).then_some(id)
    })
}
