//! Runs a shard's cases, announcing each phase before it begins.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gpufarm_kernels as kernels;
use gpufarm_model::{Observation, Outcome, Phase, RuntimeState};
use gpufarm_pipe::{Enumeration, Progress, Work};
use gpufarm_suites::{Capture, PhaseSink, Request};
use parking_lot::Mutex;

use crate::claim::claim;
use crate::enumerate::{enumerate, kernels_backend};
use crate::pipe::Pipe;

pub fn run(work: &Work, pipe: Pipe, requests: Receiver<String>) -> io::Result<()> {
    let locks =
        match claim(&work.devices, work.safeguards, |why| _ = pipe.send(&Progress::Blocked(why))) {
            Ok(locks) => locks,
            Err((device, why)) => return pipe.send(&Progress::Unavailable { device, why }),
        };
    // They are held until the process is gone, and its device memory with it.
    std::mem::forget(locks);
    // In this order, a job that arrives is either seen by the agent's question whether the node is
    // idle, or else finds this worker listening.
    crate::vacate::listen(&work.devices)?;
    pipe.send(&Progress::Claimed)?;
    requests.recv().map_err(io::Error::other)?;
    if let Some(site) = &work.site {
        return crate::site::run(work, site, &pipe);
    }
    let (stdout, requests) = (Capture::start()?, Arc::new(Mutex::new(requests)));
    let network =
        work.fabric.as_ref().map(|it| crate::fabric::network(it, pipe.clone(), requests.clone()));
    let network = network.unwrap_or_default();
    let on_phase: PhaseSink = {
        let pipe = pipe.clone();
        // If the agent has gone, the end of standard input ends this process.
        Arc::new(move |phase| _ = pipe.send(&Progress::Phase(phase)))
    };

    let devices = match open(work, &on_phase) {
        // Never dropped, since releasing a sick device may hang or panic.
        Ok(devices) => devices.leak(),
        Err(progress) => return pipe.send(&progress),
    };
    on_phase(Phase::Compile);
    for device in &*devices {
        // Each program that is begun or done shows the agent that the compiler is alive.
        let on_phase = on_phase.clone();
        device.watch(Some(Arc::new(move |_| on_phase(Phase::Compile))));
        gpufarm_suites::prepare(device, work.tasks.iter().map(|task| &task.case));
        device.watch(None);
    }
    pipe.send(&Progress::Ready)?;

    for task in &work.tasks {
        let began = Instant::now();
        let report = gpufarm_suites::run(&Request {
            case: &task.case,
            devices,
            seed: work.seed,
            params: &task.params,
            on_phase: on_phase.clone(),
            stdout: &stdout,
            network: &network,
        });
        let observations = report.observations.into_iter().map(Observation::bounded).collect();
        let (load, spent) = (report.load, report.broken);
        pipe.send(&Progress::Finished { observations, duration: began.elapsed(), load, spent })?;
        if spent {
            break;
        }
    }
    // The other nodes may still be reading what this one has sent. The agent says when they are done.
    if network.meet.is_some() {
        requests.lock().recv().ok();
    }
    Ok(())
}

/// The devices, or the last thing that this worker has to say.
fn open(work: &Work, on_phase: &PhaseSink) -> Result<Vec<kernels::Device>, Progress> {
    let began = Instant::now();
    let failed = |observations| Progress::Finished {
        observations,
        duration: began.elapsed(),
        load: Duration::ZERO,
        spent: true,
    };
    // Listing touches every GPU of the node, so no one of them can be blamed for it.
    on_phase(Phase::Host);
    let Enumeration { runtime, devices: listed } = enumerate(&work.node, work.backend);
    if let (RuntimeState::Broken, [failure, ..]) = (runtime.state, &runtime.attempts[..]) {
        let hint = failure.hint.as_deref().unwrap_or_default();
        let why = format!("{} cannot start: {}; {hint}", failure.library, failure.answer);
        return Err(failed(vec![Observation::new(Outcome::Error, why); work.devices.len()]));
    }
    let open_one = |(index, wanted): (usize, &gpufarm_model::Device)| {
        let by_id = listed.iter().position(|device| device.id == wanted.id);
        let by_slot =
            || listed.iter().position(|device| device.pci.is_some() && device.pci == wanted.pci);
        let Some(place) = by_id.or_else(by_slot) else {
            let why = format!(
                "{} does not list the device: run `farmctl devices` on the node",
                work.backend
            );
            return Err(Progress::Unavailable { device: index, why });
        };
        on_phase(Phase::Device(index));
        kernels::open(kernels_backend(work.backend), place, Some(&work.kernel_cache)).map_err(
            |error| {
                let mut observations =
                    vec![Observation::new(Outcome::NotRun, ""); work.devices.len()];
                let message = format!("the device could not be opened: {error}");
                observations[index] = match error {
                    kernels::Error::Fault { call, answer } => {
                        Observation { message, ..Observation::device_fault(call, answer) }
                    }
                    _ => Observation::new(Outcome::Error, message),
                };
                failed(observations)
            },
        )
    };
    work.devices.iter().enumerate().map(open_one).collect()
}
