//! What operators decide. A decision is first resolved, which may refuse it, and then applied.

use std::collections::BTreeSet;

use gpufarm_model::{
    AdminAction, Decided, Decision, DeviceId, Happening, HistoryKey, NodeName, Note, Refusal,
    Unmatched, Waiver, WaiverTerms, hostlist,
};

use super::{Fleet, NodeRecord};
use crate::context::Context;
use crate::parts::PartHistory;
use crate::signal::Signal;

const MAX_TEXT_BYTES: usize = 1000;
const WAIVERS_PER_NODE: usize = 64;

/// Only what was done can be undone.
fn has_effect(act: AdminAction, record: &NodeRecord, device: Option<&DeviceId>) -> bool {
    match (act, device) {
        (AdminAction::Release, _) => record.hold.is_some(),
        (AdminAction::Reinstate, None) => record.retired.is_some(),
        (AdminAction::Reinstate, Some(device)) => record.retired_devices.contains(device),
        _ => true,
    }
}

impl Fleet {
    /// What the decision applies to.
    pub fn resolve(&self, decision: &Decision, cx: &Context) -> Result<Decided, Refusal> {
        let Decision { act, subject, reason, terms } = decision;
        let needs_reason = matches!(act, AdminAction::Clear | AdminAction::Waive);
        if reason.len() > MAX_TEXT_BYTES || (needs_reason && reason.trim().is_empty()) {
            return Err(Refusal::NeedsReason);
        }
        if *act == AdminAction::RevokeWaiver {
            return self.find_waiver(subject);
        }
        let (mut nodes, device) = self.find_subject(subject)?;
        if device.is_some() && matches!(act, AdminAction::Hold | AdminAction::Release) {
            return Err(Refusal::HoldNeedsNode(nodes));
        }
        nodes.retain(|name| has_effect(*act, self.record(name), device.as_ref()));
        let mut waiver = None;
        if *act == AdminAction::Waive {
            self.check_waiver(&nodes, terms.as_ref(), cx)?;
            waiver = Some(cx.counters.waiver + 1);
        }
        Ok(Decided { nodes, device, waiver, ..Decided::default() })
    }

    pub fn apply(&mut self, decision: Decision, decided: &Decided, cx: &mut Context) {
        let Decision { act, reason, terms, .. } = decision;
        let (note, device) = (Note { reason, since: cx.now }, decided.device.as_ref());
        let waiver = decided.waiver.zip(terms).map(|(number, terms)| {
            cx.counters.waiver = cx.counters.waiver.max(number);
            Waiver { number, device: device.cloned(), reason: note.reason.clone(), terms }
        });
        for name in &decided.nodes {
            let record = self.record_mut(name);
            match (act, device) {
                (AdminAction::Hold, _) => record.hold = Some(note.clone()),
                (AdminAction::Release, _) => record.hold = None,
                (AdminAction::Retire, None) => record.retired = Some(note.clone()),
                (AdminAction::Reinstate, None) => record.retired = None,
                (AdminAction::Retire, Some(id)) => _ = record.retired_devices.insert(id.clone()),
                (AdminAction::Reinstate, Some(id)) => _ = record.retired_devices.remove(id),
                (AdminAction::Clear, Some(id)) => {
                    if let Some(board) = record.device(id).and_then(|device| device.pci) {
                        record.parts.errors.clear(Some(board), &record.snapshot, cx.now);
                    }
                }
                (AdminAction::Clear, None) => {
                    record.history = Default::default();
                    record.parts = PartHistory::of(&record.snapshot, cx.now);
                    record.parts.errors.clear(None, &record.snapshot, cx.now);
                    (record.reboot, record.silent) = (None, None);
                }
                (AdminAction::Waive, _) => {
                    record.waivers.retain(|waiver| waiver.terms.expires > cx.now);
                    record.waivers.extend(waiver.clone());
                }
                (AdminAction::RevokeWaiver, _) => {
                    record.waivers.retain(|waiver| Some(waiver.number) != decided.waiver);
                    continue;
                }
            }
            let ids = record.all_devices().map(|it| &it.id);
            let devices: Vec<_> =
                ids.filter(|&id| device.is_none_or(|it| it == id)).cloned().collect();
            let decided = Happening::Decided { action: act, reason: &note.reason };
            let own = device.is_none().then(|| HistoryKey::from(name));
            for key in devices.iter().map(HistoryKey::from).chain(own) {
                cx.record_event(name, key, decided);
            }
            if matches!(act, AdminAction::Hold | AdminAction::Retire) {
                cx.emit(Signal::Withdrawn(name.clone(), devices));
            }
            cx.emit(Signal::Wake(name.clone()));
        }
    }

    fn check_waiver(
        &self,
        nodes: &BTreeSet<NodeName>,
        terms: Option<&WaiverTerms>,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let is_owned =
            |it: &&WaiverTerms| !it.owner.trim().is_empty() && it.owner.len() <= MAX_TEXT_BYTES;
        let terms = terms.filter(is_owned).ok_or(Refusal::WaiverNeedsOwner)?;
        if terms.expires <= cx.now {
            return Err(Refusal::WaiverExpired(terms.expires));
        }
        let cases = || {
            let catalogues = self.catalogues.iter().chain([&cx.settings.catalogue]);
            catalogues.flat_map(|catalogue| &catalogue.cases).map(|case| &case.name)
        };
        if let Some(pattern) = terms.suites.iter().find(|it| !cases().any(|case| it.names(case))) {
            let names = cases().flat_map(|case| [case.suite(), case.as_str()]);
            return Err(Refusal::NoSuchCase(Unmatched::among(pattern.as_str(), names)));
        }
        let is_full = |name: &&NodeName| {
            let waivers = self.record(name).waivers.iter();
            waivers.filter(|waiver| waiver.terms.expires > cx.now).count() >= WAIVERS_PER_NODE
        };
        match nodes.iter().find(is_full) {
            Some(name) => Err(Refusal::TooManyWaivers(name.clone(), WAIVERS_PER_NODE)),
            None => Ok(()),
        }
    }

    fn find_waiver(&self, number: &str) -> Result<Decided, Refusal> {
        let waiver = number.trim().parse().ok();
        let has_it = |it: &&NodeRecord| it.waivers.iter().any(|own| Some(own.number) == waiver);
        let nodes: BTreeSet<_> = self.records().filter(has_it).map(|it| it.name.clone()).collect();
        if nodes.is_empty() {
            return Err(Refusal::NoSuchWaiver(number.into()));
        }
        Ok(Decided { nodes, waiver, ..Decided::default() })
    }

    /// The nodes of a hostlist, or else one device and the nodes that know it.
    fn find_subject(
        &self,
        subject: &str,
    ) -> Result<(BTreeSet<NodeName>, Option<DeviceId>), Refusal> {
        let names = hostlist::expand(subject);
        let unknown = names.iter().flatten().find(|name| self.get(name).is_none());
        if let (Ok(names), None) = (&names, unknown) {
            return Ok((names.clone(), None));
        }
        let devices =
            || self.records().flat_map(|it| it.all_devices().map(move |device| (&it.name, device)));
        let found: Vec<_> = devices().filter(|(_, device)| device.answers_to(subject)).collect();
        match (&found[..], &names) {
            ([(_, first), rest @ ..], _) if rest.iter().all(|(_, other)| other.id == first.id) => {
                Ok((found.iter().map(|&(node, _)| node.clone()).collect(), Some(first.id.clone())))
            }
            ([], Err(invalid)) => Err(Refusal::Invalid(invalid.clone())),
            ([], Ok(_)) => {
                let nodes = self.records().map(|record| record.name.as_str());
                let known = nodes.chain(devices().map(|(_, device)| device.id.as_str()));
                let name = unknown.map_or(subject, NodeName::as_str);
                Err(Refusal::NoSuchSubject(Unmatched::among(name, known)))
            }
            _ => Err(Refusal::AmbiguousDevice { name: subject.into(), matches: found.len() }),
        }
    }
}
