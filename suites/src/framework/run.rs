//! Runs a case: announces its phases, catches its panics, and lays each stop at the right door.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use gpufarm_kernels::{Activity, Device};
use gpufarm_model::{CaseName, Cause, Observation, Outcome, Params, Phase, Seed};
use parking_lot::Mutex;

use super::{Capture, Case, Network, Stop, Stopwatch, Trial, while_ticking};

/// Told of each change of phase before it happens.
pub type PhaseSink = Arc<dyn Fn(Phase) + Send + Sync>;

pub struct Request<'a> {
    pub case: &'a CaseName,
    /// One, unless the case is node-wide.
    pub devices: &'a [Device],
    pub seed: Seed,
    /// Those left out take their defaults.
    pub params: &'a Params,
    pub on_phase: PhaseSink,
    pub stdout: &'a Capture,
    pub network: &'a Network,
}

#[derive(Debug)]
pub struct Report {
    /// In step with the request's devices.
    pub observations: Vec<Observation>,
    /// How long the devices had kernels or copies queued: the least among those that were tested.
    pub load: Duration,
    /// A device has reported a fault, so the next case needs a new process. The other devices
    /// of a node-wide case are `not_run` then, unless they had already given a wrong answer.
    pub broken: bool,
}

impl Report {
    pub(crate) fn for_all(request: &Request<'_>, observation: Observation) -> Self {
        let observations = vec![observation; request.devices.len()];
        Self { observations, load: Duration::ZERO, broken: false }
    }
}

impl Case {
    pub fn run(&self, request: &Request<'_>) -> Report {
        let params = match self.spec().resolve(request.params) {
            Ok(params) => params,
            Err(error) => {
                return Report::for_all(
                    request,
                    Observation::new(Outcome::Error, error.to_string()),
                );
            }
        };
        let mut trials: Vec<_> =
            request.devices.iter().map(|device| Trial::new(request, device, &params)).collect();
        for trial in &mut trials {
            let lacking = self.lacking(trial.target());
            trial.stop = lacking.map(|what| Stop::Unsupported(format!("the device lacks {what}")));
        }

        let watched = watch(request);
        let ended = while_ticking(
            || watched.lock().loads.iter_mut().for_each(|load| load.tick(Instant::now())),
            || catch_unwind(AssertUnwindSafe(|| (self.body)(&mut trials))),
        );
        let loads = watched.lock().loads.clone();
        let shared_stop = ended.unwrap_or_else(|panic| Err(panicked(&*panic))).err();
        for trial in &mut trials {
            // Work left in the queue must not fault in the next case.
            trial.attempt(|trial| Ok(trial.device.stream().finish()?));
        }
        request.devices.iter().for_each(|device| device.watch(None));

        let broken = request.devices.iter().any(Device::is_broken);
        let observe = |mut trial: Trial<'_>| {
            let own = trial.stop.take();
            trial.stop = settle(own, shared_stop.clone(), trial.device.is_broken(), broken);
            trial.judge().bounded()
        };
        let observations: Vec<_> = trials.into_iter().map(observe).collect();
        let tested = observations.iter().zip(loads).filter(|(seen, _)| seen.outcome.is_tested());
        let load = tested.map(|(_, load)| load.total()).min().unwrap_or_default();
        Report { observations, load, broken }
    }
}

/// Why one device stopped, given its own reason and the one that ended the whole case.
fn settle(
    own: Option<Stop>,
    shared: Option<Stop>,
    is_broken: bool,
    any_broken: bool,
) -> Option<Stop> {
    if is_broken {
        let is_failure = |stop: &Stop| matches!(stop, Stop::Fail(..) | Stop::Fault { .. });
        let fault = [own, shared].into_iter().flatten().find(is_failure);
        fault.or_else(|| Some(Stop::Fail(Cause::DeviceFault, "the device reported a fault".into())))
    } else if any_broken {
        own.or_else(|| Some(Stop::NotRun("another device's fault ended the case".into())))
    } else {
        own.or(shared)
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Stop {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    Stop::Error(format!("a bug in gpufarm, please report it: {text}"))
}

/// What is known of the devices' activity. Both parts are under one lock, so that no load is counted
/// while the announcement of a phase waits for a stopped agent.
struct Watched {
    phases: Phases,
    loads: Vec<Stopwatch>,
}

/// Derives the phases and the time under load from what the devices are told to do, so that no suite
/// can forget either.
fn watch(request: &Request<'_>) -> Arc<Mutex<Watched>> {
    (request.on_phase)(Phase::Host);
    let count = request.devices.len();
    let watched = Watched { phases: Phases::new(count), loads: vec![Stopwatch::default(); count] };
    let watched = Arc::new(Mutex::new(watched));
    for (index, device) in request.devices.iter().enumerate() {
        let (watched, on_phase) = (watched.clone(), request.on_phase.clone());
        device.watch(Some(Arc::new(move |activity| {
            let mut watched = watched.lock();
            watched.loads[index].set_running(activity == Activity::Working, Instant::now());
            watched.phases.after(index, activity).into_iter().for_each(&*on_phase);
        })));
    }
    watched
}

struct Phases {
    current: Phase,
    working: Vec<bool>,
}

impl Phases {
    fn new(devices: usize) -> Self {
        Self { current: Phase::Host, working: vec![false; devices] }
    }

    /// The new phase, if there is one. It stays a device's while any device has work.
    fn after(&mut self, device: usize, activity: Activity) -> Option<Phase> {
        self.working[device] = matches!(activity, Activity::Calling | Activity::Working);
        let next = match (activity, self.current) {
            (Activity::Compiling, _) => Phase::Compile,
            (Activity::Calling | Activity::Working, _) => Phase::Device(device),
            (Activity::Idle, Phase::Device(other)) if self.working[other] => self.current,
            (Activity::Idle, _) => {
                self.working.iter().position(|&working| working).map_or(Phase::Host, Phase::Device)
            }
        };
        (next != std::mem::replace(&mut self.current, next)).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phase_is_the_hosts_only_when_every_device_is_idle() {
        let mut phases = Phases::new(2);
        assert_eq!(phases.after(0, Activity::Compiling), Some(Phase::Compile));
        assert_eq!(phases.after(0, Activity::Calling), Some(Phase::Device(0)));
        assert_eq!(phases.after(0, Activity::Working), None);
        assert_eq!(phases.after(1, Activity::Working), Some(Phase::Device(1)));
        assert_eq!(phases.after(1, Activity::Idle), Some(Phase::Device(0)));
        assert_eq!(phases.after(0, Activity::Idle), Some(Phase::Host));
    }

    #[test]
    fn a_fault_that_ends_a_node_wide_case_marks_only_the_broken_device() {
        let fault = || Some(Stop::Fail(Cause::DeviceFault, String::new()));
        assert!(matches!(settle(None, fault(), true, true), Some(Stop::Fail(..))));
        assert!(matches!(settle(None, fault(), false, true), Some(Stop::NotRun(_))));
    }
}
