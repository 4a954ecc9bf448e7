//! From a request to a run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::bounds::QUEUED_RUNS;
use gpufarm_model::text::nearest_hint;
use gpufarm_model::{
    Attempt, Backend, CaseName, Catalogue, Counts, Coverage, NodeName, Observation, Outcome,
    Params, Profile, Purpose, Quota, RunId, RunRequest, RunState, RunSummary, Scope, Seed, Setup,
};

use super::{Farm, Node, Refusal};
use crate::Rerun;
use crate::criteria::Criteria;
use crate::places::group_of;
use crate::plan::{self, Gap, Layout, SelectedNode};
use crate::run::{DEADLINE_MARGIN, Run, RunPlan};

impl Farm {
    pub(super) fn submit(
        &mut self,
        request: RunRequest,
        rerun: Option<&Rerun>,
        entropy: u64,
    ) -> Result<RunId, Refusal> {
        let same_key = |run: &&Run| request.key.is_some() && run.plan.key == request.key;
        if let Some(run) = self.runs.values().find(same_key) {
            return Ok(run.plan.id);
        }
        if self.runs.len() >= QUEUED_RUNS {
            return Err(Refusal::QueueFull(QUEUED_RUNS));
        }
        request.check_bounds()?;
        let (run, absences) = self.plan(request, rerun, entropy)?;
        let id = run.plan.id;
        self.counters.run = id;
        self.put_off_deadlines(&run);
        self.to_dispatch.extend(run.seats.keys().cloned());
        self.changes.new_runs.insert(id);
        self.changes.runs.insert(id);
        self.runs.insert(id, run);
        for (node, attempt) in absences {
            self.log(Some(node), attempt, Vec::new(), false);
        }
        self.close_cases_that_agents_lack(id);
        self.end_if_done(id);
        Ok(id)
    }

    /// The new run, and a result for each node or device on which nothing could be planned.
    fn plan(
        &self,
        request: RunRequest,
        rerun: Option<&Rerun>,
        entropy: u64,
    ) -> Result<(Run, Vec<(NodeName, Attempt)>), Refusal> {
        let (selection, filter) = (&request.selection, &request.nodes);
        let is_selected = |node: &&Node| {
            let record = &node.facts.record;
            let is_expected = record.is_expected()
                && (node.connected || !record.transient || record.expected.is_some());
            (is_expected || !filter.names.is_empty()) && filter.admits(&record.name, &record.labels)
        };
        let nodes: Vec<_> = (self.nodes.values().filter(is_selected))
            .map(|node| SelectedNode {
                record: &node.facts.record,
                connected: node.connected,
                is_away: self.is_away(&node.facts.record.name),
                occupied: node.facts.contact.occupied,
            })
            .collect();
        let mut catalogue = self.settings.catalogue.clone();
        for id in nodes.iter().filter_map(|node| node.record.catalogue).collect::<BTreeSet<_>>() {
            catalogue.absorb(&self.catalogues[id.0 as usize]);
        }
        let profile = selection.read_profile(self.settings.profiles)?;
        let cases = selection.cases(profile.as_ref(), &catalogue)?;
        let Profile { duration, limits, floors, .. } = profile.unwrap_or_default();
        // A replay has its run's profile for the limits alone.
        let is_replay =
            request.replay_of.is_some() || rerun.is_some_and(|rerun| !rerun.has_duration);
        let duration = selection.duration.or(duration.filter(|_| !is_replay));
        check(&request, duration, &nodes)?;
        let all = self.nodes.values().map(|node| &node.facts.record.labels);
        if let Some(unused) = filter.labels.unused_value(all) {
            return Err(Refusal::NoSuchLabels(unused.to_string()));
        }
        let strangers = filter.names.iter().filter(|name| !self.nodes.contains_key(name));
        let strangers: Vec<_> = strangers.cloned().collect();
        let slip = strangers.first().map(|name| {
            let hint = nearest_hint(name.as_str(), self.nodes.keys().map(NodeName::as_str));
            format!("the farm has no node {name}{hint}")
        });
        let layout = plan::lay_out(&request, rerun, &cases, &nodes, strangers)?;

        let round = plan::first_round(&cases, &layout.targets);
        let canaries_first =
            round * layout.canaries.values().map(|nodes| nodes.len() as u32).sum::<u32>();
        let estimate = (round + duration.unwrap_or_default())
            .saturating_mul(self.waves(&request, &layout))
            + canaries_first;
        // Runs with a duration take turns with each other, and make way for the rest.
        let is_ahead = |run: &&Run| {
            run.summary.duration.is_none()
                || (duration.is_some() && run.shares_a_node_with(&layout.seats))
        };
        let queue: Duration =
            self.runs.values().filter(is_ahead).map(|run| run.plan.estimate).sum();
        let mut summary = RunSummary {
            id: RunId(self.counters.run.0 + 1),
            state: RunState::Queued,
            ending: None,
            verdict: None,
            counts: Counts::default(),
            cells: layout.gaps.len() as u64 + layout.targets.iter().map(|t| t.cells()).sum::<u64>(),
            title: request.rerun_of.map_or_else(
                || selection.title(),
                |run| format!("{} (rerun of {run})", selection.title()),
            ),
            selection: request.describe_selection(),
            coverage: request.coverage,
            seed: selection.seed.unwrap_or(Seed(entropy)),
            nodes: layout.seats.len() as u32,
            devices: layout.seats.values().map(|seats| seats.len() as u32).sum(),
            cpu_devices: layout.cpu_devices,
            duration,
            created: self.now,
            deadline: self.now + request.deadline.unwrap_or(queue + estimate + DEADLINE_MARGIN),
            ended: None,
            notes: Vec::from_iter(slip),
            inquiries: 0,
            diagnoses: Vec::new(),
            pruning: None,
        };
        layout.gaps.iter().for_each(|gap| summary.counts.add(gap.seen.outcome, 1));
        if summary.cells == 0 {
            summary.notes.push(match nodes.first() {
                None => "the farm has no node: start `farmctl agent` on each GPU node".into(),
                Some(_) => "no selected node has a usable device: see `farmctl nodes`".into(),
            });
        }
        let absences = layout.gaps.into_iter().map(|gap| roll_call(gap, &summary)).collect();
        let plan = RunPlan {
            sweep: None,
            id: summary.id,
            purpose: if request.replay_of.is_some() { Purpose::Replay } else { Purpose::Planned },
            key: request.key,
            selection: request.selection,
            nodes: request.nodes,
            cases,
            criteria: Criteria { limits, floors }.into(),
            has_fixed_deadline: request.deadline.is_some(),
            pacing: request.pacing,
            estimate,
            shard_floor: self.counters.shard,
        };
        Ok((Run::new(plan, summary, layout.targets, layout.seats, Vec::new()), absences))
    }

    /// Gives the runs that will make way for a new one the time that they lose to it.
    fn put_off_deadlines(&mut self, new: &Run) {
        let yields = |run: &&mut Run| {
            run.summary.duration.is_some()
                && !run.plan.has_fixed_deadline
                && run.shares_a_node_with(&new.seats)
        };
        for run in self.runs.values_mut().filter(yields) {
            run.summary.deadline = run.summary.deadline + new.plan.estimate;
            self.changes.runs.insert(run.plan.id);
        }
    }

    /// Into how many turns the quotas divide the nodes.
    fn waves(&self, request: &RunRequest, layout: &Layout<'_>) -> u32 {
        let of = |quota: &Quota| {
            let mut groups = BTreeMap::<_, u32>::new();
            for node in layout.seats.keys() {
                *groups
                    .entry(group_of(quota, &self.nodes[node].facts.record.labels))
                    .or_default() += 1;
            }
            groups.into_values().max().unwrap_or(0).div_ceil(quota.nodes)
        };
        // Each quota may hold nodes back while another would let them in.
        1 + request.pacing.max_parallel.iter().map(|quota| of(quota).saturating_sub(1)).sum::<u32>()
    }

    fn close_cases_that_agents_lack(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let mut offered = vec![BTreeSet::new(); run.targets.len()];
        for (node, seats) in &run.seats {
            seats.iter().for_each(|seat| {
                offered[seat.target].extend(self.nodes[node].facts.record.catalogue)
            });
        }
        let lacks = |catalogue: &Catalogue| -> BTreeSet<usize> {
            let cases = &run.plan.cases;
            (0..cases.len()).filter(|&case| catalogue.get(&cases[case].name).is_none()).collect()
        };
        let lacking: Vec<_> = self.catalogues.iter().map(lacks).collect();
        let causes = [
            (
                false,
                "the agent lacks this case: install the coordinator's version of farmctl there",
            ),
            (true, "the node does not declare this test: add its file, and restart the agent"),
        ];
        for (target, catalogues) in offered.into_iter().enumerate() {
            let lacked = |case| catalogues.iter().all(|id| lacking[id.0 as usize].contains(&case));
            if catalogues.iter().any(|id| lacking[id.0 as usize].is_empty()) {
                continue;
            }
            for (is_sites, why) in causes {
                let run = &self.runs[&id];
                let mut cells: Vec<_> = run.targets[target].open().collect();
                cells.retain(|&(_, c)| lacked(c) && run.plan.cases[c].name.is_sites() == is_sites);
                if !cells.is_empty() {
                    self.close_unjudged(
                        id,
                        target,
                        &cells,
                        &Observation::new(Outcome::NotRun, why),
                    );
                    self.advance(id, target);
                }
            }
        }
    }
}

/// Refuses what could only be a mistake.
fn check(
    request: &RunRequest,
    duration: Option<Duration>,
    nodes: &[SelectedNode<'_>],
) -> Result<(), Refusal> {
    let (labels, pacing) = (&request.nodes.labels, &request.pacing);
    if request.deadline.zip(duration).is_some_and(|(deadline, duration)| deadline < duration) {
        return Err(Refusal::DeadlineTooShort);
    }
    if nodes.is_empty() && !labels.is_empty() {
        return Err(Refusal::NoSuchLabels(labels.to_string()));
    }
    let known = || nodes.iter().flat_map(|node| node.record.labels.keys()).map(String::as_str);
    if let Some(label) = pacing
        .max_parallel
        .iter()
        .flat_map(|q| &q.label)
        .find(|label| !known().any(|key| key == *label))
    {
        return Err(Refusal::NoSuchLabels(format!("{label}{}", nearest_hint(label, known()))));
    }
    if pacing.canary == Some(0) || pacing.max_parallel.iter().any(|quota| quota.nodes == 0) {
        return Err(Refusal::Request("--canary and --max-parallel take at least one node".into()));
    }
    if pacing.canary.is_some() && request.coverage == Coverage::Once {
        return Err(Refusal::Request(
            "--coverage once runs no case twice, so it has no use for --canary".into(),
        ));
    }
    Ok(())
}

/// The one result of a node or device whose cells cannot even be listed.
fn roll_call(gap: Gap<'_>, run: &RunSummary) -> (NodeName, Attempt) {
    let attempt = Attempt {
        run: run.id,
        setup: gap.device.map(|device| Setup::new(device, Backend::Hip, "")),
        backend: None,
        case: CaseName::roll_call(),
        scope: Scope::Node,
        case_version: 0,
        round: 1,
        number: 1,
        purpose: Purpose::Planned,
        seed: run.seed,
        params: Params::default(),
        duration: Duration::ZERO,
        observation: gap.seen,
        telemetry: None,
    };
    (gap.node, attempt)
}
