//! What operators decide.

use std::collections::BTreeSet;

use gpufarm_model::text::nearest_hint;
use gpufarm_model::{
    AdminAction, Decided, Decision, DeviceId, EventKind, Health, NodeName, Note, ShardEnd, Waiver,
    WaiverTerms, hostlist,
};

use super::{Farm, Refusal};
use crate::health::Judge;
use crate::{Evidence, NodeRecord};

const MAX_TEXT_BYTES: usize = 1000;
const WAIVERS_PER_NODE: usize = 64;

fn refuse<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Request(why.into()))
}

/// Only what was done can be undone.
fn has_effect(act: AdminAction, record: &NodeRecord, device: Option<&DeviceId>) -> bool {
    match (act, device) {
        (AdminAction::Release, _) => record.hold.is_some(),
        (AdminAction::Reinstate, None) => record.retired.is_some(),
        (AdminAction::Reinstate, Some(device)) => record.retired_devices.contains(device),
        _ => true,
    }
}

impl Farm {
    pub(super) fn decide(&mut self, decision: Decision) -> Result<Decided, Refusal> {
        let Decision { act, subject, reason, terms } = decision;
        if reason.len() > MAX_TEXT_BYTES
            || (reason.trim().is_empty() && matches!(act, AdminAction::Clear | AdminAction::Waive))
        {
            return refuse("give a --reason, of up to 1000 bytes");
        }
        if act == AdminAction::RevokeWaiver {
            return self.revoke_waiver(&subject);
        }
        let (mut nodes, device) = self.find_subject(&subject)?;
        if device.is_some() && matches!(act, AdminAction::Hold | AdminAction::Release) {
            return refuse(format!(
                "only a whole node can be held: name {}",
                hostlist::fold(&nodes)
            ));
        }
        nodes.retain(|name| has_effect(act, &self.nodes[name].facts.record, device.as_ref()));
        let waiver = match act {
            AdminAction::Waive => {
                Some(self.draft_waiver(&nodes, device.clone(), reason.clone(), terms)?)
            }
            _ => None,
        };
        let note = Note { reason, since: self.now };
        let mut cleared = Vec::new();
        for name in &nodes {
            let now = self.now;
            let faulty =
                if act == AdminAction::Clear { self.faulty_devices(name) } else { Vec::new() };
            let record = self.record_mut(name);
            let is_meant = |id: &DeviceId| device.as_ref().is_none_or(|device| device == id);
            let devices: Vec<_> =
                record.all_devices().map(|d| d.id.clone()).filter(is_meant).collect();
            match (act, &device) {
                (AdminAction::Hold, _) => record.hold = Some(note.clone()),
                (AdminAction::Release, _) => record.hold = None,
                (AdminAction::Retire, None) => record.retired = Some(note.clone()),
                (AdminAction::Reinstate, None) => record.retired = None,
                (AdminAction::Retire, Some(device)) => {
                    _ = record.retired_devices.insert(device.clone())
                }
                (AdminAction::Reinstate, Some(device)) => _ = record.retired_devices.remove(device),
                (AdminAction::Clear, None) => {
                    (record.strays, record.history, record.reboot, record.silent) =
                        Default::default()
                }
                (AdminAction::Waive, _) => {
                    record.waivers.retain(|waiver| waiver.terms.expires > now);
                    record.waivers.extend(waiver.clone());
                }
                (AdminAction::Clear | AdminAction::RevokeWaiver, _) => {}
            }
            for id in &devices {
                if act == AdminAction::Clear
                    && let Some(evidence) = self.evidence_mut(name, id)
                {
                    if device.is_some() || faulty.contains(id) {
                        *evidence = Evidence::default();
                        cleared.push(id.clone());
                    } else {
                        // What it has is the node's or the software's, and takes none of its passes.
                        (evidence.faults, evidence.incidents) = Default::default();
                    }
                }
                let because = if note.reason.is_empty() { "" } else { ": " };
                self.record_event(
                    name,
                    id,
                    EventKind::Decided,
                    format!("{act}{because}{}", note.reason),
                );
            }
            if matches!(act, AdminAction::Hold | AdminAction::Retire) {
                for shard in
                    self.revoke(name, |shard| shard.devices.iter().any(|id| devices.contains(id)))
                {
                    self.release(&shard, &ShardEnd::default());
                }
            }
            self.to_dispatch.insert(name.clone());
        }
        Ok(Decided {
            nodes,
            device,
            waiver: waiver.map(|waiver| waiver.number),
            cleared,
            ..Decided::default()
        })
    }

    /// The node's devices that have a finding of their own.
    fn faulty_devices(&self, name: &NodeName) -> Vec<DeviceId> {
        let facts = &self.nodes[name].facts;
        let judge = Judge::new(&self.settings.policy, &self.knowledge, self.now);
        let faulty = facts.record.all_devices().filter(|device| {
            let findings =
                judge.device_findings(&facts.record, device, facts.evidence_of(&device.id));
            findings.iter().any(|finding| finding.state > Health::Unknown)
        });
        faulty.map(|device| device.id.clone()).collect()
    }

    fn draft_waiver(
        &mut self,
        nodes: &BTreeSet<NodeName>,
        device: Option<DeviceId>,
        reason: String,
        terms: Option<WaiverTerms>,
    ) -> Result<Waiver, Refusal> {
        let is_owned = |terms: &WaiverTerms| {
            !terms.owner.trim().is_empty() && terms.owner.len() <= MAX_TEXT_BYTES
        };
        let Some(terms) = terms.filter(is_owned) else {
            return refuse("give the waiver an --owner");
        };
        if terms.expires <= self.now {
            return refuse(format!(
                "the waiver would have expired at {}: give a later --expires",
                terms.expires
            ));
        }
        let known = || {
            self.catalogues
                .iter()
                .chain([&self.settings.catalogue])
                .flat_map(|c| &c.cases)
                .map(|c| &c.name)
        };
        if let Some(pattern) =
            terms.suites.iter().find(|pattern| !known().any(|case| pattern.names(case)))
        {
            let hint = nearest_hint(
                pattern.as_str(),
                known().flat_map(|case| [case.suite(), case.as_str()]),
            );
            return refuse(format!(
                "no case matches {:?}{hint}: `farmctl suites` lists them",
                pattern.as_str()
            ));
        }
        let in_force = |name| {
            self.nodes[name]
                .facts
                .record
                .waivers
                .iter()
                .filter(|w| w.terms.expires > self.now)
                .count()
        };
        if let Some(name) = nodes.iter().find(|name| in_force(name) >= WAIVERS_PER_NODE) {
            return refuse(format!("{name} has {WAIVERS_PER_NODE} waivers already: revoke some"));
        }
        self.counters.waiver += 1;
        Ok(Waiver { number: self.counters.waiver, device, reason, terms })
    }

    fn revoke_waiver(&mut self, number: &str) -> Result<Decided, Refusal> {
        let waiver = number.trim().parse().ok();
        let has_it =
            |record: &&NodeRecord| record.waivers.iter().any(|own| Some(own.number) == waiver);
        let records = self.nodes.values().map(|node| &*node.facts.record).filter(has_it);
        let nodes: BTreeSet<_> = records.map(|record| record.name.clone()).collect();
        if nodes.is_empty() {
            return refuse(format!("there is no waiver {number:?}: `farmctl waivers` lists them"));
        }
        nodes.iter().for_each(|name| {
            self.record_mut(name).waivers.retain(|own| Some(own.number) != waiver)
        });
        Ok(Decided { nodes, waiver, ..Decided::default() })
    }

    /// The nodes of a hostlist, or else one device and the nodes that know it.
    fn find_subject(
        &self,
        subject: &str,
    ) -> Result<(BTreeSet<NodeName>, Option<DeviceId>), Refusal> {
        let names = hostlist::expand(subject);
        let unknown = names.iter().flatten().find(|name| !self.nodes.contains_key(name));
        if let (Ok(names), None) = (&names, unknown) {
            return Ok((names.clone(), None));
        }
        let records = || self.nodes.values().map(|node| &node.facts.record);
        let devices = || {
            records()
                .flat_map(|record| record.all_devices().map(move |device| (&record.name, device)))
        };
        let found: Vec<_> = devices().filter(|(_, device)| device.answers_to(subject)).collect();
        match (&found[..], &names) {
            ([(_, first), rest @ ..], _) if rest.iter().all(|(_, other)| other.id == first.id) => {
                Ok((found.iter().map(|&(node, _)| node.clone()).collect(), Some(first.id.clone())))
            }
            ([], Err(invalid)) => refuse(invalid.to_string()),
            ([], Ok(_)) => {
                let name = unknown.map_or(subject, NodeName::as_str);
                let known =
                    records().map(|r| r.name.as_str()).chain(devices().map(|(_, d)| d.id.as_str()));
                refuse(format!(
                    "there is no node or device {name:?}{}: `farmctl nodes` lists them",
                    nearest_hint(name, known)
                ))
            }
            _ => refuse(format!("{} devices answer to {subject:?}: give a whole id", found.len())),
        }
    }
}
