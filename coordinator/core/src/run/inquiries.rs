//! A run's inquiries, and what each means for the others.

use gpufarm_model::Class;

use super::Run;
use crate::triage::{Stage, TriageJob};

impl Run {
    pub fn add_inquiry(&mut self, inquiry: TriageJob) {
        self.pending.insert(self.inquiries.len());
        self.changed_inquiries.insert(self.inquiries.len());
        self.inquiries.push(inquiry);
        self.summary.inquiries += 1;
    }

    pub fn inquiry_mut(&mut self, index: usize) -> &mut TriageJob {
        self.changed_inquiries.insert(index);
        &mut self.inquiries[index]
    }

    pub fn close_inquiry(&mut self, index: usize, stage: Stage) -> &TriageJob {
        self.pending.remove(&index);
        self.summary.inquiries = self.pending.len() as u32;
        self.inquiry_mut(index).stage = stage;
        &self.inquiries[index]
    }

    /// What an inquiry comes to. A failure that any peer has been spared is not the software's.
    pub fn finding(&self, inquiry: &TriageJob) -> Option<(Class, String)> {
        let was_spared = || {
            self.inquiries
                .iter()
                .any(|other| other.signature() == inquiry.signature() && other.has_sound_peer())
        };
        match inquiry.finding()? {
            (Class::Software, _) if was_spared() => {
                Some((Class::Inconclusive, "these peers fail alike, but another has passed".into()))
            }
            finding => Some(finding),
        }
    }

    /// Whether an earlier inquiry has already found fault with the same device.
    pub fn has_answer_for(&self, inquiry: &TriageJob) -> bool {
        let is_answer = |earlier: &TriageJob| match earlier.class() {
            None | Some(Class::Software) => false,
            Some(Class::Slow) => inquiry.signature().is_none(),
            Some(_) => true,
        };
        self.inquiries
            .iter()
            .any(|earlier| is_answer(earlier) && earlier.subject() == inquiry.subject())
    }

    /// Whether an open inquiry may yet make this one needless.
    pub fn must_wait(&self, inquiry: &TriageJob) -> bool {
        let is_alike = |other: &TriageJob| {
            inquiry.signature().is_some() && other.signature() == inquiry.signature()
        };
        let may_be_software =
            || !self.inquiries.iter().any(|other| is_alike(other) && other.has_sound_peer());
        let mut open = self
            .pending
            .iter()
            .map(|&index| &self.inquiries[index])
            .filter(|other| matches!(other.stage, Stage::Open { .. }));
        open.any(|other| {
            other.subject() == inquiry.subject() || (is_alike(other) && may_be_software())
        })
    }
}
