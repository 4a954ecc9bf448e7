//! What can go wrong, sorted by whom it blames.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Only [`Error::Fault`] says anything about the hardware.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The device reported a fault while it worked. Its context is of no further use.
    #[error("the device reported a fault: {call} gave {answer}")]
    Fault { call: &'static str, answer: String },
    /// The device or the host has too little free memory. ROCm also says so when it cannot make a queue.
    #[error(
        "out of memory: {call} gave {answer}; stop any other work on this device, or else check this process's limits on memory and queues"
    )]
    OutOfMemory { call: &'static str, answer: String },
    /// The runtime turned a call down.
    #[error("{call} gave {answer}")]
    Refused { call: &'static str, answer: String },
    /// The ranks of a collective could not reach each other.
    #[error("{call} gave {answer}")]
    Transport { call: &'static str, answer: String },
    /// The node's compiler rejected a program.
    #[error("{program} did not compile: {log}")]
    Compile { program: String, log: String },
    /// The node lacks something.
    #[error("{0}")]
    Setup(String),
    /// The caller asked for something impossible.
    #[error("a bug in gpufarm, please report it: {0}")]
    Misuse(String),
}
