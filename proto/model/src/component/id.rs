//! The parts of a node that a job can hold, and that evidence is kept about.

use std::fmt;
use std::str::FromStr;

use crate::ids::serde_as_text;
use crate::{DeviceId, Invalid};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    /// A GPU or a CPU device.
    Device(DeviceId),
    /// The node itself. It has the faults that are no one device's.
    Host,
}

/// No device id starts with a colon.
const HOST: &str = ":host";

impl Component {
    pub fn device(&self) -> Option<&DeviceId> {
        match self {
            Self::Device(id) => Some(id),
            Self::Host => None,
        }
    }

    pub fn as_str(&self) -> &str {
        self.device().map_or(HOST, DeviceId::as_str)
    }
}

impl From<&DeviceId> for Component {
    fn from(id: &DeviceId) -> Self {
        Self::Device(id.clone())
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Component {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == HOST { Ok(Self::Host) } else { text.parse().map(Self::Device) }
    }
}

serde_as_text!(Component);
