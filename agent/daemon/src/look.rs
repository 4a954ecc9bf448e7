//! One look at this node, for the commands that run no agent.

use std::time::Duration;

use gpufarm_model::{LibraryAttempt, LogLine, NodeName, PortName, TelemetrySnapshot};
use gpufarm_pipe::{WorkerRequest, system_root};
use tokio::time::timeout;

use crate::Capture;
use crate::child::Spawner;
use crate::discovery::{Discoverer, Discovery};
use crate::kernel_log::KernelLog;
use crate::monitor::first_look;
use crate::sampler::Sampler;

/// Starting NVML can take seconds for each GPU that nothing holds open.
pub const TELEMETRY_DEADLINE: Duration = Duration::from_secs(40);

/// Looks for this node's devices as an agent would.
pub async fn discover(
    name: NodeName,
    include_cpu: bool,
    ports: Vec<PortName>,
    capture: bool,
) -> (Discovery, TelemetrySnapshot, Option<Capture>) {
    let discoverer = Discoverer { spawner: Spawner::default(), name, include_cpu };
    let mut sampler = Sampler::new(discoverer.spawner.clone(), ports);
    sampler.capture = capture;
    let log = kernel_log();
    let (sample, enumerations) = first_look(&discoverer, &mut sampler).await;
    let capture = capture.then(|| Capture::new(&discoverer.name, &sample, &enumerations, &log));
    (discoverer.conclude(enumerations, &sample), sample.snapshot, capture)
}

/// Tries the libraries that the fabric suite loads.
pub async fn fabric_libraries() -> Vec<LibraryAttempt> {
    let Ok(mut worker) = Spawner::default().spawn(&WorkerRequest::FabricLibraries, None).await
    else {
        return Vec::new();
    };
    let (answer, exit) = (timeout(TELEMETRY_DEADLINE, worker.next()).await, worker.end().await);
    answer.ok().flatten().unwrap_or_else(|| {
        let answer = format!("loading them hung or crashed ({exit})");
        vec![LibraryAttempt { library: "the fabric's libraries".into(), answer, hint: None }]
    })
}

/// The lines about the hardware that the kernel has logged since boot. This cannot hang.
pub fn kernel_log() -> Vec<LogLine> {
    let Ok(mut log) = KernelLog::open(&system_root()) else { return Vec::new() };
    // A read stops at a bound of its own, and the kernel's ring holds no more than a few of those.
    let reads = std::iter::repeat_with(|| log.read()).take(8);
    reads.flatten().collect()
}

/// Reads this node's telemetry. No runtime is started.
pub async fn sample(ports: Vec<PortName>, deadline: Duration) -> TelemetrySnapshot {
    let mut sampler = Sampler::new(Spawner::default(), ports);
    sampler.deadline = deadline;
    sampler.sample().await.snapshot
}
