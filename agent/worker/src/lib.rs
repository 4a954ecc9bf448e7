//! The agent's child processes. Every call into a GPU library happens here, under a deadline that
//! the agent keeps, so that a sick GPU can take down nothing but its worker.

mod claim;
mod enumerate;
mod fabric;
mod pipe;
mod process_tree;
mod run;
mod site;
mod telemetry;
mod vacate;

use std::io;

use gpufarm_pipe::{NAME, WorkerRequest};

use crate::pipe::Pipe;

/// The exit status of a worker that failed by no device's fault.
const OWN_FAULT: i32 = 101;

/// Does the one job that arrives on standard input, and ends the process.
pub fn main() -> ! {
    // Started as /proc/self/exe, it would show in `ps` as "exe".
    rustix::thread::set_name(NAME).ok();
    // The allocator turns them off to keep an agent small, but tests must see the node as it is.
    rustix::thread::disable_transparent_huge_pages(false).ok();
    let status = serve().map_or_else(
        |error| {
            eprintln!("farmctl worker: {error}");
            OWN_FAULT
        },
        |()| 0,
    );
    exit(status)
}

#[allow(unsafe_code)]
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions. It skips the runtimes' exit handlers, which may hang or
    // crash on a sick device, after everything has been reported.
    unsafe { libc::_exit(status) }
}

fn serve() -> io::Result<()> {
    let (pipe, job, requests) = Pipe::open()?;
    match job {
        WorkerRequest::Enumeration { node, backend } => {
            pipe.send(&enumerate::enumerate(&node, backend))
        }
        WorkerRequest::Sample { capture, ports } => {
            let mut sampler = telemetry::Sampler::start(capture, ports);
            pipe.send(&sampler.sample())?;
            requests.iter().try_for_each(|_| pipe.send(&sampler.sample()))
        }
        WorkerRequest::FabricLibraries => pipe.send(&fabric::libraries()),
        WorkerRequest::Run(work) => run::run(&work, pipe, requests),
    }
}
