//! A node, and what its agent found on it.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::bounds::TEXT_BYTES;
use crate::str_enum;
use crate::{
    Backend, Device, DeviceId, ExpectedNode, Invalid, NodeName, Note, Reason, Timestamp, Waiver,
};

pub type Labels = BTreeMap<String, String>;

/// `KEY=VALUE`, as `--label`, `--where` and `--param` take it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl FromStr for Label {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |hint| Err(Invalid::new("KEY=VALUE pair", text, hint));
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None | Some(("", _)) => refuse("write a name, an equals sign and a value"),
            Some(_) if text.len() > TEXT_BYTES => refuse("use at most 512 bytes"),
            Some((key, value)) => Ok(Self { key: key.into(), value: value.into() }),
        }
    }
}

/// One library that discovery tried.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryAttempt {
    pub library: String,
    pub answer: String,
    /// How to get it, if it is missing and would help.
    #[serde(rename = "cure")]
    pub hint: Option<String>,
}

str_enum! {
    pub enum RuntimeState as "runtime state" {
        /// It listed its devices, so one that it left out is really gone.
        Answered = "answered",
        /// It is not installed.
        Absent = "absent",
        /// It is installed, but cannot start, or hung or crashed. Its first attempt says why.
        Broken = "broken",
    }
}

/// How one back end fared in discovery.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runtime {
    pub backend: Backend,
    pub state: RuntimeState,
    pub attempts: Vec<LibraryAttempt>,
}

/// What discovery found on a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceList {
    pub devices: Vec<Device>,
    pub runtimes: Vec<Runtime>,
    /// The visibility masks in force, as in `CUDA_VISIBLE_DEVICES=0`.
    pub masks: Vec<String>,
    /// The CPU devices that were seen and left out, or nothing under `--include-cpu`.
    pub cpus_left_out: Option<u32>,
}

impl DeviceList {
    pub fn device(&self, id: &DeviceId) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == *id)
    }

    /// What the first broken runtime answered.
    pub fn breakage(&self) -> Option<Reason> {
        let broken = self.runtimes.iter().find(|runtime| runtime.state == RuntimeState::Broken)?;
        broken.attempts.first().cloned().map(Reason::RuntimeBroken)
    }

    /// Why a node with this list and no device has nothing to test.
    pub fn why_empty(&self) -> Reason {
        let masked = || self.masks.first().cloned().map(Reason::Masked);
        let cpus_left_out = self.cpus_left_out.unwrap_or(0);
        self.breakage().or_else(masked).unwrap_or(Reason::NoDevice { cpus_left_out })
    }
}

/// A node as operators see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeView {
    pub name: NodeName,
    pub connected: bool,
    /// Its agent last said that it has other work.
    pub occupied: bool,
    /// Unset if it has never connected.
    pub last_seen: Option<Timestamp>,
    pub agent_version: String,
    pub labels: Labels,
    pub inventory: DeviceList,
    /// How many of its network ports were last seen up.
    pub ports_up: u32,
    /// What the operator's inventory says of it.
    pub expected: Option<ExpectedNode>,
    pub hold: Option<Note>,
    pub retired: Option<Note>,
    pub retired_devices: Vec<DeviceId>,
    /// The expired ones too.
    pub waivers: Vec<Waiver>,
}
