//! Takes every test on this host off its GPUs, for a job that is about to start.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;
use std::{fs, io};

use gpufarm_pipe::VACATE_SOCKET;
use rustix::process::{Pid, Signal, Uid, geteuid, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::child::CLEAN_UP;
use crate::processes::{self, POLL, Process};

/// From here on ids are people's. What a person runs is their job, and must not be able to fail a
/// prolog either.
const FIRST_PERSON: u32 = 1000;

#[derive(Debug, Default)]
pub struct Vacated {
    /// The tests that were told to go.
    pub stopped: usize,
    /// The tests that were left running, since they are other people's.
    pub spared: usize,
    /// The ids of the processes that have not gone.
    pub stuck: Vec<i32>,
}

fn is_another_persons(user: Uid) -> bool {
    user != geteuid() && user.as_raw() >= FIRST_PERSON
}

fn may_signal(user: Uid) -> bool {
    geteuid().is_root() || user == geteuid()
}

fn out_of_reach() -> io::Error {
    io::Error::other("a test is out of reach: run this on the host, as root")
}

/// Returns once the tests' processes are gone, and their GPU memory with them, or after
/// `patience`. `is_meant` picks devices by their ids.
pub async fn vacate(is_meant: impl Fn(&str) -> bool, patience: Duration) -> io::Result<Vacated> {
    let (began, mut workers, mut orphaned) = (Instant::now(), Workers::default(), BTreeSet::new());
    loop {
        workers.ask_to_leave(&is_meant).await?;
        let mut left: Vec<_> = workers.asked.iter().copied().filter_map(Process::find).collect();
        // SIGCONT does not wake a worker that a debugger holds.
        if began.elapsed() >= CLEAN_UP.min(patience / 2) {
            left.iter().filter(|worker| worker.is_stopped).for_each(Process::kill);
        }
        // After the workers, so that one which has just died cannot take its command out of sight.
        // An orphan's devices are unknown, and nobody waits for its result.
        for (tag, orphan) in processes::orphans() {
            if !is_another_persons(orphan.user) {
                may_signal(orphan.user).then(|| orphan.kill()).ok_or_else(out_of_reach)?;
                orphaned.extend(workers.asked.is_empty().then_some(tag.0));
                left.push(orphan);
            }
        }
        if left.is_empty() || began.elapsed() >= patience {
            return Ok(Vacated {
                stopped: workers.asked.len() + orphaned.len(),
                spared: workers.spared.len(),
                stuck: left.iter().map(|process| process.id.as_raw_pid()).collect(),
            });
        }
        sleep(POLL).await;
    }
}

#[derive(Default)]
struct Workers {
    /// The sockets that have been dealt with. A worker has one for each of its devices.
    seen: HashSet<String>,
    asked: HashSet<Pid>,
    spared: HashSet<Option<Pid>>,
}

impl Workers {
    async fn ask_to_leave(&mut self, is_meant: impl Fn(&str) -> bool) -> io::Result<()> {
        let sockets = fs::read("/proc/net/unix")?;
        for name in String::from_utf8_lossy(&sockets).lines().filter_map(socket_name) {
            let device = name[VACATE_SOCKET.len()..].split('/').next().unwrap_or_default();
            if !is_meant(device) || self.seen.contains(name) {
                continue;
            }
            let Ok(mut stream) = UnixStream::connect(format!("\0{name}")).await else { continue };
            self.seen.insert(name.to_owned());
            let worker = stream.peer_cred()?;
            let (id, user) = (worker.pid().and_then(Pid::from_raw), Uid::from_raw(worker.uid()));
            if is_another_persons(user) {
                self.spared.insert(id);
                continue;
            }
            let id = id.filter(|_| may_signal(user)).ok_or_else(out_of_reach)?;
            // Both fail only if the worker has gone already.
            stream.write_all(b"\n").await.ok();
            kill_process(id, Signal::CONT).ok();
            self.asked.insert(id);
        }
        Ok(())
    }
}

fn socket_name(line: &str) -> Option<&str> {
    line.split_once(" @").map(|(_, name)| name).filter(|name| name.starts_with(VACATE_SOCKET))
}
