//! From the records of format 1 to those of format 2, whichever store or backup they came from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpufarm_model::{Backend, Component, DeviceId, FindingCode, NodeName, RunId, ShardId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::evidence::Incident;
use crate::index::{CaseIndex, IndexSet, ProbeIndex};
use crate::runs::Criteria;
use crate::scheduler::{JobState, Member, Owner, Progress, StopReason};
use crate::signal::ProbeId;
use crate::sweeps::SweepId;
use crate::{Batch, Candidate, Evidence, Job, Records, TriageIndex};

pub(super) const FORMAT: u32 = 2;

impl Records {
    /// Brings all of a store's records up to the present format. Returns the batch that stores them
    /// so, if anything was to do. It is one commit, so a store is wholly in one format or the other.
    pub fn upgrade(&mut self) -> Option<Batch> {
        let counters = self.counters.as_mut().filter(|counters| counters.format < FORMAT)?;
        counters.format = FORMAT;
        self.move_evidence_to_hosts();
        self.compute_baselines();
        // Format 1 told sweeps apart by their titles, and knew a run's shortfall by its notes.
        let id =
            |title: SweepId| SweepId(title.0.strip_prefix("sweep of ").unwrap_or(&title.0).into());
        for node in self.nodes.iter_mut().map(Arc::make_mut) {
            node.swept =
                std::mem::take(&mut node.swept).into_iter().map(|(it, at)| (id(it), at)).collect();
        }
        for plan in &mut self.plans {
            plan.sweep = plan.sweep.take().map(id);
        }
        for summary in &mut self.summaries {
            summary.has_shortfall = !summary.notes.is_empty();
        }
        Some(Batch { records: self.clone(), ..Batch::default() })
    }

    /// Format 1 kept a node's own incidents in its record, and a copy of a node-wide test's failure
    /// with each device.
    fn move_evidence_to_hosts(&mut self) {
        let mut hosts = BTreeMap::<NodeName, Evidence>::new();
        for node in self.nodes.iter_mut().filter(|node| !node.format_1_incidents.is_empty()) {
            let incidents = std::mem::take(&mut Arc::make_mut(node).format_1_incidents).into_iter();
            let incidents =
                incidents.map(|(slot, incident)| Incident { slot: Some(slot), ..incident });
            hosts.entry(node.name.clone()).or_default().incidents.extend(incidents);
        }
        let devices =
            self.nodes.iter().flat_map(|node| node.devices().map(|it| (&node.name, &it.id)));
        let devices: BTreeSet<_> = devices.collect();
        for (node, component, evidence) in &mut self.evidence {
            let Some(device) = component.device() else { continue };
            // A device that has left has a copy that no later pass could lift.
            let is_current = devices.contains(&(&*node, device));
            let faults = &mut Arc::make_mut(evidence).faults;
            for fault in faults.extract_if(.., |fault| fault.code == FindingCode::SiteNodeTest) {
                let known = &mut hosts.entry(node.clone()).or_default().faults;
                if is_current
                    && !known.iter().any(|it| (it.case, it.backend) == (fault.case, fault.backend))
                {
                    known.push(fault);
                }
            }
        }
        self.evidence
            .extend(hosts.into_iter().map(|(node, it)| (node, Component::Host, it.into())));
    }

    /// Format 1 stored each baseline with the limits of whichever run had last measured it.
    fn compute_baselines(&mut self) {
        let Some(knowledge) = self.knowledge.as_mut().map(Arc::make_mut) else { return };
        let nodes = self.nodes.iter().filter(|node| !node.is_retired());
        let nodes: HashMap<_, _> = nodes.map(|node| (&node.name, node)).collect();
        let is_present = |node, component: &Component| {
            let is_it = |id| component.device() == Some(id);
            nodes.get(node).is_some_and(|node| node.present().any(|device| is_it(&device.id)))
        };
        let evidence = self.evidence.iter().filter(|(node, part, _)| is_present(node, part));
        let all: BTreeSet<_> = knowledge.baselines.keys().collect();
        knowledge.baselines.renew(all, evidence.flat_map(|(.., evidence)| &evidence.measures));
    }
}

/// Format 1's record of a job, which had one node.
#[derive(Deserialize)]
struct Assignment {
    id: ShardId,
    run: RunId,
    node: NodeName,
    backend: Backend,
    devices: Vec<DeviceId>,
    seats: Vec<Candidate>,
    cases: IndexSet<CaseIndex>,
    probe: Option<(TriageIndex, ProbeIndex)>,
    boot: String,
    started: bool,
    revoked: bool,
    #[serde(default)]
    criteria: Option<Arc<Criteria>>,
}

impl From<Assignment> for Job {
    fn from(old: Assignment) -> Self {
        let Assignment { id, run, node, backend, boot, cases, criteria, .. } = old;
        let components = old.devices.into_iter().map(Component::Device).collect();
        let progress = if old.started { Progress::Started } else { Progress::Assigned };
        let member = Member { boot, progress, ..Member::new(node, backend, components, old.seats) };
        let probe = |(triage, probe)| Owner::Triage(ProbeId { run, triage, probe });
        let stopping = JobState::Stopping { reason: StopReason::Unwanted, criteria };
        let state = if old.revoked { stopping } else { JobState::Running };
        let owner = old.probe.map_or(Owner::Run, probe);
        let mut job = Self::new(id, run, owner, cases, vec![member]);
        job.state = state;
        job
    }
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Format2(#[serde(with = "Job")] Job),
            Format1(Assignment),
        }
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Format2(job) => job,
            Stored::Format1(assignment) => assignment.into(),
        })
    }
}
