//! The pipe between an agent and its child processes: one JSON value a line. Both ends are the same
//! binary, so nothing here needs to stay compatible.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::path::PathBuf;
use std::time::Duration;

use gpufarm_model::{
    Announcement, Backend, Device, Group, LibraryAttempt, NodeName, Observation, Phase, Port,
    PortName, Runtime, Safeguards, Seed, Task, TelemetrySnapshot,
};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that makes the binary a worker.
pub const SUBCOMMAND: &str = "worker";
/// Names the folder in which the worker of a site's test may write.
pub const SCRATCH_VARIABLE: &str = "GPUFARM_SCRATCH";

/// A worker listens on an abstract socket of this name, a device's id and its own process id. A byte
/// from root or from its own user makes it leave the device.
pub const VACATE_SOCKET: &str = "gpufarm/vacate/";
/// The exit status of a worker that has left so.
pub const VACATED: i32 = 75;

/// A worker's process name.
pub const NAME: &CStr = c"farmctl-worker";

/// Marks the worker of a site's test, and all that its command starts, so that they can be found
/// after the worker has been killed.
///
/// It is kept as the process's `RLIMIT_LOCKS`, which Linux ignores. Unlike an environment variable it
/// survives `env -i`, and reading it cannot block on a process that is stuck in a driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag(pub u32);

impl Tag {
    /// The upper half of the limit: "farm" in ASCII.
    const PREFIX: u64 = 0x6661_726d;

    pub fn to_limit(self) -> u64 {
        Self::PREFIX << 32 | u64::from(self.0)
    }

    pub fn from_limit(limit: u64) -> Option<Self> {
        (limit >> 32 == Self::PREFIX).then_some(Self(limit as u32))
    }
}

/// Where /sys, /proc and /dev are found. A container may have the host's under a prefix.
pub fn system_root() -> PathBuf {
    std::env::var_os("FARM_SYSTEM_ROOT").map_or("/".into(), PathBuf::from)
}

/// The first line of a worker's standard input. The worker ends when that input does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "there is one for each process")]
pub enum WorkerRequest {
    /// Answers with [`Enumeration`].
    Enumeration { node: NodeName, backend: Backend },
    /// Answers with a [`Sample`], and with another for each further line of input.
    Sample { capture: bool, ports: PortChoice },
    /// Answers with a [`LibraryAttempt`] for each library that the fabric suite loads.
    FabricLibraries,
    /// Answers with [`Progress`] as it goes.
    Run(Work),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Enumeration {
    pub runtime: Runtime,
    pub devices: Vec<Device>,
}

/// Which network ports to read.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PortChoice {
    /// If this is empty, every RDMA port is read.
    pub named: Vec<PortName>,
    /// The ports that have refused their counters. Each try fills the kernel's log.
    pub uncounted: BTreeSet<PortName>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub snapshot: TelemetrySnapshot,
    /// The sources that were tried, and what each answered.
    pub sources: Vec<LibraryAttempt>,
    /// Whether a call is still out, which would be made again if the worker were replaced.
    pub is_waiting: bool,
    /// Empty unless the job asked for a capture.
    pub raw: RawAnswers,
}

/// What telemetry's sources answered, before anything was made of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RawAnswers {
    /// By the GPU's number, or `-` for the library, and then the call and its arguments.
    pub nvml: BTreeMap<String, NvmlAnswer>,
    /// By their paths under the system's root.
    pub files: BTreeMap<String, FileAnswer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NvmlAnswer {
    pub status: u32,
    pub value: serde_json::Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileAnswer {
    Text(String),
    Bytes(Vec<u8>),
    /// A symbolic link, with the path under the root that it leads to.
    Link(String),
    /// The names in it.
    Folder(Vec<String>),
    Errno(i32),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    pub node: NodeName,
    pub backend: Backend,
    pub devices: Vec<Device>,
    pub seed: Seed,
    pub tasks: Vec<Task>,
    pub safeguards: Safeguards,
    pub kernel_cache: PathBuf,
    /// Set if the one task is a test of the site's.
    pub site: Option<SiteWork>,
    /// Set if the one task is of the fabric suite.
    pub fabric: Option<FabricWork>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FabricWork {
    pub ports: Vec<Port>,
    /// The node's rank, if the job has several.
    pub rank: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SiteWork {
    /// The text of the file that declares it.
    pub declaration: String,
    /// The place of each device's board among the node's, if telemetry knows them all.
    pub boards: Option<Vec<usize>>,
    pub tag: Tag,
    /// The nodes that run the test together, if it takes several.
    pub group: Option<Group>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Progress {
    /// Another process holds a device, and the worker waits for it. The text says which process.
    Blocked(String),
    /// The devices are this worker's alone. Until now it was waiting, and not working. It touches
    /// them only after a further line of input.
    Claimed,
    /// The device at this index cannot be used. The worker ends.
    Unavailable {
        device: usize,
        why: String,
    },
    Phase(Phase),
    /// The devices are open and the kernels compiled, and the first task begins.
    Ready,
    /// The case listens here. The next line of input is its `Introduction`, or `null` if it has none.
    Announced(Announcement),
    /// The next task is over, with an observation for each device.
    Finished {
        observations: Vec<Observation>,
        duration: Duration,
        /// How much of that time the devices were at work.
        load: Duration,
        /// A fault has spoilt a device's context, so the worker ends here.
        spent: bool,
    },
}
