//! Takes every test on this host off its GPUs, for a job that is about to start.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io};

use gpufarm_wire::worker::VACATE_SOCKET;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(20);
/// From here on ids are people's. What a person runs is their job, and must not be able to fail a
/// prolog either.
const FIRST_PERSON: u32 = 1000;

#[derive(Debug, Default)]
pub struct Vacated {
    /// The workers that were told to go.
    pub stopped: usize,
    /// The ids of those that have not.
    pub stuck: Vec<i32>,
}

/// Returns once the workers' processes are gone, and their GPU memory with them, or after
/// `patience`. `is_meant` picks devices by their ids.
pub async fn vacate(is_meant: impl Fn(&str) -> bool, patience: Duration) -> io::Result<Vacated> {
    let (began, own) = (Instant::now(), rustix::process::geteuid().as_raw());
    let (mut told, mut workers) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let sockets = fs::read("/proc/net/unix")?;
        for name in String::from_utf8_lossy(&sockets).lines().filter_map(socket_name) {
            let device = name[VACATE_SOCKET.len()..].split('/').next().unwrap_or_default();
            if !is_meant(device) || told.contains(name) {
                continue;
            }
            let Ok(stream) = UnixStream::connect(format!("\0{name}")).await else { continue };
            told.insert(name.to_owned());
            let worker = stream.peer_cred()?;
            match worker.pid().filter(|&id| id > 0) {
                _ if worker.uid() != own && worker.uid() >= FIRST_PERSON => {}
                Some(id) if own == 0 || worker.uid() == own => _ = workers.insert(id),
                _ => {
                    return Err(io::Error::other(
                        "a test is out of reach: run this on the host, as root",
                    ));
                }
            }
        }
        let stuck: Vec<_> = workers.iter().copied().filter(|&id| holds_anything(id)).collect();
        if stuck.is_empty() || began.elapsed() >= patience {
            return Ok(Vacated { stopped: workers.len(), stuck });
        }
        sleep(POLL).await;
    }
}

fn socket_name(line: &str) -> Option<&str> {
    line.split_once(" @").map(|(_, name)| name).filter(|name| name.starts_with(VACATE_SOCKET))
}

/// A process has given back its files once its last thread has ended, even if nobody has reaped it.
fn holds_anything(id: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{id}/status"));
    status.is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}
