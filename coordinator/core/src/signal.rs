//! What one part of the farm tells another. No part changes another's state: it emits a signal,
//! and `farm` routes that.

use std::collections::BTreeSet;
use std::time::Duration;

use gpufarm_model::{
    Backend, BadPath, CaseName, CaseResult, Counts, DeviceId, Family, Group, NodeName, Observation,
    Purpose, ResultId, RunId, ShardEnd, ShardId, TelemetrySnapshot, Timestamp, TriageReason,
};
use serde::{Deserialize, Serialize};

use crate::fabric::Test;
use crate::index::{CaseIndex, IndexSet, ProbeIndex, SeriesIndex};
use crate::scheduler::Member;
use crate::signature::Signature;
use crate::sweeps::SweepId;
use crate::{Candidate, CatalogueId, TriageIndex};

#[derive(Debug)]
pub(crate) enum Signal {
    /// The node may have both a free component and work for it.
    Wake(NodeName),
    /// Each node of the run may have a free component and work for it.
    WakeRun(RunId),

    // From the fleet.
    CatalogueAdded(CatalogueId),
    DevicesListed(NodeName),
    BoardMoved {
        device: DeviceId,
        from: NodeName,
        to: NodeName,
    },
    /// Something has changed by which a node is compared with its peers.
    NormsOutdated,
    /// An operator has taken these devices out of service.
    Withdrawn(NodeName, Vec<DeviceId>),

    // From the scheduler.
    Issued(Cells),
    /// The cells that are still open go back in the queue. If `is_charged`, the first of them has
    /// used up an attempt.
    Released {
        cells: Cells,
        end: ShardEnd,
        is_charged: bool,
    },
    /// A member of a stopped job has ended, so no more results will come for these cells.
    Drained(Cells),
    NoPartner(Cells),
    /// A member with no cells of its own has gone from its job, or given its devices up.
    PartnerLost {
        run: RunId,
        job: ShardId,
        node: NodeName,
        end: ShardEnd,
    },
    ProbeIssued(ProbeId, ShardId),
    ProbeReleased(ProbeId),
    Rebooted(Box<Reboot>),

    // From the runs.
    /// The node may be done with the run, and so with its place under the run's quotas.
    MayVacate(RunId, NodeName),
    /// The device's part in the run is over, with these outcomes.
    Tested {
        run: RunId,
        node: NodeName,
        device: DeviceId,
        title: String,
        counts: Counts,
    },
    /// No device judged the cell, and its outcome is `error`.
    CellErred(Box<CaseResult>),
    LoadEarned {
        node: NodeName,
        device: DeviceId,
        run: RunId,
        family: Family,
        time: Duration,
    },
    SweepMissed(NodeName, SweepId),
    LastCellClosed(RunId),
    RunStopping(RunId),
    RunEnded(RunId),

    // From the evidence.
    Outlier {
        run: RunId,
        node: NodeName,
        device: DeviceId,
        series: SeriesIndex,
    },

    // From the surveys.
    /// A job of a survey, whose id the survey must be told.
    SurveyJobWanted(Box<SurveyJob>),
    Surveyed(Box<Surveyed>),
    PathsBlamed(RunId, Vec<BadPath>),

    // From triage.
    AwaitsTriage {
        node: NodeName,
        device: DeviceId,
        failure: ResultId,
    },
    ProbeWanted(Box<ProbeRequest>),
    ProbeUnwanted(NodeName, ProbeId),
    Diagnosed(Box<Conclusion>),
}

/// Some of a run's cells on one node: each of the cases, on each of the candidates.
#[derive(Debug, Clone)]
pub(crate) struct Cells {
    pub run: RunId,
    pub node: NodeName,
    pub backend: Backend,
    pub candidates: Vec<Candidate>,
    pub cases: IndexSet<CaseIndex>,
}

#[derive(Debug)]
pub(crate) struct SurveyJob {
    pub run: RunId,
    pub case: CaseIndex,
    pub test: Test,
    pub members: Vec<Member>,
}

/// What a survey has concluded for one node's cells.
#[derive(Debug)]
pub(crate) struct Surveyed {
    pub cells: Cells,
    pub observation: Observation,
    /// The node and some that it was tested with, whom a rerun takes too.
    pub group: Option<Group>,
}

/// A node went down while it ran these cases on these devices.
#[derive(Debug)]
pub(crate) struct Reboot {
    pub node: NodeName,
    pub cases: BTreeSet<CaseName>,
    pub devices: Vec<DeviceId>,
    /// The node's last telemetry from before it went down.
    pub snapshot: TelemetrySnapshot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProbeId {
    pub run: RunId,
    pub triage: TriageIndex,
    pub probe: ProbeIndex,
}

/// Triage asks for a job that runs one case once more.
#[derive(Debug)]
pub(crate) struct ProbeRequest {
    pub id: ProbeId,
    pub node: NodeName,
    pub device: DeviceId,
    pub case: CaseIndex,
    pub backend: Backend,
    pub round: u32,
    pub purpose: Purpose,
    /// The device is not the one in question.
    pub is_peer: bool,
    /// Nothing else may run on the node meanwhile.
    pub needs_quiet_node: bool,
    pub deadline: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TriageKind {
    /// Is this failure the device's?
    #[serde(rename = "Triage")]
    Failure { failure: ResultId, signature: Signature },
    /// Is the device really slow in this series?
    #[serde(rename = "Confirm")]
    Slowness { series: SeriesIndex },
}

/// What a triage job has found.
#[derive(Debug)]
pub(crate) struct Conclusion {
    pub run: RunId,
    pub node: NodeName,
    pub device: DeviceId,
    pub case: CaseName,
    pub kind: TriageKind,
    pub reason: TriageReason,
    pub attempts: Vec<ResultId>,
}
