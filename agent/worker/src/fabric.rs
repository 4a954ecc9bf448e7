//! What the fabric suite needs of a worker: its libraries, and a way to meet the other nodes.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use gpufarm_kernels::hip::Collectives;
use gpufarm_kernels::{Backend, enumerate};
use gpufarm_model::{Introduction, LibraryAttempt};
use gpufarm_pipe::{FabricWork, Progress};
use gpufarm_suites::Network;
use parking_lot::Mutex;

use crate::pipe::Pipe;

pub fn libraries() -> Vec<LibraryAttempt> {
    let vendor = enumerate(Backend::Hip).devices.first().map(|device| device.target.vendor);
    let collectives = vendor.map(|vendor| {
        let (answer, hint) = match Collectives::load(vendor) {
            Ok(library) => (library.version().unwrap_or_else(|error| error.to_string()), None),
            Err(problem) => {
                ("not found".into(), Some(format!("to run collectives, {}", problem.hint)))
            }
        };
        LibraryAttempt { library: Collectives::name(vendor).into(), answer, hint }
    });
    [gpufarm_network::probe_verbs()].into_iter().chain(collectives).collect()
}

pub fn network(work: &FabricWork, pipe: Pipe, input: Arc<Mutex<Receiver<String>>>) -> Network {
    let meet = move |own| -> Option<Introduction> {
        pipe.send(&Progress::Announced(own)).ok()?;
        serde_json::from_str(&input.lock().recv().ok()?).ok()?
    };
    let meet = work.rank.map(|_| Box::new(meet) as _);
    Network { ports: work.ports.clone(), is_first: work.rank == Some(0), meet }
}
