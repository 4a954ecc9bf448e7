//! A triage job runs a case again, on its device and on peers, to learn what a result is due to.

use gpufarm_model::{
    Backend, Class, DeviceId, NodeName, ResultId, ShardId, Timestamp, TriageReason,
};
use serde::{Deserialize, Serialize};
use typed_index_collections::TiVec;

use crate::index::{CaseIndex, ProbeIndex};
use crate::signal::TriageKind;
use crate::signature::Signature;

/// The probe on the device in question.
pub(super) const OWN: ProbeIndex = ProbeIndex(0);

/// What one more attempt showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProbeResult {
    #[serde(rename = "Sound")]
    Passed,
    /// The same failure, or the same slowness.
    #[serde(rename = "Alike")]
    SameFailure,
    #[serde(rename = "Otherwise")]
    OtherFailure,
    /// The device was busy, away, or could not run the case.
    #[serde(rename = "Nothing")]
    NoResult,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProbeState {
    Waiting,
    Running(ShardId),
    Done(ProbeResult),
}

/// One more attempt, on one device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub node: NodeName,
    pub device: DeviceId,
    pub state: ProbeState,
    pub result: Option<ResultId>,
}

impl Probe {
    pub fn new(node: NodeName, device: DeviceId) -> Self {
        Self { node, device, state: ProbeState::Waiting, result: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Another triage job may yet make this one needless.
    Queued {
        until: Timestamp,
    },
    Open {
        until: Timestamp,
    },
    /// `class` is `None` if nothing was found, or nothing asked.
    Closed {
        at: Timestamp,
        class: Option<Class>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TriageJob {
    #[serde(rename = "question")]
    pub(crate) kind: TriageKind,
    pub(crate) case: CaseIndex,
    pub(crate) backend: Backend,
    pub(crate) round: u32,
    /// The first probe is on the device in question.
    pub(crate) probes: TiVec<ProbeIndex, Probe>,
    pub(crate) stage: Stage,
}

impl TriageJob {
    pub(crate) fn subject(&self) -> (&NodeName, &DeviceId) {
        (&self.probes[OWN].node, &self.probes[OWN].device)
    }

    pub(crate) fn signature(&self) -> Option<Signature> {
        match self.kind {
            TriageKind::Failure { signature, .. } => Some(signature),
            TriageKind::Slowness { .. } => None,
        }
    }

    pub(crate) fn class(&self) -> Option<Class> {
        if let Stage::Closed { class, .. } = self.stage { class } else { None }
    }

    fn peers_that(&self, result: ProbeResult) -> usize {
        self.probes.iter().skip(1).filter(|probe| probe.state == ProbeState::Done(result)).count()
    }

    pub(crate) fn has_sound_peer(&self) -> bool {
        self.signature().is_some() && self.peers_that(ProbeResult::Passed) > 0
    }

    /// Whether the probes that have yet to run could change nothing.
    pub(crate) fn is_decided(&self) -> bool {
        let is_done = |probe: &Probe| matches!(probe.state, ProbeState::Done(_));
        let is_running = |probe: &Probe| matches!(probe.state, ProbeState::Running(_));
        let is_moot = match self.kind {
            TriageKind::Failure { .. } => is_done(&self.probes[OWN]) && self.has_sound_peer(),
            TriageKind::Slowness { .. } => {
                is_done(&self.probes[OWN])
                    && self.probes[OWN].state != ProbeState::Done(ProbeResult::SameFailure)
            }
        };
        self.probes.iter().all(is_done) || (is_moot && !self.probes.iter().any(is_running))
    }

    /// What the probes so far come to. Returns `None` for a slowness that they do not confirm.
    pub(crate) fn reason(&self) -> Option<TriageReason> {
        use ProbeResult::*;
        let own = match self.probes[OWN].state {
            ProbeState::Done(result) => result,
            _ => NoResult,
        };
        let (passed, alike) = (self.peers_that(Passed), self.peers_that(SameFailure));
        if let TriageKind::Slowness { .. } = self.kind {
            return (own == SameFailure && alike > 0).then_some(TriageReason::SlowThreeTimes);
        }
        Some(match own {
            _ if alike >= 2 && passed == 0 => TriageReason::PeersFailAlike(alike),
            Passed => TriageReason::DidNotRepeat,
            SameFailure | OtherFailure if passed > 0 => TriageReason::PeersPass(passed),
            SameFailure | OtherFailure if alike + self.peers_that(OtherFailure) == 0 => {
                TriageReason::NoPeer
            }
            SameFailure | OtherFailure => TriageReason::NoPeerPasses,
            NoResult => TriageReason::CouldNotRepeat,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::ProbeResult::*;
    use super::*;

    fn class(kind: TriageKind, results: &[ProbeResult]) -> Option<Class> {
        let probe = |&result| Probe {
            state: ProbeState::Done(result),
            ..Probe::new("n".parse().unwrap(), "d".parse().unwrap())
        };
        let (probes, stage) =
            (results.iter().map(probe).collect(), Stage::Open { until: Timestamp(0) });
        let job =
            TriageJob { kind, case: CaseIndex(0), backend: Backend::Hip, round: 1, probes, stage };
        job.reason().map(TriageReason::class)
    }

    #[test]
    fn the_devices_reply_and_its_peers_give_the_class() {
        let triage = TriageKind::Failure { failure: ResultId(1), signature: Signature(1) };
        for (results, expected) in [
            (&[SameFailure, Passed][..], Class::Hardware),
            (&[OtherFailure, NoResult, Passed], Class::Hardware),
            (&[SameFailure, SameFailure, SameFailure, Passed], Class::Hardware),
            (&[Passed], Class::Intermittent),
            (&[Passed, Passed, SameFailure], Class::Intermittent),
            (&[SameFailure, SameFailure, SameFailure], Class::Software),
            (&[NoResult, SameFailure, SameFailure], Class::Software),
            (&[SameFailure], Class::Inconclusive),
            (&[SameFailure, SameFailure], Class::Inconclusive),
            (&[SameFailure, SameFailure, OtherFailure], Class::Inconclusive),
            (&[NoResult, Passed, Passed], Class::Inconclusive),
        ] {
            assert_eq!(class(triage, results), Some(expected), "{results:?}");
        }
    }

    #[test]
    fn slow_takes_both_repeats() {
        let confirm = TriageKind::Slowness { series: 0.into() };
        assert_eq!(class(confirm, &[SameFailure, SameFailure]), Some(Class::Slow));
        assert_eq!(
            [[SameFailure, Passed], [Passed, SameFailure], [SameFailure, NoResult]]
                .map(|r| class(confirm, &r)),
            [None; 3]
        );
    }
}
