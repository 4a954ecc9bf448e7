//! From a request to a run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::bounds::QUEUED_RUNS;
use gpufarm_model::{
    Attempt, CaseName, Catalogue, Counts, Coverage, DeviceFilter, LoadProgress, NodeName, Params,
    Profile, Purpose, Quota, Reason, Refusal, RunId, RunRequest, RunState, RunSummary, Scope, Seed,
    Setup, Shortfall, Unmatched,
};
use typed_index_collections::{TiVec, ti_vec};

use super::layout::{self, Gap, Layout, SelectedNode};
use super::run::DEADLINE_MARGIN;
use super::{Criteria, Rerun, Run, RunPlan, Runs};
use crate::context::Context;
use crate::fleet::Fleet;
use crate::index::{CaseIndex, IndexSet};
use crate::signal::Signal;
use crate::tracked::TrackedVec;
use crate::{CatalogueId, NodeRecord, TargetIndex};

impl Runs {
    pub fn submit(
        &mut self,
        request: RunRequest,
        rerun: Option<&Rerun>,
        entropy: u64,
        fleet: &Fleet,
        cx: &mut Context,
    ) -> Result<RunId, Refusal> {
        let same_key = |run: &&Run| request.key.is_some() && run.plan.key == request.key;
        if let Some(run) = self.0.values().find(same_key) {
            return Ok(run.plan.id);
        }
        if self.0.len() >= QUEUED_RUNS {
            return Err(Refusal::QueueFull(QUEUED_RUNS));
        }
        request.check_bounds()?;
        let (mut run, gaps) = self.plan(request, rerun, entropy, fleet, cx)?;
        let id = run.plan.id;
        cx.counters.run = id;
        tracing::debug!(run = %id, cells = run.summary.cells, nodes = run.summary.nodes, "planned");

        // The runs that will make way for the new one get back the time that they lose to it.
        let yields = |other: &Run| {
            other.summary.duration.is_some()
                && !other.plan.has_fixed_deadline
                && other.shares_a_node_with(&run.candidates)
        };
        self.update_where(yields, |other| {
            other.summary.deadline = other.summary.deadline + run.plan.estimate
        });
        for gap in gaps {
            let attempt = roll_call(&gap, &run.summary, cx);
            run.summary.counts.add(attempt.outcome(), 1);
            cx.log_skipped(Some(gap.node), attempt);
        }
        run.skip_cases_that_agents_lack(fleet, cx);
        self.0.insert(id, run);
        cx.emit(Signal::WakeRun(id));
        Ok(id)
    }

    /// The new run, and a gap for each node or device on which nothing could be planned.
    fn plan<'a>(
        &self,
        request: RunRequest,
        rerun: Option<&Rerun>,
        entropy: u64,
        fleet: &'a Fleet,
        cx: &Context,
    ) -> Result<(Run, Vec<Gap<'a>>), Refusal> {
        let (selection, filter) = (&request.selection, &request.nodes);
        let nodes = select(&request, fleet, cx);
        let mut catalogue = cx.settings.catalogue.clone();
        for id in BTreeSet::from_iter(nodes.iter().filter_map(|node| node.record.catalogue)) {
            catalogue.absorb(fleet.catalogue(id));
        }
        let profile = selection.read_profile(cx.settings.profiles)?;
        let mut cases = TiVec::from(selection.cases(profile.as_ref(), &catalogue)?);
        // No port can stand for another, so one shared cell would drop every verdict but the first.
        cases.retain(|case| request.coverage == Coverage::Every || !case.is_surveyed());
        if cases.is_empty() {
            return Err(Refusal::FabricWithOnce);
        }
        let Profile { duration, limits, floors, .. } = profile.unwrap_or_default();
        // A replay has its run's profile for the limits alone.
        let is_replay =
            request.replay_of.is_some() || rerun.is_some_and(|rerun| !rerun.has_duration);
        let duration = selection.duration.or(duration.filter(|_| !is_replay));
        check(&request, duration, &nodes)?;
        check_models(cases.iter().flat_map(|case| &case.only).chain([&filter.devices]), fleet)?;
        if let Some(unused) = filter.labels.unused_value(fleet.records().map(|it| &it.labels)) {
            return Err(Refusal::NoSuchLabels(unused.to_string()));
        }
        let unknown: Vec<_> =
            filter.names.iter().filter(|it| fleet.get(it).is_none()).cloned().collect();
        let slip = unknown.first().cloned().map(|name| {
            let known = fleet.records().map(|record| record.name.as_str());
            Shortfall::UnknownNode { nearest: Unmatched::among(name.as_str(), known).nearest, name }
        });
        let layout = layout::lay_out(&request, rerun, &cases, &nodes, unknown)?;

        let round = layout::first_round(&cases, &layout.targets);
        let canaries = layout.canaries.values().map(|nodes| nodes.len() as u32).sum::<u32>();
        let waves = waves(&request, &layout, fleet);
        let estimate =
            (round + duration.unwrap_or_default()).saturating_mul(waves) + round * canaries;
        // Runs with a duration take turns with each other, and make way for the rest.
        let is_ahead = |run: &&Run| {
            run.summary.duration.is_none()
                || (duration.is_some() && run.shares_a_node_with(&layout.candidates))
        };
        let queue: Duration = self.iter().filter(is_ahead).map(|run| run.plan.estimate).sum();
        let rerun_of = request.rerun_of.map(|run| format!(" (rerun of {run})")).unwrap_or_default();
        let mut summary = RunSummary {
            id: RunId(cx.counters.run.0 + 1),
            state: RunState::Queued,
            ending: None,
            verdict: None,
            counts: Counts::default(),
            cells: layout.gaps.len() as u64
                + layout.targets.iter().map(|it| it.cells()).sum::<u64>(),
            title: selection.title() + &rerun_of,
            selection: request.describe_selection(),
            coverage: request.coverage,
            seed: selection.seed.unwrap_or(Seed(entropy)),
            nodes: layout.candidates.len() as u32,
            devices: layout.candidates.values().map(|candidates| candidates.len() as u32).sum(),
            cpu_devices: layout.cpu_devices,
            duration,
            created: cx.now,
            deadline: cx.now + request.deadline.unwrap_or(queue + estimate + DEADLINE_MARGIN),
            ended: None,
            has_shortfall: false,
            notes: Vec::new(),
            waits: Vec::new(),
            open_triage_jobs: 0,
            diagnoses: Vec::new(),
            bad_paths: Vec::new(),
            fabric_nodes: cases.iter().any(|case| case.is_surveyed()).then_some(0),
            load: duration.map(|_| LoadProgress::default()),
            pruning: None,
        };
        let nothing = if nodes.is_empty() { Shortfall::NoNode } else { Shortfall::NoDevice };
        for shortfall in slip.into_iter().chain((summary.cells == 0).then_some(nothing)) {
            summary.add_shortfall(&shortfall, cx.wording());
        }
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
            shard_floor: cx.counters.shard,
        };
        let targets = TrackedVec::unstored(layout.targets);
        Ok((Run::new(plan, summary, targets, layout.candidates), layout.gaps))
    }
}

impl Run {
    fn skip_cases_that_agents_lack(&mut self, fleet: &Fleet, cx: &mut Context) {
        let mut offered: TiVec<TargetIndex, BTreeSet<CatalogueId>> =
            ti_vec![BTreeSet::new(); self.targets.len()];
        for (node, candidates) in &self.candidates {
            let catalogue = fleet.record(node).catalogue;
            candidates.iter().for_each(|candidate| offered[candidate.target].extend(catalogue));
        }
        let cases = &self.plan.cases;
        let lacks = |(_, catalogue): (_, &Catalogue)| -> IndexSet<CaseIndex> {
            cases.keys().filter(|&case| catalogue.get(&cases[case].name).is_none()).collect()
        };
        let lacking: TiVec<CatalogueId, _> = fleet.catalogues().map(lacks).collect();
        let of_site: IndexSet<CaseIndex> =
            cases.keys().filter(|&it| cases[it].name.is_sites()).collect();
        for (target, catalogues) in offered.into_iter_enumerated() {
            if catalogues.iter().any(|&id| lacking[id].is_empty()) {
                continue;
            }
            let is_lacked = |case| catalogues.iter().all(|&id| lacking[id].contains(case));
            for (is_sites, reason) in
                [(false, Reason::AgentLacksCase), (true, Reason::TestNotDeclared)]
            {
                self.skip(
                    target,
                    |_, case| is_lacked(case) && of_site.contains(case) == is_sites,
                    &reason,
                    fleet,
                    cx,
                );
            }
            self.advance(target, cx);
        }
    }
}

fn select<'a>(request: &RunRequest, fleet: &'a Fleet, cx: &Context) -> Vec<SelectedNode<'a>> {
    let filter = &request.nodes;
    let is_selected = |record: &&NodeRecord| {
        let may_return = !record.transient || record.expected.is_some();
        let is_expected = record.is_expected() && (may_return || fleet.is_connected(&record.name));
        (is_expected || !filter.names.is_empty()) && record.is_picked_by(filter)
    };
    let selected = |record: &'a NodeRecord| SelectedNode {
        record,
        connected: fleet.is_connected(&record.name),
        is_away: fleet.is_away(&record.name, cx.now),
        occupied: fleet.is_occupied(&record.name),
    };
    fleet.records().filter(is_selected).map(selected).collect()
}

/// Into how many turns the quotas divide the nodes.
fn waves(request: &RunRequest, layout: &Layout<'_>, fleet: &Fleet) -> u32 {
    let of = |quota: &Quota| {
        let mut groups = BTreeMap::<_, u32>::new();
        let labels = |node: &NodeName| &fleet.record(node).labels;
        for node in layout.candidates.keys() {
            *groups.entry(quota.group_of(labels(node))).or_default() += 1;
        }
        groups.into_values().max().unwrap_or(0).div_ceil(quota.nodes)
    };
    // Each quota may hold nodes back while another would let them in.
    1 + request.pacing.max_parallel.iter().map(|quota| of(quota).saturating_sub(1)).sum::<u32>()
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
    let mut quota_labels = pacing.max_parallel.iter().flat_map(|quota| &quota.label);
    if let Some(label) = quota_labels.find(|label| !known().any(|key| key == *label)) {
        return Err(Refusal::NoSuchQuotaLabel(Unmatched::among(label, known())));
    }
    if pacing.canary == Some(0) || pacing.max_parallel.iter().any(|quota| quota.nodes == 0) {
        return Err(Refusal::PacingOfNoNodes);
    }
    if pacing.canary.is_some() && request.coverage == Coverage::Once {
        return Err(Refusal::CanaryWithOnce);
    }
    Ok(())
}

/// A slip in a model's name would skip its nodes or its cases unseen.
fn check_models<'a>(
    mut wanted: impl Iterator<Item = &'a DeviceFilter>,
    fleet: &Fleet,
) -> Result<(), Refusal> {
    let devices = || fleet.records().flat_map(NodeRecord::devices);
    let slip = wanted.find(|it| !it.is_empty() && !devices().any(|device| it.admits(device)));
    slip.map_or(Ok(()), |filter| Err(Refusal::NoSuchModel(filter.clone())))
}

/// The one result of a node or device whose cells cannot even be listed.
fn roll_call(gap: &Gap<'_>, run: &RunSummary, cx: &Context) -> Attempt {
    Attempt {
        run: run.id,
        setup: gap.device.map(Setup::of_board),
        backend: None,
        case: CaseName::roll_call(),
        scope: Scope::Node,
        group: None,
        case_version: 0,
        round: 1,
        number: 1,
        purpose: Purpose::Planned,
        seed: run.seed,
        params: Params::default(),
        duration: Duration::ZERO,
        observation: gap.reason.observation(cx.wording()),
        telemetry: None,
        port_errors: [].into(),
    }
}
