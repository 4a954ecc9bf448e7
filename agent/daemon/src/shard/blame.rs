//! Whose fault it is when a worker hangs or dies. Only a device that was being called is blamed.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use gpufarm_model::{Observation, Outcome, Phase, format_duration};
use rustix::process::Signal;

use crate::child::Exit;

/// For making and checking data, on however busy a host.
const HOST_ALLOWANCE: Duration = Duration::from_secs(600);
/// For starting the runtime, and for a compiler to get through any one program.
const STEP_ALLOWANCE: Duration = Duration::from_secs(120);
/// For creating a context, which a short case timeout must not cut into.
const OPEN_ALLOWANCE: Duration = Duration::from_secs(60);
/// A panic, or the worker's own complaint.
const OWN_FAULT: i32 = 101;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The watchdog ran out.
    Overdue,
    /// A signal or a debugger kept the worker stopped for as long as its case may take.
    Stopped,
    Died,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Preparing,
    Testing,
}

/// Charges each tick to the phase that it finds. Counting ticks instead of reading the clock keeps
/// the time for which the agent itself was frozen or starved off any device's bill.
#[derive(Debug)]
pub struct Watchdog {
    stage: Stage,
    phase: Phase,
    timeout: Duration,
    host_allowance: Duration,
    host: Duration,
    /// Since the compiler last began or finished a program.
    compiling: Duration,
    stopped: Duration,
    devices: Vec<Duration>,
}

impl Watchdog {
    pub const TICK: Duration = Duration::from_millis(100);

    pub fn new(busy_wait: Duration, first_timeout: Duration, devices: usize) -> Self {
        Self {
            stage: Stage::Waiting,
            phase: Phase::Host,
            timeout: first_timeout.max(OPEN_ALLOWANCE),
            host_allowance: busy_wait + OPEN_ALLOWANCE,
            host: Duration::ZERO,
            compiling: Duration::ZERO,
            stopped: Duration::ZERO,
            devices: vec![Duration::ZERO; devices],
        }
    }

    pub fn claimed(&mut self) {
        (self.stage, self.host, self.host_allowance) =
            (Stage::Preparing, Duration::ZERO, STEP_ALLOWANCE);
    }

    pub fn start_task(&mut self, timeout: Duration) {
        (self.stage, self.phase, self.timeout) = (Stage::Testing, Phase::Host, timeout);
        (self.host, self.host_allowance) = (Duration::ZERO, HOST_ALLOWANCE + timeout);
        self.devices.fill(Duration::ZERO);
        self.stopped = Duration::ZERO;
    }

    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Testing
    }

    /// Whether the worker is compiling for all its cases at once, and so for none in particular.
    pub fn is_compiling_ahead(&self) -> bool {
        (self.stage, self.phase) == (Stage::Preparing, Phase::Compile)
    }

    pub fn enter(&mut self, phase: Phase) {
        (self.phase, self.compiling) = (phase, Duration::ZERO);
    }

    fn active(&self) -> Option<usize> {
        match self.phase {
            Phase::Device(index) if index < self.devices.len() => Some(index),
            _ => None,
        }
    }

    /// Returns an ending once the worker has run out of time.
    pub fn tick(&mut self, is_stopped: bool) -> Option<Ending> {
        let (spent, allowed) = match self.active() {
            _ if is_stopped => (&mut self.stopped, self.timeout),
            Some(device) => (&mut self.devices[device], self.timeout),
            None if self.phase == Phase::Compile => (&mut self.compiling, STEP_ALLOWANCE),
            None => (&mut self.host, self.host_allowance),
        };
        *spent += Self::TICK;
        (*spent > allowed).then_some(if is_stopped { Ending::Stopped } else { Ending::Overdue })
    }

    pub fn task_time(&self) -> Duration {
        self.host + self.compiling + self.devices.iter().sum::<Duration>()
    }

    /// The current case's outcome, and the one device that gets it, if not all do.
    pub fn judge(&self, ending: Ending, exit: &Exit) -> (Option<usize>, Observation) {
        let doing = match (self.stage, self.phase) {
            (Stage::Waiting, _) => "waiting for the device",
            (_, Phase::Compile) => "compiling",
            (_, Phase::Host) => "working on the host",
            (_, Phase::Device(_)) => "calling the device",
        };
        let error = |message| (None, Observation::new(Outcome::Error, message));
        let signal = exit.status.and_then(|status| status.signal());
        let sent_by_others =
            [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP, Signal::XCPU, Signal::XFSZ];
        let own_fault = exit.status.and_then(|status| status.code()) == Some(OWN_FAULT)
            || ["memory allocation of", "bad_alloc"]
                .iter()
                .any(|sign| exit.last_line.contains(sign));
        match (ending, self.active()) {
            (Ending::Stopped, _) => error(format!(
                "the worker was stopped from outside for {}, as by SIGSTOP or a debugger",
                format_duration(self.timeout)
            )),
            (Ending::Overdue, Some(device)) => {
                let mut message =
                    format!("the device did not finish within {}", format_duration(self.timeout));
                if exit.status.is_none() {
                    message += ", and its worker cannot be killed";
                }
                (Some(device), Observation::new(Outcome::Timeout, message))
            }
            (Ending::Overdue, None) if self.phase == Phase::Compile => error(format!(
                "the compiler hung for {}: try another version of it, or the other --backend",
                format_duration(STEP_ALLOWANCE)
            )),
            (Ending::Overdue, None) => error(format!(
                "the worker took over {} while {doing}",
                format_duration(self.host_allowance)
            )),
            (Ending::Died, _)
                if sent_by_others.iter().any(|other| signal == Some(other.as_raw())) =>
            {
                error(format!(
                    "the worker was killed from outside, perhaps for want of memory ({exit})"
                ))
            }
            (Ending::Died, Some(device)) if !own_fault => {
                let message = format!("the worker died while {doing} ({exit})");
                let symptom = exit.status.map(Into::into);
                (Some(device), Observation { symptom, ..Observation::new(Outcome::Crash, message) })
            }
            (Ending::Died, _) => error(format!("the worker died while {doing} ({exit})")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::*;

    fn testing(phase: Phase) -> Watchdog {
        let mut watchdog = Watchdog::new(Duration::ZERO, Duration::ZERO, 2);
        watchdog.claimed();
        watchdog.start_task(Duration::from_secs(1));
        watchdog.enter(phase);
        watchdog
    }

    #[test]
    fn only_a_hang_or_a_death_of_its_own_in_a_device_phase_blames_the_device() {
        use {Ending::*, Outcome::*};
        let (abort, kill, panic) = (6, 9, OWN_FAULT << 8);
        for (phase, ending, status, said, expected) in [
            (Phase::Device(1), Overdue, kill, "", (Some(1), Timeout)),
            (Phase::Device(1), Died, abort, "Memory access fault", (Some(1), Crash)),
            (Phase::Device(1), Died, kill, "", (None, Error)),
            (Phase::Device(1), Stopped, kill, "", (None, Error)),
            (Phase::Device(1), Died, panic, "", (None, Error)),
            (Phase::Device(1), Died, abort, "memory allocation of 9 bytes failed", (None, Error)),
            (Phase::Compile, Died, abort, "", (None, Error)),
            (Phase::Compile, Overdue, kill, "", (None, Error)),
            (Phase::Host, Died, abort, "", (None, Error)),
        ] {
            let exit = Exit {
                status: Some(ExitStatus::from_raw(status)),
                last_line: said.into(),
                tail: String::new(),
            };
            let (blamed, seen) = testing(phase).judge(ending, &exit);
            assert_eq!((blamed, seen.outcome), expected, "{phase:?} {ending:?} {status}");
        }
    }

    #[test]
    fn a_compiler_is_overdue_only_when_it_stops_getting_through_programs() {
        let mut watchdog = Watchdog::new(Duration::ZERO, Duration::ZERO, 1);
        watchdog.claimed();
        for _program in 0..20 {
            watchdog.enter(Phase::Compile);
            assert!((0..1200).all(|_| watchdog.tick(false).is_none()));
        }
        assert!(watchdog.tick(false).is_some() && watchdog.is_compiling_ahead());
    }

    #[test]
    fn a_stopped_worker_costs_its_device_no_time() {
        let mut watchdog = testing(Phase::Device(0));
        for is_stopped in [true, false] {
            assert!((0..10).all(|_| watchdog.tick(is_stopped).is_none()));
        }
        assert_eq!(watchdog.tick(true), Some(Ending::Stopped));
    }

    #[test]
    fn a_device_is_charged_for_its_own_time_alone() {
        let mut watchdog = testing(Phase::Compile);
        let mut ticks_survived = |phase| {
            watchdog.enter(phase);
            (0..100).take_while(|_| watchdog.tick(false).is_none()).count()
        };
        assert_eq!(
            [Phase::Compile, Phase::Device(0), Phase::Device(1)].map(&mut ticks_survived),
            [100, 10, 10]
        );
    }
}
