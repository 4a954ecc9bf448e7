//! One case on one device, from its inputs to its judgement.

use std::{collections::BTreeMap, fmt::Display, io, time::Duration};

use gpufarm_kernels::{Arg, Device, DeviceKind, Error, Grid, Kernel, Target, Vendor};
use gpufarm_model::{Cause, Observation, Outcome, ParamError, Params, PortResult};

use super::{Capture, Check, Network, Random, Request, mix};

pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

/// Why a case ended early. Wrong answers do not stop it: they go to its [`Check`].
#[derive(Clone, Debug)]
pub enum Stop {
    Unsupported(String),
    Fail(Cause, String),
    /// A call of the runtime reported a fault of the device.
    Fault {
        call: &'static str,
        status: String,
    },
    /// A collective's ranks could not reach each other. Within a node that is the set-up's fault, such
    /// as too little shared memory.
    Transport(String),
    /// The tool or the set-up prevented the test.
    Error(String),
    NotRun(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Fault { call, answer } => Self::Fault { call, status: answer },
            Error::Transport { .. } => Self::Transport(error.to_string()),
            _ => Self::Error(error.to_string()),
        }
    }
}

impl From<ParamError> for Stop {
    fn from(error: ParamError) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Error(error.to_string())
    }
}

pub struct Trial<'a> {
    pub device: &'a Device,
    pub seed: u64,
    /// Drawn from the seed and the case's name.
    pub random: Random,
    pub params: &'a Params,
    pub stdout: &'a Capture,
    pub network: &'a Network,
    pub check: Check,
    metrics: BTreeMap<String, f64>,
    details: BTreeMap<String, String>,
    pub(crate) ports: Vec<PortResult>,
    pub(super) stop: Option<Stop>,
    /// All the devices of the case, this one among them.
    devices: &'a [Device],
}

impl<'a> Trial<'a> {
    pub(super) fn new(request: &Request<'a>, device: &'a Device, params: &'a Params) -> Self {
        Self {
            device,
            seed: request.seed.0,
            random: Random::new(request.seed.0, &request.case.to_string()),
            params,
            stdout: request.stdout,
            network: request.network,
            check: Check::default(),
            metrics: BTreeMap::new(),
            details: BTreeMap::new(),
            ports: Vec::new(),
            stop: None,
            devices: request.devices,
        }
    }

    pub fn target(&self) -> &'a Target {
        self.device.target()
    }

    pub fn is_cpu(&self) -> bool {
        self.target().kind == DeviceKind::Cpu
    }

    /// Queues a kernel on the device's first stream.
    pub fn launch(&self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result {
        Ok(self.device.stream().launch(kernel, grid, args)?)
    }

    /// Reports a figure that the case declared.
    pub fn metric(&mut self, name: &str, value: f64) {
        self.metrics.insert(name.to_owned(), value);
    }

    /// Reports a fact that is no figure, such as the code path taken.
    pub fn detail(&mut self, name: &str, value: impl Display) {
        self.details.insert(name.to_owned(), value.to_string());
    }

    /// A word that depends on the seed, and that no byte of is zero.
    pub fn poison(&self) -> u32 {
        mix(!self.seed) as u32 | 0x8181_8181
    }

    /// AMD's printf and host calls wait for ever without them.
    pub fn require_pcie_atomics(&self) -> Result {
        let target = self.target();
        if target.vendor == Vendor::Amd && !target.host_atomics {
            let hint = "enable them in the firmware or hypervisor, or use a slot that has them";
            return Err(Stop::Unsupported(format!(
                "the GPU's path to the host lacks PCIe atomics; {hint}"
            )));
        }
        Ok(())
    }

    /// Does this device's part of a node-wide case, unless it has stopped. If `part` stops, that
    /// is this device's outcome alone.
    pub fn attempt<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        // A runtime may go on to report one device's fault to all the others in the process.
        if self.stop.is_some() || self.devices.iter().any(Device::is_broken) {
            return None;
        }
        part(self).map_err(|stop| self.stop = Some(stop)).ok()
    }

    pub(super) fn judge(self) -> Observation {
        Observation {
            metrics: self.metrics,
            details: self.details,
            ports: self.ports,
            ..judge(self.check, self.stop)
        }
    }
}

/// A wrong answer stands whatever happened after it.
fn judge(Check { compared, mismatches }: Check, stop: Option<Stop>) -> Observation {
    let stopped = stop.map(|stop| match stop {
        Stop::Unsupported(message) => Observation::new(Outcome::Unsupported, message),
        Stop::Fail(cause, message) => Observation::fail(cause, message),
        Stop::Fault { call, status } => Observation::device_fault(call, status),
        Stop::Error(message) | Stop::Transport(message) => {
            Observation::new(Outcome::Error, message)
        }
        Stop::NotRun(message) => Observation::new(Outcome::NotRun, message),
    });
    match stopped {
        // A case that gives its own reason for wrong data knows best.
        Some(seen)
            if matches!(
                seen.cause,
                Some(Cause::WrongAnswer | Cause::BadLink | Cause::HostMemory | Cause::BadPort)
            ) =>
        {
            Observation { mismatches, ..seen }
        }
        _ if !mismatches.is_empty() => {
            let verb = if mismatches.count == 1 { "value is" } else { "values are" };
            Observation::wrong_answer(format!("{} {verb} wrong", mismatches.count), mismatches)
        }
        Some(seen) => seen,
        None if compared == 0 => Observation::new(Outcome::Error, "the case checked nothing"),
        None => Observation::pass(),
    }
}

/// The median of `samples` timings.
pub fn median(samples: usize, time: impl FnMut(usize) -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..samples.max(1)).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_of(expected: u32, actual: u32) -> Check {
        let mut check = Check::default();
        check.equal("word", expected, actual);
        check
    }

    #[test]
    fn a_pass_needs_a_comparison_and_no_stop() {
        assert_eq!(judge(check_of(1, 1), None).outcome, Outcome::Pass);
        assert_eq!(judge(Check::default(), None).outcome, Outcome::Error);
        assert_eq!(judge(check_of(1, 1), Some(Stop::Error(String::new()))).outcome, Outcome::Error);
    }

    #[test]
    fn nothing_that_follows_a_wrong_answer_hides_it() {
        let fault = Stop::Fail(Cause::DeviceFault, String::new());
        for stop in [None, Some(Stop::Error(String::new())), Some(fault)] {
            assert_eq!(judge(check_of(1, 2), stop).cause, Some(Cause::WrongAnswer));
        }
    }

    #[test]
    fn only_a_fault_of_the_device_is_a_failure() {
        let (call, answer) = ("call", String::new);
        let outcome = |error: Error| judge(Check::default(), Some(error.into())).outcome;
        assert_eq!(outcome(Error::Fault { call, answer: answer() }), Outcome::Fail);
        assert_eq!(outcome(Error::OutOfMemory { call, answer: answer() }), Outcome::Error);
        assert_eq!(outcome(Error::Refused { call, answer: answer() }), Outcome::Error);
        assert_eq!(outcome(Error::Compile { program: answer(), log: answer() }), Outcome::Error);
    }
}
