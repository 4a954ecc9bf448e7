//! Inquiries: a case is run again, on its device and on peers, to learn what a result is due to.

use gpufarm_model::text::counted;
use gpufarm_model::{
    Attempt, Backend, Class, DeviceId, NodeName, ResultId, ShardId, Symptom, Timestamp,
};
use serde::{Deserialize, Serialize};

/// What identical failures have in common. It holds within one run, so that what was the
/// software's fault then can excuse no failure later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Signature(u64);

impl Signature {
    pub fn of(attempt: &Attempt) -> Self {
        let (model, driver) = attempt.setup.as_ref().map_or(("", ""), |s| (&s.model, &s.driver));
        let Attempt { run, case, backend, observation: seen, .. } = attempt;
        let Symptom { signal, call, status } = seen.symptom.clone().unwrap_or_default();
        let facts = [
            backend.map(|backend| backend.to_string()),
            Some(seen.outcome.to_string()),
            seen.cause.map(|cause| cause.to_string()),
            signal.map(|signal| signal.to_string()),
            call,
            status,
        ];
        let facts = facts.map(Option::unwrap_or_default).join("\n");
        let text = format!("{run}\n{model}\n{driver}\n{case}\n{facts}");
        let hash = blake3::hash(text.as_bytes());
        Self(hash.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Question {
    /// Is this failure the device's?
    Triage { failure: ResultId, signature: Signature },
    /// Is the device's figure in this series really slow?
    Confirm { series: usize },
}

/// What one more attempt showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reply {
    Sound,
    /// The same failure, or the same slowness.
    Alike,
    /// Another failure.
    Otherwise,
    /// The device was busy, away, or could not run the case.
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProbeState {
    Waiting,
    Running(ShardId),
    Done(Reply),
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
    /// Another inquiry may yet make it needless.
    Queued {
        until: Timestamp,
    },
    Open {
        until: Timestamp,
    },
    /// With no class if nothing was found, or nothing asked.
    Closed {
        at: Timestamp,
        class: Option<Class>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TriageJob {
    pub(crate) question: Question,
    pub(crate) case: usize,
    pub(crate) backend: Backend,
    pub(crate) round: u32,
    /// The first is on the device in question.
    pub(crate) probes: Vec<Probe>,
    pub(crate) stage: Stage,
}

impl TriageJob {
    pub(crate) fn subject(&self) -> (&NodeName, &DeviceId) {
        (&self.probes[0].node, &self.probes[0].device)
    }

    pub(crate) fn signature(&self) -> Option<Signature> {
        match self.question {
            Question::Triage { signature, .. } => Some(signature),
            Question::Confirm { .. } => None,
        }
    }

    pub(crate) fn class(&self) -> Option<Class> {
        if let Stage::Closed { class, .. } = self.stage { class } else { None }
    }

    fn peers_that(&self, reply: Reply) -> usize {
        self.probes[1..].iter().filter(|probe| probe.state == ProbeState::Done(reply)).count()
    }

    pub(crate) fn has_sound_peer(&self) -> bool {
        self.signature().is_some() && self.peers_that(Reply::Sound) > 0
    }

    /// Whether the probes that have yet to run could change nothing.
    pub(crate) fn is_decided(&self) -> bool {
        let is_done = |probe: &Probe| matches!(probe.state, ProbeState::Done(_));
        let is_running = |probe: &Probe| matches!(probe.state, ProbeState::Running(_));
        let is_moot = match self.question {
            Question::Triage { .. } => is_done(&self.probes[0]) && self.has_sound_peer(),
            Question::Confirm { .. } => {
                is_done(&self.probes[0]) && self.probes[0].state != ProbeState::Done(Reply::Alike)
            }
        };
        self.probes.iter().all(is_done) || (is_moot && !self.probes.iter().any(is_running))
    }

    /// The class that the replies so far come to, and how.
    pub(crate) fn finding(&self) -> Option<(Class, String)> {
        use Reply::*;
        let own = match self.probes[0].state {
            ProbeState::Done(reply) => reply,
            _ => Nothing,
        };
        let (sound, alike) = (self.peers_that(Sound), self.peers_that(Alike));
        if let Question::Confirm { .. } = self.question {
            return (own == Alike && alike > 0)
                .then(|| (Class::Slow, "in three measurements".into()));
        }
        Some(match own {
            _ if alike >= 2 && sound == 0 => {
                (Class::Software, format!("{alike} peers fail alike, and none passes"))
            }
            Sound => (Class::Intermittent, "it did not repeat with the same seed".into()),
            Alike | Otherwise if sound > 0 => (
                Class::Hardware,
                format!("it repeats here, and passes on {}", counted(sound, "peer")),
            ),
            Alike | Otherwise if alike + self.peers_that(Otherwise) == 0 => {
                (Class::Inconclusive, "it repeats here, but no peer was free to compare".into())
            }
            Alike | Otherwise => (
                Class::Inconclusive,
                "it repeats here, and no peer passes, but fewer than two fail alike".into(),
            ),
            Nothing => {
                (Class::Inconclusive, "the case could not be run again on the device".into())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Reply::*;
    use super::*;

    fn class(question: Question, replies: &[Reply]) -> Option<Class> {
        let probe = |&reply| Probe {
            state: ProbeState::Done(reply),
            ..Probe::new("n".parse().unwrap(), "d".parse().unwrap())
        };
        let (probes, stage) =
            (replies.iter().map(probe).collect(), Stage::Open { until: Timestamp(0) });
        let inquiry =
            TriageJob { question, case: 0, backend: Backend::Hip, round: 1, probes, stage };
        inquiry.finding().map(|(class, _)| class)
    }

    #[test]
    fn the_devices_reply_and_its_peers_give_the_class() {
        let triage = Question::Triage { failure: ResultId(1), signature: Signature(1) };
        for (replies, expected) in [
            (&[Alike, Sound][..], Class::Hardware),
            (&[Otherwise, Nothing, Sound], Class::Hardware),
            (&[Alike, Alike, Alike, Sound], Class::Hardware),
            (&[Sound], Class::Intermittent),
            (&[Sound, Sound, Alike], Class::Intermittent),
            (&[Alike, Alike, Alike], Class::Software),
            (&[Nothing, Alike, Alike], Class::Software),
            (&[Alike], Class::Inconclusive),
            (&[Alike, Alike], Class::Inconclusive),
            (&[Alike, Alike, Otherwise], Class::Inconclusive),
            (&[Nothing, Sound, Sound], Class::Inconclusive),
        ] {
            assert_eq!(class(triage, replies), Some(expected), "{replies:?}");
        }
    }

    #[test]
    fn slow_takes_both_repeats() {
        let confirm = Question::Confirm { series: 0 };
        assert_eq!(class(confirm, &[Alike, Alike]), Some(Class::Slow));
        assert_eq!(
            [[Alike, Sound], [Sound, Alike], [Alike, Nothing]].map(|r| class(confirm, &r)),
            [None; 3]
        );
    }
}
