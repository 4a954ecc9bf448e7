//! What the coordinator found when it ran a case again of its own accord.

use serde::{Deserialize, Serialize};

use crate::str_enum;
use crate::{CaseName, DeviceId, NodeName, ResultId};

str_enum! {
    pub enum Class as "class" {
        /// It repeats on the device, and a peer passes.
        Hardware = "hardware",
        /// It does not repeat.
        Intermittent = "intermittent",
        /// Two peers fail alike, and none passes.
        Software = "software",
        Inconclusive = "inconclusive",
        /// A figure stayed far behind the peers' when it was measured twice more.
        Slow = "slow",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub triage: Class,
    pub node: NodeName,
    pub device: DeviceId,
    pub case: CaseName,
    /// How the class was reached.
    pub message: String,
    /// The failure that was looked into.
    pub result: Option<ResultId>,
    /// The attempts that were made for it.
    pub attempts: Vec<ResultId>,
}
