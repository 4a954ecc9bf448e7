//! What a case found of a network port, or of a path between ports.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Cause, Observation, Outcome, PortName, str_enum};

str_enum! {
    /// Ordered from best to worst.
    pub enum PortOutcome as "port outcome" {
        /// It has no partner, or no case is made for its kind.
        Untested = "untested",
        Pass = "pass",
        /// Its node's set-up kept it from being tested.
        Error = "error",
        /// A firewall or a missing route keeps connections from being made.
        Blocked = "blocked",
        /// It failed with a partner, and either of the two may be at fault.
        Suspect = "suspect",
        /// It is down or below its rate, as its health says already.
        Unfit = "unfit",
        Slow = "slow",
        /// Its link is up, but nothing gets through.
        Dead = "dead",
        Corrupt = "corrupt",
    }
}

impl PortOutcome {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Untested => Outcome::Unsupported,
            Self::Pass => Outcome::Pass,
            Self::Error | Self::Blocked => Outcome::Error,
            Self::Suspect | Self::Unfit | Self::Slow | Self::Dead | Self::Corrupt => Outcome::Fail,
        }
    }
}

str_enum! {
    /// The likeliest part behind a bad port.
    pub enum Culprit as "culprit" {
        Adapter = "adapter",
        Cable = "cable",
        Switch = "switch",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PortResult {
    pub port: PortName,
    pub outcome: PortOutcome,
    pub message: String,
    pub bytes_per_second: Option<f64>,
    /// Half of a round trip.
    pub latency_seconds: Option<f64>,
    pub culprit: Option<Culprit>,
    /// The port is sound, but this path from it is not.
    pub bad_path: Option<BadPath>,
}

impl PortResult {
    pub fn new(port: PortName, outcome: PortOutcome, message: impl Into<String>) -> Self {
        let (bytes_per_second, latency_seconds, culprit, bad_path) = Default::default();
        let message = message.into();
        Self { port, outcome, message, bytes_per_second, latency_seconds, culprit, bad_path }
    }
}

/// A fault in the network that is no node's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BadPath {
    /// Unset if a collective found it, which uses every rail.
    pub rail: Option<PortName>,
    /// A switch or, where none is known, a hostlist.
    pub from: String,
    /// Unset if the fault is in the switch, or in all of its uplinks.
    pub to: Option<String>,
    pub outcome: PortOutcome,
}

impl fmt::Display for BadPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rail, from, to, outcome } = self;
        match to {
            Some(to) => write!(f, "the path between {from} and {to}")?,
            None => write!(f, "the way through {from}")?,
        }
        rail.iter().try_for_each(|rail| write!(f, " on rail {rail}"))?;
        match outcome {
            PortOutcome::Corrupt => f.write_str(" corrupts data"),
            other => write!(f, " is {other}"),
        }
    }
}

impl Observation {
    /// What a node's ports come to: the outcome of the worst, and the figures of the slowest.
    pub fn of_ports(ports: Vec<PortResult>) -> Self {
        let mut seen = match ports.iter().rev().max_by_key(|it| it.outcome) {
            None => Self::new(Outcome::Unsupported, "the node has no port for this case"),
            Some(worst) if worst.outcome == PortOutcome::Pass => Self::pass(),
            Some(PortResult { port, outcome, message, .. }) => {
                let alike =
                    ports.iter().filter(|it| (it.outcome, &it.message) == (*outcome, message));
                let subject = match Vec::from_iter(alike.map(|it| it.port.as_str())) {
                    several if several.len() > 1 => format!("ports {}", several.join(", ")),
                    _ => format!("port {port}"),
                };
                let cause = outcome.outcome().is_failure().then_some(Cause::BadPort);
                Self { cause, ..Self::new(outcome.outcome(), format!("{subject}: {message}")) }
            }
        };
        let rate = ports.iter().filter_map(|it| it.bytes_per_second).reduce(f64::min);
        let latency = ports.iter().filter_map(|it| it.latency_seconds).reduce(f64::max);
        seen.metrics.extend(rate.map(|rate| ("bytes_per_second".into(), rate)));
        seen.metrics.extend(latency.map(|latency| ("latency_seconds".into(), latency)));
        Self { ports, ..seen }
    }
}

/// A rate as networks state it, such as `392.4 Gb/s`.
pub fn format_bit_rate(bytes_per_second: f64) -> String {
    match bytes_per_second * 8.0 / 1e6 {
        megabits @ ..1000.0 => format!("{megabits:.0} Mb/s"),
        megabits => format!("{:.1} Gb/s", megabits / 1e3),
    }
}
