//! The worker's end of its pipe to the agent.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::sync::{Arc, mpsc};
use std::thread;

use gpufarm_pipe::WorkerRequest;
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group, kill_process};
use serde::Serialize;

#[derive(Clone)]
pub struct Pipe(Arc<File>);

impl Pipe {
    /// Takes the pipe off standard output, which device printf and chatty libraries write to.
    /// Returns the job, and the further lines of input.
    pub fn open() -> io::Result<(Self, WorkerRequest, mpsc::Receiver<String>)> {
        let pipe = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdout(), 3)?;
        rustix::stdio::dup2_stdout(rustix::stdio::stderr())?;
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let job = serde_json::from_str(&line)?;

        let (request, requests) = mpsc::sync_channel(1);
        thread::Builder::new().name("agent-watch".into()).spawn(move || {
            for line in io::stdin().lock().lines().map_while(Result::ok) {
                request.try_send(line).ok();
            }
            // The agent has gone, and nobody else would take this worker off the GPU.
            crate::process_tree::abandon();
            if getpgrp() == getpid() {
                kill_current_process_group(Signal::KILL).ok();
            }
            kill_process(getpid(), Signal::KILL).ok();
        })?;
        Ok((Self(Arc::new(pipe.into())), job, requests))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&*self.0).write_all(&line)
    }
}
