//! The scheduler's state on its way to the store, and back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Credential, Device, DeviceId, NodeName, RunId, ShardId,
    Timestamp,
};

use super::{Farm, Node, Settings};
use crate::run::Run;
use crate::{Batch, CatalogueId, Contact, Counters, NodeFacts, Records};

/// The keys of what has changed. A record is written once a batch, however often it changed.
#[derive(Debug, Default)]
pub(super) struct Changes {
    pub catalogues: Vec<CatalogueId>,
    pub nodes: BTreeSet<NodeName>,
    pub contacts: BTreeSet<NodeName>,
    pub evidence: BTreeSet<(NodeName, DeviceId)>,
    pub new_runs: BTreeSet<RunId>,
    pub runs: BTreeSet<RunId>,
    pub shards: BTreeSet<(NodeName, ShardId)>,
    pub knowledge: bool,
    pub results: Vec<CaseResult>,
    pub boards: Vec<(Device, NodeName)>,
    pub events: Vec<(DeviceId, u64, BoardEvent)>,
    pub credentials: BTreeMap<String, Credential>,
    pub audit: Vec<AuditEntry>,
}

impl Node {
    pub(super) fn new(facts: NodeFacts) -> Self {
        Self { facts, connected: false, shards: BTreeMap::new(), unclaimed: None }
    }
}

impl Farm {
    /// Takes up where `records` left off. A new farm draws its first shard id from `entropy`.
    pub fn restore(settings: Settings, records: Records, now: Timestamp, entropy: u64) -> Self {
        let catalogues = BTreeMap::from_iter(records.catalogues);
        let mut farm = Self {
            now,
            counters: records.counters.unwrap_or(Counters::new(ShardId(entropy >> 2))),
            knowledge: Arc::unwrap_or_clone(records.knowledge.unwrap_or_default()),
            catalogues: catalogues.into_values().collect(),
            nodes: BTreeMap::new(),
            homes: records.boards.into_iter().map(|(board, node)| (board.id, node)).collect(),
            runs: BTreeMap::new(),
            leases: BTreeMap::new(),
            settled: now + settings.lease,
            to_dispatch: BTreeSet::new(),
            dispatching: BTreeSet::new(),
            to_fill: BTreeSet::new(),
            to_review: BTreeSet::new(),
            norms_are_stale: true,
            orders: Vec::new(),
            changes: Changes::default(),
            settings,
        };

        let mut contacts: HashMap<NodeName, Contact> = records.contacts.into_iter().collect();
        for record in records.nodes {
            let name = record.name.clone();
            let contact = contacts.remove(&name).unwrap_or_default();
            let facts = NodeFacts { record, contact, evidence: BTreeMap::new() };
            farm.nodes.insert(name, Node::new(facts));
        }
        for (name, device, evidence) in records.evidence {
            if let Some(node) = farm.nodes.get_mut(&name) {
                node.facts.evidence.insert(device, evidence);
            }
        }

        let mut plans: HashMap<_, _> = records.plans.into_iter().map(|p| (p.id, p)).collect();
        let mut seats = group_by_run(records.seats);
        let mut targets = group_by_run(records.targets);
        let mut inquiries = group_by_run(records.inquiries);
        for summary in records.summaries {
            let id = summary.id;
            let Some(plan) = plans.remove(&id) else { continue };
            let targets = targets.remove(&id).unwrap_or_default().into_values().collect();
            let seats = seats.remove(&id).unwrap_or_default();
            let inquiries = inquiries.remove(&id).unwrap_or_default().into_values().collect();
            farm.runs.insert(id, Run::new(plan, summary, targets, seats, inquiries));
        }
        for shard in records.assignments {
            if let Some(run) = farm.runs.get_mut(&shard.run).filter(|_| !shard.revoked) {
                shard.seats.iter().for_each(|seat| run.in_flight[seat.target] += 1);
                if let Some(node) = farm.nodes.get(&shard.node).filter(|_| shard.probe.is_none()) {
                    run.places.take(&shard.node, &node.facts.record.labels);
                }
            }
            farm.leases.insert(shard.node.clone(), farm.settled);
            if let Some(node) = farm.nodes.get_mut(&shard.node) {
                node.shards.insert(shard.id, shard);
            }
        }
        // Format 1 stored each baseline with the limits of whichever run had last measured it.
        let series = farm.knowledge.series.iter().enumerate();
        let outdated = series.filter(|(_, (_, baseline))| !baseline.is_computed());
        farm.renew_baselines(outdated.map(|(index, _)| index).collect());
        // A `farmctl run` that was killed took its agent with it, and nobody waits for its result.
        let is_transient = |name| farm.nodes.get(name).is_some_and(|n| n.facts.record.transient);
        let abandoned = farm.runs.values().filter(|run| run.seats.keys().all(is_transient));
        for run in abandoned.map(|run| run.plan.id).collect::<Vec<_>>() {
            farm.cancel(run);
        }
        farm
    }

    /// All that has changed since the last batch. Runs that have ended are then forgotten.
    pub fn take_batch(&mut self) -> Batch {
        let changes = std::mem::take(&mut self.changes);
        let mut batch = Batch {
            results: changes.results,
            events: changes.events,
            audit: changes.audit,
            ..Batch::default()
        };
        let records = &mut batch.records;

        records.boards = changes.boards;
        records.credentials = changes.credentials.into_values().collect();
        records.knowledge = changes.knowledge.then(|| self.knowledge.clone().into());
        for id in changes.catalogues {
            records.catalogues.push((id, self.catalogues[id.0 as usize].clone()));
        }
        let facts = |name: &NodeName| self.nodes.get(name).map(|node| &node.facts);
        records.nodes.extend(changes.nodes.iter().filter_map(facts).map(|f| f.record.clone()));
        for facts in changes.contacts.iter().filter_map(facts) {
            records.contacts.push((facts.record.name.clone(), facts.contact.clone()));
        }
        for (name, device) in changes.evidence {
            let evidence = facts(&name).and_then(|facts| facts.evidence.get(&device)).cloned();
            records.evidence.extend(evidence.map(|evidence| (name, device, evidence)));
        }
        for (name, id) in changes.shards {
            match self.nodes.get(&name).and_then(|node| node.shards.get(&id)) {
                Some(shard) => records.assignments.push(shard.clone()),
                None => batch.ended_shards.push(id),
            }
        }

        for id in changes.runs {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            let is_new = changes.new_runs.contains(&id);
            records.summaries.push(run.summary.clone());
            records.plans.extend(is_new.then(|| run.plan.clone()));
            if run.summary.state.has_ended() {
                self.runs.remove(&id);
                continue;
            }
            if is_new {
                run.changed.extend(0..run.targets.len());
                let seats = run.seats.iter().map(|(node, seats)| (id, node.clone(), seats.clone()));
                records.seats.extend(seats);
            }
            let changed = std::mem::take(&mut run.changed).into_iter();
            records.targets.extend(changed.map(|index| (id, index, run.targets[index].clone())));
            let changed = std::mem::take(&mut run.changed_inquiries).into_iter();
            records
                .inquiries
                .extend(changed.map(|index| (id, index, run.inquiries[index].clone())));
        }

        if !batch.is_empty() {
            batch.records.counters = Some(self.counters);
        }
        batch
    }
}

fn group_by_run<K: Ord, V>(records: Vec<(RunId, K, V)>) -> HashMap<RunId, BTreeMap<K, V>> {
    let mut groups = HashMap::<_, BTreeMap<_, _>>::new();
    for (run, key, value) in records {
        groups.entry(run).or_default().insert(key, value);
    }
    groups
}
