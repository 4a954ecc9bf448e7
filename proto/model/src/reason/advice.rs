//! What an operator should do about a finding.

use crate::{Culprit, NodeName};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Advice {
    /// The finding's remedy says it all.
    OfRemedy,
    /// Telemetry or the kernel's log raised the finding, and its code says what to do.
    OfSignal,
    /// A case raised the finding, and its code and its triage say what to do.
    OfFailure {
        /// The case has passed since, so the part may have been repaired.
        has_passed_since: bool,
    },
    /// A port failed a case, and this part is the likeliest cause.
    OfPort(Culprit),
    StartAgent,
    StartAgentUnmasked,
    ReadTelemetryOrWaive,
    FixNodeOrInventory,
    FindMissingGpu,
    ReseatOrRetire,
    InspectAfterReboot,
    CheckSpeed,
    ConfirmSlowness,
    FixFloorModel,
    FixProfileModel,
    ReturnRepeatOffender,
    AddFloorForUnits,
    RunQuick(NodeName),
    /// Run the profile that is being qualified against, on this node or on any.
    RunProfile(Option<NodeName>),
    RunOnWholeNode,
    SeeLocalRun,
}
