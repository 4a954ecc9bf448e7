//! What a case saw on one device.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::bounds::MESSAGE_TEXT_BYTES;
use crate::text::{clip, keep_end};
use crate::{PortResult, str_enum};

/// What a worker is doing, which decides who is blamed if it hangs or dies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Compile,
    /// Making inputs or checking outputs on the host.
    Host,
    /// Calling or waiting for a device, by its index among the devices of the case.
    Device(usize),
}

str_enum! {
    /// Why a case's outcome is `fail`.
    pub enum Cause as "cause" {
        /// The device returned wrong data. No later pass excuses this.
        WrongAnswer = "wrong_answer",
        /// The runtime reported a fault of the device.
        DeviceFault = "device_fault",
        /// A copy between two devices failed, and neither is at fault elsewhere.
        BadLink = "bad_link",
        /// The answers were right, but a figure was outside its limit.
        OutOfLimit = "out_of_limit",
        /// The load was stopped, since the device was too hot.
        Overheated = "overheated",
        /// The answers were right, but the result has alarms.
        Telemetry = "telemetry",
        /// A command of the site's said so.
        SiteTest = "site_test",
        /// The host's memory returned wrong data. No later pass excuses this.
        HostMemory = "host_memory",
        /// The observation's ports say which, and how.
        BadPort = "bad_port",
        /// A collective hung, or failed on the way.
        Collective = "collective",
        /// The ranks of a collective could not reach each other to begin it.
        NotJoined = "not_joined",
        /// A collective is slow with this node, and not without it.
        SlowCollective = "slow_collective",
        /// A collective went over sockets, on a node that has RDMA.
        SocketFallback = "socket_fallback",
        /// A collective failed, and any of its nodes may be at fault.
        Unresolved = "unresolved",
    }
}

/// One value that differed from the expected one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    /// The index, address or unit, as in `keys[17]`.
    pub at: String,
    pub expected: String,
    pub actual: String,
    /// The bits that differ, where the values are bit patterns.
    pub xor: Option<String>,
}

impl Mismatch {
    /// A mismatch between two bit patterns that are `bytes` wide.
    pub fn bits(at: impl fmt::Display, expected: u128, actual: u128, bytes: usize) -> Self {
        let hex = |value: u128| format!("{value:#0width$x}", width = 2 + 2 * bytes);
        Self { xor: Some(hex(expected ^ actual)), ..Self::text(at, hex(expected), hex(actual)) }
    }

    pub fn text(
        at: impl fmt::Display,
        expected: impl fmt::Display,
        actual: impl fmt::Display,
    ) -> Self {
        let (at, expected, actual) = (at.to_string(), expected.to_string(), actual.to_string());
        Self { at, expected, actual, xor: None }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: expected {}, got {}", self.at, self.expected, self.actual)?;
        self.xor.iter().try_for_each(|xor| write!(f, ", xor {xor}"))
    }
}

/// How many values were wrong, and the first few of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatches {
    pub count: u64,
    pub first: Vec<Mismatch>,
}

impl Mismatches {
    pub const KEPT: usize = 8;

    /// Counts a mismatch, and describes it only if it is among the first.
    pub fn push(&mut self, describe: impl FnOnce() -> Mismatch) {
        self.count += 1;
        if self.first.len() < Self::KEPT {
            self.first.push(describe());
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first.extend(later.first);
        self.first.truncate(Self::KEPT);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// How a failing call or process ended. Triage compares these facts, and never a message, which may
/// hold an address or a process id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symptom {
    /// The signal that killed the process.
    pub signal: Option<u32>,
    /// The runtime's function that reported the fault.
    pub call: Option<String>,
    /// The status that the function returned, or the exit code of the process.
    pub status: Option<String>,
}

impl From<ExitStatus> for Symptom {
    fn from(status: ExitStatus) -> Self {
        let signal = status.signal().map(i32::unsigned_abs);
        Self { signal, call: None, status: status.code().map(|code| code.to_string()) }
    }
}

/// What one case saw on one device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub outcome: Outcome,
    /// Set when the outcome is `fail`.
    pub cause: Option<Cause>,
    /// Set when a call or a process failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptom: Option<Symptom>,
    /// One line. It names no device, so that identical failures can be grouped by it.
    pub message: String,
    pub mismatches: Mismatches,
    /// Figures, by the names in the case's catalogue entry.
    pub metrics: BTreeMap<String, f64>,
    /// Facts that are no figures, such as the code path that was taken.
    pub details: BTreeMap<String, String>,
    /// What a fabric case found of each port. Of a node's results, only the first has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortResult>,
}

impl Observation {
    /// The detail that holds the end of what a site's test printed.
    pub const OUTPUT: &str = "output";
    /// The detail that says whether a collective's adapters reached the GPUs' memory.
    pub const GPUDIRECT: &str = "gpudirect";
    pub const OUTPUT_BYTES: usize = 64 << 10;

    /// Keeps the end of a command's output, unless the command has passed.
    pub fn with_output(mut self, mut output: String) -> Self {
        if self.outcome != Outcome::Pass && !output.trim().is_empty() {
            keep_end(&mut output, Self::OUTPUT_BYTES);
            self.details.insert(Self::OUTPUT.into(), output);
        }
        self
    }

    pub fn output(&self) -> Option<&str> {
        self.details.get(Self::OUTPUT).map(String::as_str)
    }

    /// A copy for each of a case's devices. Only the first has the output and the ports.
    pub fn for_each_of(mut self, devices: usize) -> Vec<Self> {
        let first = self.clone();
        self.details.remove(Self::OUTPUT);
        self.ports.clear();
        std::iter::once(first).chain(std::iter::repeat(self)).take(devices).collect()
    }

    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            cause: None,
            symptom: None,
            message: message.into(),
            mismatches: Mismatches::default(),
            metrics: BTreeMap::new(),
            details: BTreeMap::new(),
            ports: Vec::new(),
        }
    }

    pub fn pass() -> Self {
        Self::new(Outcome::Pass, "")
    }

    pub fn fail(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause: Some(cause), ..Self::new(Outcome::Fail, message) }
    }

    pub fn device_fault(call: &str, status: String) -> Self {
        let message = format!("the device reported a fault: {call} gave {status}");
        let symptom = Symptom { signal: None, call: Some(call.into()), status: Some(status) };
        Self { symptom: Some(symptom), ..Self::fail(Cause::DeviceFault, message) }
    }

    pub fn wrong_answer(message: impl Into<String>, mismatches: Mismatches) -> Self {
        Self { mismatches, ..Self::fail(Cause::WrongAnswer, message) }
    }

    /// Cuts the observation to a size that every message and record can hold, and marks each cut.
    pub fn bounded(mut self) -> Self {
        const ENTRIES: usize = 64;
        self.ports.truncate(crate::bounds::PORTS_PER_NODE);
        for PortResult { message, bad_path, .. } in &mut self.ports {
            let ends = bad_path
                .iter_mut()
                .flat_map(|path| [&mut path.from].into_iter().chain(&mut path.to));
            ends.chain([message]).for_each(|text| clip(text, crate::bounds::TEXT_BYTES));
        }
        const NAME: usize = 64;
        const VALUE: usize = 256;
        const MARK: (&str, &str) = ("[cut]", "some metrics or details were left out");
        clip(&mut self.message, MESSAGE_TEXT_BYTES);
        if let Some(Symptom { call, status, .. }) = &mut self.symptom {
            call.iter_mut().chain(status).for_each(|text| clip(text, VALUE));
        }
        self.mismatches.first.truncate(Mismatches::KEPT);
        for Mismatch { at, expected, actual, xor } in &mut self.mismatches.first {
            [at, expected, actual].into_iter().chain(xor).for_each(|text| clip(text, VALUE));
        }
        // JSON has no way to write NaN or infinity.
        self.metrics.retain(|_, value| value.is_finite());
        let was_marked = self.details.remove(MARK.0).is_some();
        let entries = self.metrics.len() + self.details.len();
        self.metrics.retain(|name, _| name.len() <= NAME);
        self.details.retain(|name, _| name.len() <= NAME);
        (ENTRIES..self.metrics.len()).for_each(|_| _ = self.metrics.pop_last());
        (ENTRIES..self.details.len()).for_each(|_| _ = self.details.pop_last());
        if was_marked || self.metrics.len() + self.details.len() < entries {
            self.details.insert(MARK.0.into(), MARK.1.into());
        }
        for (name, text) in &mut self.details {
            if name == Self::OUTPUT {
                keep_end(text, Self::OUTPUT_BYTES)
            } else {
                clip(text, VALUE)
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_shows_the_bits_that_differ() {
        let shown = Mismatch::bits("keys[3]", 0x10, 0x14, 2).to_string();
        assert_eq!(shown, "keys[3]: expected 0x0010, got 0x0014, xor 0x0004");
    }

    #[test]
    fn an_oversized_observation_is_cut_and_marked() {
        let mut seen = Observation::new(Outcome::Error, "x".repeat(1 << 20));
        seen.metrics.insert("rate".into(), f64::NAN);
        let seen = seen.bounded();
        assert!(seen.message.len() <= 2048 && seen.message.ends_with("[cut]"));
        assert!(seen.metrics.is_empty() && seen.details.is_empty());

        let metrics = (0..100).map(|n| (n.to_string(), 1.0)).collect();
        let seen = Observation { metrics, ..Observation::pass() }.bounded();
        assert!(seen.metrics.len() == 64 && seen.details.contains_key("[cut]"));
        assert_eq!(seen.clone().bounded(), seen);
    }
}
